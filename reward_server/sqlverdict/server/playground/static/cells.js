// A cell is null, a string, {number: "digits as sent"}, or what POST /diff sends for a long or odd
// value. A JavaScript number would lose the difference between 1 and 1.0, and digits beyond 2^53.

const LOOKS_LIKE_NO_TEXT = /^$|^[\s']|\s$|^null$|^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const LOOKS_LIKE_LITERAL = /^x'|^-?Inf$/;
const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Z}]/gu;
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"(:\s*-?\d+)?|(-?\d[\d.eE+-]*)/g;

/** Numbers in lists are cells, and keep their digits. Those of named fields stay numbers. */
export function parseKeepingNumbers(json) {
  const boxed = (token, _, number) => (number ? `{"number":"${number}"}` : token);
  return JSON.parse(json.replace(STRING_OR_NUMBER, boxed));
}

/** Text is quoted where it could pass for a number, for NULL or for other text. */
export function cellText(cell, isMarked = false) {
  if (cell === null) return "NULL";
  if (typeof cell !== "string") {
    const shown = cell.number ?? cell.literal ?? cellText(cell.text);
    return `${cell.before ? "…" : ""}${shown}${cell.after ? `… (${cell.after} more)` : ""}`;
  }
  const visible = cell.replace(
    INVISIBLE,
    (char) => ESCAPES[char] ?? `\\u{${char.codePointAt(0).toString(16)}}`,
  );
  const misleads = LOOKS_LIKE_NO_TEXT.test(cell) || (isMarked && LOOKS_LIKE_LITERAL.test(cell));
  return visible !== cell || misleads ? `'${visible}'` : visible;
}
