// The data that src/render/page writes into a page. Times are in nanoseconds.

/** A list of whole numbers packed into text, which profile/data.js unpacks. */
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
  vocabulary: Vocabulary;
  threads: { name: string; process: string; pid: number; tid: number }[];
  modules: { name: string; is_kernel: boolean; passes_cost_to_caller: boolean; advice: string | null }[];
  functions: string[];
  brief_names: string[];
  /** The indices of the functions that the compiler wrote into the user's files. */
  compiler_made: number[];
  files: SourceFile[];
  texts: string[];
  /** A frame without a module stands for missing callers. */
  frames: Record<"module" | "name" | "file" | "line", Packed>;
  /** The call tree in preorder. A node's size counts the node and all that is under it. */
  nodes: Record<"size" | "frame", Packed>;
  /** There is one list of instructions for the scope of all code, and one for the scope of the user's code. */
  samples: Record<"place" | "thread" | "run" | "state", Packed> & { instructions: [Packed, Packed] };
  states: DetailedState[];
  /** For each metric, the value of each sample. */
  values: Packed[];
  timeline: { step: number; steps: number; rows: PackedRows[]; live: PackedRows };
  span: [number, number | null];
  /** Samples number these instructions from the first entry's on. A line has an entry for each binary that it is in. */
  assembly: { line: SourceLine; instructions: string[] }[];
  timings: Timing[];
  heap: HeapHistory | null;
}

type PackedRows = Record<"counts" | "samples" | "amounts", Packed>;

/** The words and thresholds that the page shares with lineheat's other outputs. */
interface Vocabulary {
  /** The words for user code, the kernel, being blocked, and the run queue. */
  thread_states: string[];
  /** The words for each reason that a sample can have for having no stack. */
  unplaced: string[];
  /** A part of a line's cost is named from this share on, in percent. */
  min_share: number;
  /** Above this share, in percent, a part stands for the whole line and is named without its share. */
  whole_share: number;
  max_parts: number;
}

/** A thread state with its wait reason. */
interface DetailedState {
  /** An index into the vocabulary's `thread_states`. */
  thread_state: number;
  words: string;
  /** Whether the state is worth naming beside a line. */
  is_notable: boolean;
  /** The node at which another thread ended the wait. */
  waker: number | null;
}

interface HeapHistory {
  live_bytes: [time: number, bytes: number][];
  sizes: number[];
  /** The history is of all threads and all the time, even where the page's samples are not. */
  has_some_threads: boolean;
  has_part_of_time: boolean;
}

/** What a metric stands for. Only the roles that the page treats specially are named. */
type Role = "critical path" | "wall time" | "user time" | "kernel time" | "blocked time" | "allocations" | "line time" | "line count";

interface Metric {
  name: string;
  role: Role | null;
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
  /** The index of the copy that stands for this source in all binaries. */
  canonical: number;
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
