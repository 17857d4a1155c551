// Sums of a sampled profile's cells.
//
// Nodes are in preorder and cells are by node, so a subtree is a run of nodes and a run of cells. A total
// counts each moment once under recursion, by taking only the outermost nodes of a function, line or edge.
import { NONE, type Profile, type Samples } from "../data";
import { clamp, groupBy, memo, type Numbers, range } from "./numbers";
import type { Edges, Scope, Sums, Tree } from "./sums";

/** A cost with all that it calls. `byBin` has a row of metrics for each bin of the run; the others keep to the scope's time. */
export interface Breakdown {
  byBin: Float64Array;
  byMetric: Float64Array;
  byLane: Float64Array;
}

/** Gives each distinct pair a number, from 0. */
function pairNumberer(width: number): (a: number, b: number) => number {
  const numbers = new Map<number, number>();
  return (a, b) => {
    const known = numbers.get(a * width + b);
    if (known !== undefined) return known;
    numbers.set(a * width + b, numbers.size);
    return numbers.size - 1;
  };
}

export class Sampled {
  readonly metricCount: number;
  private readonly nodeCount: number;
  private readonly functions: Int32Array;
  /** For each node, the node after its subtree; and its first cell. */
  private readonly ends: Int32Array;
  private readonly firstCells: Int32Array;
  /** By lane, then metric, then bin. */
  private readonly laneSums: Float64Array;

  constructor(
    private readonly profile: Profile,
    readonly data: Samples,
  ) {
    const { nodes, cells, binCount } = data;
    this.metricCount = data.metrics.length;
    this.nodeCount = nodes.parent.length;
    this.functions = Int32Array.from(nodes.location, (location) => profile.locations.function[location] ?? NONE);
    this.ends = Int32Array.from(nodes.parent, (_, node) => node + 1);
    for (let node = this.nodeCount - 1; node > 0; node--)
      this.ends[nodes.parent[node]] = Math.max(this.ends[nodes.parent[node]], this.ends[node]);
    this.firstCells = new Int32Array(this.nodeCount + 1);
    this.laneSums = new Float64Array(profile.lanes.length * this.metricCount * binCount);
    for (let cell = 0; cell < cells.node.length; cell++) {
      this.firstCells[cells.node[cell] + 1]++;
      this.laneSums[(cells.lane[cell] * this.metricCount + cells.metric[cell]) * binCount + cells.bin[cell]] += cells.value[cell];
    }
    for (let node = 0; node < this.nodeCount; node++) this.firstCells[node + 1] += this.firstCells[node];
  }

  /** When a bin starts. Bin `binCount` gives the end. */
  timeNs(bin: number): number {
    return Math.min(this.data.fromNs + bin * this.data.binNs, this.data.toNs);
  }

  lengthNs(firstBin: number, endBin: number): number {
    return this.timeNs(endBin) - this.timeNs(firstBin);
  }

  /** The nearest edge of a bin. */
  binAt(ns: number): number {
    const { fromNs, toNs, binNs, binCount } = this.data;
    return ns >= toNs ? binCount : clamp(Math.round((ns - fromNs) / binNs), 0, binCount);
  }

  /** One lane's metric, by bin. */
  series(lane: number, metric: number): Float64Array {
    const start = (lane * this.metricCount + metric) * this.data.binCount;
    return this.laneSums.subarray(start, start + this.data.binCount);
  }

  /** The activities of some lanes: a row of metrics for each bin. Those that only mirror other threads' work are left out, unless the measure has them. */
  activities(lanes: number[], measure: number): Float64Array {
    const shown = [0, measure].flatMap((each) => this.profile.measures[each].metrics ?? []);
    const byBin = new Float64Array(this.data.binCount * this.metricCount);
    for (const lane of lanes)
      for (let metric = 0; metric < this.metricCount; metric++) {
        if (!this.data.metrics[metric].isActivity || !shown.includes(metric)) continue;
        const series = this.series(lane, metric);
        for (let bin = 0; bin < series.length; bin++) byBin[bin * this.metricCount + metric] += series[bin];
      }
    return byBin;
  }

  sums(scope: Scope): Sums {
    const { nodes, cells, metrics } = this.data;
    const { functions, locations, instructions } = this.profile;
    const [counts, isVector] = this.measureOf(scope);
    const compute = metrics.findIndex((metric) => metric.name === "compute");
    const self = new Float64Array(this.nodeCount);
    const instructionWork = new Float64Array(instructions.text.length);
    for (let cell = 0; cell < cells.node.length; cell++) {
      const node = cells.node[cell];
      if (cells.bin[cell] < scope.firstBin || cells.bin[cell] >= scope.endBin || !scope.lanes[cells.lane[cell]]) continue;
      if (!counts[cells.metric[cell]] || (isVector && !nodes.isVector[node])) continue;
      self[node] += cells.value[cell];
      if (cells.metric[cell] === compute && nodes.instruction[node] !== NONE) instructionWork[nodes.instruction[node]] += cells.value[cell];
    }
    const total = self.slice();
    for (let node = this.nodeCount - 1; node > 0; node--) total[nodes.parent[node]] += total[node];
    return {
      total: total[0],
      functionSelf: this.sumBy(this.functions, functions.length, self),
      functionTotal: this.outermostSumBy(this.functions, functions.length, total),
      locationSelf: this.sumBy(nodes.location, locations.line.length, self),
      locationCharged: this.sumBy(this.ownerLocations(), locations.line.length, self),
      locationTotal: this.outermostSumBy(nodes.location, locations.line.length, total),
      instructionSelf: this.sumBy(nodes.instruction, instructions.text.length, self),
      instructionWork,
      tree: memo(() => this.tree(self, total)),
      edges: memo(() => this.edges(total)),
    };
  }

