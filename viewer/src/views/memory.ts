// A memory run: the lines that wait and what they wait for, and the data objects with the lines that miss in each.
import { type MemoryAccess, type MemoryData, type MemoryObject, NONE } from "../data";
import * as format from "../format";
import { countSums, countTables } from "../model/counted";
import type { Model } from "../model/model";
import { type Numbers, range, ranked, sum } from "../model/numbers";
import { bar, functionName, locationLink, numberColumn } from "../ui/cells";
import { colourOf, legend, partsBar } from "../ui/charts";
import { type Child, fill, h } from "../ui/dom";
import { type Column, Grid } from "../ui/grid";
import type { View } from "./registry";

const COUNTS = [
  ["loads", "Loads"],
  ["stores", "Stores"],
  ["l1_misses", "L1 misses"],
  ["l2_misses", "L2 misses"],
  ["llc_misses", "LLC misses"],
  ["tlb_misses", "TLB misses"],
] as const;

/** A measure by line, with the libraries that each calls; by function where there are no lines. One that is all zeros is not in the page. */
function byLine(model: Model, name: string): Numbers {
  const { counts, measures, locations } = model.profile;
  const measure = measures.findIndex((row) => row.name === name);
  if (!counts || measure < 0) return new Float64Array(locations.line.length);
  const sums = countSums(model.profile, countTables(counts, model.scope()), measure);
  return counts.whole.locations.id.some((id) => model.hasLine(id)) ? sums.locationCharged : sums.locationSelf;
}

function lossColumns<Row>(memory: MemoryData, lost: (row: Row) => number, whole: number): Column<Row>[] {
  return [
    {
      title: "Loss",
      hint: "Its share of what the run would save if every access hit L1; modelled",
      width: "90px",
      isNumber: true,
      key: lost,
      cell: (row) => bar(format.percent(lost(row) / (whole || 1)), lost(row) / (whole || 1)),
    },
    numberColumn("Time", lost, (cycles) => format.time(cycles * memory.cycleNs), "76px"),
  ];
}

function placeWords(model: Model, location: number): string {
  return `${model.locationName(location)} ${model.profile.functions[model.profile.locations.function[location]].name}`;
}

function placeColumn<Row>(model: Model, locationOf: (row: Row) => number): Column<Row> {
  const cell = (location: number): Child =>
    model.hasLine(location)
      ? [locationLink(model, location), " ", h("code", model.locationText(location))]
      : functionName(model, model.profile.locations.function[location]);
  return {
    title: "Line",
    width: "minmax(240px, 3fr)",
    key: (row) => placeWords(model, locationOf(row)),
    cell: (row) => cell(locationOf(row)),
  };
}

function sourceOpen(model: Model, location: number): void {
  if (location !== NONE) model.store.set({ view: "source", ...model.atLocation(location) });
}

export const stallsView: View = {
  id: "stalls",
  title: () => "Stalls",
  searches: "Find lines (/)",
  applies: (model) => !!model.profile.memory,
  create(model) {
    const { memory } = model.profile;
    const grid = new Grid<number>({
      label: "Stalls",
      sortBy: "Loss",
      empty: "Nothing waits for memory here.",
      onOpen: (id) => sourceOpen(model, id),
    });
    const key = h("div.key");
    function update(): void {
      if (!memory) return;
      const lost = byLine(model, "stall_cycles");
      const causes = memory.causes.map(({ name, words }) => ({ words, colour: colourOf(name), values: byLine(model, name) }));
      const total = (values: Numbers) => sum(range(values.length), (id) => values[id]);
      const costliest = new Map([...memory.accesses].reverse().map((access) => [access.location, access]));
      const matches = format.matcher(model.selection.search) ?? (() => true);
      fill(key, "Waiting for ", legend(causes.map((cause) => ({ ...cause, value: total(cause.values) }))));
      grid.show(
        [
          ...lossColumns(memory, (id: number) => lost[id], total(lost)),
          { title: "Waiting for", width: "110px", cell: (id) => partsBar(causes.map((cause) => ({ ...cause, value: cause.values[id] }))) },
          ...[COUNTS[2], COUNTS[4]].map(([name, title]) => {
            const values = byLine(model, name);
            return numberColumn(title, (id: number) => values[id], format.count, "104px");
          }),
          placeColumn(model, (id: number) => id),
          { title: "Access", hint: "Its costliest, in the whole run", width: "minmax(160px, 2fr)", cell: (id) => costliest.get(id)?.words },
        ],
        ranked(lost).filter((id) => matches(placeWords(model, id))),
      );
    }
    return { element: h("div.memory", key, grid.element), update };
  },
};

export const objectsView: View = {
  id: "objects",
  title: () => "Data",
  searches: "Find data (/)",
  applies: (model) => !!model.profile.memory,
  create(model) {
    const { memory } = model.profile;
    const title = h("div.key");
    const accesses = new Grid<MemoryAccess>({
      label: "Accesses",
      sortBy: "Loss",
      empty: "No miss in it was timed.",
      onOpen: ({ location }) => sourceOpen(model, location),
    });
    const objects = new Grid<number>({
      label: "Data objects",
      sortBy: "Loss",
      onChoose: (id) => model.store.set({ object: id }, "replace"),
      onOpen: (id) => sourceOpen(model, memory?.objects[id].location ?? NONE),
    });
    function update(): void {
      if (!memory) return;
      const of = (id: number): MemoryObject => memory.objects[id];
      const matches = format.matcher(model.selection.search) ?? (() => true);
      const shown = range(memory.objects.length).filter((id) => matches(of(id).words));
      const chosen = shown.find((id) => id === model.selection.object) ?? shown[0];
      objects.show(
        [
          ...lossColumns(memory, (id: number) => of(id).lost, memory.lost),
          ...COUNTS.map(([name, words]) => numberColumn(words, (id: number) => of(id)[name], format.count, "104px")),
          {
            ...numberColumn("Latency", (id: number) => of(id).latency, format.threeDigits, "70px"),
            hint: "The mean of its loads, in cycles",
          },
          { title: "Object", width: "minmax(260px, 1fr)", key: (id) => of(id).words, cell: (id) => of(id).words },
        ],
        shown,
        (id) => id === chosen,
      );
      const { words, location } = memory.objects[chosen] ?? { words: "nothing", location: NONE };
      fill(
        title,
        h("b", `Lines that miss in ${words}`),
        location !== NONE && [locationLink(model, location), h("code", model.locationText(location))],
        model.isFiltered && h("span.faint", "before the page's filters"),
      );
      accesses.show(
        [
          ...lossColumns(memory, (access: MemoryAccess) => access.lost, memory.lost),
          numberColumn("L1 misses", (access: MemoryAccess) => access.misses, format.count, "104px"),
          { title: "Access", width: "minmax(200px, 2fr)", key: (access) => access.words, cell: (access) => access.words },
          placeColumn(model, (access: MemoryAccess) => access.location),
        ],
        memory.accesses.filter((access) => access.object === chosen),
      );
    }
    return { element: h("div.memory", objects.element, title, accesses.element), update };
  },
};
