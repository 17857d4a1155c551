// What changed between two runs, by function and by line.
import type { Change, Diff, DiffRun } from "../data";
import * as format from "../format";
import { highest } from "../model/numbers";
import type { Store } from "../store";
import { bar } from "../ui/cells";
import { button, type Child, fill, h, titled } from "../ui/dom";
import { type Column, Grid } from "../ui/grid";
import type { Component, View } from "./registry";

export interface DiffContext {
  diff: Diff;
  store: Store;
}

function amount(diff: Diff, value: number): string {
  return diff.unit === "s" ? format.time(Math.abs(value) * 1e9) : format.count(Math.abs(value));
}

function sign({ change }: Change): string {
  return change > 0 ? "+" : change < 0 ? "−" : "";
}

function relative(change: Change): string {
  if (!change.change) return "same";
  return !change.old ? "new" : !change.new ? "gone" : sign(change) + format.percent(Math.abs(change.change / change.old));
}

function verdictOf(change: Change): "worse" | "better" | "noise" {
  return !change.is_significant || !change.change ? "noise" : change.change > 0 ? "worse" : "better";
}

export function diffBanner(diff: Diff): Component {
  const { total, gate } = diff;
  const run = (title: string, { path, command, complete }: DiffRun, value: number) =>
    h(
      "tr",
      h("th", title),
      h("td.number", amount(diff, value)),
      h("td", path, !complete && h("b.badge", "Incomplete run")),
      h("td.faint", h("code", command)),
    );
  const certainty = !total.noise
    ? "exact"
    : `± ${amount(diff, total.noise)}, so ${total.is_significant ? "beyond" : "within"} the sampling noise`;
  const element = h(
    "section.diff",
    h(
      "h2",
      `${format.capital(diff.metric)}: `,
      h(`span.${verdictOf(total)}`, relative(total)),
      h("span.remark", `${sign(total)}${amount(diff, total.change)}, ${certainty}`),
    ),
    h("table", run("Old", diff.old, total.old), run("New", diff.new, total.new)),
    gate && h(gate.passed ? "p.better" : "p.alert", h("b", gate.passed ? "The gate passed. " : "The gate failed. "), gate.text),
    diff.notes.map((note) => h("p.faint", note)),
  );
  return { element, update() {} };
}

function changeColumn<Row>(diff: Diff, title: string, rows: Row[], of: (row: Row) => Change): Column<Row> {
  const key = (row: Row) => Math.abs(of(row).change);
  const top = highest(rows.map(key)) || 1;
  const cell = (row: Row) => {
    const change = of(row);
    const title = `From ${amount(diff, change.old)} to ${amount(diff, change.new)}${change.is_significant ? "" : ", within the noise"}`;
    return key(row) > 0 && titled(bar(sign(change) + amount(diff, change.change), key(row) / top, verdictOf(change)), title);
  };
  return { title, hint: "Red is more and green is less. Grey is within the sampling noise", width: "140px", isNumber: true, key, cell };
}

function ownColumns<Row extends { self: Change }>(diff: Diff, rows: Row[]): (Column<Row> | false)[] {
  const figure = (title: string, key: (row: Row) => number, cell: (row: Row) => Child, width = diff.unit === "s" ? "84px" : "124px") => ({
    title,
    width,
    isNumber: true,
    key,
    cell,
  });
  return [
    changeColumn(diff, "Own change", rows, (row) => row.self),
    figure(
      "Relative",
      ({ self }) => (self.change ? self.change / self.old : 0),
      ({ self }) => h(`span.${verdictOf(self)}`, relative(self)),
      "84px",
    ),
    rows.some((row) => row.self.noise) &&
      figure(
        "Noise",
        ({ self }) => self.noise,
        ({ self }) => h("span.faint", `± ${amount(diff, self.noise)}`),
      ),
    figure(
      "Old",
      ({ self }) => self.old,
      ({ self }) => amount(diff, self.old),
    ),
    figure(
      "New",
      ({ self }) => self.new,
      ({ self }) => amount(diff, self.new),
    ),
  ];
}

function textColumn<Row>(title: string, width: string, spec: "span.name" | "span.faint" | "code", key: (row: Row) => string): Column<Row> {
  return { title, width: `minmax(100px, ${width})`, key, cell: (row) => titled(h(spec, key(row)), key(row)) };
}

function changeTable<Row>(
  { store }: DiffContext,
  rows: Row[],
  columns: (Column<Row> | false)[],
  textOf: (row: Row) => string,
  changesOf: (row: Row) => Change[],
): Component {
  const grid = new Grid<Row>({ label: "Changes", sortBy: "Own change", empty: "No changes to show." });
  const changed = rows.filter((row) => changesOf(row).some((change) => verdictOf(change) !== "noise"));
  let showsAll = false;
  const toggle = button("", "Rows that are the same, or within the sampling noise", () => {
    showsAll = !showsAll;
    update();
  });
  function update(): void {
    const matches = format.matcher(store.selection.search);
    fill(toggle, showsAll ? "Hide the rest" : "Show the rest");
    grid.show(
      columns,
      (showsAll ? rows : changed).filter((row) => !matches || matches(textOf(row))),
    );
  }
  const status = h(
    "div.bar",
    `${format.count(changed.length)} of ${format.count(rows.length)} changed by more than the noise.`,
    changed.length < rows.length && toggle,
  );
  return { element: h("div.column", status, grid.element), update };
}

function baseName(path = ""): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export const diffFunctionsView: View<DiffContext> = {
  id: "functions",
  title: () => "Functions",
  searches: "Find functions (/)",
  create(context) {
    const { diff } = context;
    type Row = Diff["functions"][number];
    const columns = [
      ...ownColumns(diff, diff.functions),
      changeColumn(diff, "With callees", diff.functions, (row) => row.total),
      textColumn<Row>("Function", "3fr", "span.name", (row) => row.name),
      textColumn<Row>("Source", "1fr", "span.faint", (row) => baseName(row.file)),
    ];
    return changeTable(
      context,
      diff.functions,
      columns,
      (row) => `${row.name} ${row.file ?? ""}`,
      (row) => [row.self, row.total],
    );
  },
};

export const diffLinesView: View<DiffContext> = {
  id: "lines",
  title: () => "Lines",
  searches: "Find lines (/)",
  applies: ({ diff }) => diff.lines.length > 0,
  create(context) {
    const { diff } = context;
    type Row = Diff["lines"][number];
    const place = ({ file, old_line: before, new_line: after }: Row) =>
      `${baseName(file)}:${after ?? before}${!after ? " (old)" : before && before !== after ? ` (was ${before})` : ""}`;
    const columns = [
      ...ownColumns(diff, diff.lines),
      textColumn<Row>("Line", "1fr", "span.name", place),
      textColumn<Row>("Source", "2fr", "code", (row) => row.text?.trim() ?? ""),
      textColumn<Row>("Function", "1fr", "span.faint", (row) => row.function),
    ];
    return changeTable(
      context,
      diff.lines,
      columns,
      (row) => `${row.function} ${row.file} ${row.text ?? ""}`,
      (row) => [row.self],
    );
  },
};
