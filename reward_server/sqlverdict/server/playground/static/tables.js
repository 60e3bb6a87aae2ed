// Draws a table of POST /diff. Every mark has words or an underline, never colour alone.

import { cellText } from "./cells.js";
import { counted, element, fill, hint, panel } from "./dom.js";

const LEADING_ROWS = 8;
// Few, so that the first wrong row is in view.
const ROWS_BEFORE_A_FAULT = 2;
const MARKED_ROWS_SHOWN = 50;
const COLUMNS_NAMED = 12;
const LONG_CELL = 24;
const LONG_LABEL = 14;
const SIGNS = { missing: "−", extra: "+", moved: "↕", forgiven: "≈", decides: "●" };

const isMarked = (row) => row.mark || row.cell_marks.some(Boolean);

/**
 * A titled table, folded to its first rows and its marked ones, and if it is too wide to the
 * columns that must be `inSight`. `hasFault` says that it or the table beside it has a wrong row.
 */
export function rowsPanel(title, table, { hasFault, leading, inSight, verb = "differ" }) {
  const { rows, columns, row_count: count, wrong_count: wrong, truncated } = table;
  leading ??= hasFault && count > LEADING_ROWS ? ROWS_BEFORE_A_FAULT : LEADING_ROWS;
  inSight ??= columns.map(({ differs }) => differs);
  const marked = rows.filter((row) => (hasFault ? row.wrong : isMarked(row)));
  const including = (some) => {
    const chosen = new Set(some);
    return rows.filter((row) => row.number <= leading || chosen.has(row));
  };
  const every = columns.map((_, at) => at);
  const view = { rows: including(marked.slice(0, MARKED_ROWS_SHOWN)), columns: every };

  const grid = element("table", { ariaLabel: title });
  const scroll = element(
    "div",
    { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title },
    grid,
  );
  const buttons = element("div", { className: "row" });
  const differing = columns.filter(({ differs }) => differs).map(({ name }) => name);
  const reminder = element(
    "p",
    { className: "hint sideways", hidden: true },
    `Scroll sideways to see ${counted(differing.length, "column")} with differences: `,
    differing.slice(0, COLUMNS_NAMED).join(", "),
    differing.length > COLUMNS_NAMED && ", …",
  );
  const offer = (text, change) => {
    const onclick = () => {
      draw(change);
      scroll.focus();
    };
    return element("button", { type: "button", onclick }, text);
  };
  const part = (some, all) => (some < all ? "the first" : "all");

  function draw(change) {
    Object.assign(view, change);
    fill(grid, head(table, view.columns, inSight), element("tbody", {}, bodyRows(table, view, verb)));
    const wrongRows = `${part(marked.length, wrong)} ${counted(marked.length, "marked row")}`;
    const isAll = rows.length === count && !truncated;
    const allRows = `${isAll ? "all " : ""}${counted(rows.length, "row")}`;
    fill(
      buttons,
      view.rows.length < including(marked).length &&
        offer(`Show ${wrongRows}`, { rows: including(marked) }),
      view.rows.length < rows.length && offer(`Show ${allRows}`, { rows }),
      view.columns.length < every.length &&
        offer(`Show all ${counted(every.length, "column")}`, { columns: every }),
    );
  }
  draw();

  // Widths are known only once the table is on the page, and again when the window changes.
  let width = null;
  new ResizeObserver(() => {
    if (!scroll.offsetWidth || scroll.offsetWidth === width) return;
    width = scroll.offsetWidth;
    requestAnimationFrame(() => {
      if (view.columns.length < every.length) draw({ columns: every });
      const fits = bringIntoSight(scroll, inSight, draw);
      reminder.hidden = fits || !differing.length;
      // One table under the other is twice as wide, which brings both back here.
      if (!fits) scroll.closest(".pair")?.classList.add("stacked");
    });
  }).observe(scroll);

  const more = truncated ? "at least " : "";
  const size = hint(`${more}${counted(count, "row")}`);
  const faults = element("span", { className: "count" }, `${more}${agreeing(wrong, verb)}`);
  return panel([title, " ", size, wrong > 0 && [" ", faults]], reminder, scroll, buttons);
}

