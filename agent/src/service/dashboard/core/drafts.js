// What a person has typed and not yet saved. It outlasts Back, another view and a reload, until it is saved or discarded.

import { Cell, useCell } from "./cell.js";

/** @type {Cell<Record<string, any>>} */
const drafts = new Cell(JSON.parse(sessionStorage.getItem("drafts") ?? "{}"));

drafts.follow(() => {
  try {
    sessionStorage.setItem("drafts", JSON.stringify(drafts.value));
  } catch {
    // It is too long for the browser's storage. It stays in memory, and an older draft must not come back in its place.
    sessionStorage.removeItem("drafts");
  }
});

addEventListener("beforeunload", (event) => Object.keys(drafts.value).length > 0 && event.preventDefault());

/**
 * The draft of this name, and a function that replaces it or, with `undefined`, discards it.
 * @template T
 * @param {string} name
 * @returns {[T | undefined, (draft: T | undefined) => void]}
 */
export function useDraft(name) {
  /** @param {T | undefined} draft */
  const setDraft = (draft) => {
    const all = { ...drafts.value, [name]: draft };
    if (draft === undefined) delete all[name];
    drafts.set(all);
  };
  return [useCell(drafts)[name], setDraft];
}

/** The names of the drafts that start with `prefix`, without it. @param {string} prefix */
export const useDraftNames = (prefix) =>
  Object.keys(useCell(drafts)).filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
