// Marks how two results differ. The server's verdict decides what counts: on a match every mark
// is a forgiven one with its reason, and a mismatch that cannot be seen in the rows says so.

import { exactKey, isFloat, isTolerant, likeness, roughKey } from "./cells.js";
import { hasWord, tokenTree } from "./sql.js";

const FORGIVEN_CELLS = {
  type: "an integer equals the float of the same value.",
  near: "floats need only agree within a relative 1e-9.",
  rounded: "in loose mode, floats need only agree to two places.",
};
const MOST_ROWS_SEARCHED = 200;

/**
 * Returns `notes`, and for `gold` and `candidate` the marks of `columns`, `rows` and `cells`.
 * A mark is {kind, label}; its kind is missing, extra, moved, unsure or forgiven.
 */
export function differences(gold, candidate, request, verdict) {
  const found = new Differences(gold, candidate, request, verdict);
  found.markColumns();
  found.markPairedRows();
  if (found.wrongOrder) found.markOrder();
  else found.markUnpairedRows();
  found.addCaveats();
  const [goldMarks, candidateMarks] = found.sides.map((side) => side.marks);
  return { gold: goldMarks, candidate: candidateMarks, notes: [...found.notes] };
}

class Differences {
  notes = new Set();

  constructor(gold, candidate, { compare, items: [item] }, { status, cause }) {
    this.mode = compare;
    this.item = item;
    this.onSuite = cause === "test_suite";
    this.matched = status !== "mismatch" || this.onSuite;
    this.wrongOrder = cause === "row_order";
    this.wrongColumnOrder = cause === "column_order";
    this.typesCount = cause === "number_type";
    this.goldTokens = tokenTree(item.gold_sql);
    this.cutsTies = isTolerant(compare) && hasWord(this.goldTokens, "LIMIT");
    this.cutOff = gold.truncated || candidate.truncated;

    const sameWidth = gold.columns.length === candidate.columns.length;
    const fixed = compare === "bird" && sameWidth && !this.wrongColumnOrder;
    this.columns = fixed ? inPlace(gold, candidate) : pairColumns(gold, candidate, compare);
    const rows = project(gold, candidate, this.columns);
    const forth = pairRows(...rows, compare);
    const partners = [forth, rows[1].map((_, at) => forth.indexOf(at))];
    this.sides = [gold, candidate].map((result, at) => ({
      result,
      rows: rows[at],
      partners: partners[at],
      places: this.columns.map((pair) => pair[at]),
      alone: at ? { kind: "extra", label: "+ extra" } : { kind: "missing", label: "− missing" },
      marks: { columns: [], rows: [], cells: result.rows.map(() => []) },
    }));
  }

  forgive(reason, label) {
    this.notes.add(`Forgiven: ${reason}`);
    return { kind: "forgiven", label: `≈ ${label}` };
  }

  markColumns() {
    for (const { result, places, marks, alone } of this.sides) {
      result.columns.forEach((_, at) => {
        if (places.includes(at)) return;
        if (this.mode === "loose" && alone.kind === "extra") {
          marks.columns[at] = this.forgive("in loose mode, columns may be added.", "added");
        } else if (this.matched) {
          const reason = `in ${this.mode} mode, empty results match whatever their columns.`;
          marks.columns[at] = this.forgive(reason, "unused");
        } else marks.columns[at] = alone;
      });
    }
    if (this.sides.some(({ rows }) => !rows.length)) return;
    const sameWidth = this.sides.every(({ marks }) => !marks.columns.length);
    for (const [own, at] of this.columns.filter(([own, at]) => sameWidth && own !== at)) {
      const label = `gold's column ${own + 1}`;
      this.sides[1].marks.columns[at] = this.wrongColumnOrder
        ? { kind: "moved", label: `↔ ${label}` }
        : this.forgive(`in ${this.mode} mode, columns may come in any order.`, label);
    }
  }

  markPairedRows() {
    const [gold, candidate] = this.sides;
    gold.partners.forEach((partner, at) => {
      if (partner < 0) return;
      this.markCells(at, partner, (how) => {
        if (how === "same") return null;
        return this.typesCount ? { kind: "extra" } : this.forgive(FORGIVEN_CELLS[how], "");
      });
    });
    const order = candidate.partners.filter((at) => at >= 0);
    const sorted = order.toSorted((one, other) => one - other);
    const hasMoved = (at, place) => !sameRow(gold.rows[at], gold.rows[sorted[place]], this.mode);
    if (this.matched && order.some(hasMoved)) {
      this.forgive(`the rows come in another order, but ${this.whyOrderIsFree()}.`);
    }
  }

  whyOrderIsFree() {
    if (this.mode === "bird") return "bird mode ignores it";
    if (this.item.ordered === false) return "row order is set to be ignored";
    if (this.mode === "spider") return "gold's text does not hold “order by”";
    if (!hasWord(this.goldTokens, "ORDER")) return "gold's outermost query has no ORDER BY";
    return "only among rows that tie on gold's ORDER BY";
  }

