// The metrics that the timeline draws below the activities.
import * as format from "../format";
import type { Model } from "./model";
import { highest, range, sum } from "./numbers";
import type { Sampled } from "./sampled";
import { trafficSeries } from "./traffic";

export interface Track {
  words: string;
  formula: string;
  /** A height, where others are rates. */
  isLevel: boolean;
  /** The series by bin that add up to a lane's. */
  of(lane: number): Float64Array[];
  show(value: number): string;
}

/** By bin. In a job they are over its ranks; otherwise all three are the sum over threads. */
export type Spread = Record<"low" | "mean" | "high", Float64Array>;

export function tracksOf({ profile }: Model, sampled: Sampled): Track[] {
  const { metrics, binCount } = sampled.data;
  const rate = (unit: string) => (value: number) => `${format.amount(value, unit)}/s`;
  const ofMeasure = (name: string, words: string, show: Track["show"]): Track[] =>
    profile.measures
      .filter((measure) => measure.name === name)
      .map(({ formula, metrics: ids = [] }) => ({
        words,
        formula: `${formula}, over the time that passed`,
        isLevel: false,
        of: (lane) => ids.map((metric) => sampled.series(lane, metric)),
        show,
      }));
  const ofMetrics = (isLevel: boolean): Track[] =>
    range(metrics.length)
      .filter((id) => !metrics[id].isActivity && metrics[id].isLevel === isLevel)
      .map((id) => ({
        words: format.capital(metrics[id].words),
        formula: metrics[id].formula ?? "",
        isLevel,
        of: (lane) => [sampled.series(lane, id)],
        show: isLevel ? (value) => format.amount(value, metrics[id].unit) : rate(metrics[id].unit),
      }));
  const traffic = profile.job?.traffic && trafficSeries(profile.job.traffic, profile.lanes.length, binCount);
  const ofTraffic = (key: "calls" | "sent", words: string, unit: string): Track[] =>
    traffic
      ? [{ words, formula: "Exact, from the MPI wrappers", isLevel: false, of: (lane) => [traffic[key][lane]], show: rate(unit) }]
      : [];
  const tracks = [
    ...ofMeasure("mpi_s", "In MPI", (value) => format.percent(value / 1e9)),
    ...ofTraffic("sent", "MPI sent", "bytes"),
    ...ofMeasure("cpu_s", "CPUs in use", (value) => format.threeDigits(value / 1e9)),
    ...ofMetrics(true),
    ...ofTraffic("calls", "MPI calls", "count"),
    ...ofMetrics(false),
  ];
  return tracks.filter((track) => profile.lanes.some((_, lane) => track.of(lane).some(highest)));
}

export function spreadOf(model: Model, sampled: Sampled, track: Track): Spread {
  const { binCount } = sampled.data;
  const groups = model.profile.job ? model.groups() : [{ lanes: model.groups().flatMap((group) => group.lanes), size: 1 }];
  const spread = { low: new Float64Array(binCount), mean: new Float64Array(binCount), high: new Float64Array(binCount) };
  const members = sum(groups, (group) => group.size);
  for (const group of groups) {
    const values = new Float64Array(binCount);
    for (const series of group.lanes.flatMap(track.of)) for (let bin = 0; bin < binCount; bin++) values[bin] += series[bin];
    for (let bin = 0; bin < binCount; bin++) {
      const seconds = sampled.lengthNs(bin, bin + 1) / 1e9 || 1;
      const value = values[bin] / group.size / (track.isLevel ? 1 : seconds);
      spread.low[bin] = group === groups[0] ? value : Math.min(spread.low[bin], value);
      spread.high[bin] = Math.max(spread.high[bin], value);
      spread.mean[bin] += (value * group.size) / members;
    }
  }
  return spread;
}
