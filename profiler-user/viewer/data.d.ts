// What src/render/page writes into a page. Times are in nanoseconds.

/** Whole numbers as text, which profile/data.js reads. */
type Packed = string;
/** A file's index, and a line's number. */
type SourceLine = [number, number];

interface Data {
  title: string;
  warnings: string[];
  notes: string[];
  opens_on_everything: boolean;
  metrics: Metric[];
  ranked: number;
  threads: { name: string; process: string; pid: number; tid: number }[];
  modules: { name: string; is_kernel: boolean; advice: string | null }[];
  functions: string[];
  brief_names: string[];
  files: SourceFile[];
  texts: string[];
  /** A frame without a module stands for missing callers. */
  frames: Record<"module" | "name" | "file" | "line", Packed>;
  /** The call tree in preorder. A node's size counts it and all that is under it. */
  nodes: Record<"size" | "frame", Packed>;
  /** The instructions are with everything shown, and for the user's code. */
  samples: Record<"place" | "thread" | "run" | "activity", Packed> & { instructions: [Packed, Packed] };
  /** The states are user, kernel, blocked and run queue. A waker is a node. */
  activities: { state: number; doing: string; coarse: string; waker: number | null }[];
  /** By metric and sample. */
  values: Packed[];
  timeline: { step: number; steps: number; rows: PackedRows[]; live: PackedRows };
  span: [number, number | null];
  /** Samples count these instructions from the first line's on. */
  assembly: [file: number, line: number, instructions: string[]][];
  timings: Timing[];
  heap: { live_bytes: [time: number, bytes: number][]; sizes: number[]; lacks: [threads: boolean, time: boolean] } | null;
}

type PackedRows = Record<"counts" | "samples" | "amounts", Packed>;

interface Metric {
  name: string;
  unit: string;
  heading: string;
  phrase: string;
  precedence: number | null;
  family: number | null;
  took: string | null;
  is_estimate: boolean;
  is_wall_time: boolean;
  is_peak: boolean;
  is_heap: boolean;
  is_flow: boolean;
  has_callers: boolean;
  can_have_callers: boolean;
  has_threads: boolean;
  has_times: boolean;
}

interface SourceFile {
  path: string;
  short: string;
  is_own: boolean;
  text: number | null;
  fault: string | null;
}

interface Timing {
  line: SourceLine;
  average: number | null;
  median: number | null;
  p99: number | null;
  longest: number;
  is_in_pieces: boolean;
  is_doubtful: boolean;
  resolution: number;
  bound: number;
  untimed: number;
  next: [SourceLine, number][];
}

/** A line's number before and after, or 0 on a side that lacks it. */
type LineNumbers = [number, number];

interface Comparison {
  titles: [string, string];
  opens_on_everything: boolean;
  has_callers: boolean;
  /** With everything shown, and for the user's code if there is any. */
  scopes: Scope[];
  texts: string[];
}

interface Scope {
  heading: string;
  unit: string;
  verdict: string;
  warnings: string[];
  notes: string[];
  files: ChangedFile[];
  unresolved: [module: string, name: string, Change][];
  /** Each comes after its caller. */
  calls: { caller: number | null; name: string; brief: string; change: Change; line: [number, LineNumbers] | null }[];
}

interface Change {
  before: number;
  after: number;
  is_significant: boolean;
}

interface ChangedFile {
  path: string;
  short: string;
  texts: [number | null, number | null];
  is_by_number: boolean;
  alignment: [first: LineNumbers, length: number][];
  changes: [LineNumbers, Change][];
}
