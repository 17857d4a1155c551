// Links, and the columns that several tables have.
import * as format from "../format";
import type { Model } from "../model/model";
import { clamp } from "../model/numbers";
import type { Breakdown } from "../model/sampled";
import type { Selection, Store } from "../store";
import { sparkline, spreadChart, spreadWidth } from "./charts";
import { type Child, h, set, styled, titled } from "./dom";
import type { Column } from "./grid";

export const HINTS = {
  self: "In the function's own code",
  charged: "On the line itself, and in the libraries that it calls",
  total: "With all that it calls. Under recursion, each moment counts once",
};

export function link(store: Store, change: Selection, ...children: Child[]): HTMLAnchorElement {
  const onclick = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    store.set(change);
  };
  return set(h("a", children), { href: store.href(change), onclick });
}

export function locationLink(model: Model, location: number): HTMLElement {
  const path = model.profile.files[model.profile.locations.file[location]]?.path;
  return titled(link(model.store, { view: "source", ...model.atLocation(location) }, model.locationName(location)), path);
}

export function functionName(model: Model, id: number): HTMLElement {
  const row = model.profile.functions[id];
  return titled(h(row.isOwn ? "span.name" : "span.name.library", row.name), row.fullName ?? row.name);
}

export function functionLink(model: Model, id: number, view = "source"): HTMLElement {
  return link(model.store, { view, ...model.atFunction(id) }, functionName(model, id));
}

/** Where a function is: its file and line, or else its module. */
export function functionPlace(model: Model, id: number): string {
  const { file, line, module } = model.profile.functions[id];
  const name = model.profile.files[file]?.name;
  return name ? `${name}${line ? `:${line}` : ""}` : (module ?? "");
}

export function bar(text: string, share: number, kind = "self"): HTMLElement {
  return h(`span.cost.${kind}`, styled(h("i"), { width: `${100 * clamp(share, 0, 1)}%` }), h("span", text));
}

/** `full` is the value that fills the bar. */
export function costBar(model: Model, value: number, kind?: string, full = model.sums().total): Child {
  return value > 0 && titled(bar(model.amount(value), value / full, kind), `${model.bothForms(value)} of the ${model.measure.words}`);
}

export function costColumn<Row>(model: Model, kind: keyof typeof HINTS, key: (row: Row) => number, full?: number): Column<Row> {
  const isWide = model.selection.values === "absolute";
  return {
    title: kind === "total" ? "Total" : "Own",
    hint: `${HINTS[kind]}.\n${format.capital(model.measure.words)}: ${model.measure.formula ?? ""}`,
    width: `${Math.max(isWide ? 7.5 * model.absolute(model.sums().total).length + 20 : 0, 72)}px`,
    isNumber: true,
    key,
    cell: (row) => costBar(model, key(row), kind, full),
  };
}

export function numberColumn<Row>(title: string, key: (row: Row) => number, words = format.count, width = "110px"): Column<Row> {
  return { title, width, isNumber: true, key, cell: (row) => key(row) > 0 && words(key(row)) };
}

/** A row's total over time, and over the ranks or threads, where the profile has them. */
export function breakdownColumns<Row>(model: Model, breakdownOf: (row: Row) => Breakdown | undefined): (Column<Row> | false)[] {
  let last: { row: Row; breakdown?: Breakdown } | undefined;
  const cached = (row: Row) => {
    if (!last || last.row !== row) last = { row, breakdown: breakdownOf(row) };
    return last.breakdown;
  };
  const { noun } = model.lanes;
  return [
    !!model.sampled && {
      title: "Over time",
      hint: "The total, as a share of all threads at each moment, coloured by activity",
      width: "96px",
      cell: (row) => sparkline(model, cached(row)),
    },
    !!model.sampled &&
      model.groups().length > 1 && {
        title: `By ${noun}`,
        hint: `The total on each ${noun}, against the highest`,
        width: `${Math.max(spreadWidth(model) + 12, 8 * noun.length + 28)}px`,
        cell: (row) => spreadChart(model, cached(row)),
      },
  ];
}

export function estimateNotice(model: Model): Child {
  return (
    model.profile.treeIsEstimated &&
    h(
      "p.notice",
      "Estimated: the file has a call graph and no stacks, so a function's callees are shared out among its callers in proportion.",
    )
  );
}
