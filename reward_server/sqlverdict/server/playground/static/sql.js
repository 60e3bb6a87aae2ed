// The little that the page must know about SQL text.

const QUOTED = /'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?/.source;
const COMMENT = /--[^\n]*|\/\*[^]*?(?:\*\/|$)/.source;
const TOKEN = new RegExp(`(${COMMENT})|(?:${QUOTED})+|[\\w$\\u0080-\\uffff]+|\\S`, "g");

export const quoteName = (name) => `"${name.replaceAll('"', '""')}"`;

/** PostgreSQL's listing has already spelt a table that needs its schema. */
export const quoteTable = (name, dialect) =>
  dialect === "postgres" && /[."]/.test(name) ? name : quoteName(name);

export function unquoteName(token) {
  const [mark] = token;
  if (mark === "[") return token.slice(1, -1);
  return "\"'`".includes(mark) ? token.slice(1, -1).replaceAll(mark + mark, mark) : token;
}

/** Without comments and semicolons. */
export const tokens = (sql) =>
  [...sql.matchAll(TOKEN)].flatMap(([token, comment]) => (comment || token === ";" ? [] : token));
