// Who calls the chosen function, and what it calls.
import { NONE } from "../data";
import * as format from "../format";
import type { Model } from "../model/model";
import { range } from "../model/numbers";
import { callGraph } from "../ui/call_graph";
import { costColumn, functionLink, functionName, functionPlace, link, locationLink, numberColumn } from "../ui/cells";
import { fill, h } from "../ui/dom";
import { Grid } from "../ui/grid";
import type { View } from "./registry";

function edgeTable(model: Model, far: "Caller" | "Callee") {
  const endsOf = (edge: number) => {
    const { location, callee } = model.sums().edges();
    const ends = [model.profile.locations.function[location[edge]], callee[edge]];
    return far === "Caller" ? ends : ends.reverse();
  };
  const grid = new Grid<number>({
    label: `${far}s`,
    sortBy: "Total",
    empty: `No ${far.toLowerCase()}s.`,
    onOpen: (edge) => model.store.set(model.atFunction(endsOf(edge)[0])),
  });
  function show(centre: number | undefined): void {
    const { location, total, calls, callee } = model.sums().edges();
    const nearOf = far === "Caller" ? (edge: number) => callee[edge] : (edge: number) => model.profile.locations.function[location[edge]];
    grid.show(
      [
        costColumn(model, "total", (edge) => total[edge], model.sums().functionTotal[centre ?? NONE]),
        calls && numberColumn("Calls", (edge) => calls[edge]),
        {
          title: far,
          width: "minmax(120px, 2fr)",
          key: (edge) => model.profile.functions[endsOf(edge)[0]].name,
          cell: (edge) => functionLink(model, endsOf(edge)[0], "calls"),
        },
        {
          title: "Called at",
          width: "minmax(80px, 1fr)",
          cell: (edge) => model.hasLine(location[edge]) && locationLink(model, location[edge]),
        },
      ],
      range(total.length).filter((edge) => nearOf(edge) === centre && (total[edge] || calls?.[edge])),
    );
  }
  return { element: grid.element, show };
}

export const callsView: View = {
  id: "calls",
  title: () => "Callers",
  create(model) {
    const [status, picture] = [h("div.bar"), h("div.graph")];
    const tables = [edgeTable(model, "Caller"), edgeTable(model, "Callee")];
    function update(): void {
      const { functionSelf, functionTotal, functionCalls } = model.sums();
      const id = model.shownFunction;
      fill(
        status,
        id !== undefined && [
          h("b", functionName(model, id)),
          h("span.faint", functionPlace(model, id)),
          link(model.store, { view: "source", ...model.atFunction(id) }, "source"),
          h(
            "span.more",
            `Total ${model.bothForms(functionTotal[id])}, own ${model.bothForms(functionSelf[id])}`,
            functionCalls && `, ${format.counted(functionCalls[id], "call")}`,
          ),
        ],
      );
      fill(picture, id !== undefined && callGraph(model, id, picture.clientWidth, picture.clientHeight));
      for (const table of tables) table.show(id);
    }
    return {
      element: h(
        "div.column",
        status,
        picture,
        h(
          "div.split",
          tables.map((table) => table.element),
        ),
      ),
      update,
    };
  },
};
