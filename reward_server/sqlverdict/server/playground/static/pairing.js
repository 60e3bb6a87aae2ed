// Lines two results up: which column stands for which, and which row for which.

import { exactKey, isFloat, isTolerant, likeness, roughKey } from "./cells.js";

const SEARCH_STEPS = 400;

const range = (length) => Array.from({ length }, (_, at) => at);

export const inPlace = (gold, candidate) =>
  range(Math.min(gold.columns.length, candidate.columns.length)).map((at) => [at, at]);

/** The rows of both results with only the paired columns, in the same order. */
export const project = (gold, candidate, columns) =>
  [gold, candidate].map(({ rows }, side) =>
    rows.map((row) => columns.map((pair) => row[pair[side]])),
  );

export const sameRow = (one, other, mode) =>
  one.every((cell, at) => likeness(cell, other[at], mode));

/** For each of `rows`, the place of its partner in `others`, or -1. Each partner serves once. */
export function pairRows(rows, others, mode) {
  const keyOf = (row) => row.map(exactKey).join();
  const [keys, otherKeys] = [rows.map(keyOf), others.map(keyOf)];
  const partners = keys.map((key, at) => (key === otherKeys[at] ? at : -1));
  const free = new Set(range(others.length).filter((at) => partners[at] !== at));
  const pairOff = (fits) => {
    for (const at of range(rows.length).filter((at) => partners[at] < 0)) {
      for (const other of free) {
        if (!fits(at, other)) continue;
        partners[at] = other;
        free.delete(other);
        break;
      }
    }
  };
  pairOff((at, other) => keys[at] === otherKeys[other]);
  if (isTolerant(mode) && [...rows, ...others].some((row) => row.some(isFloat))) {
    pairOff((at, other) => sameRow(rows[at], others[other], mode));
  }
  return partners;
}

/** Pairs of [gold's column, the candidate's], chosen so that many rows find a partner. */
export function pairColumns(gold, candidate, mode) {
  const flipped = gold.columns.length > candidate.columns.length;
  const sides = flipped ? [candidate, gold] : [gold, candidate];
  const [narrow, wide] = sides.map(({ columns, rows }) =>
    columns.map((name, at) => ({ name, at, keys: rows.map((row) => roughKey(row[at], mode)) })),
  );
  const guesses = [byLikeness(narrow, wide), bySearch(narrow, wide)]
    .filter(Boolean)
    .map((choice) => choice.map((other, at) => (flipped ? [other, at] : [at, other])));
  const scored = [...guesses, inPlace(gold, candidate)].map((columns) => {
    const partners = pairRows(...project(gold, candidate, columns), mode);
    return { columns, paired: partners.filter((at) => at >= 0).length };
  });
  return scored.reduce((best, next) => (next.paired > best.paired ? next : best)).columns;
}

/** Each column takes the one that shares most values; then the same name; then the same place. */
function byLikeness(narrow, wide) {
  const offers = narrow.flatMap((one) =>
    wide.map((other) => {
      const hints = (one.name === other.name) / 2 + (one.at === other.at) / 4;
      return { one, other, score: shared(one.keys, other.keys) + hints };
    }),
  );
  const choice = [];
  for (const { one, other } of offers.sort((a, b) => b.score - a.score)) {
    if (choice[one.at] === undefined && !choice.includes(other.at)) choice[one.at] = other.at;
  }
  return choice;
}

/** An order under which all of the shorter result's rows are found, if a short search meets it. */
function bySearch(narrow, wide) {
  let steps = SEARCH_STEPS;
  const extend = (choice, left, right) => {
    const one = narrow[choice.length];
    if (!one) return choice;
    for (const other of wide.filter(({ at }) => !choice.includes(at))) {
      if (steps-- <= 0) return null;
      const [a, b] = [joined(left, one.keys), joined(right, other.keys)];
      const fits = shared(a, b) === Math.min(a.length, b.length);
      const found = fits && extend([...choice, other.at], a, b);
      if (found) return found;
    }
    return null;
  };
  return extend([], [], []);
}

const joined = (starts, keys) => keys.map((key, at) => `${starts[at] ?? ""},${key}`);

function shared(keys, others) {
  const left = new Map();
  for (const key of keys) left.set(key, (left.get(key) ?? 0) + 1);
  return others.filter((key) => left.get(key) > 0 && left.set(key, left.get(key) - 1)).length;
}
