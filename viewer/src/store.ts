// What the reader has chosen. It lives in the address, so the back button and links keep it.

const TEXTS = ["view", "measure", "values", "ranks", "threads", "role", "zoom", "search"] as const;
const NUMBERS = ["from", "to", "function", "file", "line", "object"] as const;

/** `from` and `to` are in seconds. `zoom` is a path of functions. */
export type Selection = { [Key in (typeof TEXTS)[number]]?: string } & { [Key in (typeof NUMBERS)[number]]?: number };

/** A step of the history; a correction of the present step; or a state in passing, as during a drag. */
export type Record = "push" | "replace" | "none";

function selectionRead(hash: string): Selection {
  const parameters = new URLSearchParams(hash.slice(1));
  const selection: Selection = {};
  for (const key of TEXTS) selection[key] = parameters.get(key) || undefined;
  for (const key of NUMBERS) {
    const value = Number(parameters.get(key) || Number.NaN);
    selection[key] = value >= 0 && value < Infinity ? value : undefined;
  }
  return selection;
}

export class Store {
  selection = selectionRead(location.hash);
  private listeners: (() => void)[] = [];
  private pendingReplace = 0;

  constructor() {
    addEventListener("popstate", () => {
      clearTimeout(this.pendingReplace);
      this.selection = selectionRead(location.hash);
      this.notify();
    });
  }

  /** The address of the selection after a change. */
  href(change: Selection): string {
    const entries = Object.entries({ ...this.selection, ...change }).filter(([, value]) => value !== undefined && value !== "");
    return `#${new URLSearchParams(entries.map(([key, value]) => [key, String(value)]))}`;
  }

  set(change: Selection, record: Record = "push"): void {
    if (this.pendingReplace && record !== "replace") this.replace();
    this.selection = selectionRead(this.href(change));
    if (record === "push" && this.href({}) !== (location.hash || "#")) history.pushState(null, "", this.href({}));
    // Browsers refuse as many corrections as a held key makes.
    if (record === "replace") this.pendingReplace ||= setTimeout(() => this.replace(), 300);
    this.notify();
  }

  subscribe(listener: () => void): void {
    this.listeners.push(listener);
  }

  notify(): void {
    for (const listener of this.listeners) listener();
  }

  private replace(): void {
    clearTimeout(this.pendingReplace);
    this.pendingReplace = 0;
    history.replaceState(null, "", this.href({}));
  }
}
