// Figures as people read them.

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

export function threeDigits(value: number): string {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

export function count(value: number): string {
  return grouped.format(value);
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function time(ns: number): string {
  if (!ns) return "0 s";
  if (ns < 999.5e3) return `${threeDigits(ns / 1e3)} µs`;
  return ns < 999.5e6 ? `${threeDigits(ns / 1e6)} ms` : `${threeDigits(ns / 1e9)} s`;
}

/** Powers of 1024, as in the reports. */
export function bytes(value: number): string {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  const scaled = value / 1024 ** power;
  return `${!power || Number.isInteger(scaled) ? Math.round(scaled) : threeDigits(scaled)} ${units[power]}`;
}

export function amount(value: number, unit: string): string {
  return unit === "ns" ? time(value) : unit === "bytes" ? bytes(value) : count(value);
}

export function percent(share: number): string {
  return share > 0 && share < 0.00005 ? "<0.01%" : `${(100 * share).toFixed(share > 0 && share < 0.00995 ? 2 : share < 0.9995 ? 1 : 0)}%`;
}

export function capital(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Whether a text has any of the parts of a search, which are separated by bars. Case does not matter. */
export function matcher(search: string | undefined): ((text: string) => boolean) | undefined {
  const parts = (search ?? "").toLowerCase().split("|").filter(Boolean);
  return parts.length ? (text) => parts.some((part) => text.toLowerCase().includes(part)) : undefined;
}
