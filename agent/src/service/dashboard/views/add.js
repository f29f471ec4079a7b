// Adding a value under a new key, or as an entry that Leaflog names.

import { hasStatus, unlessChanged, url, write } from "../core/api.js";
import { useDraft } from "../core/drafts.js";
import { html, useLayoutEffect, useRef } from "../core/libraries.js";
import { childPath } from "../core/paths.js";
import { checkbox, field, submitting, useAction } from "../parts/controls.js";
import { ValueField, jsonOf } from "../parts/editor.js";
import { pathLink } from "../parts/text.js";
import { tellWritten } from "../parts/undo.js";

/**
 * @typedef {object} Addition
 * @property {string} key
 * @property {boolean} isEntry
 * @property {import("../parts/editor.js").Typed} typed
 * @property {string} attempt Its idempotency key, so that a second try after a lost answer adds nothing twice.
 */

/** @param {{path: string}} props */
export function AddButton({ path }) {
  const [draft, setDraft] = useDraft(`add ${path}`);
  const begin = () => draft ?? setDraft({ key: "", isEntry: false, typed: { isJson: false, text: "" }, attempt: crypto.randomUUID() });
  return html`<button class="primary" aria-expanded=${Boolean(draft)} onClick=${begin}>Add a value</button>`;
}

/**
 * @param {string} path
 * @param {Addition} addition
 */
async function add(path, { key, isEntry, typed, attempt }) {
  const body = jsonOf(typed);
  const headers = { "Idempotency-Key": attempt };
  if (isEntry) return write("POST", url("/v1/data", path), { body, headers });
  if (key === "") throw new Error("type a key, or let Leaflog name it");
  const child = childPath(path, key);
  try {
    return { path: child, ...(await write("PUT", url("/v1/data", child), { body, headers: { ...headers, ...unlessChanged(null) } })) };
  } catch (error) {
    throw hasStatus(error, 412) ? new Error("that key is taken, so nothing was written; choose another, or edit the value that is there") : error;
  }
}

/** @param {{path: string, draft: Addition, setDraft: (draft: Addition | undefined) => void}} props */
function Adding({ path, draft, setDraft }) {
  const { run, busy, outcome } = useAction();
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => form.current?.querySelector("input")?.focus(), []);
  /** @param {Partial<Addition>} part */
  const change = (part) => setDraft({ ...draft, ...part, attempt: crypto.randomUUID() });
  const save = () => run(async () => {
    const committed = await add(path, draft);
    tellWritten(html`Added ${pathLink(committed.path)}.`, committed);
    setDraft(undefined);
  });
  return html`<form id="adder" ref=${form} class="stack panel" onSubmit=${submitting(save)}>
    ${!draft.isEntry && field("Key", draft.key, (key) => change({ key }), "key")}
    ${checkbox("Let Leaflog name it. That suits things that come and go, such as tasks, and needs an object in JSON.", draft.isEntry,
      (isEntry) => change({ isEntry, typed: isEntry ? { isJson: true, text: draft.typed.text } : draft.typed }))}
    <${ValueField} label="Value" typed=${draft.typed} onChange=${(/** @type {Addition["typed"]} */ typed) => change({ typed })} />
    ${outcome}
    <div class="actions">
      <button class="primary" aria-disabled=${busy}>Add</button>
      <button type="button" onClick=${() => setDraft(undefined)}>Discard</button>
    </div>
  </form>`;
}

/** @param {{path: string}} props */
export function AddForm({ path }) {
  const [draft, setDraft] = useDraft(`add ${path}`);
  return draft && html`<${Adding} ...${{ path, draft, setDraft }} />`;
}
