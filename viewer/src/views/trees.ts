// The call tree, from the start of each thread downwards and from the running function upwards.
import { NONE } from "../data";
import type { Model } from "../model/model";
import { groupBy, memo, range, sum } from "../model/numbers";
import { childrenOf, type Tree } from "../model/sums";
import { costColumn, estimateNotice, functionName, functionPlace, locationLink } from "../ui/cells";
import { h, set, styled } from "../ui/dom";
import { Grid } from "../ui/grid";
import type { Component, View } from "./registry";

const INDENT = 12;
const HOT_SHARE = 0.1; // branches above it start open
const MAX_FIRST_ROWS = 200;
const MAX_ROWS = 20000;

interface Branch {
  function: number;
  /** The line of the call between it and the row above. */
  call: number;
  isInlined: boolean;
  total: number;
  self?: number;
  hasChildren: boolean;
  /** Whether the search finds something below it. */
  leadsToMatch?: boolean;
  children(): Branch[];
}

interface Row extends Branch {
  path: number;
  depth: number;
  isOpen: boolean;
}

function topDown(tree: Tree, found: boolean[] | undefined): Branch[] {
  const children = childrenOf(tree);
  const leads = new Uint8Array(tree.parent.length);
  for (let node = leads.length - 1; found && node > 0; node--)
    if (tree.total[node] && (leads[node] || found[tree.function[node]])) leads[tree.parent[node]] = 1;
  const below = (parent: number, isAll: boolean): Branch[] =>
    children(parent)
      .filter((node) => isAll || leads[node] || found?.[tree.function[node]])
      .map((node) => ({
        function: tree.function[node],
        call: tree.call[node],
        isInlined: !!tree.isInlined[node],
        total: tree.total[node],
        self: tree.self[node],
        hasChildren: tree.total[node] > tree.self[node],
        leadsToMatch: found && !!leads[node],
        children: () => below(node, isAll || !!found?.[tree.function[node]]),
      }));
  return below(0, !found);
}

function bottomUp(tree: Tree, found: boolean[] | undefined): Branch[] {
  /** A cost on its way up: it has reached `node`, from its child `from`. */
  type Climb = { node: number; from: number; cost: number };
  const branches = (climbs: Climb[]): Branch[] =>
    [...groupBy(climbs, (climb) => tree.function[climb.node])]
      .map(([id, group]) => {
        const largest = group.reduce((a, b) => (b.cost > a.cost ? b : a));
        const going = group.filter((climb) => tree.parent[climb.node]);
        return {
          function: id,
          call: tree.call[largest.from] ?? NONE,
          isInlined: !!tree.isInlined[largest.node],
          total: sum(group, (climb) => climb.cost),
          hasChildren: going.length > 0,
          children: () => branches(going.map(({ node, cost }) => ({ node: tree.parent[node], from: node, cost }))),
        };
      })
      .sort((a, b) => b.total - a.total);
  const leaves = range(tree.parent.length).filter((node) => node && tree.self[node] && (!found || found[tree.function[node]]));
  return branches(leaves.map((node) => ({ node, from: NONE, cost: tree.self[node] })));
}

function treeComponent(model: Model, label: string, rootsOf: typeof topDown): Component {
  const { store } = model;
  const isTopDown = rootsOf === topDown;
  /** A number for each path of functions, so that folds outlast a change of selection. */
  const paths = new Map<string, number>();
  const toggled = new Map<number, boolean>();
  const roots = memo(
    () => rootsOf(model.sums().tree(), model.found()),
    () => store.href({ function: undefined, file: undefined, line: undefined }),
  );
  const grid: Grid<Row> = new Grid({
    label,
    classOf: (row) => (model.found()?.[row.function] ? "match" : ""),
    onChoose: (row) => store.set(model.atFunction(row.function), "replace"),
    onOpen: (row) => store.set({ view: "source", ...model.atFunction(row.function) }),
    onKey(row, key) {
      if (key !== "ArrowLeft" && key !== "ArrowRight") return false;
      if (row.hasChildren && row.isOpen === (key === "ArrowLeft")) toggle(row);
      else if (key === "ArrowLeft" && row.depth)
        grid.moveTo(
          grid.rows
            .slice(0, grid.cursor)
            .map((above) => above.depth)
            .lastIndexOf(row.depth - 1),
        );
      return true;
    },
  });

  function toggle(row: Row): void {
    toggled.set(row.path, !row.isOpen);
    update();
  }

  function flatten(): Row[] {
    const rows: Row[] = [];
    const pending = roots()
      .map((branch) => ({ branch, above: NONE, depth: 0 }))
      .reverse();
    for (let next = pending.pop(); next; next = pending.pop()) {
      const { branch, depth } = next;
      const key = `${next.above} ${branch.function}`;
      const path = paths.get(key) ?? paths.size;
      paths.set(key, path);
      const isHot = rows.length < MAX_FIRST_ROWS && model.share(branch.total) >= HOT_SHARE && (isTopDown || depth < 2);
      const isOpen =
        branch.hasChildren &&
        (toggled.get(path) ?? (branch.leadsToMatch === undefined ? isHot : branch.leadsToMatch && rows.length < MAX_ROWS));
      rows.push({ ...branch, path, depth, isOpen });
      if (isOpen) for (const child of branch.children().reverse()) pending.push({ branch: child, above: path, depth: depth + 1 });
    }
    return rows;
  }

  function nameCell(row: Row): HTMLElement {
    const twisty = row.hasChildren
      ? set(h("button.twisty", row.isOpen ? "▾" : "▸"), { tabIndex: -1, ariaExpanded: String(row.isOpen), onclick: () => toggle(row) })
      : h("span.twisty");
    const place =
      row.call !== NONE && model.hasLine(row.call)
        ? [isTopDown ? "from " : "at ", locationLink(model, row.call)]
        : functionPlace(model, row.function);
    const cell = h(
      "span",
      twisty,
      functionName(model, row.function),
      row.isInlined && h("span.tag", "inlined"),
      h("span.faint.small.aside", place),
    );
    return styled(cell, { paddingLeft: `${row.depth * INDENT}px` });
  }

  function update(): void {
    const current = grid.rows[grid.cursor]?.path;
    const rows = flatten();
    const width = `minmax(${rows.reduce((deepest, row) => Math.max(deepest, row.depth), 0) * INDENT + 600}px, 1fr)`;
    grid.show(
      [
        costColumn(model, isTopDown ? "total" : "self", (row) => row.total),
        isTopDown && costColumn(model, "self", (row) => row.self ?? 0),
        {
          title: isTopDown ? "Function, above those that it calls" : "Function, above the callers that its own cost came through",
          width,
          cell: nameCell,
        },
      ],
      rows,
      (row) => row.path === current,
    );
  }

  return { element: h("div.column", estimateNotice(model), grid.element), update };
}

export const topDownView: View = {
  id: "top-down",
  title: () => "Top-down",
  searches: "Find functions (/)",
  create: (model) => treeComponent(model, "Top-down tree", topDown),
};

export const bottomUpView: View = {
  id: "bottom-up",
  title: () => "Bottom-up",
  searches: "Find functions (/)",
  create: (model) => treeComponent(model, "Bottom-up tree", bottomUp),
};
