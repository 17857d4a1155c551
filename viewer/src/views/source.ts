// Source with the cost of each line, and beside it the chosen line's details and assembly.
import { NONE } from "../data";
import * as format from "../format";
import type { Model } from "../model/model";
import { best, memo, range, ranked, sum } from "../model/numbers";
import { Assembly } from "../source/assembly";
import { details, type Subject } from "../source/details";
import { Listing, type Span } from "../source/listing";
import type { Record } from "../store";
import { breakdownColumns, costColumn, functionLink, link } from "../ui/cells";
import { classParts, partsBar } from "../ui/charts";
import { button, type Child, dropdown, dropdownFill, fill, h, type Option, set } from "../ui/dom";
import { Grid } from "../ui/grid";
import type { Component, View } from "./registry";

const MAX_CHOICES = 300;
const MAX_HOT_LINKS = 4;
const HOT_SHARE = 0.02;

/** `file` is NONE for a function without lines, and `function` for a line without cost. */
interface Place {
  function: number;
  file: number;
  line: number;
}

class Source implements Component {
  private readonly files = dropdown("File", (file) => this.model.store.set({ ...this.model.atFunction(undefined), file: Number(file) }));
  private readonly functions = dropdown("Function", (id) => this.model.store.set(this.model.atFunction(Number(id))));
  private readonly foldAll = button("", "Fold or unfold every function, loop and region", () =>
    this.refold((listing) => listing.toggleAll()),
  );
  private readonly asideToggle = button("", "The chosen line's details and assembly", () => {
    this.showsAside = !this.showsAside;
    this.update(true);
  });
  private showsAside = true;
  private readonly aside = h("aside");
  private readonly hotLinks = h("span.hot-lines");
  private readonly notice = h("p.notice");
  private readonly details = h("div.details");
  private readonly grid: Grid<Span>;
  private readonly assembly: Assembly;
  readonly element: HTMLElement;
  private readonly listings = new Map<number, Listing>();
  private listing?: Listing;
  private place: Place = { function: NONE, file: NONE, line: 0 };

  constructor(private readonly model: Model) {
    this.assembly = new Assembly(model);
    this.grid = new Grid({
      label: "Source",
      classOf: (span) => this.rowClass(span),
      onChoose: (span) => this.goTo(span.line, "replace"),
      onOpen: (span) => this.calleeOpen(span),
      onKey: (span, key) => this.keyTake(span, key),
    });
    this.grid.element.classList.add("code");
    const bar = h("div.bar", this.files, this.functions, this.hotLinks, h("span.more", this.foldAll, this.asideToggle));
    this.element = h(
      "div.column",
      bar,
      this.notice,
      h("div.split.source", this.grid.element, fill(this.aside, this.details, this.assembly.element)),
    );
  }

  update(isNew = false): void {
    const before = this.place;
    this.place = this.placeFind();
    const { file, line } = this.place;
    this.listing = this.listingOf(file);
    const isMoved = isNew || before.file !== file || before.line !== line;
    if (isMoved) this.listing?.unfoldAround(line);
    this.barFill();
    this.grid.element.hidden = !this.listing;
    this.aside.hidden = !!this.listing && !this.showsAside;
    fill(this.asideToggle, this.showsAside ? "Hide details" : "Show details").hidden = !this.listing;
    if (this.listing) this.linesShow(this.listing);
    if (isMoved) this.grid.reveal(this.grid.cursor);
    const subject = this.subject();
    fill(this.details, subject && details(this.model, subject));
    this.assembly.show(this.listing && subject ? subject.locations : [], this.place.function, isNew);
  }

  readonly findNext = (): void => {
    const matches = format.matcher(this.model.selection.search);
    const found = (this.listing?.lines ?? []).flatMap((text, i) => (matches?.(text) ? [i + 1] : []));
    if (found.length) this.goTo(found.find((line) => line > this.place.line) ?? found[0], "replace");
  };

  private listingOf(file: number): Listing | undefined {
    if (file !== NONE && !this.listings.has(file)) this.listings.set(file, new Listing(this.model, file));
    return this.listings.get(file);
  }