  markCells(goldRow, candidateRow, markFor) {
    const [gold, candidate] = this.sides;
    this.columns.forEach(([own, other], at) => {
      const how = likeness(gold.rows[goldRow][at], candidate.rows[candidateRow][at], this.mode);
      const mark = markFor(how);
      gold.marks.cells[goldRow][own] = candidate.marks.cells[candidateRow][other] = mark;
    });
  }

  markOrder() {
    const [gold, candidate] = this.sides;
    candidate.rows.forEach((row, at) => {
      if (gold.rows[at] && sameRow(row, gold.rows[at], this.mode)) return;
      const partner = candidate.partners[at];
      const label = partner < 0 ? "↕ out of place" : `↕ gold's row ${partner + 1}`;
      candidate.marks.rows[at] = { kind: "moved", label };
    });
    if (isTolerant(this.mode) && hasWord(this.goldTokens, "ORDER")) {
      this.notes.add("Rows that tie on gold's ORDER BY may swap places, even if marked here.");
    }
  }

  markUnpairedRows() {
    this.sides.forEach((side, index) => {
      const other = this.sides[1 - index];
      if (other.result.truncated && this.matched) return;
      side.rows.forEach((row, at) => {
        if (side.partners[at] < 0) side.marks.rows[at] = this.markAlone(row, side, other);
      });
    });
    const [missing, extra] = this.sides.map(({ marks, alone }) =>
      marks.rows.flatMap((mark, at) => (mark === alone ? [at] : [])),
    );
    this.markSimilarRows(missing.slice(0, MOST_ROWS_SEARCHED), new Set(extra));
  }

  markAlone(row, side, other) {
    const repeats = other.rows.some((one) => sameRow(row, one, this.mode));
    if (repeats && this.mode === "bird") {
      return this.forgive("bird mode compares sets, so repeats do not count.", "repeat");
    }
    if (other.result.truncated) {
      this.notes.add("An unpaired row may have its partner among the rows that were not fetched.");
      return { kind: "unsure", label: "? unpaired" };
    }
    if (!this.matched) {
      if (this.cutsTies) {
        this.notes.add("Where gold's LIMIT cuts a tie, any tied row will do, even if marked here.");
      }
      return repeats ? { ...side.alone, label: `${side.alone.label} repeat` } : side.alone;
    }
    if (!this.cutsTies) {
      this.notes.add("Some rows look different here, but the server found them equal.");
      return null;
    }
    return hasWord(this.goldTokens, "ORDER")
      ? this.forgive("gold's LIMIT cuts through a tie, so any of the tied rows will do.", "tie")
      : this.forgive("gold has LIMIT and no ORDER BY, so any of its rows will do.", "any row");
  }

  /** Where a missing and an extra row agree in half their cells, the other cells are the news. */
  markSimilarRows(missing, extra) {
    const [gold, candidate] = this.sides;
    for (const at of missing) {
      let best = { agreeing: this.columns.length / 2 - 0.5 };
      for (const other of extra) {
        const agrees = (cell, column) => likeness(cell, candidate.rows[other][column], this.mode);
        const agreeing = gold.rows[at].filter(agrees).length;
        if (agreeing > best.agreeing) best = { agreeing, other };
      }
      if (extra.delete(best.other)) {
        this.markCells(at, best.other, (how) => (how ? null : { kind: "extra" }));
      }
    }
  }

  addCaveats() {
    const marks = this.sides.flatMap(({ marks }) => [marks.columns, marks.rows, marks.cells]);
    const blamed = marks.flat(2).some((mark) => mark && mark.kind !== "forgiven");
    if (this.cutOff) {
      this.notes.add("Only the first rows were fetched. The verdict is on the whole results.");
    }
    if (this.onSuite) {
      this.notes.add("The results match here. They differ on another database of the test suite.");
    } else if (!this.matched && !blamed) {
      const why = this.cutOff
        ? "it may lie in the rows that were not fetched"
        : "a blob, an infinity or a byte that is not UTF-8 can look like text";
      this.notes.add(`The difference cannot be seen in these rows: ${why}.`);
    } else if (!blamed && !this.notes.size) {
      this.notes.add("No differences on this database.");
    }
  }
}

// Lines two results up: which column stands for which, and which row for which.

const SEARCH_STEPS = 400;

const range = (length) => Array.from({ length }, (_, at) => at);

const inPlace = (gold, candidate) =>
  range(Math.min(gold.columns.length, candidate.columns.length)).map((at) => [at, at]);

/** The rows of both results with only the paired columns, in the same order. */
const project = (gold, candidate, columns) =>
  [gold, candidate].map(({ rows }, side) =>
    rows.map((row) => columns.map((pair) => row[pair[side]])),
  );

const sameRow = (one, other, mode) =>
  one.every((cell, at) => likeness(cell, other[at], mode));

/** For each of `rows`, the place of its partner in `others`, or -1. Each partner serves once. */
function pairRows(rows, others, mode) {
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
function pairColumns(gold, candidate, mode) {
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
