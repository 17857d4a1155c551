// The call tree as boxes: callers above callees, each as wide as its total.
import type { FunctionRow } from "../data";
import type { Model } from "../model/model";
import { memo } from "../model/numbers";
import { childrenOf } from "../model/sums";
import { estimateNotice, functionName, functionPlace, link } from "../ui/cells";
import { canvasPrepare, themeColour } from "../ui/charts";
import { type Child, fill, h, set, styled } from "../ui/dom";
import { tooltipAttach } from "../ui/tooltip";
import type { Component, View } from "./registry";

const ROW_HEIGHT = 19;
const LEAST_WIDTH = 0.5;
const LETTER_WIDTH = 6.7;

interface Box {
  node: number;
  x: number;
  width: number;
}

/** Warm for the user's code, blue for MPI, and grey for other libraries. A function always has the same. */
function boxColour({ name, isOwn }: FunctionRow, isDark: boolean): string {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  const [hue, saturation] = isOwn
    ? [14 + (hash % 32), isDark ? 52 : 88]
    : /^P?MPI_/.test(name)
      ? [212, isDark ? 55 : 80]
      : [165 + (hash % 60), 20];
  return `hsl(${hue}, ${saturation}%, ${(isDark ? 30 : 72) + (hash % 8)}%)`;
}

class Flame implements Component {
  private readonly canvas = h("canvas");
  private readonly sheet = h("div", this.canvas);
  private readonly scroller = set(h("div.flame", this.sheet), { tabIndex: 0, role: "group", ariaLabel: "Flame graph" });
  private readonly status = set(h("div.bar"), { ariaLive: "polite" });
  readonly element: HTMLElement;
  /** By depth, from the left. */
  private rows: Box[][] = [];
  private cursor = 0;
  private lastZoom?: string;

  constructor(private readonly model: Model) {
    this.element = h("div.column", estimateNotice(model), this.status, this.scroller);
    this.scroller.onscroll = () => this.draw();
    this.scroller.onkeydown = (event) => this.keyTake(event);
    this.canvas.onclick = (event) => {
      const box = this.boxAt(event.offsetX, event.offsetY);
      if (event.detail > 1) model.store.set({ view: "source" });
      else if (box) this.zoomTo(box.node);
    };
    tooltipAttach(this.canvas, (x, y) => this.describe(this.boxAt(x, y)));
  }

  private get tree() {
    return this.model.sums().tree();
  }

  private readonly children = memo(
    () => childrenOf(this.tree),
    () => this.model.sums(),
  );

  update(): void {
    const { model } = this;
    const path = this.zoomPath();
    this.layOut(path);
    styled(this.sheet, { height: `${this.rows.length * ROW_HEIGHT}px` });
    if (this.lastZoom !== model.selection.zoom) {
      this.scroller.scrollTop = (path.length - 8) * ROW_HEIGHT;
      this.cursor = path[path.length - 1];
    }
    this.lastZoom = model.selection.zoom;
    const chosen = model.chosenFunction;
    fill(
      this.status,
      chosen === undefined
        ? h("span.faint", "Click to zoom, and double-click for the source. Your code is orange, MPI blue, and libraries grey.")
        : [functionName(model, chosen), link(model.store, { view: "source" }, "source"), link(model.store, { view: "calls" }, "callers")],
      h(
        "span.more",
        model.found() && h("b.found", `Found: ${model.bothForms(this.foundTotal())}`),
        path.length > 1 && link(model.store, { zoom: undefined }, "Reset zoom"),
      ),
    );
    this.draw();
  }

  /** The nodes from the root to the one that is zoomed, as far as the selection has them. */
  private zoomPath(): number[] {
    const path = [0];
    for (const id of this.model.selection.zoom?.split(".") ?? []) {
      const child = this.children()(path[path.length - 1]).find((node) => this.tree.function[node] === Number(id));
      if (child === undefined) break;
      path.push(child);
    }
    return path;
  }

  private zoomTo(node: number): void {
    const path: number[] = [];
    for (let at = node; at; at = this.tree.parent[at]) path.unshift(this.tree.function[at]);
    this.model.store.set({ zoom: path.join("."), ...this.model.atFunction(path[path.length - 1]) });
  }

  private layOut(path: number[]): void {
    const { total } = this.tree;
    const fullWidth = this.scroller.clientWidth;
    const scale = fullWidth / total[path[path.length - 1]];
    this.rows = path.map((node) => [{ node, x: 0, width: fullWidth }]);
    for (;;) {
      const row: Box[] = [];
      for (let { node, x } of this.rows[this.rows.length - 1])
        for (const child of this.children()(node)) {
          const width = total[child] * scale;
          if (width < LEAST_WIDTH) break;
          row.push({ node: child, x, width });
          x += width;
        }
      if (!row.length) return;
      this.rows.push(row);
    }
  }

