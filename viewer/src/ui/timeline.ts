// Activity and metrics over the whole run. Dragging across it chooses a time range.
import * as format from "../format";
import type { Model } from "../model/model";
import { clamp, highest, memo, type Numbers, range, sum } from "../model/numbers";
import type { Sampled } from "../model/sampled";
import { type Spread, spreadOf, type Track, tracksOf } from "../model/tracks";
import type { Record } from "../store";
import type { Component } from "../views/registry";
import { functionName } from "./cells";
import { activityParts, canvasPrepare, legend, rowsSum, stackDraw, themeColour } from "./charts";
import { button, type Child, fill, h, set, styled, titled } from "./dom";
import { tooltipAttach } from "./tooltip";

const STACK_HEIGHT = 46;
const TRACK_HEIGHT = 20;
const AXIS_HEIGHT = 16;
const FEW_TRACKS = 2;

/** Adds a line of steps to the path, one for each bin. */
function stepsTrace(
  context: CanvasRenderingContext2D,
  width: number,
  values: Numbers,
  yOf: (value: number) => number,
  isBackwards = false,
): void {
  for (const i of range(values.length)) {
    const bin = isBackwards ? values.length - 1 - i : i;
    for (const edge of isBackwards ? [bin + 1, bin] : [bin, bin + 1]) context.lineTo((edge / values.length) * width, yOf(values[bin]));
  }
}

function trackDraw(context: CanvasRenderingContext2D, width: number, bottom: number, spread: Spread, hasBand: boolean): void {
  const scale = (TRACK_HEIGHT - 5) / (highest(spread.high) || 1);
  const yOf = (value: number) => bottom - 1 - value * scale;
  context.fillStyle = themeColour("line");
  context.fillRect(0, bottom - 1, width, 1);
  context.fillStyle = themeColour("band");
  context.beginPath();
  stepsTrace(context, width, spread.high, yOf);
  stepsTrace(context, width, hasBand ? spread.low : [0], yOf, true);
  context.fill();
  context.strokeStyle = themeColour("accent");
  context.beginPath();
  stepsTrace(context, width, spread.mean, yOf);
  context.stroke();
}

function axisDraw(context: CanvasRenderingContext2D, width: number, top: number, { data }: Sampled): void {
  const spanNs = data.binCount * data.binNs;
  const least = (spanNs * 80) / Math.max(width, 80);
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least) ?? least;
  context.font = "10px system-ui, sans-serif";
  context.fillStyle = themeColour("faint");
  for (let ns = Math.ceil(data.fromNs / step) * step; ns < data.toNs; ns += step) {
    const x = Math.round(((ns - data.fromNs) / spanNs) * width);
    context.fillRect(x, top, 1, 5);
    if (x < width - 40) context.fillText(`${Number((ns / 1e9).toPrecision(9))} s`, x + 3, top + 12);
  }
}

export class Timeline implements Component {
  private readonly canvas = h("canvas");
  private readonly shades = [h("div.shade.before"), h("div.shade.after")];
  private readonly plot = set(h("div.plot", this.canvas, this.shades), {
    tabIndex: 0,
    role: "group",
    ariaLabel: "Timeline: drag to choose a time range",
  });
  private readonly caption = h("div.caption");
  private readonly labels = h("div.labels");
  private readonly more = button("", "Show all metrics, or a few", () => this.tracksToggle());
  readonly element = h("section.timeline", this.more, this.caption, this.labels, this.plot);
  private readonly allTracks: Track[];
  private showsAll = false;

  constructor(
    private readonly model: Model,
    private readonly sampled: Sampled,
  ) {
    this.allTracks = tracksOf(model, sampled);
    this.plot.onpointerdown = (event) => this.dragStart(event);
    this.plot.onkeydown = (event) => this.keyTake(event);
    tooltipAttach(this.plot, (x) => this.describe(clamp(Math.floor(this.binsAt(x)), 0, sampled.data.binCount - 1)));
  }

  /** What depends on the chosen lanes and not on the time range. */
  private readonly content = memo(
    () => ({
      byBin: this.sampled.activities(
        range(this.model.profile.lanes.length).filter((lane) => this.model.scope().lanes[lane]),
        this.model.scope().measure,
      ),
      tracks: this.allTracks
        .slice(0, this.showsAll ? undefined : FEW_TRACKS)
        .map((track) => ({ ...track, ...spreadOf(this.model, this.sampled, track) })),
    }),
    () => `${this.showsAll} ${this.model.scope().measure} ${this.model.scope().lanes}`,
  );

  private get hasBand(): boolean {
    return !!this.model.profile.job && this.model.groups().length > 1;
  }

  update(): void {
    const { model, sampled } = this;
    const { firstBin, endBin } = model.scope();
    const shown = model.shownFunction;
    fill(this.caption, this.legendOf(firstBin, endBin), h("span.faint", "Drag to choose a time range"));
    const functionLabel = titled(
      h("div", shown !== undefined && [functionName(model, shown), h("b", format.percent(model.share(model.sums().functionTotal[shown])))]),
      "The chosen function, or else the hottest, with all that it calls",
    );
    const trackLabels = this.content().tracks.map((track) => {
      const means = track.mean.subarray(firstBin, endBin);
      const value = track.isLevel
        ? highest(means)
        : sum(means.keys(), (i) => means[i] * sampled.lengthNs(firstBin + i, firstBin + i + 1)) / (sampled.lengthNs(firstBin, endBin) || 1);
      const spread = model.profile.job ? "The line is the mean of the ranks, and the band goes from the lowest to the highest. " : "";
      return titled(
        h("div", h("span", track.words), h("b", track.show(value))),
        `${track.formula}.\n${spread}The figure is the range's ${track.isLevel ? "peak" : "mean"}.`,
      );
    });
    fill(this.labels, styled(h("div", h("span", "Threads by activity")), { height: `${STACK_HEIGHT}px` }), functionLabel, trackLabels);
    fill(this.more, this.showsAll ? "▾ Fewer metrics" : "▸ More metrics");
    styled(this.shades[0], { width: `${(100 * firstBin) / sampled.data.binCount}%` }).hidden = !firstBin;
    styled(this.shades[1], { width: `${100 - (100 * endBin) / sampled.data.binCount}%` }).hidden = endBin === sampled.data.binCount;
    this.draw(shown);
  }

