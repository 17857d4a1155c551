// The frame around the views: the heading, the tabs, the search and the keys.
import type { Store } from "../store";
import type { Component, View } from "../views/registry";
import { link } from "./cells";
import { button, fill, h, set, titled } from "./dom";
import { tooltipHide } from "./tooltip";

export interface ShellParts {
  title: string;
  settings?: Component;
  banner?: Component;
  filters?: Component;
}

const KEYS = [
  ["1 to 9", "Go to a view"],
  ["/", "Search; a bar separates alternatives"],
  ["% and d", "Percent or absolute values; light or dark"],
  ["↑ ↓ or k j", "Move in a table or the flame graph"],
  ["← →", "Fold or unfold; move in the flame graph or the timeline"],
  ["Enter", "Open the source, or the function that a line calls; in the flame graph, zoom"],
  ["n and p", "In the source, the next and the previous hottest line"],
  ["+ and -", "In the timeline, a shorter or a longer range"],
  ["Esc", "Clear the search, then the zoom, the time range and the ranks"],
  ["Alt ←", "Back"],
];

function themeToggle(store: Store): void {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  store.notify();
}

function themeFollow(store: Store): void {
  const wish = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => {
    document.documentElement.dataset.theme = wish.matches ? "dark" : "light";
  };
  follow();
  wish.onchange = () => {
    follow();
    store.notify();
  };
}

function selectionClear(store: Store): void {
  const { search, zoom, from, to } = store.selection;
  if (search) store.set({ search: undefined });
  else if (zoom) store.set({ zoom: undefined });
  else if (from !== undefined || to !== undefined) store.set({ from: undefined, to: undefined });
  else store.set({ ranks: undefined, threads: undefined, role: undefined });
}

export function valuesToggle(store: Store): void {
  store.set({ values: store.selection.values === "absolute" ? undefined : "absolute" });
}

function helpDialog(): HTMLDialogElement {
  const rows = KEYS.map(([keys, words]) => h("tr", h("th", h("kbd", keys)), h("td", words)));
  const dialog = h(
    "dialog",
    h("h2", "Keys"),
    h("table", rows),
    h("p.faint", "The address holds the selection, so a link to this page keeps it."),
  );
  dialog.append(button("Close", "", () => dialog.close()));
  return dialog;
}

export function shellMount<Context>(store: Store, context: Context, allViews: View<Context>[], parts: ShellParts): void {
  const views = allViews.filter((view) => view.applies?.(context) ?? true);
  const components = new Map<View<Context>, Component>();
  const [tabs, main, help] = [h("nav"), h("main"), helpDialog()];
  const search = set(h("input"), { type: "search", ariaLabel: "Search", oninput: () => store.set({ search: search.value }, "replace") });
  const current = () => views.find((view) => view.id === store.selection.view) ?? views[0];
  const viewFocus = () => main.querySelector<HTMLElement>("[tabindex]:not([hidden])")?.focus({ preventScroll: true });

  function update(): void {
    tooltipHide();
    const view = current();
    const component = components.get(view) ?? view.create(context);
    components.set(view, component);
    const tab = (other: View<Context>, i: number) =>
      set(link(store, { view: other.id }, other.title(context)), { title: `Key: ${i + 1}`, ariaCurrent: other === view ? "page" : null });
    fill(tabs, views.map(tab));
    set(search, { value: store.selection.search ?? "", placeholder: view.searches ?? "", hidden: !view.searches });
    for (const part of [parts.settings, parts.banner, parts.filters]) part?.update();
    const isNew = main.firstChild !== component.element;
    if (isNew) fill(main, component.element);
    component.update(isNew);
    if (isNew) viewFocus();
  }

  const actions: Record<string, () => void> = {
    "/": () => search.select(),
    "?": () => help.showModal(),
    "%": () => valuesToggle(store),
    d: () => themeToggle(store),
    Escape: () => selectionClear(store),
  };
  for (const [i, view] of views.entries()) actions[i + 1] = () => store.set({ view: view.id });
  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    if (event.defaultPrevented || event.ctrlKey || event.altKey || event.metaKey || help.open) return;
    if (event.target === search && event.key === "Enter") (components.get(current())?.findNext ?? viewFocus)();
    else if (isTyping && event.key === "Escape") viewFocus();
    else if (isTyping || !(event.key in actions)) return;
    else actions[event.key]();
    event.preventDefault();
  });

  document.title = `${parts.title} · Assay`;
  themeFollow(store);
  const tools = [button("◐", "Light or dark (d)", () => themeToggle(store)), button("?", "Keys (?)", () => help.showModal())];
  const heading = h("header", h("b.brand", "Assay"), titled(h("h1", parts.title), parts.title), parts.settings?.element, tools);
  document.body.append(h("div.shell", heading, parts.banner?.element, h("div.tabs", tabs, parts.filters?.element, search), main), help);
  store.subscribe(update);
  addEventListener("resize", update);
  update();
}
