// The first screen: the verdict, the findings, and the hottest lines and functions.
import { NONE, type Profile } from "../data";
import * as format from "../format";
import type { Model } from "../model/model";
import { best, range, ranked } from "../model/numbers";
import { costBar, functionLink, functionName, functionPlace, HINTS, link, locationLink } from "../ui/cells";
import { colourOf, legend, partsBar, sparkline, spreadChart } from "../ui/charts";
import { type Child, fill, h, prose, set, titled } from "../ui/dom";
import type { View } from "./registry";

const MAX_LINES = 6;
const MAX_FUNCTIONS = 8;
const LEAST_SHARE = 0.002;

function wholeRunRemark(model: Model): Child {
  return model.isFiltered && h("span.remark", "before the page's filters");
}

function verdictCard(model: Model): Child {
  const { verdict, heading, job, isComplete } = model.profile;
  const parts = (verdict?.shares ?? []).map(({ name, words, share }) => ({ words, colour: colourOf(name), value: share }));
  parts.sort((a, b) => b.value - a.value);
  const figure = ({ words, formula, value }: { words: string; formula: string; value: number }) =>
    titled(h("div", h("b", format.percent(value)), words), formula);
  return h(
    "section.card.verdict",
    h("h2", verdict ? `This run is ${verdict.bound}` : "The run", wholeRunRemark(model)),
    verdict && [partsBar(parts), legend(parts), h("p", verdict.advice)],
    job && h("div.figures", job.efficiencies.map(figure)),
    heading.split("\n").map((line) => h(!isComplete && line.startsWith("Incomplete") ? "p.alert" : verdict ? "p.faint.small" : "p", line)),
  );
}

export function findingsCard(model: Model): Child {
  const item = ({ evidence, advice, location, isUrgent }: Profile["findings"][number]) =>
    h(
      "li",
      h(isUrgent ? "p.alert" : "p", prose(evidence)),
      h("p.faint", prose(`Try ${advice}`)),
      location !== NONE && h("p.place", locationLink(model, location), h("code", model.locationText(location))),
    );
  const { findings } = model.profile;
  return findings.length > 0 && h("section.card", h("h2", "Findings", wholeRunRemark(model)), h("ul.findings", findings.map(item)));
}

export function stackList(model: Model, stack: number[]): Child {
  const frame = (location: number) =>
    h("li", functionName(model, model.profile.locations.function[location]), " ", model.hasLine(location) && locationLink(model, location));
  return h("ol.stack", stack.map(frame));
}

export function crashCard(model: Model, { kind, thread, rank, stack }: Profile["crashes"][number]): Child {
  const title = `${format.capital(kind.replace("-", " "))} in thread ${thread}${rank === undefined ? "" : ` of rank ${rank}`}`;
  return h("section.card", h("h2.alert", title, h("span.remark", "innermost first")), stackList(model, stack));
}

export function notesCard(title: string, notes: string[]): Child {
  return (
    notes.length > 0 &&
    h(
      "section.card",
      h("h2", title),
      notes.map((note) => h("p.faint", prose(note))),
    )
  );
}

/** "in memset", where one library function has most of a line's cost. */
function calleeRemark(model: Model, location: number): Child {
  const { locationCharged, locationSelf, edges } = model.sums();
  const { callee, total, location: from } = edges();
  if (locationSelf[location] > locationCharged[location] / 2) return undefined;
  const edge = best(
    range(callee.length).filter((id) => from[id] === location && !model.profile.functions[callee[id]].isOwn),
    (id) => total[id],
  );
  return edge !== undefined && total[edge] > locationCharged[location] / 2 && [" → ", functionName(model, callee[edge])];
}

function linesCard(model: Model): Child {
  const { locationCharged } = model.sums();
  const hottest = ranked(locationCharged).filter((id) => model.hasLine(id) && model.share(locationCharged[id]) >= LEAST_SHARE);
  const row = (id: number) => {
    const breakdown = model.sampled?.ofLocations(model.scope(), [id]);
    const place = h(
      "div",
      locationLink(model, id),
      " in ",
      functionName(model, model.profile.locations.function[id]),
      calleeRemark(model, id),
    );
    return h(
      "tr",
      h("td.number", costBar(model, locationCharged[id])),
      h("td.wide", place, h("code", model.locationText(id))),
      h("td", sparkline(model, breakdown)),
      h("td", spreadChart(model, breakdown)),
    );
  };
  return (
    hottest.length > 0 &&
    h(
      "section.card",
      h("h2", "Hottest lines", h("span.remark", "with the libraries they call")),
      h("table.hottest", hottest.slice(0, MAX_LINES).map(row)),
    )
  );
}

function functionsCard(model: Model): Child {
  const { functionSelf, functionTotal } = model.sums();
  const hottest = ranked(functionSelf).filter((id, i) => i < MAX_FUNCTIONS && (!i || model.share(functionSelf[id]) >= LEAST_SHARE / 4));
  const row = (id: number) => {
    const breakdown = model.sampled?.ofFunction(model.scope(), id);
    return h(
      "tr",
      h("td.number", costBar(model, functionSelf[id])),
      h("td.number", costBar(model, functionTotal[id], "total")),
      h("td.wide", h("div", functionLink(model, id), " ", h("span.faint.small", functionPlace(model, id)))),
      h("td", sparkline(model, breakdown)),
      h("td", spreadChart(model, breakdown)),
    );
  };
  const columns = [titled(h("th.number", "Own"), HINTS.self), titled(h("th.number", "Total"), HINTS.total), h("th")];
  const charts = model.sampled && [h("th", "Over time"), h("th", model.groups().length > 1 && `By ${model.lanes.noun}`)];
  const whole = titled(h("span.remark", `${model.measure.words}: ${model.absolute(model.sums().total)} in all`), model.measure.formula);
  return h(
    "section.card",
    h("h2", "Hottest functions", whole, h("span.more", link(model.store, { view: "functions" }, "All functions"))),
    hottest.length ? h("table.hottest", h("tr", columns, charts), hottest.map(row)) : h("p.faint", "Nothing in this selection."),
  );
}

export const summaryView: View = {
  id: "summary",
  title: () => "Summary",
  applies: (model) => !model.profile.heap,
  create(model) {
    const { crashes, notes, limits } = model.profile;
    const element = set(h("div.summary"), { tabIndex: -1 });
    const update = () =>
      fill(
        element,
        h(
          "div",
          verdictCard(model),
          findingsCard(model),
          crashes.map((crash) => crashCard(model, crash)),
          notesCard("Notes", notes),
        ),
        h("div", linesCard(model), functionsCard(model), notesCard("What this page groups or leaves out", limits)),
      );
    return { element, update };
  },
};