  private legendOf(first: number, end: number): HTMLElement {
    return legend(activityParts(this.sampled.data.metrics, rowsSum(this.content().byBin, this.sampled.metricCount, first, end)));
  }

  private draw(shown: number | undefined): void {
    const { model, sampled } = this;
    const { metrics, binCount, binNs } = sampled.data;
    const { byBin, tracks } = this.content();
    const width = this.plot.clientWidth;
    const context = canvasPrepare(this.canvas, width, STACK_HEIGHT + (tracks.length + 1) * TRACK_HEIGHT + AXIS_HEIGHT);
    // A moment with more threads, as when helpers end, does not set the scale.
    const heights = Float64Array.from(range(binCount), (bin) => sum(rowsSum(byBin, metrics.length, bin, bin + 1), Number)).sort();
    const top = heights[Math.floor(0.98 * binCount)] || binNs;
    stackDraw(context, width, STACK_HEIGHT, { metrics, byBin, firstBin: 0, endBin: binCount, full: (first, end) => top * (end - first) });
    context.translate(0, STACK_HEIGHT + 4);
    context.fillStyle = themeColour("panel");
    context.fillRect(0, 0, width, TRACK_HEIGHT - 4);
    if (shown !== undefined) {
      const own = sampled.ofFunction(model.scope(), shown).byBin;
      stackDraw(context, width, TRACK_HEIGHT - 4, {
        metrics,
        byBin: own,
        firstBin: 0,
        endBin: binCount,
        full: (first, end) => top * (end - first),
      });
    }
    context.translate(0, TRACK_HEIGHT - 4);
    for (const [i, track] of tracks.entries()) trackDraw(context, width, (i + 1) * TRACK_HEIGHT, track, this.hasBand);
    axisDraw(context, width, tracks.length * TRACK_HEIGHT, sampled);
  }

  private describe(bin: number): Child {
    const { sampled } = this;
    return [
      h("b", `${format.time(sampled.timeNs(bin))} to ${format.time(sampled.timeNs(bin + 1))}`),
      this.legendOf(bin, bin + 1),
      this.content().tracks.map(({ words, show, low, mean, high }) =>
        h("div", `${words}: ${show(mean[bin])}`, this.hasBand && h("span.faint", ` a rank, from ${show(low[bin])} to ${show(high[bin])}`)),
      ),
    ];
  }

  private tracksToggle(): void {
    this.showsAll = !this.showsAll;
    this.model.store.notify();
  }

  private binsAt(x: number): number {
    return (x / this.plot.clientWidth) * this.sampled.data.binCount;
  }

  private rangeSet(first: number, end: number, record: Record): void {
    const isAll = first <= 0 && end >= this.sampled.data.binCount;
    const [from, to] = [first, end].map((bin) => (isAll ? undefined : Math.ceil(this.sampled.timeNs(bin) / 1e3) / 1e6));
    this.model.store.set({ from, to }, record);
  }

  /** A click that does not move chooses the whole run again. */
  private dragStart(start: PointerEvent): void {
    if (start.button) return;
    const { binCount } = this.sampled.data;
    const binsOf = (event: PointerEvent) => clamp(this.binsAt(event.clientX - this.plot.getBoundingClientRect().left), 0, binCount);
    const isClick = (event: PointerEvent) => Math.abs(event.clientX - start.clientX) < 3;
    const follow = (event: PointerEvent, record: Record) => {
      const ends = isClick(event) ? [0, binCount] : [binsOf(start), binsOf(event)];
      this.rangeSet(Math.floor(Math.min(...ends)), Math.ceil(Math.max(...ends)), record);
    };
    this.plot.setPointerCapture(start.pointerId);
    this.plot.onpointermove = (event) => isClick(event) || follow(event, "none");
    this.plot.onpointerup = this.plot.onpointercancel = (event) => {
      this.plot.onpointermove = this.plot.onpointerup = this.plot.onpointercancel = null;
      follow(event, "push");
    };
  }

  private keyTake(event: KeyboardEvent): void {
    const { firstBin, endBin } = this.model.scope();
    const [size, binCount] = [endBin - firstBin, this.sampled.data.binCount];
    const step = Math.ceil(size / 4);
    const moves: { [key: string]: [first: number, size: number] } = {
      ArrowLeft: [firstBin - step, size],
      ArrowRight: [firstBin + step, size],
      "+": [firstBin + Math.floor(size / 4), Math.ceil(size / 2)],
      "-": [firstBin - 2 * step, Math.min(2 * size, binCount)],
    };
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    const [wanted, newSize] = moves[event.key];
    const first = clamp(wanted, 0, binCount - newSize);
    this.rangeSet(first, first + newSize, "replace");
    event.preventDefault();
  }
}
