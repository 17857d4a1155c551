// Syntax colours. A language is a row of patterns: enough to read by, with no parsing.

export type Language = "c" | "fortran" | "fixed-fortran" | "script";
export type Token = [kind: string, text: string];

const KINDS = ["directive", "comment", "string", "number", "keyword"];
const QUOTED = String.raw`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'`;
const NUMBER = String.raw`\b\d[\w.']*`;
const NEVER = "(?!)";

function words(list: string): string {
  return String.raw`\b(?:${list.trim().split(/\s+/).join("|")})\b`;
}

const C_WORDS = words(`
  alignas auto bool break case catch char class const const_cast constexpr continue decltype default delete do double dynamic_cast else
  enum explicit extern false float fn for friend func goto if impl inline int let long loop match mut mutable namespace new noexcept nullptr
  operator override private protected pub public register reinterpret_cast restrict return short signed sizeof static static_cast struct
  switch template this throw true try typedef typename union unsigned using virtual void volatile while s?size_t u?int\\d+_t`);
const FORTRAN_WORDS = words(`
  allocatable allocate associate block call case character class close common complex concurrent contains continue cycle data deallocate
  dimension do double elemental else elseif end enddo endif exit external forall function goto if implicit in inout integer intent interface
  logical module none only open out parameter pointer precision print private procedure program public pure read real recursive result
  return save select stop subroutine target then type use where while write`);
const SCRIPT_WORDS = words(`
  and as break class continue def do elif else elseif end except False finally for foreach from function if import in is lambda local
  my None not or pass raise return sub then True try while with yield`);

function pattern(parts: string[], flags = "g"): RegExp {
  return new RegExp(parts.map((part) => `(${part})`).join("|"), flags);
}

const FORTRAN_REST = [`"[^"]*"|'[^']*'`, NUMBER, FORTRAN_WORDS];
const PATTERNS: Record<Language, RegExp> = {
  c: pattern([String.raw`^\s*#\s*(?:pragma.*|\w+)`, String.raw`//.*|/\*.*?(?:\*/|$)`, QUOTED, NUMBER, C_WORDS]),
  fortran: pattern([String.raw`^\s*(?:!\$|#).*`, "!.*", ...FORTRAN_REST], "gi"),
  "fixed-fortran": pattern([String.raw`^(?:[c*]\$|\s*!\$|#).*`, "^[c*].*|!.*", ...FORTRAN_REST], "gi"),
  script: pattern([NEVER, "#.*", QUOTED, NUMBER, SCRIPT_WORDS]),
};

export function languageOf(path: string): Language {
  if (/\.(f|for|ftn|f77)$/i.test(path)) return "fixed-fortran";
  if (/\.(f\d\d|cuf)$/i.test(path)) return "fortran";
  return /\.(py|pyx|rb|pl|sh|jl|r)$/i.test(path) ? "script" : "c";
}

/** A comment that a line of C leaves open is its last token. */
function endsInComment(tokens: Token[], startsInComment: boolean): boolean {
  const [kind, text] = tokens[tokens.length - 1] ?? ["", ""];
  if (startsInComment && tokens.length === 1) return !text.endsWith("*/");
  return kind === "comment" && text.startsWith("/*") && !text.slice(2).endsWith("*/");
}

function tokenize(line: string, language: Language, startsInComment: boolean): Token[] {
  const tokens: Token[] = [];
  const search = PATTERNS[language];
  let at = 0;
  if (startsInComment) {
    at = line.includes("*/") ? line.indexOf("*/") + 2 : line.length;
    tokens.push(["comment", line.slice(0, at)]);
  }
  search.lastIndex = at;
  for (let match = search.exec(line); match; match = search.exec(line)) {
    if (match.index > at) tokens.push(["", line.slice(at, match.index)]);
    tokens.push([KINDS[match.indexOf(match[0], 1) - 1], match[0]]);
    at = search.lastIndex;
  }
  if (at < line.length) tokens.push(["", line.slice(at)]);
  return tokens;
}

/** Gives the tokens of a line, by its position. Only the lines that are asked for, and those near comments, are read. */
export function highlighter(lines: string[], language: Language): (index: number) => Token[] {
  const startsInComment = [false];
  for (const [i, line] of lines.entries()) {
    const mayChange = language === "c" && line.includes(startsInComment[i] ? "*/" : "/*");
    startsInComment.push(mayChange ? endsInComment(tokenize(line, language, startsInComment[i]), startsInComment[i]) : startsInComment[i]);
  }
  return (index) => tokenize(lines[index], language, startsInComment[index]);
}
