// Small operations on lists of numbers, and on sets written as in "0-3,7".

export type Numbers = ArrayLike<number>;

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, i) => i);
}

export function sum<Item>(items: Iterable<Item>, of: (item: Item) => number): number {
  let result = 0;
  for (const item of items) result += of(item);
  return result;
}

export function highest(values: Numbers): number {
  let result = 0;
  for (let i = 0; i < values.length; i++) if (values[i] > result) result = values[i];
  return result;
}

export function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(value, high));
}

/** The positions that have a value, highest first. */
export function ranked(values: Numbers): number[] {
  const positions: number[] = [];
  for (let i = 0; i < values.length; i++) if (values[i] > 0) positions.push(i);
  return positions.sort((a, b) => values[b] - values[a]);
}

/** The first of the items with the highest value. */
export function best<Item>(items: Iterable<Item>, of: (item: Item) => number): Item | undefined {
  let result: Item | undefined;
  for (const item of items) if (result === undefined || of(item) > of(result)) result = item;
  return result;
}

export function groupBy<Item, Key>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Makes a value when it is first asked for, and again whenever its key has changed. */
export function memo<Value>(make: () => Value, keyOf: () => unknown = () => 0): () => Value {
  let kept: { key: unknown; value: Value } | undefined;
  return () => {
    const key = keyOf();
    if (!kept || kept.key !== key) kept = { key, value: make() };
    return kept.value;
  };
}

export type NumberSet = [first: number, last: number][];

export const SET_PATTERN = /^ *\d+(-\d+)?( *, *\d+(-\d+)?)* *$/;

/** Empty if the text is not a set. */
export function setParse(text: string): NumberSet {
  if (!SET_PATTERN.test(text)) return [];
  return text.split(",").map((part) => {
    const ends = part.split("-").map(Number);
    return [ends[0], ends[ends.length - 1]];
  });
}

export function setSize(set: NumberSet): number {
  return sum(set, ([first, last]) => last - first + 1);
}

export function setsMeet(a: NumberSet, b: NumberSet): boolean {
  return a.some(([first, last]) => b.some(([from, to]) => first <= to && from <= last));
}

export function setFormat(set: NumberSet): string {
  const joined: NumberSet = [];
  for (const [first, last] of [...set].sort((a, b) => a[0] - b[0])) {
    const previous = joined[joined.length - 1];
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else joined.push([first, last]);
  }
  return joined.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}