  ofAll(scope: Scope): Breakdown {
    return this.breakdown(scope, [0]);
  }

  ofFunction(scope: Scope, id: number): Breakdown {
    return this.breakdown(scope, this.nodesByFunction().get(id) ?? []);
  }

  ofLocations(scope: Scope, locations: number[]): Breakdown {
    const nodes = locations.flatMap((location) => this.nodesByLocation().get(location) ?? []);
    return this.breakdown(scope, Int32Array.from(nodes).sort());
  }

  private readonly ownerLocations = memo(() => this.data.nodes.owner.map((owner) => this.data.nodes.location[owner]));
  private readonly nodesByFunction = memo(() => groupBy(range(this.nodeCount), (node) => this.functions[node]));
  private readonly nodesByLocation = memo(() => groupBy(range(this.nodeCount), (node) => this.data.nodes.location[node]));

  /** The tree with each function's lines merged. */
  private readonly treeShape = memo(() => {
    const { parent, isInlined } = this.data.nodes;
    const shape = { parent: [NONE], function: [NONE], isInlined: [0], ofNode: new Int32Array(this.nodeCount) };
    const numberOf = pairNumberer(this.profile.functions.length);
    for (let node = 1; node < this.nodeCount; node++) {
      const above = shape.ofNode[parent[node]];
      shape.ofNode[node] = 1 + numberOf(above, this.functions[node]);
      if (shape.ofNode[node] < shape.parent.length) continue;
      shape.parent.push(above);
      shape.function.push(this.functions[node]);
      shape.isInlined.push(isInlined[node]);
    }
    return shape;
  });

  private readonly edgeShape = memo(() => {
    const { parent, location } = this.data.nodes;
    const shape = { location: [] as number[], callee: [] as number[], ofNode: new Int32Array(this.nodeCount).fill(NONE) };
    const numberOf = pairNumberer(this.profile.functions.length);
    for (let node = 1; node < this.nodeCount; node++) {
      if (!parent[node]) continue;
      shape.ofNode[node] = numberOf(location[parent[node]], this.functions[node]);
      shape.location[shape.ofNode[node]] = location[parent[node]];
      shape.callee[shape.ofNode[node]] = this.functions[node];
    }
    return shape;
  });

  private tree(nodeSelf: Numbers, nodeTotal: Numbers): Tree {
    const { parent, location } = this.data.nodes;
    const shape = this.treeShape();
    const size = shape.parent.length;
    const call = new Int32Array(size).fill(NONE);
    const largest = new Float64Array(size);
    for (let node = 1; node < this.nodeCount; node++) {
      if (nodeTotal[node] <= largest[shape.ofNode[node]]) continue;
      largest[shape.ofNode[node]] = nodeTotal[node];
      call[shape.ofNode[node]] = location[parent[node]];
    }
    return { ...shape, call, self: this.sumBy(shape.ofNode, size, nodeSelf), total: this.sumBy(shape.ofNode, size, nodeTotal) };
  }

  private edges(nodeTotal: Numbers): Edges {
    const shape = this.edgeShape();
    return { ...shape, total: this.outermostSumBy(shape.ofNode, shape.callee.length, nodeTotal) };
  }

  private measureOf(scope: Scope): [counts: boolean[], isVector: boolean] {
    const measure = this.profile.measures[scope.measure];
    return [this.data.metrics.map((_, metric) => measure.metrics?.includes(metric) ?? false), measure.isVector ?? false];
  }

  private sumBy(keys: Numbers, size: number, values: Numbers): Float64Array {
    const sums = new Float64Array(size);
    for (let node = 0; node < this.nodeCount; node++) if (keys[node] !== NONE) sums[keys[node]] += values[node];
    return sums;
  }

  private outermostSumBy(keys: Numbers, size: number, totals: Numbers): Float64Array {
    const sums = new Float64Array(size);
    const coveredTo = new Int32Array(size);
    for (let node = 0; node < this.nodeCount; node++) {
      if (keys[node] === NONE || node < coveredTo[keys[node]]) continue;
      coveredTo[keys[node]] = this.ends[node];
      sums[keys[node]] += totals[node];
    }
    return sums;
  }

  /** `roots` are in order. */
  private breakdown(scope: Scope, roots: Iterable<number>): Breakdown {
    const { node, metric, lane, bin, value } = this.data.cells;
    const [counts, isVector] = this.measureOf(scope);
    const byBin = new Float64Array(this.data.binCount * this.metricCount);
    const byMetric = new Float64Array(this.metricCount);
    const byLane = new Float64Array(scope.lanes.length);
    let coveredTo = 0;
    for (const root of roots) {
      if (root < coveredTo) continue;
      coveredTo = this.ends[root];
      for (let cell = this.firstCells[root], end = this.firstCells[coveredTo]; cell < end; cell++) {
        if (!counts[metric[cell]] || (isVector && !this.data.nodes.isVector[node[cell]])) continue;
        const isInTime = bin[cell] >= scope.firstBin && bin[cell] < scope.endBin;
        if (isInTime) byLane[lane[cell]] += value[cell];
        if (!scope.lanes[lane[cell]]) continue;
        byBin[bin[cell] * this.metricCount + metric[cell]] += value[cell];
        if (isInTime) byMetric[metric[cell]] += value[cell];
      }
    }
    return { byBin, byMetric, byLane };
  }
}
