// What src/render/html_*.c puts in a page. Tables are by column, rows refer to each other by position, and
// -1 means none. Times are in nanoseconds.

export const NONE = -1;

type Table<Names extends string> = Record<Names, number[]>;
/** For each measure, a value for each row. */
type Costs<Names extends string> = Record<Names, number[][]>;

export interface Quantity {
  name: string;
  words: string;
  formula?: string;
  unit: string;
}

/** A figure that the reader can choose to see. In a sampled profile, it is a sum of metrics. */
export interface Measure extends Quantity {
  metrics?: number[];
  isVector?: boolean;
}

export interface Metric extends Quantity {
  isActivity: boolean;
  isLevel: boolean;
}

export interface SourceFile {
  path: string;
  name: string;
  isOwn: boolean;
  text?: string;
  /** Ends a sentence that starts with the path. */
  problem?: string;
}

export interface FunctionRow {
  name: string;
  fullName?: string;
  module?: string;
  file: number;
  line: number;
  isOwn?: boolean;
}

/** Threads that can only be chosen together. Lanes of the same ranks share a group. */
export interface Lane {
  group: number;
  ranks: string;
  threads: string;
  role: string;
  name: string;
  host?: string;
}

export interface Samples {
  fromNs: number;
  toNs: number;
  binNs: number;
  binCount: number;
  metrics: Metric[];
  /** In preorder. A node's own cost is charged to its owner's line. */
  nodes: Table<"parent" | "location" | "instruction" | "owner" | "isInlined" | "isVector">;
  /** By node. */
  cells: Table<"node" | "metric" | "lane" | "bin" | "value">;
}

export interface Site {
  location: number;
  name: string;
  kind: string;
}

export interface CountTables {
  totals: number[];
  sites: (Site & { calls: number })[];
  functions: Table<"id" | "calls"> & Costs<"self" | "total">;
  locations: Table<"id"> & Costs<"self" | "charged" | "total">;
  instructions: Table<"id"> & Costs<"self">;
  tree: Table<"parent" | "function" | "call" | "isInlined"> & Costs<"self" | "total">;
  edges: Table<"location" | "callee" | "calls"> & Costs<"total">;
}

/** Its bins are `span` of the profile's. */
export type Spanned<Names extends string> = Table<"lane" | "bin" | Names> & { span: number };

export interface TrafficData {
  sites: Site[];
  /** Ranks to a row of the matrix. */
  block: number;
  /** A kind of this value has calls and their time. Others have messages and bytes sent; one below it is the bits of their size. */
  sizeClasses: number;
  calls: Spanned<"site" | "kind" | "count" | "amount" | "received">;
  pairs: Spanned<"from" | "to" | "messages" | "bytes">;
}

export interface HeapProblem {
  kind: string;
  standing: "counted" | "library" | "suppressed";
  text: string;
  /** These three may be empty. */
  extent: string;
  lateness: string;
  ranks: string;
  advice: string;
  /** `location` is the user's innermost line among the frames. */
  stacks: { words: string; location: number; frames: number[] }[];
}

export interface HeapProcess {
  program: string;
  pid: number;
  rank?: number;
  state: string;
  peak: number;
  allocations: number;
  allocated: number;
  /** The most bytes in use in each step of time. */
  heights: number[];
}

export interface HeapData {
  verdict: string;
  isClean: boolean;
  hasAllCounts: boolean;
  problems: HeapProblem[];
  /** The largest heap first. */
  processes: HeapProcess[];
  stepNs: number;
}

export type MemoryObject = Record<"loads" | "stores" | "l1_misses" | "l2_misses" | "llc_misses" | "tlb_misses", number> & {
  words: string;
  /** Where it was allocated. */
  location: number;
  lost: number;
  latency: number;
};

export interface MemoryAccess {
  object: number;
  location: number;
  words: string;
  lost: number;
  misses: number;
}

/** Of the whole run, with the greatest loss first. Losses are in cycles. */
export interface MemoryData {
  objects: MemoryObject[];
  accesses: MemoryAccess[];
  /** The measures that a loss is made of. */
  causes: { name: string; words: string }[];
  lost: number;
  cycleNs: number;
}

export interface Profile {
  kind: string;
  command: string;
  heading: string;
  isComplete: boolean;
  treeIsEstimated: boolean;
  verdict?: { bound: string; advice: string; shares: { name: string; words: string; share: number }[] };
  findings: { evidence: string; advice: string; location: number; isUrgent: boolean }[];
  crashes: { kind: string; thread: number; rank?: number; stack: number[] }[];
  notes: string[];
  /** What was grouped or left out, to bound the page's size. */
  limits: string[];
  measures: Measure[];
  lanes: Lane[];
  files: SourceFile[];
  functions: FunctionRow[];
  locations: Table<"function" | "file" | "line">;
  /** By function, then address. `target` is that of a conditional jump, or 0. */
  instructions: Table<"function" | "address" | "size" | "location" | "callee" | "class" | "bits" | "target"> & { text: string[] };
  classes: string[];
  samples?: Samples;
  heap?: HeapData;
  memory?: MemoryData;
  counts?: { whole: CountTables; lanes: CountTables[] };
  job?: { size: number; efficiencies: { words: string; formula: string; value: number }[]; traffic?: TrafficData };
}

export interface Change {
  old: number;
  new: number;
  change: number;
  /** A change no larger than this may be chance; 0 when it is exact. */
  noise: number;
  is_significant: boolean;
}

export interface DiffRun {
  path: string;
  command?: string;
  complete: boolean;
}

export interface Diff {
  kind: string;
  metric: string;
  unit: "s" | "count";
  old: DiffRun;
  new: DiffRun;
  total: Change;
  functions: { name: string; file?: string; self: Change; total: Change }[];
  lines: { file: string; function: string; old_line?: number; new_line?: number; text?: string; self: Change }[];
  notes: string[];
  gate?: { passed: boolean; text: string };
}

export type Page = { profile: Profile } | { diff: Diff };

export async function pageUnpack(base64: string): Promise<Page> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
