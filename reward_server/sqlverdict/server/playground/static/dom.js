// The parts that the page is built from: elements, failures, panels and tables of rows.
// Strings always become text nodes, so nothing from a database is ever read as markup.

import { cellText } from "./cells.js";

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of present(children)) node.append(child);
  return node;
}

export const hint = (...text) => element("span", { className: "hint" }, text);

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** A failure of the server or the network. It must not look like a verdict. */
export function problem(title, message, retry) {
  return element(
    "div",
    { className: "problem" },
    element("strong", {}, title),
    element("p", {}, message),
    retry && element("button", { type: "button", onclick: () => retry() }, "Try again"),
  );
}

// Rows as a table. Every mark has words or an underline, never colour alone.

const LEADING_ROWS = 8;
const MARKED_ROWS_SHOWN = 50;
const LONG_CELL = 40;
const NO_MARKS = { columns: [], rows: [], cells: [] };

/** A titled table. A long one is folded to its first rows and its marked ones. */
export function rowsPanel(title, result, { marks = NO_MARKS, leading = LEADING_ROWS } = {}) {
  const { columns, rows, truncated } = result;
  const every = rows.map((_, at) => at);
  const marked = every.filter((at) => marks.rows[at] || marks.cells[at]?.some(Boolean));
  const counts = (at) => [marks.rows[at], ...marks.cells[at]].some(isBlame);
  const chosen = marked.some(counts) ? marked.filter(counts) : marked;
  const few = new Set(chosen.slice(0, MARKED_ROWS_SHOWN));
  const folded = every.filter((at) => at < leading || few.has(at));

  const body = element("tbody");
  const show = (places) => fill(body, bodyRows(places, rows, columns.length, marks));
  const table = element("table", { ariaLabel: title }, head(columns, marks.columns), body);
  const scroll = element(
    "div",
    { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title },
    table,
  );
  const size = `${truncated ? "the first " : ""}${counted(rows.length, "row")}`;
  const unfold = element("button", { type: "button" }, `Show ${truncated ? "" : "all "}${size}`);
  unfold.onclick = () => {
    show(every);
    scroll.focus();
    unfold.remove();
  };
  show(folded);
  return panel([title, " ", hint(size)], scroll, folded.length < rows.length && unfold);
}

const panel = (title, ...content) =>
  element("div", { className: "side" }, element("h3", {}, title), content);

export const textPanel = (title, text) => panel(title, element("pre", { className: "box" }, text));

const isBlame = (mark) => mark && mark.kind !== "forgiven";
const classOf = (mark) => (mark ? `marked ${mark.kind}` : "");
const tag = (mark) => mark && [" ", element("span", { className: "tag" }, mark.label)];

function head(columns, marks) {
  const cells = columns.map((name, at) =>
    element("th", { scope: "col", className: classOf(marks[at]) }, name, tag(marks[at])),
  );
  const corner = element("th", { scope: "col", ariaLabel: "Row" }, "#");
  return element("thead", {}, element("tr", {}, corner, cells));
}

function bodyRows(places, rows, width, marks) {
  const across = (text) =>
    element("tr", {}, element("td", { className: "gap", colSpan: width + 1 }, text));
  const gap = (count) => count > 0 && across(`… ${counted(count, "row")}`);
  if (!rows.length) return across("no rows");
  const shown = places.map((at, index) => [
    gap(at - (places[index - 1] ?? -1) - 1),
    element(
      "tr",
      { className: classOf(marks.rows[at]) },
      element("th", { scope: "row" }, at + 1, tag(marks.rows[at])),
      rows[at].map((cell, column) => dataCell(cell, marks.cells[at]?.[column])),
    ),
  ]);
  return [shown, gap(rows.length - 1 - places.at(-1))];
}

function dataCell(cell, mark) {
  const text = cellText(cell);
  const value = cell === null ? element("span", { className: "null" }, text) : text;
  const spoken = isBlame(mark) ? " (differs)" : " (differs, forgiven)";
  return element(
    "td",
    { className: text.length > LONG_CELL ? "long" : "" },
    mark ? element("mark", { className: mark.kind }, value) : value,
    mark && element("span", { className: "unseen" }, spoken),
  );
}
