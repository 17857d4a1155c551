// The costs of one selection, in one measure. Every view draws from these.
import type { Numbers } from "./numbers";

/** Calling contexts. Node 0 is the root, and a parent comes before its children. */
export interface Tree {
  parent: Numbers;
  function: Numbers;
  isInlined: Numbers;
  self: Numbers;
  total: Numbers;
  /** The location in the parent that gave it most. */
  call: Numbers;
}

/** Calls, by the calling line and the function called. */
export interface Edges {
  location: Numbers;
  callee: Numbers;
  total: Numbers;
  calls?: Numbers;
}

export interface Sums {
  total: number;
  functionSelf: Numbers;
  functionTotal: Numbers;
  functionCalls?: Numbers;
  locationSelf: Numbers;
  /** A line's own cost, and that of the libraries it called. */
  locationCharged: Numbers;
  locationTotal: Numbers;
  instructionSelf: Numbers;
  /** Without the time in the kernel or without a CPU. */
  instructionWork: Numbers;
  tree(): Tree;
  edges(): Edges;
}

/** The part of a run that is summed. */
export interface Scope {
  measure: number;
  /** For each lane, whether it is in. */
  lanes: boolean[];
  firstBin: number;
  endBin: number;
}

/** A node's children that have any cost, highest first. */
export function childrenOf(tree: Tree): (node: number) => number[] {
  const first = new Int32Array(tree.parent.length);
  const next = new Int32Array(tree.parent.length);
  for (let node = tree.parent.length - 1; node > 0; node--) {
    if (!tree.total[node]) continue;
    next[node] = first[tree.parent[node]];
    first[tree.parent[node]] = node;
  }
  return (node) => {
    const children: number[] = [];
    for (let child = first[node]; child; child = next[child]) children.push(child);
    return children.sort((a, b) => tree.total[b] - tree.total[a]);
  };
}
