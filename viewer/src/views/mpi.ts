// MPI calls by function and by line, the sizes of their messages, and who sends to whom.
import * as format from "../format";
import { membersLabel } from "../model/lanes";
import type { Model } from "../model/model";
import { groupBy, highest, range, setFormat, sum } from "../model/numbers";
import { type Matrix, matrixOf, type SiteSum, siteSum } from "../model/traffic";
import { bar, locationLink, numberColumn } from "../ui/cells";
import { canvasPrepare, themeColour } from "../ui/charts";
import { type Child, dropdown, dropdownFill, fill, h, set, titled } from "../ui/dom";
import { type Column, Grid } from "../ui/grid";
import { tooltipAttach } from "../ui/tooltip";
import type { Component, View } from "./registry";

const MATRIX_SIZE = 330;
const MARGIN = 32;
const SIZE_CLASSES = 28; // the chart ends at 64 MB

function joined(sites: SiteSum[]): SiteSum {
  const result = siteSum({ location: sites[0].location, name: sites[0].name, kind: sites[0].kind });
  for (const site of sites) {
    for (const key of ["calls", "timeNs", "sent", "received"] as const) result[key] += site[key];
    site.sizes.forEach((messages, bits) => {
      result.sizes[bits] = (result.sizes[bits] ?? 0) + messages;
    });
  }
  return result;
}

function sizesChart(sizes: number[]): Child {
  const top = highest(sizes);
  if (!top) return undefined;
  const canvas = h("canvas.spark");
  const context = canvasPrepare(canvas, 3 * SIZE_CLASSES, 16);
  context.fillStyle = themeColour("accent");
  const used = range(sizes.length).filter((bits) => sizes[bits]);
  for (const bits of used) context.fillRect(3 * Math.min(bits, SIZE_CLASSES - 1), 16, 3, -Math.max((16 * sizes[bits]) / top, 1));
  const words = (bits: number) => (bits ? `${format.bytes(2 ** (bits - 1))} to under ${format.bytes(2 ** bits)}` : "empty");
  return titled(canvas, used.map((bits) => `${words(bits)}: ${format.counted(Math.round(sizes[bits]), "message")}`).join("\n"));
}

function figureColumns(model: Model): Column<SiteSum>[] {
  const calls = numberColumn<SiteSum>("Calls", (site) => site.calls, format.count, "100px");
  if (!model.sampled) return [calls];
  const whole = sum(model.sites(), (site) => site.timeNs) || 1;
  const hint = "Exact time in the call, summed over ranks. The bar is its part of all the time in MPI";
  return [
    {
      title: "Time",
      hint,
      width: "84px",
      isNumber: true,
      key: (site) => site.timeNs,
      cell: (site) => bar(format.time(site.timeNs), site.timeNs / whole, "mpi"),
    },
    calls,
    numberColumn("A call", (site) => (site.calls ? site.timeNs / site.calls : 0), format.time, "76px"),
    numberColumn("Sent", (site) => site.sent, format.bytes, "76px"),
    numberColumn("Received", (site) => site.received, format.bytes, "82px"),
    {
      title: "Sizes",
      hint: "Messages by size, in powers of two from 1 byte to 64 MB",
      width: "96px",
      cell: (site) => sizesChart(site.sizes),
    },
  ];
}

