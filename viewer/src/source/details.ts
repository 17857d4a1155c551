// What the chosen line or function is made of.
import type { Model } from "../model/model";
import { groupBy, range, sum } from "../model/numbers";
import type { Breakdown } from "../model/sampled";
import { costBar, functionLink, locationLink } from "../ui/cells";
import { activityParts, classParts, legend, type Part, partsBar, spreadWords } from "../ui/charts";
import { type Child, h } from "../ui/dom";

const MAX_CALLS = 4;

export interface Subject {
  title: Child;
  function: number;
  own: number;
  total: number;
  locations: number[];
  instructions: number[];
  breakdown?: Breakdown;
}

function partsEntry(title: string, parts: Part[]): Child {
  return parts.length > 0 && [h("dt", title), h("dd", partsBar(parts), legend(parts, 0.02))];
}

/** The heaviest of the edges that `isWanted`, joined by `keyOf`. */
function callsEntry(
  model: Model,
  title: string,
  isWanted: (edge: number) => boolean,
  keyOf: (edge: number) => number,
  show: (key: number) => Child,
): Child {
  const { total } = model.sums().edges();
  const edges = range(total.length).filter((edge) => total[edge] && isWanted(edge));
  const calls = [...groupBy(edges, keyOf)]
    .map(([key, group]) => ({ key, total: sum(group, (edge) => total[edge]) }))
    .sort((a, b) => b.total - a.total);
  const rows = calls.slice(0, MAX_CALLS).map((call) => h("div.call", costBar(model, call.total, "total"), h("span", show(call.key))));
  return rows.length > 0 && [h("dt", title), h("dd", rows)];
}

export function details(model: Model, subject: Subject): Child {
  const { location, callee } = model.sums().edges();
  const locations = new Set(subject.locations);
  const { breakdown } = subject;
  return [
    h("h2", subject.title),
    h(
      "dl",
      [h("dt", "Cost"), h("dd", `own ${model.bothForms(subject.own)}, total ${model.bothForms(subject.total)}`)],
      breakdown && partsEntry("Activity", activityParts(model.profile.samples?.metrics ?? [], breakdown.byMetric)),
      partsEntry("Instructions", classParts(model, subject.instructions)),
      breakdown &&
        subject.total > 0 &&
        model.groups().length > 1 && [h("dt", `By ${model.lanes.noun}`), h("dd", spreadWords(model, breakdown.byLane))],
      callsEntry(
        model,
        "Calls",
        (edge) => locations.has(location[edge]),
        (edge) => callee[edge],
        (id) => functionLink(model, id),
      ),
      callsEntry(
        model,
        "Called from",
        (edge) => callee[edge] === subject.function,
        (edge) => location[edge],
        (id) => locationLink(model, id),
      ),
    ),
  ];
}