  /** A match inside another counts once. */
  private foundTotal(): number {
    const { parent, total, function: functions } = this.tree;
    const found = this.model.found() ?? [];
    const isInside = new Uint8Array(parent.length);
    let result = 0;
    for (let node = 1; node < parent.length; node++) {
      if (found[functions[node]] && !isInside[parent[node]]) result += total[node];
      isInside[node] = isInside[parent[node]] || Number(found[functions[node]]);
    }
    return result;
  }

  private draw(): void {
    const { model, tree } = this;
    const { scrollTop, clientWidth, clientHeight } = this.scroller;
    const context = canvasPrepare(this.canvas, clientWidth, Math.min(clientHeight, this.rows.length * ROW_HEIGHT));
    const [text, mark, found] = [themeColour("text"), themeColour("found"), model.found()];
    const isDark = document.documentElement.dataset.theme === "dark";
    context.font = `11px ${themeColour("mono")}`;
    context.strokeStyle = text;
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    for (const [i, row] of this.rows.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1).entries())
      for (const { node, x, width } of row) {
        const [y, id] = [(first + i) * ROW_HEIGHT - scrollTop, tree.function[node]];
        const own = model.profile.functions[id] ?? { name: "all" };
        context.globalAlpha = found && !found[id] ? 0.45 : 1;
        context.fillStyle = found?.[id] ? mark : boxColour(own, isDark);
        context.fillRect(x, y, width > 2 ? width - 1 : width, ROW_HEIGHT - 1);
        context.globalAlpha = 1;
        context.lineWidth = node === this.cursor ? 2 : 1;
        if (node && width > 3 && (id === model.chosenFunction || node === this.cursor))
          context.strokeRect(x + 0.5, y + 0.5, width - 2, ROW_HEIGHT - 2);
        const room = Math.floor((width - 6) / LETTER_WIDTH);
        if (room < 3) continue;
        const full = `${own.name}  ${model.amount(tree.total[node])}`;
        context.fillStyle = text;
        context.fillText(
          full.length <= room ? full : own.name.length <= room ? own.name : `${own.name.slice(0, room - 1)}…`,
          x + 4,
          y + 13,
        );
      }
  }

  private boxAt(x: number, y: number): Box | undefined {
    return this.rows[Math.floor((y + this.scroller.scrollTop) / ROW_HEIGHT)]?.find((box) => x >= box.x && x < box.x + box.width);
  }

  private describe(box: Box | undefined): Child {
    if (!box?.node) return undefined;
    const { model, tree } = this;
    const id = tree.function[box.node];
    const { name, fullName } = model.profile.functions[id];
    return [
      h("b.name", (fullName ?? name).slice(0, 400)),
      h("div.faint", functionPlace(model, id), !!tree.isInlined[box.node] && ", inlined"),
      h("div", `Total ${model.bothForms(tree.total[box.node])}, own ${model.bothForms(tree.self[box.node])}`),
    ];
  }

  private keyTake(event: KeyboardEvent): void {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const depthOf = (node: number) => this.rows.findIndex((row) => row.some((box) => box.node === node));
    if (depthOf(this.cursor) < 0) this.cursor = 0;
    const depth = depthOf(this.cursor);
    const position = this.rows[depth].findIndex((box) => box.node === this.cursor);
    const up = this.tree.parent[this.cursor];
    const down = this.rows[depth + 1]?.find((box) => this.tree.parent[box.node] === this.cursor)?.node;
    const [left, right] = [-1, 1].map((step) => this.rows[depth][position + step]?.node);
    const moves: Record<string, number | undefined> = { ArrowUp: up, k: up, ArrowDown: down, j: down, ArrowLeft: left, ArrowRight: right };
    if (event.key === "Enter") this.zoomTo(this.cursor);
    else if (event.key in moves) {
      this.cursor = Math.max(moves[event.key] ?? this.cursor, 0);
      const top = depthOf(this.cursor) * ROW_HEIGHT;
      this.scroller.scrollTop = Math.min(top, Math.max(this.scroller.scrollTop, top + ROW_HEIGHT - this.scroller.clientHeight));
      this.model.store.set(this.model.atFunction(this.tree.function[this.cursor]), "replace");
    } else return;
    event.preventDefault();
  }
}

export const flameView: View = {
  id: "flame",
  title: () => "Flame graph",
  searches: "Find functions (/)",
  create: (model) => new Flame(model),
};