function matrixComponent(model: Model, ranks: number, matrixNow: () => Matrix): Component {
  const canvas = set(h("canvas"), { role: "img", ariaLabel: "Rank matrix" });
  const caption = h("p.faint.small");
  let matrix = matrixNow();
  const measure = dropdown("Matrix of", () => update());
  dropdownFill(
    measure,
    [
      ["bytes", "Bytes"],
      ["messages", "Messages"],
    ],
    "bytes",
  );
  const cellAt = (offset: number) => Math.floor(((offset - MARGIN) / MATRIX_SIZE) * matrix.side);
  const ranksOf = (cell: number): [number, number][] => [[cell * matrix.block, Math.min((cell + 1) * matrix.block, ranks) - 1]];
  tooltipAttach(canvas, (x, y) => {
    const [from, to] = [cellAt(y), cellAt(x)];
    if (Math.min(from, to) < 0 || Math.max(from, to) >= matrix.side) return undefined;
    const cell = from * matrix.side + to;
    const title = `From ${membersLabel("rank", ranksOf(from))} to ${membersLabel("rank", ranksOf(to))}`;
    return [
      h("b", title),
      h("div", `${format.bytes(matrix.bytes[cell])} in ${format.counted(Math.round(matrix.messages[cell]), "message")}`),
    ];
  });
  canvas.onclick = (event) => cellAt(event.offsetY) >= 0 && model.store.set({ ranks: setFormat(ranksOf(cellAt(event.offsetY))) });

  function update(): void {
    matrix = matrixNow();
    const isBytes = measure.value === "bytes";
    const values = isBytes ? matrix.bytes : matrix.messages;
    const [top, step] = [highest(values), MATRIX_SIZE / matrix.side];
    const context = canvasPrepare(canvas, MARGIN + MATRIX_SIZE, MARGIN + MATRIX_SIZE);
    context.fillStyle = themeColour("panel");
    context.fillRect(MARGIN, MARGIN, MATRIX_SIZE, MATRIX_SIZE);
    context.fillStyle = themeColour("accent");
    const side = step > 8 ? step - 1 : step;
    for (const [cell, value] of values.entries()) {
      if (!value) continue;
      context.globalAlpha = 0.12 + (0.88 * value) / top;
      context.fillRect(MARGIN + (cell % matrix.side) * step, MARGIN + Math.floor(cell / matrix.side) * step, side, side);
    }
    Object.assign(context, {
      globalAlpha: 1,
      fillStyle: themeColour("faint"),
      font: "10px system-ui, sans-serif",
      textAlign: "center",
      textBaseline: "middle",
    });
    context.fillText("receiver →", MARGIN + MATRIX_SIZE / 2, 8);
    for (let cell = 0; cell < matrix.side; cell += 2 ** Math.max(Math.ceil(Math.log2(36 / step)), 0)) {
      context.fillText(String(cell * matrix.block), MARGIN + (cell + 0.5) * step, MARGIN - 8);
      context.fillText(String(cell * matrix.block), MARGIN / 2, MARGIN + (cell + 0.5) * step);
    }
    const most = isBytes ? format.bytes(top) : format.counted(Math.round(top), "message");
    const cells = matrix.block > 1 ? ` A cell is ${matrix.block} ranks by ${matrix.block}.` : "";
    fill(
      caption,
      top
        ? `A row is a sender; click to choose it. The strongest colour is ${most}.${cells}`
        : "No messages went from one rank to another.",
      " Collectives are not in it.",
    );
  }
  return { element: h("aside.matrix", h("div.bar", h("b", "Who sends to whom"), h("span.more", measure)), canvas, caption), update };
}

export const mpiView: View = {
  id: "mpi",
  title: () => "MPI",
  searches: "Find calls (/)",
  applies: (model) => !!model.profile.job && !model.profile.heap,
  create(model) {
    const { store, profile } = model;
    const sortBy = model.sampled ? "Time" : "Calls";
    const functions = new Grid<SiteSum>({ label: "MPI functions", sortBy, onOpen: (site) => store.set({ search: site.name }) });
    const sites = new Grid<SiteSum>({
      label: "MPI calls by line",
      sortBy,
      onOpen: (site) => store.set({ view: "source", ...model.atLocation(site.location) }),
    });
    const { job, samples } = profile;
    const traffic = job?.traffic;
    const matrix =
      traffic && samples && matrixComponent(model, job.size, () => matrixOf(traffic, job.size, samples.binCount, model.scope()));
    function update(): void {
      const matches = format.matcher(store.selection.search);
      const shown = model.sites().filter((site) => !matches || matches(site.name));
      const name: Column<SiteSum> = {
        title: "Function",
        width: "170px",
        key: (site) => site.name,
        cell: (site) => h("span.name", site.name),
      };
      const width = "minmax(140px, 1fr)";
      const byName = [...groupBy(shown, (site) => site.name).values()].map(joined);
      functions.show(
        [name, ...figureColumns(model), { title: "Kind", width, key: (site) => site.kind, cell: (site) => h("span.faint", site.kind) }],
        byName,
      );
      sites.show(
        [
          name,
          ...figureColumns(model),
          {
            title: "Called at",
            width,
            key: (site) => model.locationName(site.location),
            cell: (site) => locationLink(model, site.location),
          },
        ],
        shown,
      );
      matrix?.update();
    }
    return { element: h("div.split", h("div.column", functions.element, sites.element), matrix?.element), update };
  },
};
