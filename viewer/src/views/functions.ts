// Every function, in a table that sorts.
import { ranked } from "../model/numbers";
import { breakdownColumns, costColumn, functionLink, functionPlace, link, numberColumn } from "../ui/cells";
import { h } from "../ui/dom";
import { Grid } from "../ui/grid";
import type { View } from "./registry";

export const functionsView: View = {
  id: "functions",
  title: () => "Functions",
  searches: "Find functions (/)",
  create(model) {
    const { store, profile } = model;
    const grid = new Grid<number>({
      label: "Functions",
      sortBy: "Own",
      onChoose: (id) => store.set(model.atFunction(id), "replace"),
      onOpen: (id) => store.set({ view: "source", ...model.atFunction(id) }),
    });
    function update(isNew?: boolean): void {
      const { functionSelf, functionTotal, functionCalls } = model.sums();
      const found = model.found();
      const moduleOf = (id: number) => profile.functions[id].module ?? "";
      const sourceOf = (id: number) => (profile.files[profile.functions[id].file] ? functionPlace(model, id) : "");
      grid.show(
        [
          costColumn(model, "self", (id) => functionSelf[id]),
          costColumn(model, "total", (id) => functionTotal[id]),
          functionCalls && numberColumn("Calls", (id) => functionCalls[id]),
          ...breakdownColumns(model, (id: number) => model.sampled?.ofFunction(model.scope(), id)),
          {
            title: "Function",
            width: "minmax(200px, 3fr)",
            key: (id) => profile.functions[id].name.toLowerCase(),
            cell: (id) => functionLink(model, id),
          },
          { title: "Source", width: "minmax(80px, 1fr)", key: sourceOf, cell: (id) => h("span.faint", sourceOf(id)) },
          { title: "Module", width: "minmax(80px, 1fr)", key: moduleOf, cell: (id) => h("span.faint", moduleOf(id)) },
          { title: "", width: "64px", cell: (id) => link(store, { view: "calls", ...model.atFunction(id) }, "callers") },
        ],
        ranked(functionTotal).filter((id) => !found || found[id]),
        (id) => id === model.chosenFunction,
      );
      if (isNew) grid.reveal(grid.cursor);
    }
    return { element: grid.element, update };
  },
};
