// The parts that the page is built from: elements and panels.
// Strings always become text nodes, so nothing from a database is ever read as markup.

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

export const panel = (title, ...content) =>
  element("div", { className: "side" }, element("h3", {}, title), content);

export const textPanel = (title, text) => panel(title, element("pre", { className: "box" }, text));
