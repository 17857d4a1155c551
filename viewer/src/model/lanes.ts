// The ranks and threads that a page can tell apart.
import type { Profile } from "../data";
import type { Selection } from "../store";
import { groupBy, type NumberSet, type Numbers, range, setFormat, setParse, setSize, setsMeet, sum } from "./numbers";

/** A rank or a block of ranks; outside a job, a thread or a block of threads. */
export interface Group {
  lanes: number[];
  members: NumberSet;
  size: number;
  label: string;
}

export function membersLabel(noun: string, members: NumberSet): string {
  const text = setFormat(members);
  return `${noun}${setSize(members) === 1 ? "" : "s"} ${text.length > 40 ? `${text.slice(0, text.lastIndexOf(",", 40))},…` : text}`;
}

export class Lanes {
  readonly noun: "rank" | "thread";
  readonly key: "ranks" | "threads";
  readonly groups: Group[];
  readonly ranks: NumberSet[];
  readonly threads: NumberSet[];

  constructor(private readonly profile: Profile) {
    this.noun = profile.job ? "rank" : "thread";
    this.key = `${this.noun}s`;
    this.ranks = profile.lanes.map((lane) => setParse(lane.ranks));
    this.threads = profile.lanes.map((lane) => setParse(lane.threads));
    this.groups = [...groupBy(range(profile.lanes.length), (lane) => profile.lanes[lane].group).values()]
      .map((lanes) => {
        const members = setParse(setFormat(lanes.flatMap((lane) => this[this.key][lane])));
        return { lanes, members, size: setSize(members), label: membersLabel(this.noun, members) };
      })
      .filter((group) => group.size);
  }

  /** A lane is in if any of its threads is. Of a count's, only one or all can be. */
  choose({ ranks, threads, role }: Selection): boolean[] {
    const [wantedRanks, wantedThreads] = [setParse(ranks ?? ""), setParse(threads ?? "")];
    const chosen = this.profile.lanes.map(
      (lane, id) =>
        (!ranks || setsMeet(wantedRanks, this.ranks[id])) &&
        (!threads || setsMeet(wantedThreads, this.threads[id])) &&
        (!role || lane.role === "main" || (role === "openmp" && lane.role === role)),
    );
    if (!this.profile.counts || !chosen.includes(false)) return chosen;
    return chosen.map((_, id) => !chosen.includes(true) || id === chosen.indexOf(true));
  }

  /** The groups that have a chosen lane, with only those lanes. */
  within(chosen: boolean[]): Group[] {
    return this.groups
      .map((group) => ({ ...group, lanes: group.lanes.filter((lane) => chosen[lane]) }))
      .filter((group) => group.lanes.length);
  }
}

/** For each group, the mean over its members. */
export function groupMeans(groups: Group[], byLane: Numbers): number[] {
  return groups.map((group) => sum(group.lanes, (lane) => byLane[lane]) / group.size);
}
