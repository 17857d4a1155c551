// The parts of a file that fold: functions, loops and other blocks, and OpenMP and OpenACC regions.
//
// Fortran's blocks are found by their keywords, since old code is not indented. Other languages' are found by
// indentation, which outlasts macros and conditional braces. A directive folds to its own end, or with the
// statement after it.
import type { Language, Token } from "./syntax";

const DIRECTIVE = /^\s*(?:#\s*pragma\s+|[!c*]\$)(omp|acc)\s+(end\s*)?(\w+)(.*)/i;
const STANDS_ALONE = /^(barrier|flush|taskwait|taskyield|threadprivate|declare|update|wait|enter|exit|routine|cancel|cache|init|set)$/i;
const FORTRAN_START =
  /^(?:\w+\s*:\s*)?(?:do\b(?!\s*=)|if\b.*\bthen$|select\s*(?:case|type)\b)|^(?:program|module(?!\s+procedure))\s+\w|^(?!end)[\w\s(),=*]*\b(?:subroutine|function)\s+\w/i;
const FORTRAN_END = /^end\s*(?:$|(?:do|if|select|program|module|subroutine|function)\b)/i;

/** For each line that starts a fold, its last line. Both count from 0. */
export type Folds = Map<number, number>;

/** `code` has each line without comments and directives. */
function indentedFolds(code: string[]): Folds {
  const folds: Folds = new Map();
  const open: { line: number; indent: number }[] = [];
  let last = 0;
  const close = (end: number) => {
    const start = open.pop()?.line ?? end;
    if (end > start) folds.set(start, end);
  };
  for (const [line, text] of code.entries()) {
    const [indent, statement] = [text.search(/\S/), text.trim()];
    if (indent < 0 || /^\w+:$/.test(statement)) continue;
    while (open.length && open[open.length - 1].indent > indent) close(last);
    const isLevel = open[open.length - 1]?.indent === indent;
    const [continues, ends] = [/^[{)]/.test(statement), /^(}|end\b)/.test(statement) && !statement.endsWith("{")];
    // A brace after a directive starts a block of its own: the statement before it has ended.
    const joins = isLevel && continues && !/[;}]$/.test(code[last].trimEnd());
    if (isLevel && !joins) close(ends ? line : last);
    if (!ends && !joins) open.push({ line, indent });
    last = line;
  }
  while (open.length) close(last);
  return folds;
}

function fortranFolds(code: string[]): Folds {
  const folds: Folds = new Map();
  const open: { line: number; label?: string }[] = [];
  for (const [line, text] of code.entries()) {
    const [, label, statement] = /^\s*(\d+)?\s*(.*)/.exec(text.trimEnd()) ?? ["", "", ""];
    const before = open.length;
    while (label && open[open.length - 1]?.label === label) folds.set(open.pop()?.line ?? line, line);
    if (open.length < before) continue;
    if (FORTRAN_END.test(statement)) folds.set(open.pop()?.line ?? line, line);
    else if (FORTRAN_START.test(statement)) open.push({ line, label: /^do\s*(\d+)/i.exec(statement)?.[1] });
  }
  return folds;
}

function directivesAdd(folds: Folds, lines: string[], code: string[], isFortran: boolean): void {
  const open = new Map<string, number[]>();
  for (const [line, text] of lines.entries()) {
    const [, family, end, name, rest] = DIRECTIVE.exec(text) ?? [];
    if (!name || STANDS_ALONE.test(name)) continue;
    const key = `${family} ${name} ${/^\s*(do|loop)\b/i.test(rest)}`.toLowerCase();
    if (end) {
      folds.set(open.get(key)?.pop() ?? line, line);
      continue;
    }
    if (isFortran) open.set(key, [...(open.get(key) ?? []).slice(-8), line]);
    let next = line + 1;
    while (next < code.length && !code[next].trim()) next++;
    if (next < code.length) folds.set(line, folds.get(next) ?? next);
  }
}

export function foldsOf(lines: string[], language: Language, tokensOf: (index: number) => Token[]): Folds {
  const blanked = ([kind, text]: Token) => (kind === "comment" ? " ".repeat(text.length) : kind === "string" ? '""' : text);
  const code = lines.map((_, i) => {
    const tokens = tokensOf(i);
    return tokens[0]?.[0] === "directive" || lines[i - 1]?.endsWith("\\") ? "" : tokens.map(blanked).join("");
  });
  const isFortran = language.endsWith("fortran");
  const folds = isFortran ? fortranFolds(code) : indentedFolds(code);
  directivesAdd(folds, lines, code, isFortran);
  return new Map([...folds].filter(([first, last]) => last > first));
}
