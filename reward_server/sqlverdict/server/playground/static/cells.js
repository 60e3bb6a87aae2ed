// A cell is null, a string, or {number: "digits as sent", value}. The value alone would lose the
// difference between 1 and 1.0, and the last digits of an integer beyond 2^53.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d[\d.eE+-]*)/g;
const LOOKS_LIKE_NO_TEXT = /^$|^[\s']|\s$|^null$|^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const INVISIBLE = /(?! )[\p{Cc}\p{Cf}\p{Z}]/gu;
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const LONGEST_SHOWN = 300;
const TOLERANCE = 1e-9;

export function parseKeepingNumbers(json) {
  const boxed = (token, number) => (number ? `{"number":"${number}","value":${number}}` : token);
  return JSON.parse(json.replace(STRING_OR_NUMBER, boxed));
}

const isNumber = (cell) => cell?.number !== undefined;
export const isFloat = (cell) => isNumber(cell) && /[.e]/i.test(cell.number);

/** Equal for cells that are exactly equal, as 1 and 1.0 are. */
export function exactKey(cell) {
  if (!isNumber(cell)) return JSON.stringify(cell);
  if (!isFloat(cell)) return cell.number;
  return String(Number.isInteger(cell.value) ? BigInt(cell.value) : cell.value);
}

/** Equal for nearly all cells that the mode holds equal. Good for a guess, not for a mark. */
export function roughKey(cell, mode) {
  if (!isNumber(cell) || !isTolerant(mode)) return exactKey(cell);
  const value = mode === "loose" ? rounded(cell) : cell.value;
  return value.toPrecision(Number.isInteger(value) ? 15 : 8);
}

export const isTolerant = (mode) => mode === "fair" || mode === "loose";

/** Why the mode holds two cells equal: "same", "type", "near" or "rounded". Else null. */
export function likeness(one, other, mode) {
  if (!isNumber(one) || !isNumber(other)) return one === other ? "same" : null;
  // Most pairs end here, and two long results make a million of them.
  if (Math.abs(one.value - other.value) > 0.02 && !isNear(one.value, other.value)) return null;
  if (one.number === other.number) return "same";
  if (!isFloat(one) && !isFloat(other)) return null;
  if (exactKey(one) === exactKey(other)) return isFloat(one) === isFloat(other) ? "same" : "type";
  if (!isTolerant(mode)) return null;
  if (isNear(one.value, other.value)) return "near";
  return mode === "loose" && isNear(rounded(one), rounded(other)) ? "rounded" : null;
}

const isNear = (a, b) => Math.abs(a - b) <= TOLERANCE * Math.max(Math.abs(a), Math.abs(b));
const rounded = (cell) => (isFloat(cell) ? Number(cell.value.toFixed(2)) : cell.value);

/** Text is quoted where it could pass for a number, for NULL or for other text. */
export function cellText(cell) {
  if (cell === null) return "NULL";
  if (isNumber(cell)) return cell.number;
  const start = cell.slice(0, LONGEST_SHOWN);
  const visible = start.replace(
    INVISIBLE,
    (char) => ESCAPES[char] ?? `\\u{${char.codePointAt(0).toString(16)}}`,
  );
  const shown = visible !== start || LOOKS_LIKE_NO_TEXT.test(start) ? `'${visible}'` : visible;
  return start === cell ? shown : `${shown}… (${cell.length - start.length} more characters)`;
}
