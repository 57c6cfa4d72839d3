// The page's state. It is stored in the URL fragment, and every control is rendered from it.
// A URL may be stale or mistyped, so every reader of a value falls back to a default.

import { getElement } from "dom";

export const VIEW_KEYS = ["shape", "method", "target", "region", "curve", "share", "mode"];
const LIST_KEYS = ["search", "label", "misclassified", "viewable", "sort", "descending"];
const KEYS = [...VIEW_KEYS, "camera", "protocol", ...LIST_KEYS, "class", "toggled"];
const ARRAY_KEYS = ["method", "toggled"];
export const DEBOUNCE_MS = 200;

export const state = parseFragment(location.hash);
const observers = [];
let debounceTimer;

export function parseFragment(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const read = (key) =>
    ARRAY_KEYS.includes(key) ? parameters.getAll(key) : (parameters.get(key) ?? "");
  return Object.fromEntries(KEYS.map((key) => [key, read(key)]));
}

function writeUrl(method = "replaceState") {
  const pairs = KEYS.flatMap((key) => [state[key]].flat().map((value) => [key, value]));
  const url = new URL(location.href);
  url.hash = new URLSearchParams(pairs.filter(([, value]) => value !== ""));
  history[method]({ visited: true }, "", url);
}

/** Call `render` now, and whenever one of `keys` changes. */
export function observe(keys, render) {
  observers.push({ keys, render });
  render();
}

function applyValues(values) {
  clearTimeout(debounceTimer);
  const changed = Object.keys(values).filter((key) => String(values[key]) !== String(state[key]));
  Object.assign(state, values);
  for (const { keys, render } of observers) if (keys.some((key) => changed.includes(key))) render();
}

export function updateState(values = {}) {
  applyValues(values);
  writeUrl();
}

/** Update the state in a new history entry, except in a notebook, whose history is not ours. */
export function pushState(values) {
  writeUrl();
  applyValues(values);
  writeUrl(window === top ? "pushState" : "replaceState");
}

/** For drags, because browsers limit the rate of URL changes. */
export function updateStateDebounced(values) {
  applyValues(values);
  debounceTimer = setTimeout(updateState, DEBOUNCE_MS);
}

export function scrollToLinkedView() {
  if (VIEW_KEYS.some((key) => state[key].length)) getElement("viewer")?.scrollIntoView();
}

addEventListener("hashchange", () => {
  const isSectionLink = location.hash && !location.hash.includes("=");
  if (isSectionLink) return writeUrl();
  applyValues(parseFragment(location.hash));
  if (!history.state) scrollToLinkedView(); // Back and Forward restore their own scroll position
});
