// What src/render/page/data.rs writes. -1 stands for none.

interface Metric {
  name: string;
  unit: string;
  in_margin: boolean;
  is_estimate: boolean;
  is_wall_time: boolean;
  kernel: number;
  unknown: number;
  lost: number;
}

interface SourceFile {
  path: string;
  short: string;
  is_stale: boolean;
  text: string | null;
}

interface HeapHistory {
  live_bytes: [nanoseconds: number, bytes: number][];
  sizes: number[];
  span: [from: number, to: number];
  lines: [name: string, bytes: number[]][];
}

interface Data {
  title: string;
  warnings: string[];
  metrics: Metric[];
  threads: string[];
  modules: string[];
  functions: string[];
  brief_names: string[];
  files: SourceFile[];
  frames: { module: number[]; name: number[]; file: number[]; line: number[] };
  nodes: { parent: number[]; frame: number[] };
  samples: { node: number[]; thread: number[]; values: number[][] };
  edges: [from: number, to: number, count: number][];
  heap: HeapHistory | null;
}
