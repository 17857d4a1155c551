// A table of any length: only the rows in sight are elements. It sorts, and takes the keyboard.
import { clamp } from "../model/numbers";
import { type Child, fill, h, set, styled, titled } from "./dom";

const ROW_HEIGHT = 22;

export interface Column<Row> {
  title: string;
  hint?: string;
  /** As in CSS's grid-template-columns. */
  width: string;
  isNumber?: boolean;
  cell(row: Row): Child;
  /** Numbers go from the highest, and texts from A. */
  key?(row: Row): number | string;
}

export interface GridOptions<Row> {
  label: string;
  empty?: string;
  /** The title of the column to sort by at first. */
  sortBy?: string;
  classOf?(row: Row): string;
  /** At a click, or when the keys move to it. */
  onChoose?(row: Row, event: MouseEvent | KeyboardEvent): void;
  /** At Enter or a double click. */
  onOpen?(row: Row): void;
  /** Returns whether it took the key. */
  onKey?(row: Row, key: string): boolean;
}

export class Grid<Row> {
  private readonly head = set(h("div.head"), { role: "row" });
  private readonly body = set(h("div.body"), { role: "rowgroup" });
  readonly element = set(h("div.grid", this.head, this.body), { role: "grid", tabIndex: 0 });
  rows: Row[] = [];
  cursor = -1;
  private columns: Column<Row>[] = [];
  private order: { title?: string; sign: number };
  private drawnTop = 0;

  constructor(private readonly options: GridOptions<Row>) {
    this.order = { title: options.sortBy, sign: 1 };
    set(this.element, { ariaLabel: options.label });
    this.element.onscroll = () => this.element.scrollTop !== this.drawnTop && this.draw();
    this.element.onkeydown = (event) => this.keyTake(event);
    this.body.onclick = (event) => this.clickTake(event);
  }

  /** The cursor goes to the first row that `isCurrent`, and otherwise keeps its place. */
  show(columns: (Column<Row> | false | undefined)[], rows: Row[], isCurrent?: (row: Row) => boolean): void {
    this.columns = columns.filter((column) => !!column);
    this.rows = this.sorted(rows);
    this.cursor = isCurrent ? this.rows.findIndex(isCurrent) : Math.min(this.cursor, rows.length - 1);
    set(this.element, { ariaRowCount: String(rows.length) });
    this.element.style.setProperty("--columns", this.columns.map((column) => column.width).join(" "));
    this.body.style.height = `${Math.max(rows.length, 2) * ROW_HEIGHT}px`;
    fill(
      this.head,
      this.columns.map((column) => this.heading(column)),
    );
    this.draw();
  }

  /** Scrolls to a row that is out of sight: just far enough, or until it is well inside. */
  reveal(index: number, isJump = true): void {
    const { scrollTop, clientHeight } = this.element;
    const [top, lowest] = [index * ROW_HEIGHT, (index + 2) * ROW_HEIGHT - clientHeight];
    if (index < 0 || (scrollTop <= top && scrollTop >= lowest)) return;
    this.element.scrollTop = isJump ? top - clientHeight / 3 : clamp(scrollTop, lowest, top);
    this.draw();
  }

  moveTo(index: number): void {
    this.cursor = index;
    this.reveal(index, false);
    this.draw();
  }

  private sorted(rows: Row[]): Row[] {
    const key = this.columns.find((column) => column.title === this.order.title)?.key;
    if (!key) return rows;
    const keys = rows.map(key);
    const sign = typeof keys[0] === "number" ? -this.order.sign : this.order.sign;
    return [...rows.keys()].sort((a, b) => (keys[a] < keys[b] ? -sign : keys[a] > keys[b] ? sign : 0)).map((i) => rows[i]);
  }

  private heading(column: Column<Row>): HTMLElement {
    const cell = set(h(column.isNumber ? "div.number" : "div"), { role: "columnheader" });
    const isSorted = column.title === this.order.title;
    if (isSorted) set(cell, { ariaSort: this.order.sign > 0 === !!column.isNumber ? "descending" : "ascending" });
    const onclick = () => {
      const current = this.rows[this.cursor];
      this.order = { title: column.title, sign: isSorted ? -this.order.sign : 1 };
      this.element.scrollTop = 0;
      this.show(this.columns, this.rows, (row) => row === current);
      this.head.querySelector<HTMLElement>("[aria-sort] button")?.focus();
    };
    return titled(fill(cell, column.key && this.options.sortBy ? set(h("button", column.title), { onclick }) : column.title), column.hint);
  }

  private draw(): void {
    this.drawnTop = this.element.scrollTop;
    const first = Math.floor(this.drawnTop / ROW_HEIGHT);
    const shown = this.rows.slice(first, first + Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 1).map((row, i) => {
      const cells = this.columns.map((column) => set(h(column.isNumber ? "div.number" : "div", column.cell(row)), { role: "gridcell" }));
      const className = `row ${this.options.classOf?.(row) ?? ""}`;
      const element = set(h("div", cells), { role: "row", className, ariaSelected: String(first + i === this.cursor) });
      return styled(element, { top: `${(first + i) * ROW_HEIGHT}px` });
    });
    fill(this.body, shown, !this.rows.length && h("p.empty", this.options.empty ?? "Nothing in this selection."));
  }

  private clickTake(event: MouseEvent): void {
    const index = Math.floor((event.clientY - this.body.getBoundingClientRect().top) / ROW_HEIGHT);
    const isOnControl = event.target instanceof Element && event.target.closest("a, button");
    if (isOnControl) this.element.focus({ preventScroll: true });
    // Drawing again would lose text that was just selected.
    if (isOnControl || !(index in this.rows) || (event.detail < 2 && !event.shiftKey && String(getSelection()))) return;
    const row = this.rows[index];
    if (event.detail === 2) {
      this.options.onOpen?.(row);
      return;
    }
    this.moveTo(index);
    this.options.onChoose?.(row, event);
  }

  private keyTake(event: KeyboardEvent): void {
    if (event.target !== this.element || event.ctrlKey || event.altKey || event.metaKey || !this.rows.length) return;
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 2;
    const steps: Record<string, number> = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    if (event.key in steps) {
      this.moveTo(clamp(this.cursor + steps[event.key], 0, this.rows.length - 1));
      this.options.onChoose?.(this.rows[this.cursor], event);
    } else if (this.cursor < 0) return;
    else if (event.key === "Enter") this.options.onOpen?.(this.rows[this.cursor]);
    else if (!this.options.onKey?.(this.rows[this.cursor], event.key)) return;
    event.preventDefault();
  }
}