  /** What the selection names, completed with the hottest line that fits it. */
  private placeFind(): Place {
    const { model } = this;
    const { locations, files } = model.profile;
    const { locationCharged, locationTotal } = model.sums();
    const { file = NONE, line } = model.selection;
    const id = model.chosenFunction;
    if (files[file] && line) return { function: id ?? this.functionAt(file, line) ?? NONE, file, line: Math.round(line) };
    const candidates = files[file]
      ? model.locationsByFile().get(file)
      : id === undefined
        ? locations.line.keys()
        : model.locationsByFunction().get(id);
    const weights = id === undefined ? locationCharged : locationTotal;
    // A line that can be read is worth more than code that cannot, even at a far lower cost.
    const location = best(
      candidates ?? [],
      (each) => weights[each] * (!model.hasLine(each) ? 1 : files[locations.file[each]].text ? 1000 : 10),
    );
    if (location === undefined) return { function: id ?? NONE, file: files[file] ? file : NONE, line: 0 };
    const shown = model.hasLine(location) || id === undefined ? location : (this.callInPlaceOf(id) ?? location);
    if (model.hasLine(shown)) return { function: locations.function[shown], file: locations.file[shown], line: locations.line[shown] };
    return { function: id ?? (files[file] ? locations.function[location] : (model.shownFunction ?? NONE)), file: NONE, line: 0 };
  }

  /** A function with neither lines nor assembly, as those of MPI are, is shown by its heaviest call. */
  private callInPlaceOf(id: number): number | undefined {
    const { location, callee, total } = this.model.sums().edges();
    const calls = this.assembly.ofFunction(id).length ? [] : range(callee.length).filter((edge) => callee[edge] === id);
    return location[best(calls, (edge) => total[edge]) ?? NONE];
  }

  /** The one with the highest total, of those that share the line. */
  private functionAt(file: number, line: number, last = line): number | undefined {
    const location = best(this.listingOf(file)?.locations({ line, last }) ?? [], (id) => this.model.sums().locationTotal[id]);
    return this.model.profile.locations.function[location ?? NONE];
  }

  private goTo(line: number, record: Record): void {
    const { file } = this.place;
    this.model.store.set({ function: this.functionAt(file, line), file, line }, record);
  }

  /** Goes to the heaviest function of the user's that the line calls. */
  private calleeOpen(span: Span): void {
    const { model } = this;
    const { location, callee, total } = model.sums().edges();
    const locations = new Set(this.listing?.locations(span));
    const calls = range(callee.length).filter((edge) => locations.has(location[edge]) && model.profile.functions[callee[edge]].isOwn);
    const edge = best(calls, (each) => total[each]);
    if (edge !== undefined) model.store.set(model.atFunction(callee[edge]));
  }

  private refold(change: (listing: Listing) => void): void {
    if (this.listing) change(this.listing);
    this.update();
  }

  private keyTake({ line, last }: Span, key: string): boolean {
    if (key === (last > line ? "ArrowRight" : "ArrowLeft") && this.listing && this.listing.foldEnd(line) > line) {
      this.refold((listing) => listing.toggle(line));
      return true;
    }
    if (key !== "n" && key !== "p") return false;
    const lines = this.listing?.hottest().map((row) => row.line) ?? [];
    if (lines.length) this.goTo(lines[Math.max(lines.indexOf(line) + (key === "n" ? 1 : -1), 0) % lines.length], "push");
    return true;
  }

  private readonly choices = memo(
    () => {
      const { model } = this;
      const { locationCharged, locationTotal, functionSelf, functionTotal } = model.sums();
      const weights = (groups: Map<number, number[]>, count: number) =>
        Array.from({ length: count }, (_, id) =>
          sum(groups.get(id) ?? [], (location) => locationCharged[location] + Math.sign(locationTotal[location]) / 1e6),
        );
      const byFile = weights(model.locationsByFile(), model.profile.files.length);
      const byFunction = Array.from(functionSelf, (self, id) => self + functionTotal[id] / 1e6);
      return { byFile, files: ranked(byFile).slice(0, MAX_CHOICES), functions: ranked(byFunction).slice(0, MAX_CHOICES) };
    },
    () => this.model.sums(),
  );

