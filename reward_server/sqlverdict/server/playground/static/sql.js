// The little that the page must know about SQL text.

const QUOTED = /'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?/.source;
const COMMENT = /--[^\n]*|\/\*[^]*?(?:\*\/|$)/.source;
const LETTER = /[\p{L}\p{N}_$]/u.source;
const TOKEN = new RegExp(`(${COMMENT})|(?:${QUOTED})+|[\\w$\\u0080-\\uffff]+|\\S`, "g");
const DISTINCT = new RegExp(`(${QUOTED}|${COMMENT})|(?<!${LETTER})distinct(?!${LETTER})`, "giu");

export const quoteName = (name) => `"${name.replaceAll('"', '""')}"`;

export function unquoteName(token) {
  const [mark] = token;
  if (mark === "[") return token.slice(1, -1);
  return "\"'`".includes(mark) ? token.slice(1, -1).replaceAll(mark + mark, mark) : token;
}

/** Tokens without comments. What stands in brackets becomes a nested list. */
export function tokenTree(sql) {
  const open = [[]];
  for (const [token, comment] of sql.matchAll(TOKEN)) {
    if (comment) continue;
    if (token === "(") open.push([]);
    else if (token === ")" && open.length > 1) open.at(-2).push(open.pop());
    else open.at(-1).push(token);
  }
  return open[0];
}

const isWord = (token, word) => typeof token === "string" && token.toUpperCase() === word;
export const hasWord = (tokens, word) => tokens.some((token) => isWord(token, word));

/** The query as the mode runs it. Mirrors `rewrite` in compare/spider.py. */
export function asRun(sql, { compare, keep_distinct: keepDistinct }) {
  if (compare !== "spider") return sql;
  const closed = sql.replace(/([<>!]) =/g, "$1=");
  const kept = keepDistinct ? closed : closed.replace(DISTINCT, (_, quoted) => quoted ?? "");
  return kept.replace(/year\s*\(\s*curdate\s*\(\s*\)\s*\)\s*/gi, "2020");
}
