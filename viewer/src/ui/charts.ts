// Colours, and the small charts that several views share.
import type { Metric } from "../data";
import * as format from "../format";
import { groupMeans } from "../model/lanes";
import type { Model } from "../model/model";
import { clamp, highest, type Numbers, ranked, sum } from "../model/numbers";
import type { Breakdown } from "../model/sampled";
import { h, styled, titled } from "./dom";

/** Of activities and of a verdict's shares, in the order in which they are stacked. They suit both themes. */
const COLOURS = new Map(
  Object.entries({
    compute: "#3fa56b",
    page_fault: "#d9b32b",
    syscall: "#a2bd4a",
    openmp_spin: "#a579dd",
    openmp_wait: "#c9aeec",
    openmp_overhead: "#a579dd",
    mpi: "#3f8ae0",
    mpi_busy: "#3f8ae0",
    mpi_wait: "#7db3ee",
    mpi_ready: "#6f8fb5",
    mpi_setup: "#7db3ee",
    io: "#ec8a35",
    lock: "#de5b6d",
    ready: "#b98f7a",
    sleep: "#8f99a6",
    other_wait: "#737d8a",
    other_waits: "#8f99a6",
    join: "#8f99a655",
    idle: "#8f99a633",
    l2_stall_cycles: "#d9b32b",
    l3_stall_cycles: "#ec8a35",
    ram_stall_cycles: "#de5b6d",
    tlb_stall_cycles: "#3f8ae0",
    sharing_stall_cycles: "#a579dd",
  }),
);
const CLASS_COLOURS = ["#8f99a6", "#e0a030", "#2fa8a0", "#c9805a", "#56b9e0", "#c566b5", "#7a7fe0"];
const SPARK = { width: 84, height: 16 };

export function colourOf(name: string): string {
  return COLOURS.get(name) ?? "#2fa8a0";
}

export function themeColour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Sizes and clears a canvas. What is drawn on the result is in CSS pixels. */
export function canvasPrepare(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  styled(canvas, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** `rows` has `width` values for each bin. Sums those of the bins from `first` to just before `end`. */
export function rowsSum(rows: Numbers, width: number, first: number, end: number): number[] {
  const sums = new Array<number>(width).fill(0);
  for (let i = first * width; i < end * width; i++) sums[i % width] += rows[i];
  return sums;
}

export interface Stack {
  metrics: Metric[];
  /** A row of metrics for each bin. */
  byBin: Numbers;
  firstBin: number;
  endBin: number;
  /** What fills the height, for a run of bins, unless they have more. */
  full(first: number, end: number): number;
}

/** Draws activities over time, one above the other. A column is at least `pixels` wide. */
export function stackDraw(context: CanvasRenderingContext2D, width: number, height: number, stack: Stack, pixels = 2): void {
  const names = [...COLOURS.keys()];
  const order = [...stack.metrics.keys()].sort((a, b) => names.indexOf(stack.metrics[a].name) - names.indexOf(stack.metrics[b].name));
  const bins = stack.endBin - stack.firstBin;
  const step = Math.ceil((bins * pixels) / Math.max(width, 1));
  for (let first = stack.firstBin; first < stack.endBin; first += step) {
    const end = Math.min(first + step, stack.endBin);
    const [left, right] = [first, end].map((bin) => Math.round(((bin - stack.firstBin) / bins) * width));
    const values = rowsSum(stack.byBin, stack.metrics.length, first, end);
    const scale = height / (Math.max(stack.full(first, end), sum(values, Number)) || 1);
    let y = height;
    for (const metric of order) {
      if (!values[metric]) continue;
      y -= values[metric] * scale;
      context.fillStyle = colourOf(stack.metrics[metric].name);
      context.fillRect(left, y, right - left, values[metric] * scale);
    }
  }
}

/** A cost over the chosen time, as a share of the whole at each moment. */
export function sparkline(model: Model, breakdown: Breakdown | undefined): HTMLElement | undefined {
  const { width, height } = SPARK;
  const whole = model.whole();
  if (!model.sampled || !whole || !breakdown) return undefined;
  const { metrics } = model.sampled.data;
  const canvas = h("canvas.spark");
  const full = (first: number, end: number) => sum(rowsSum(whole.byBin, metrics.length, first, end), Number);
  stackDraw(canvasPrepare(canvas, width, height), width, height, { ...model.scope(), metrics, byBin: breakdown.byBin, full });
  return canvas;
}

/** "min 1 s (rank 2), mean 2 s, max 3 s (rank 0)" */
export function spreadWords(model: Model, byLane: Numbers): string {
  const groups = model.groups();
  const means = groupMeans(groups, byLane);
  const end = (value: number) => `${model.absolute(value)} (${groups[means.indexOf(value)].label})`;
  const mean = sum(groups.keys(), (i) => means[i] * groups[i].size) / sum(groups, (group) => group.size);
  return `min ${end(Math.min(...means))}, mean ${model.absolute(mean)}, max ${end(highest(means))}`;
}

export function spreadWidth(model: Model): number {
  return clamp(12 * model.groups().length, 44, SPARK.width);
}

/** A cost on each of the chosen ranks or threads. */
export function spreadChart(model: Model, breakdown: Breakdown | undefined): HTMLElement | undefined {
  const [width, height] = [spreadWidth(model), SPARK.height];
  if (!breakdown || model.groups().length < 2) return undefined;
  const means = groupMeans(model.groups(), breakdown.byLane);
  const canvas = titled(h("canvas.spark"), spreadWords(model, breakdown.byLane));
  const context = canvasPrepare(canvas, width, height);
  const [step, top] = [width / means.length, highest(means) || 1];
  context.fillStyle = "#7d8ba3";
  for (const [i, mean] of means.entries())
    context.fillRect(i * step, height, step > 4 ? step - 1 : Math.max(step, 1), (-height * mean) / top);
  return canvas;
}

export interface Part {
  words: string;
  colour: string;
  value: number;
  formula?: string;
}

export function activityParts(metrics: Metric[], values: Numbers): Part[] {
  return ranked(values).map((id) => ({ ...metrics[id], colour: colourOf(metrics[id].name), value: values[id] }));
}

/** The work of some instructions, by their class and vector width. */
export function classParts(model: Model, ids: number[]): Part[] {
  const { instructions, classes } = model.profile;
  const parts = new Map<string, Part>();
  for (const id of ids) {
    const words = classes[instructions.class[id]] + (instructions.bits[id] ? `, ${instructions.bits[id]}-bit` : "");
    const value = (parts.get(words)?.value ?? 0) + model.sums().instructionWork[id];
    if (value) parts.set(words, { words, value, colour: CLASS_COLOURS[instructions.class[id]] });
  }
  return [...parts.values()].sort((a, b) => b.value - a.value);
}

export function partsBar(parts: Part[]): HTMLElement | undefined {
  const whole = sum(parts, (part) => part.value);
  if (!whole) return undefined;
  const pieces = parts.map((part) => styled(h("i"), { background: part.colour, width: `${(100 * part.value) / whole}%` }));
  return titled(h("span.parts", pieces), parts.map((part) => `${format.percent(part.value / whole)} ${part.words}`).join("\n"));
}

export function legend(parts: Part[], leastShare = 0.005): HTMLElement {
  const whole = sum(parts, (part) => part.value);
  const entry = (part: Part) =>
    h("span", styled(h("i.swatch"), { background: part.colour }), h("b", format.percent(part.value / whole)), ` ${part.words}`);
  return h(
    "div.legend",
    parts.filter((part) => part.value && part.value >= whole * leastShare).map((part) => titled(entry(part), part.formula)),
  );
}
