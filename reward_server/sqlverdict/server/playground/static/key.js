// Asks for the API key. It is kept in memory only.

import { hasKey, useKey } from "./api.js";
import { byId } from "./dom.js";

const WRONG = "The server refused that key. It must equal the server's SQLVERDICT_API_KEY.";
const IMPOSSIBLE = "That cannot be the key: a key is plain ASCII with no spaces.";

/** Call it on a 401. `resume` runs once a key is given. */
export function askForKey(resume) {
  const [form, field, complaint] = ["key-form", "key", "key-problem"].map(byId);
  form.hidden = false;
  complaint.textContent = hasKey() ? WRONG : "";
  field.focus();
  field.select();
  form.onsubmit = (event) => {
    event.preventDefault();
    const key = field.value.trim();
    const isPossible = /^[!-~]+$/.test(key);
    complaint.textContent = isPossible ? "" : IMPOSSIBLE;
    if (!isPossible) return;
    useKey(key);
    resume();
  };
}

/** Call it when the server has answered. */
export function stopAskingForKey() {
  if (byId("key-form").hidden) return;
  byId("key-form").hidden = true;
  byId("key").value = "";
  byId("gold").focus();
}
