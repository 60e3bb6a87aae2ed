// What the page shows while the server has not answered, and after it has failed.

import { isReady } from "./api.js";
import { element, fill, hint } from "./dom.js";

const TICK_MS = 1000;
const TICKS_BETWEEN_CHECKS = 3;
const LONGEST_PAUSE_MS = 8000;
const BUSY =
  "The server is running. The query is slow, or it waits behind other requests. " +
  "The server stops any query at its time limit.";
const SILENT =
  "The server is not answering. It may be suspended or frozen, or the network is down. " +
  "Resume it (fg, after Ctrl+Z) or restart sqlverdict serve. The page goes on by itself.";

const pause = (ms) => new Promise((done) => setTimeout(done, ms));

/** After a second it adds the time and a way out, and then what the server's health check says. */
export function waiting(label, cancel) {
  // A screen reader would read out every second.
  const clock = element("span", { className: "hint", ariaHidden: "true" });
  const button = element("button", { type: "button", onclick: cancel, hidden: true }, "Cancel");
  const advice = element("p", { className: "advice" });
  const line = element("div", { className: "row" }, element("b", {}, label), clock, button);
  const view = element("div", { className: "waiting" }, line, advice);
  const started = performance.now();
  let ticks = 0;
  const timer = setInterval(async () => {
    if (!view.isConnected) return clearInterval(timer);
    clock.textContent = `${Math.round((performance.now() - started) / 1000)} s`;
    button.hidden = false;
    if (++ticks % TICKS_BETWEEN_CHECKS !== 2) return;
    const text = (await isReady()) ? BUSY : SILENT;
    if (advice.textContent !== text) advice.textContent = text;
  }, TICK_MS);
  return view;
}

export const cancelled = (retry) =>
  element("div", { className: "row cancelled" }, hint("Cancelled."), retryButton(retry));

const retryButton = (retry) =>
  element("button", { type: "button", onclick: () => retry({ asked: true }) }, "Try again");

// Those on the page that the server's return would mend, each with its way to try again.
const passing = new Map();
let pauseMs = TICK_MS;
let lastRetry = -Infinity;
let isWatching = false;

/** A failure of the server or the network. It must not look like a verdict. */
export function showProblem(place, title, error, retry) {
  const promise = error.passes && hint("The page keeps trying by itself.");
  const view = element(
    "div",
    { className: "problem" },
    element("strong", {}, title),
    element("p", {}, error.message),
    element("div", { className: "row" }, retryButton(retry), promise),
  );
  // A place that is an alert already would be read out twice.
  if (place.role !== "alert") view.role = "alert";
  fill(place, view);
  if (!error.passes) return;
  passing.set(view, retry);
  if (!isWatching) watch();
}

async function watch() {
  isWatching = true;
  // A server that is ready and still refuses is overloaded, so it is asked less and less often.
  const failedAgain = performance.now() - lastRetry < LONGEST_PAUSE_MS;
  pauseMs = failedAgain ? Math.min(2 * pauseMs, LONGEST_PAUSE_MS) : TICK_MS;
  const isShown = () => [...passing.keys()].some((view) => view.isConnected);
  do await pause(pauseMs);
  while (isShown() && !(await isReady()));
  const due = [...passing];
  passing.clear();
  isWatching = false;
  lastRetry = performance.now();
  for (const [view, retry] of due) if (view.isConnected) retry({ asked: false });
}
