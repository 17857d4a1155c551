// A source file as rows: its text, its folds and the costs of its lines.
import type { Model } from "../model/model";
import { groupBy, highest, range, sum } from "../model/numbers";
import { type Folds, foldsOf } from "./folds";
import { highlighter, languageOf, type Token } from "./syntax";

const TAB_WIDTH = 4;
const MAX_COLUMNS = 400;

/** A line, or a folded run of them. Lines count from 1. */
export interface Span {
  line: number;
  last: number;
}

function tabsExpand(line: string): string {
  return line.split("\t").reduce((text, part) => text + " ".repeat(TAB_WIDTH - (text.length % TAB_WIDTH)) + part);
}

export class Listing {
  readonly lines: string[];
  readonly columns: number;
  private readonly folds: Folds;
  private readonly folded = new Set<number>();
  private readonly locationsByLine: Map<number, number[]>;
  private readonly tokensAt: (index: number) => Token[];

  constructor(
    private readonly model: Model,
    readonly file: number,
  ) {
    const language = languageOf(model.profile.files[file].path);
    this.lines = model.lines(file).map((line) => tabsExpand(line.length > MAX_COLUMNS ? `${line.slice(0, MAX_COLUMNS)}…` : line));
    this.columns = highest(this.lines.map((line) => line.length));
    this.tokensAt = highlighter(this.lines, language);
    this.folds = foldsOf(this.lines, language, this.tokensAt);
    this.locationsByLine = groupBy(model.locationsByFile().get(file) ?? [], (id) => model.profile.locations.line[id]);
    this.locationsByLine.delete(0);
  }

  tokens(line: number): Token[] {
    return line <= this.lines.length ? this.tokensAt(line - 1) : [];
  }

  /** The rows to show. Lines that have costs and no text come last. */
  spans(): Span[] {
    const spans: Span[] = [];
    for (let line = 1; line <= this.lines.length; line = spans[spans.length - 1].last + 1)
      spans.push({ line, last: this.folded.has(line) ? this.foldEnd(line) : line });
    const beyond = [...this.locationsByLine.keys()].filter((line) => line > this.lines.length).sort((a, b) => a - b);
    return spans.concat(beyond.map((line) => ({ line, last: line })));
  }

  /** The line itself, if it starts no fold. */
  foldEnd(line: number): number {
    return 1 + (this.folds.get(line - 1) ?? line - 1);
  }

  toggle(line: number): void {
    if (!this.folded.delete(line) && this.foldEnd(line) > line) this.folded.add(line);
  }

  unfoldAround(line: number): void {
    for (const first of this.folded) if (first < line && line <= this.foldEnd(first)) this.folded.delete(first);
  }

  get hasFolded(): boolean {
    return this.folded.size > 0;
  }

  toggleAll(): void {
    if (this.hasFolded) this.folded.clear();
    else for (const index of this.folds.keys()) this.folded.add(index + 1);
  }

  locations({ line, last }: Span): number[] {
    return range(last - line + 1).flatMap((i) => this.locationsByLine.get(line + i) ?? []);
  }

  own(span: Span): number {
    return sum(this.locations(span), (id) => this.model.sums().locationCharged[id]);
  }

  /** Functions can share lines, and call each other, so their totals do not add up. */
  total(span: Span): number {
    const { locationTotal, functionTotal } = this.model.sums();
    const byFunction = [...groupBy(this.locations(span), (id) => this.model.profile.locations.function[id])];
    const totals = byFunction.map(([id, locations]) =>
      Math.min(
        sum(locations, (location) => locationTotal[location]),
        functionTotal[id] || Infinity,
      ),
    );
    return Math.max(highest(totals), this.own(span));
  }

  /** The lines with any cost of their own, highest first. */
  hottest(): { line: number; own: number }[] {
    const lines = [...this.locationsByLine.keys()].map((line) => ({ line, own: this.own({ line, last: line }) }));
    return lines.filter((row) => row.own).sort((a, b) => b.own - a.own);
  }
}
