// The calls around one function, as a picture: two steps of callers on its left, and two of callees on its right.
import type { Model } from "../model/model";
import { sum } from "../model/numbers";
import { functionPlace } from "./cells";
import { svg } from "./dom";

const BOX_HEIGHT = 34;
const BOX_GAP = 8;
const STEPS = 2;
const LETTER_WIDTH = 6.7;
const LEAST_PART = 0.005; // of the function's total

/** All the calls from one function to another. */
interface Call {
  caller: number;
  callee: number;
  total: number;
  /** The part of that which has to do with the function in the centre, if calls are alike. */
  flow: number;
}

/** The calls that have one of some functions at one end, heaviest first. `parts` says how much of each function's total flows. */
function callsOf(model: Model, end: "caller" | "callee", parts: Map<number, number>): Call[] {
  const { location, callee, total } = model.sums().edges();
  const calls = new Map<string, Call>();
  for (let edge = 0; edge < callee.length; edge++) {
    const caller = model.profile.locations.function[location[edge]];
    const part = parts.get(end === "caller" ? caller : callee[edge]);
    if (!part || !total[edge] || caller === callee[edge]) continue;
    const key = `${caller} ${callee[edge]}`;
    const joined = total[edge] + (calls.get(key)?.total ?? 0);
    calls.set(key, { caller, callee: callee[edge], total: joined, flow: joined * part });
  }
  return [...calls.values()].sort((a, b) => b.flow - a.flow);
}

/** Walks from the centre towards callers or callees. Each column is in the order of the one before it, so few lines cross. */
function sideOf(model: Model, centre: number, far: "caller" | "callee", maxRows: number): { functions: number[]; calls: Call[] }[] {
  const near = far === "caller" ? "callee" : "caller";
  const { functionTotal } = model.sums();
  const least = LEAST_PART * functionTotal[centre];
  const seen = new Set([centre]);
  const columns = [];
  let parts = new Map([[centre, 1]]);
  while (columns.length < STEPS) {
    const previous = [...parts.keys()];
    const all = callsOf(model, near, parts).filter((call) => call.flow >= least && !seen.has(call[far]));
    const functions = [...new Set(all.map((call) => call[far]))].slice(0, maxRows);
    const calls = all.filter((call) => functions.includes(call[far]));
    const flowOf = (id: number, weight = (_: Call) => 1) => sum(calls, (call) => (call[far] === id ? call.flow * weight(call) : 0));
    const pull = (id: number) => flowOf(id, (call) => previous.indexOf(call[near])) / flowOf(id);
    for (const id of functions) seen.add(id);
    columns.push({ functions: functions.sort((a, b) => pull(a) - pull(b)), calls });
    parts = new Map(functions.map((id) => [id, Math.min(flowOf(id) / functionTotal[id], 1)]));
  }
  return columns;
}

function box(model: Model, id: number, x: number, y: number, width: number, isCentre: boolean): SVGElement {
  const { name, fullName, isOwn } = model.profile.functions[id];
  const { functionSelf, functionTotal } = model.sums();
  const room = Math.floor((width - 12) / LETTER_WIDTH);
  return svg(
    "a",
    { href: model.store.href(model.atFunction(id)), class: `${isOwn ? "own" : ""} ${isCentre ? "centre" : ""}` },
    svg("title", {}, `${fullName ?? name}\n${functionPlace(model, id)}`),
    svg("rect", { x, y, width, height: BOX_HEIGHT, rx: 4 }),
    svg("rect", {
      class: "share",
      x: x + 1,
      y: y + BOX_HEIGHT - 4,
      width: (width - 2) * Math.min(model.share(functionTotal[id]), 1),
      height: 3,
    }),
    svg("text", { class: "name", x: x + 6, y: y + 14 }, name.length > room ? `…${name.slice(1 - room)}` : name),
    svg("text", { x: x + 6, y: y + 27 }, `${model.amount(functionTotal[id])}, own ${model.amount(functionSelf[id])}`),
  );
}

export function callGraph(model: Model, centre: number, width: number, height: number): SVGElement {
  const maxRows = Math.max(Math.floor(height / (BOX_HEIGHT + BOX_GAP)), 1);
  const [callers, callees] = (["caller", "callee"] as const).map((far) =>
    sideOf(model, centre, far, maxRows).filter((column) => column.functions.length),
  );
  callers.reverse();
  const columns = [...callers.map((column) => column.functions), [centre], ...callees.map((column) => column.functions)];
  const step = Math.min(width / columns.length, 380);
  const boxWidth = step * 0.72;
  const xOf = (column: number) => (width - step * columns.length + step - boxWidth) / 2 + column * step;
  const yOf = (column: number, id: number) =>
    (height + BOX_GAP) / 2 + (columns[column].indexOf(id) - columns[column].length / 2) * (BOX_HEIGHT + BOX_GAP);
  const whole = model.sums().functionTotal[centre] || 1;
  const lines = [...callers, ...callees].flatMap(({ calls }, column) =>
    calls.map((call) => {
      const [x1, x2] = [xOf(column) + boxWidth, xOf(column + 1)];
      const [y1, y2] = [yOf(column, call.caller) + BOX_HEIGHT / 2, yOf(column + 1, call.callee) + BOX_HEIGHT / 2];
      const d = `M${x1},${y1} C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
      return svg("path", { d, "stroke-width": 1 + 13 * Math.min(call.flow / whole, 1) }, svg("title", {}, model.bothForms(call.total)));
    }),
  );
  const boxes = columns.flatMap((ids, column) => ids.map((id) => box(model, id, xOf(column), yOf(column, id), boxWidth, id === centre)));
  return svg("svg", { width, height, role: "group", "aria-label": "Call graph" }, lines, boxes);
}
