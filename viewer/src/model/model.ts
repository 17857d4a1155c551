// A profile as the selection shows it. Each view gets one.
import { type Measure, NONE, type Profile } from "../data";
import * as format from "../format";
import type { Selection, Store } from "../store";
import { countSums, countTables } from "./counted";
import { Lanes } from "./lanes";
import { best, groupBy, memo, range } from "./numbers";
import { Sampled } from "./sampled";
import type { Scope, Sums } from "./sums";
import { type SiteSum, siteSum, siteSums } from "./traffic";

export class Model {
  readonly lanes: Lanes;
  readonly sampled?: Sampled;

  constructor(
    readonly profile: Profile,
    readonly store: Store,
  ) {
    this.lanes = new Lanes(profile);
    this.sampled = profile.samples && new Sampled(profile, profile.samples);
  }

  get selection(): Selection {
    return this.store.selection;
  }

  readonly scope = memo(
    (): Scope => {
      const { measure, from, to } = this.selection;
      const binCount = this.sampled?.data.binCount ?? 1;
      const firstBin = Math.min(this.sampled?.binAt((from ?? 0) * 1e9) ?? 0, binCount - 1);
      return {
        measure: Math.max(
          this.profile.measures.findIndex((row) => row.name === measure),
          0,
        ),
        lanes: this.lanes.choose(this.selection),
        firstBin,
        endBin: Math.max(this.sampled?.binAt((to ?? Infinity) * 1e9) ?? 1, firstBin + 1),
      };
    },
    () => (["measure", "from", "to", "ranks", "threads", "role"] as const).map((key) => this.selection[key]).join("/"),
  );

  readonly sums = memo((): Sums => {
    const { counts } = this.profile;
    if (this.sampled) return this.sampled.sums(this.scope());
    if (counts) return countSums(this.profile, countTables(counts, this.scope()), this.scope().measure);
    throw new Error("the profile has no costs");
  }, this.scope);

  readonly sites = memo((): SiteSum[] => {
    const { counts, job, samples } = this.profile;
    if (counts) return countTables(counts, this.scope()).sites.map(siteSum);
    return job?.traffic && samples ? siteSums(job.traffic, samples.binCount, this.scope()) : [];
  }, this.scope);

  /** The groups of ranks or threads that are chosen. */
  readonly groups = memo(() => this.lanes.within(this.scope().lanes), this.scope);
  /** Of a sampled profile: the whole of the measure. */
  readonly whole = memo(() => this.sampled?.ofAll(this.scope()), this.scope);

  readonly locationsByFile = memo(() => groupBy(range(this.profile.locations.file.length), (id) => this.profile.locations.file[id]));
  readonly locationsByFunction = memo(() =>
    groupBy(range(this.profile.locations.file.length), (id) => this.profile.locations.function[id]),
  );

  /** For each function, whether the search finds it. */
  readonly found = memo(
    () => {
      const matches = format.matcher(this.selection.search);
      return matches && this.profile.functions.map((row) => matches(row.fullName ?? row.name) || matches(row.module ?? ""));
    },
    () => this.selection.search,
  );

  private readonly sourceLines = new Map<number, string[]>();

  get measure(): Measure {
    return this.profile.measures[this.scope().measure];
  }

  get isFiltered(): boolean {
    const { lanes, firstBin, endBin } = this.scope();
    return lanes.includes(false) || endBin - firstBin < (this.sampled?.data.binCount ?? 1);
  }

  /** The chosen function, if the address names a real one. */
  get chosenFunction(): number | undefined {
    return this.profile.functions[this.selection.function ?? NONE] && this.selection.function;
  }

  /** The chosen function, or else the hottest. */
  get shownFunction(): number | undefined {
    const { functionSelf } = this.sums();
    return this.chosenFunction ?? best(range(functionSelf.length), (id) => functionSelf[id]);
  }

  share(value: number): number {
    return value / (this.sums().total || 1);
  }

  absolute(value: number): string {
    return format.amount(value, this.measure.unit);
  }

  /** In the form that the reader chose. */
  amount(value: number): string {
    return this.selection.values === "absolute" ? this.absolute(value) : format.percent(this.share(value));
  }

  bothForms(value: number): string {
    return `${format.percent(this.share(value))} (${this.absolute(value)})`;
  }

  /** Empty without the text. Compilers end a line at LF, CRLF or CR. */
  lines(file: number): string[] {
    let lines = this.sourceLines.get(file);
    if (!lines) {
      lines = this.profile.files[file]?.text?.replace(/^\ufeff|(\r\n?|\n)$/g, "").split(/\r\n?|\n/) ?? [];
      this.sourceLines.set(file, lines);
    }
    return lines;
  }

  hasLine(location: number): boolean {
    return this.profile.locations.file[location] !== NONE && this.profile.locations.line[location] > 0;
  }

  /** "two_sum.cpp:7", or the function if there is no line. */
  locationName(location: number): string {
    const { locations, files, functions } = this.profile;
    return this.hasLine(location)
      ? `${files[locations.file[location]].name}:${locations.line[location]}`
      : functions[locations.function[location]].name;
  }

  locationText(location: number): string {
    const { file, line } = this.profile.locations;
    return this.lines(file[location])[line[location] - 1]?.trim() ?? "";
  }

  /** The change of selection that chooses a location. */
  atLocation(location: number): Selection {
    const { locations } = this.profile;
    const place = this.hasLine(location) ? { file: locations.file[location], line: locations.line[location] } : {};
    return { ...this.atFunction(locations.function[location]), ...place };
  }

  atFunction(id: number | undefined): Selection {
    return { function: id, file: undefined, line: undefined };
  }
}