  private barFill(): void {
    const { model, place, listing } = this;
    const { files, functions } = model.profile;
    const choices = this.choices();
    const options = (ids: number[], chosen: number, none: string, text: (id: number) => string) =>
      (ids.includes(chosen) ? ids : [chosen, ...ids]).map((id): Option => [String(id), id === NONE ? none : text(id)]);
    const fileText = (id: number) => `${files[id].name} (${model.amount(Math.round(choices.byFile[id]))})`;
    const functionText = (id: number) => `${functions[id].name.slice(0, 70)} (own ${model.amount(model.sums().functionSelf[id])})`;
    dropdownFill(this.files, options(choices.files, place.file, "Files", fileText), String(place.file));
    dropdownFill(this.functions, options(choices.functions, place.function, "Functions", functionText), String(place.function));
    set(this.files, { title: files[place.file]?.path ?? "", hidden: !choices.files.length });
    const hottest = listing?.hottest().slice(0, MAX_HOT_LINKS) ?? [];
    const hotLink = ({ line, own }: (typeof hottest)[number]) =>
      link(
        model.store,
        { function: this.functionAt(place.file, line), file: place.file, line },
        `${line}`,
        h("span.faint", ` ${model.amount(own)}`),
      );
    fill(this.hotLinks, hottest.length > 0 && h("span.faint", "Hottest lines:"), hottest.map(hotLink));
    fill(this.foldAll, listing?.hasFolded ? "Unfold all" : "Fold all").hidden = !listing?.lines.length;
    const problem = this.problem();
    fill(this.notice, problem).hidden = !problem;
  }

  private problem(): string | undefined {
    const file = this.model.profile.files[this.place.file];
    const own = this.model.profile.functions[this.place.function];
    if (file) return file.problem && `${file.path} ${file.problem}.`;
    if (!own) return "Nothing in this selection.";
    const advice = own.isOwn ? "Compile it with -g to get them." : "Its cost goes to the line of yours that called it.";
    return `${own.name}${own.module ? `, in ${own.module},` : ""} has no source lines. ${advice}`;
  }

  private rowClass(span: Span): string {
    const isFound = format.matcher(this.model.selection.search)?.(this.listing?.lines[span.line - 1] ?? "");
    return `${isFound ? "match" : ""} ${this.model.share(this.listing?.own(span) ?? 0) >= HOT_SHARE ? "hot" : ""}`;
  }

  private linesShow(listing: Listing): void {
    const { model, place } = this;
    const hint = "The line's own work, by class of instruction";
    this.grid.show(
      [
        costColumn(model, "charged", (span) => listing.own(span)),
        costColumn(model, "total", (span) => listing.total(span)),
        ...breakdownColumns(model, (span: Span) =>
          listing.total(span) ? model.sampled?.ofLocations(model.scope(), listing.locations(span)) : undefined,
        ),
        model.profile.instructions.text.length > 0 && {
          title: "Mix",
          hint,
          width: "48px",
          cell: (span) => partsBar(classParts(model, this.assembly.at(listing.locations(span)))),
        },
        { title: "Line", width: "52px", isNumber: true, cell: (span) => h("span.faint", String(span.line)) },
        { title: "", width: `minmax(${7.3 * listing.columns + 100}px, 1fr)`, cell: (span) => this.codeCell(listing, span) },
      ],
      listing.spans(),
      (span) => span.line <= place.line && place.line <= span.last,
    );
  }

  private codeCell(listing: Listing, { line, last }: Span): Child {
    const onclick = () => this.refold(() => listing.toggle(line));
    const twisty =
      listing.foldEnd(line) > line
        ? set(h("button.twisty", last > line ? "▸" : "▾"), { tabIndex: -1, ariaExpanded: String(last === line), onclick })
        : h("span.twisty");
    return [
      twisty,
      listing.tokens(line).map(([kind, text]) => (kind ? h(`span.${kind}-token`, text) : text)),
      last > line && h("span.tag", `… ${format.counted(last - line, "line")}`),
    ];
  }

  private subject(): Subject | undefined {
    const { model, place, listing } = this;
    const { functionSelf, functionTotal } = model.sums();
    if (listing) {
      const span = this.grid.rows[this.grid.cursor] ?? { line: place.line, last: place.line };
      const locations = listing.locations(span);
      const id = this.functionAt(place.file, span.line, span.last) ?? NONE;
      return {
        title: [
          span.last > span.line ? `Lines ${span.line} to ${span.last}` : `Line ${span.line}`,
          id !== NONE && [" in ", functionLink(model, id, "calls")],
        ],
        function: id,
        own: listing.own(span),
        total: listing.total(span),
        locations,
        instructions: this.assembly.at(locations),
        breakdown: model.sampled?.ofLocations(model.scope(), locations),
      };
    }
    const id = place.function;
    if (id === NONE) return undefined;
    return {
      title: functionLink(model, id, "calls"),
      function: id,
      own: functionSelf[id],
      total: functionTotal[id],
      locations: model.locationsByFunction().get(id) ?? [],
      instructions: this.assembly.ofFunction(id),
      breakdown: model.sampled?.ofFunction(model.scope(), id),
    };
  }
}

export const sourceView: View = {
  id: "source",
  title: () => "Source",
  searches: "Find in this file (/)",
  create: (model) => new Source(model),
};
