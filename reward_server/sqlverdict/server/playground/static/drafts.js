// The queries that the user has typed, kept for as long as the tab lives. The API key is not.

const NAME = `sqlverdict playground ${location.pathname}`;

const isFields = (fields) => typeof fields?.gold === "string" && typeof fields.candidate === "string";

function load() {
  try {
    const { form, drafts, current } = JSON.parse(sessionStorage.getItem(NAME));
    if (isFields(form) && drafts.every(isFields)) return { form, drafts, current };
  } catch {
    // Nothing is stored, or the browser refuses storage.
  }
  return { form: null, drafts: [], current: null };
}

/** `form` is what the form holds, and `current` the place of its draft or the example's title. */
export const memory = load();

export const isOwn = () => Number.isInteger(memory.current) && memory.current in memory.drafts;

/** Returns false if it will not survive a reload. */
export function remember(form) {
  memory.form = form;
  if (isOwn()) memory.drafts[memory.current] = form;
  try {
    sessionStorage.setItem(NAME, JSON.stringify(memory));
    return true;
  } catch {
    return false;
  }
}
