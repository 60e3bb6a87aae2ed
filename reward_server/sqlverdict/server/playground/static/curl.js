// The request as a command for a POSIX shell.

import { element, hint } from "./dom.js";

// Linux refuses a single argument of 128 KB, but the shell's own printf takes it.
const LONGEST_ARGUMENT = 100_000;
// These would not survive being copied and pasted into a terminal.
const INVISIBLE = /(?![ \n])[\p{Cc}\p{Cf}\p{Z}]/gu;

const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const escaped = (char) =>
  char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

const fields = (object) =>
  Object.entries(object).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);

const asJson = ({ items: [item], ...options }) =>
  `{${fields(options).join(", ")}, "items": [{\n    ${fields(item).join(",\n    ")}}]}`;

function command(request, needsKey) {
  const body = asJson(request).replace(INVISIBLE, escaped);
  const piped = new TextEncoder().encode(body).length > LONGEST_ARGUMENT;
  const url = new URL("reward", location.origin + location.pathname).href;
  const lines = [
    `curl -sS ${quote(url)}`,
    "-H 'Content-Type: application/json'",
    needsKey && '-H "Authorization: Bearer $SQLVERDICT_API_KEY"',
    piped ? "-d @-" : `-d ${quote(body)}`,
  ];
  return (piped ? `printf %s ${quote(body)} | ` : "") + lines.filter(Boolean).join(" \\\n  ");
}

export function curlView(request, needsKey) {
  const text = command(request, needsKey);
  const shown = element("pre", { className: "box", tabIndex: 0 }, text);
  const said = element("span", { className: "hint", ariaLive: "polite" });
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      said.textContent = "Copied.";
    } catch {
      // Browsers give no clipboard to a page on plain HTTP from another machine.
      getSelection().selectAllChildren(shown);
      said.textContent = "Selected. Press Ctrl+C to copy.";
    }
  };
  const button = element("button", { type: "button", onclick: copy }, "Copy");
  return [
    element(
      "div",
      { className: "row heading" },
      element("h2", {}, "The same call with curl"),
      element("span", { className: "row" }, said, button),
    ),
    shown,
    needsKey && hint("It reads the key from SQLVERDICT_API_KEY in your shell."),
  ];
}