const agreeing = (count, verb) =>
  `${count.toLocaleString("en")} ${count === 1 ? verb.replace(/^\w+/, "$&s") : verb}`;

/** Folds the other columns, the first of them last. If that is not enough, it returns false. */
function bringIntoSight(scroll, inSight, draw) {
  const overshoot = (cell) =>
    cell.getBoundingClientRect().right - scroll.getBoundingClientRect().left - scroll.clientWidth;
  const heads = () => [...scroll.querySelectorAll(".in-sight")];
  const fits = () => heads().every((cell) => overshoot(cell) <= 2);
  scroll.scrollLeft = 0;
  for (const keepsFirst of [true, false]) {
    if (fits()) return true;
    draw({ columns: inSight.flatMap((must, at) => (must || (keepsFirst && !at) ? at : [])) });
  }
  if (fits()) return true;
  const [first] = heads();
  if (overshoot(first) > 2) scroll.scrollLeft = Math.min(overshoot(first), first.offsetLeft);
  return false;
}

const wraps = (text) => (text.length > LONG_CELL ? "long" : "");
const classOf = (mark) => (mark ? `marked ${mark.kind}` : "");

function tag(mark, sign = SIGNS[mark?.kind]) {
  if (!mark) return null;
  const className = mark.label.length > LONG_LABEL ? "tag long" : "tag";
  return [" ", element("span", { className }, `${sign} ${mark.label}`)];
}

/** The shown cells of one row, with `gap` for each run of folded columns. */
function withGaps(shown, width, cell, gap) {
  const between = (from, to) => to > from && gap(to - from);
  const cells = shown.map((at, index) => [between((shown[index - 1] ?? -1) + 1, at), cell(at)]);
  return [cells, between(shown.at(-1) + 1, width)];
}

function head({ columns }, shown, inSight) {
  const cell = (at) => {
    const { name, mark, differs } = columns[at];
    const classes = [classOf(mark), differs && "differing", inSight[at] && "in-sight", wraps(name)];
    const className = classes.filter(Boolean).join(" ");
    const sign = mark?.kind === "moved" ? "↔" : undefined;
    return element("th", { scope: "col", className }, name, tag(mark, sign));
  };
  const gap = (count) =>
    element("th", { className: "gap", title: counted(count, "folded column") }, "…");
  const corner = element("th", { scope: "col", ariaLabel: "Row" }, "#");
  const cells = withGaps(shown, columns.length, cell, gap);
  return element("thead", {}, element("tr", {}, corner, cells));
}

function bodyRows(table, view, verb) {
  const width = table.columns.length;
  const across = (text, className = "") => {
    const cell = element("td", { className: "gap", colSpan: width + 1 }, element("span", {}, text));
    return element("tr", { className }, cell);
  };
  if (!table.row_count) return across("no rows");
  const gap = (count, wrong) => {
    if (!wrong) return count > 0 && across(`… ${counted(count, "row")}`);
    const text = `… ${counted(count, "more row")}, of which ${agreeing(wrong, verb)}`;
    return across(text, "marked extra");
  };
  // Wrong rows are shown from the top, so any that are not lie after the last that is.
  const hidden = table.wrong_count - view.rows.filter((row) => row.wrong).length;
  const shown = view.rows.map((row, index) => [
    gap(row.number - (view.rows[index - 1]?.number ?? 0) - 1, 0),
    element(
      "tr",
      { className: `${classOf(row.mark)}${row.wrong ? " wrong" : ""}` },
      element("th", { scope: "row" }, row.number, tag(row.mark)),
      withGaps(
        view.columns,
        width,
        (at) => dataCell(row.cells[at], row.cell_marks[at], row.wrong),
        () => element("td", { className: "gap" }, "…"),
      ),
    ),
  ]);
  return [shown, gap(table.row_count - view.rows.at(-1).number, hidden)];
}

function dataCell(cell, mark, isWrong) {
  const text = cellText(cell, isWrong);
  const value = cell === null ? element("span", { className: "null" }, text) : text;
  const spoken = mark?.kind === "forgiven" ? " (differs, forgiven)" : " (differs)";
  return element(
    "td",
    { className: wraps(text) },
    mark ? element("mark", { className: mark.kind }, value) : value,
    mark && element("span", { className: "unseen" }, spoken),
  );
}
