// The MPI calls of a selection.
import type { Site, Spanned, TrafficData } from "../data";
import type { Scope } from "./sums";

export interface SiteSum extends Site {
  calls: number;
  timeNs: number;
  sent: number;
  received: number;
  /** Messages, by the bits of their size. */
  sizes: number[];
}

export interface Matrix {
  side: number;
  /** Ranks to a row. */
  block: number;
  /** By sender, then receiver. */
  messages: Float64Array;
  bytes: Float64Array;
}

export function siteSum(site: Site & { calls?: number }): SiteSum {
  return { calls: 0, timeNs: 0, sent: 0, received: 0, sizes: [], ...site };
}

/** Visits each cell in the scope, with the part of it that is. */
function cellsVisit(cells: Spanned<never>, binCount: number, scope: Scope, visit: (cell: number, part: number) => void): void {
  for (let cell = 0; cell < cells.lane.length; cell++) {
    const first = cells.bin[cell] * cells.span;
    const end = Math.min(first + cells.span, binCount);
    const overlap = Math.min(end, scope.endBin) - Math.max(first, scope.firstBin);
    if (overlap > 0 && scope.lanes[cells.lane[cell]]) visit(cell, overlap / (end - first));
  }
}

export function siteSums({ sites, calls, sizeClasses }: TrafficData, binCount: number, scope: Scope): SiteSum[] {
  const sums = sites.map(siteSum);
  cellsVisit(calls, binCount, scope, (cell, part) => {
    const site = sums[calls.site[cell]];
    const kind = calls.kind[cell];
    site[kind === sizeClasses ? "timeNs" : "sent"] += part * calls.amount[cell];
    site.received += part * calls.received[cell];
    if (kind === sizeClasses) site.calls += part * calls.count[cell];
    if (kind < sizeClasses) site.sizes[kind] = (site.sizes[kind] ?? 0) + part * calls.count[cell];
  });
  return sums.filter((site) => site.calls || site.timeNs || site.sent || site.received);
}

export function matrixOf({ pairs, block }: TrafficData, ranks: number, binCount: number, scope: Scope): Matrix {
  const side = Math.ceil(ranks / block);
  const matrix = { side, block, messages: new Float64Array(side * side), bytes: new Float64Array(side * side) };
  cellsVisit(pairs, binCount, scope, (cell, part) => {
    matrix.messages[pairs.from[cell] * side + pairs.to[cell]] += part * pairs.messages[cell];
    matrix.bytes[pairs.from[cell] * side + pairs.to[cell]] += part * pairs.bytes[cell];
  });
  return matrix;
}

/** For each lane, by bin: the calls that it made, and the bytes that it sent. */
export function trafficSeries(
  { calls, sizeClasses }: TrafficData,
  laneCount: number,
  binCount: number,
): Record<"calls" | "sent", Float64Array[]> {
  const empty = () => Array.from({ length: laneCount }, () => new Float64Array(binCount));
  const series = { calls: empty(), sent: empty() };
  for (let cell = 0; cell < calls.lane.length; cell++) {
    const [lanes, value] = calls.kind[cell] === sizeClasses ? [series.calls, calls.count[cell]] : [series.sent, calls.amount[cell]];
    const first = calls.bin[cell] * calls.span;
    const end = Math.min(first + calls.span, binCount);
    for (let bin = first; bin < end; bin++) lanes[calls.lane[cell]][bin] += value / (end - first);
  }
  return series;
}
