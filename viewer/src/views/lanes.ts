// The ranks or threads side by side, and the place to choose among them.
import * as format from "../format";
import { type Group, membersLabel } from "../model/lanes";
import type { Model } from "../model/model";
import { highest, type Numbers, range, setFormat, setSize, sum } from "../model/numbers";
import type { Sampled } from "../model/sampled";
import { bar, functionName } from "../ui/cells";
import { canvasPrepare, stackDraw } from "../ui/charts";
import { dropdown, dropdownFill, fill, h } from "../ui/dom";
import { type Column, Grid } from "../ui/grid";
import type { View } from "./registry";

const STRIP_HEIGHT = 17;
const FIGURE_WIDTH = 118;
const LABEL_WIDTHS = [150, 150];

interface Row extends Group {
  key: "ranks" | "threads";
  detail: string;
}

function rowsOf(model: Model, byThread: boolean): Row[] {
  const { lanes, profile } = model;
  if (byThread)
    return profile.lanes.map((lane, id) => ({
      key: "threads",
      lanes: [id],
      members: lanes.threads[id],
      size: setSize(lanes.threads[id]),
      label: membersLabel("thread", lanes.threads[id]),
      detail: `${lane.ranks && `${membersLabel("rank", lanes.ranks[id])}, `}${lane.role === "thread" ? lane.name : lane.role}`,
    }));
  // The filter by role holds here. Those by number do not, so that others can be chosen.
  return lanes.within(lanes.choose({ role: model.selection.role })).map((group) => {
    const { host, name, role } = profile.lanes[group.lanes[0]];
    return {
      ...group,
      key: lanes.key,
      detail: profile.job ? (host ?? `mean of ${group.size}`) : `${name}${role === "thread" ? "" : `, ${role}`}`,
    };
  });
}

/** A figure of each row, as the mean over its members, with a bar against the highest. */
function figureColumn(rows: Row[], title: string, byLane: Numbers, words: (value: number) => string): Column<Row> {
  const key = (row: Row) => sum(row.lanes, (lane) => byLane[lane]) / row.size;
  const top = highest(rows.map(key)) || 1;
  return {
    title,
    hint: title,
    width: `${FIGURE_WIDTH}px`,
    isNumber: true,
    key,
    cell: (row) => key(row) > 0 && bar(words(key(row)), key(row) / top, "total"),
  };
}

function sampledColumns(model: Model, sampled: Sampled, rows: Row[], width: number): Column<Row>[] {
  const { metrics } = sampled.data;
  const scope = model.scope();
  const byLane = (ids: number[], join = (values: Float64Array) => sum(values, Number)) =>
    range(scope.lanes.length).map((lane) =>
      sum(ids, (metric) => join(sampled.series(lane, metric).subarray(scope.firstBin, scope.endBin))),
    );
  const chosen = model.chosenFunction;
  const figures = [
    ...model.profile.measures
      .filter((measure) => measure.name === "compute" || measure.name === "mpi_s" || (measure.name === "cpu_s" && !model.profile.job))
      .map((measure) => figureColumn(rows, format.capital(measure.words), byLane(measure.metrics ?? []), format.time)),
    ...range(metrics.length)
      .filter((id) => metrics[id].isLevel)
      .map((id) =>
        figureColumn(rows, `Peak ${metrics[id].words}`, byLane([id], highest), (value) => format.amount(value, metrics[id].unit)),
      ),
    ...(chosen === undefined
      ? []
      : [figureColumn(rows, "Chosen function", sampled.ofFunction(scope, chosen).byLane, (value) => model.absolute(value))]),
  ];
  const stripWidth = Math.max(width - sum(LABEL_WIDTHS, Number) - figures.length * FIGURE_WIDTH - 30, 200);
  const strip = (row: Row) => {
    const canvas = h("canvas.spark");
    const byBin = sampled.activities(row.lanes, scope.measure);
    const full = (first: number, end: number) => row.size * sampled.lengthNs(first, end);
    stackDraw(canvasPrepare(canvas, stripWidth, STRIP_HEIGHT), stripWidth, STRIP_HEIGHT, { ...scope, metrics, byBin, full }, 4);
    return canvas;
  };
  return [...figures, { title: "Activity over the chosen time", width: `minmax(${stripWidth + 12}px, 1fr)`, cell: strip }];
}

export const lanesView: View = {
  id: "ranks",
  title: (model) => format.capital(model.lanes.key),
  applies: (model) => model.profile.lanes.length > 1 && !model.profile.heap,
  create(model) {
    const { store, profile, sampled } = model;
    let byThread = false;
    let anchor: Row | undefined;
    const isChosen = (row: Row) => !!store.selection[row.key] && row.lanes.some((lane) => model.scope().lanes[lane]);
    const grid: Grid<Row> = new Grid({
      label: "Ranks and threads",
      sortBy: "Which",
      classOf: (row) => (isChosen(row) ? "chosen" : ""),
      onChoose: (row, event) => event instanceof MouseEvent && choose(row, event),
      onKey(row, key) {
        if (key === " ") choose(row, { ctrlKey: true });
        return key === " ";
      },
      onOpen: (row) => choose(row, {}),
    });

    function choose(row: Row, { ctrlKey, metaKey, shiftKey }: Partial<MouseEvent>): void {
      const ends = [row, anchor ?? row].map((end) => grid.rows.findIndex((other) => other.label === end.label));
      let chosen = [row];
      if (sampled && shiftKey) chosen = grid.rows.slice(Math.max(Math.min(...ends), 0), Math.max(...ends) + 1);
      else if (sampled && (ctrlKey || metaKey)) chosen = grid.rows.filter((other) => isChosen(other) !== (other === row));
      if (!shiftKey) anchor = row;
      store.set({ ranks: undefined, threads: undefined, [row.key]: setFormat(chosen.flatMap((each) => each.members)) });
    }

    const split = dropdown("Rows", (value) => {
      byThread = value === "thread";
      update();
    });
    dropdownFill(
      split,
      [
        ["rank", "A row for each rank"],
        ["thread", "A row for each thread"],
      ],
      "rank",
    );
    const subject = h("span.more");
    const hint = `Click a row to filter every view${sampled ? "; Ctrl or Shift chooses several" : ""}.`;
    const status = h(
      "div.bar",
      sampled && profile.job && profile.lanes.length > model.lanes.groups.length && split,
      h("span.faint", hint),
      subject,
    );

    function update(): void {
      const rows = rowsOf(model, byThread);
      const totals = profile.counts?.lanes.map((tables) => tables.totals[model.scope().measure]) ?? [];
      fill(subject, sampled && model.chosenFunction !== undefined && ["Chosen function: ", functionName(model, model.chosenFunction)]);
      grid.show(
        [
          {
            title: "Which",
            width: `${LABEL_WIDTHS[0]}px`,
            key: (row) => String(row.members[0][0]).padStart(10),
            cell: (row) => format.capital(row.label),
          },
          {
            title: profile.job && !byThread ? "Host" : "Name",
            width: `${LABEL_WIDTHS[1]}px`,
            key: (row) => row.detail,
            cell: (row) => h("span.faint", row.detail),
          },
          ...(sampled
            ? sampledColumns(model, sampled, rows, grid.element.clientWidth)
            : [{ ...figureColumn(rows, format.capital(model.measure.words), totals, (value) => model.absolute(value)), width: "400px" }]),
        ],
        rows,
      );
    }
    return { element: h("div.column.lanes", status, grid.element), update };
  },
};
