// The little that the page must know about SQL text.

const QUOTED = /'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?/.source;
const COMMENT = /--[^\n]*|\/\*[^]*?(?:\*\/|$)/.source;
const TOKEN = new RegExp(`(${COMMENT})|(?:${QUOTED})+|[\\w$\\u0080-\\uffff]+|\\S`, "g");

export const quoteName = (name) => `"${name.replaceAll('"', '""')}"`;

export function unquoteName(token) {
  const [mark] = token;
  if (mark === "[") return token.slice(1, -1);
  return "\"'`".includes(mark) ? token.slice(1, -1).replaceAll(mark + mark, mark) : token;
}

/** Without comments and semicolons. */
export const tokens = (sql) =>
  [...sql.matchAll(TOKEN)].flatMap(([token, comment]) => (comment || token === ";" ? [] : token));
