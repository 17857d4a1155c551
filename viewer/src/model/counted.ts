// A count's tables come finished, for the whole and for each lane.
import type { CountTables, Profile } from "../data";
import type { Scope, Sums } from "./sums";

export function countTables(counts: NonNullable<Profile["counts"]>, scope: Scope): CountTables {
  return scope.lanes.includes(false) ? counts.lanes[scope.lanes.indexOf(true)] : counts.whole;
}

function scatter(ids: number[], values: number[], size: number): Float64Array {
  const result = new Float64Array(size);
  for (let i = 0; i < ids.length; i++) result[ids[i]] = values[i];
  return result;
}

export function countSums(profile: Profile, tables: CountTables, measure: number): Sums {
  const { functions, locations, instructions, tree, edges } = tables;
  const byFunction = (values: number[]) => scatter(functions.id, values, profile.functions.length);
  const byLocation = (values: number[]) => scatter(locations.id, values, profile.locations.line.length);
  const instructionSelf = scatter(instructions.id, instructions.self[measure], profile.instructions.text.length);
  const hasCalls = functions.calls.some(Boolean);
  return {
    total: tables.totals[measure],
    functionSelf: byFunction(functions.self[measure]),
    functionTotal: byFunction(functions.total[measure]),
    functionCalls: hasCalls ? byFunction(functions.calls) : undefined,
    locationSelf: byLocation(locations.self[measure]),
    locationCharged: byLocation(locations.charged[measure]),
    locationTotal: byLocation(locations.total[measure]),
    instructionSelf,
    instructionWork: instructionSelf,
    tree: () => ({ ...tree, self: tree.self[measure], total: tree.total[measure] }),
    edges: () => ({ ...edges, total: edges.total[measure], calls: hasCalls ? edges.calls : undefined }),
  };
}
