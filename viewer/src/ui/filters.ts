// The controls that choose the measure, the ranks and the threads.
import * as format from "../format";
import { membersLabel } from "../model/lanes";
import type { Model } from "../model/model";
import { SET_PATTERN, setFormat, setParse } from "../model/numbers";
import type { Selection } from "../store";
import type { Component } from "../views/registry";
import { button, type Child, dropdown, dropdownFill, fill, h, type Option, set } from "./dom";
import { valuesToggle } from "./shell";

export function measureControls(model: Model): Component {
  const { store, profile } = model;
  const measures = dropdown("Measure", (measure) => store.set({ measure }));
  const values = button("", "Percent or absolute values (%)", () => valuesToggle(store));
  const options = profile.measures.map((measure): Option => [measure.name, format.capital(measure.words), measure.formula]);
  dropdownFill(measures, options, "");
  return {
    element: h("div.controls", !profile.isComplete && h("b.badge", "Incomplete run"), measures, values),
    update() {
      set(measures, { value: model.measure.name, title: model.measure.formula ?? "" });
      const isAbsolute = store.selection.values === "absolute";
      fill(values, h(isAbsolute ? "span.faint" : "b", "Percent"), " · ", h(isAbsolute ? "b" : "span.faint", "Absolute"));
    },
  };
}

function chip(model: Model, text: string, clear: Selection): HTMLElement {
  return set(
    button(`${text} ✕`, "Clear this filter", () => model.store.set(clear)),
    { className: "chip" },
  );
}

function chips(model: Model): Child {
  const { sampled, lanes, selection } = model;
  const scope = model.scope();
  const wanted = selection[lanes.key];
  const members = model.groups().flatMap((group) => group.members);
  const isWider = model.groups().some((group) => group.size > 1) && setFormat(members) !== setFormat(setParse(wanted ?? ""));
  const label = members.length ? membersLabel(lanes.noun, members) + (isWider ? ", as grouped" : "") : `no such ${lanes.noun}`;
  return [
    sampled &&
      scope.endBin - scope.firstBin < sampled.data.binCount &&
      chip(model, `${format.time(sampled.timeNs(scope.firstBin))} to ${format.time(sampled.timeNs(scope.endBin))}`, {
        from: undefined,
        to: undefined,
      }),
    wanted && chip(model, label, { [lanes.key]: undefined }),
    lanes.key === "ranks" && selection.threads && chip(model, membersLabel("thread", setParse(selection.threads)), { threads: undefined }),
  ];
}

export function filterControls(model: Model): Component {
  const { store, lanes, profile } = model;
  const choose = (value: string) => store.set({ [lanes.key]: value });
  const label = format.capital(lanes.key);
  const typed = set(h("input.set"), {
    placeholder: `All ${lanes.key}`,
    ariaLabel: label,
    title: "A set, such as 0-3,7",
    pattern: SET_PATTERN.source,
  });
  typed.onchange = () => typed.reportValidity() && choose(typed.value.trim());
  const single = dropdown(label, choose);
  dropdownFill(
    single,
    [["", `All ${lanes.key}`], ...lanes.groups.map((group): Option => [setFormat(group.members), format.capital(group.label)])],
    "",
  );
  const roles = dropdown("Kind of thread", (role) => store.set({ role }));
  const hasOpenMp = profile.lanes.some((lane) => lane.role === "openmp");
  dropdownFill(roles, [["", "Any thread"], ["main", "Main threads"], ...(hasOpenMp ? [["openmp", "Main and OpenMP"] as Option] : [])], "");
  const hasRoles = model.sampled && profile.lanes.some((lane) => lane.role !== "main");
  const shown = h("span.controls");
  return {
    element: h("div.controls", shown, lanes.groups.length > 1 && (model.sampled ? typed : single), hasRoles && roles),
    update() {
      typed.value = single.value = store.selection[lanes.key] ?? "";
      roles.value = store.selection.role ?? "";
      fill(shown, chips(model));
    },
  };
}
