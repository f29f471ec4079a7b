// Changing and deleting a value. Neither touches one that has changed since it was read.

import { Failure, hasStatus, readTagged, unlessChanged, url, write } from "../core/api.js";
import { useDraft } from "../core/drafts.js";
import { html, useState } from "../core/libraries.js";
import { parentOf } from "../core/paths.js";
import { go } from "../core/place.js";
import { Compare } from "../parts/compare.js";
import { ActionButton, submitting, useAction } from "../parts/controls.js";
import { Confirm, ask, tell } from "../parts/dialog.js";
import { ValueField, jsonOf, typedFrom } from "../parts/editor.js";
import { pathText } from "../parts/text.js";
import { tellWritten } from "../parts/undo.js";

/** @typedef {{typed: import("../parts/editor.js").Typed, tag: string | null, isObject?: boolean}} Edit The tag is that of the value that it began from. */

/** Stands for the tag of a damaged value, which has none. Replacing or deleting it is the way to mend it. */
const UNREADABLE = "unreadable";

/** @param {string} path */
const tagOf = (path) => readTagged(path, "HEAD").then(({ tag }) => tag, (error) => (hasStatus(error, 500) ? UNREADABLE : Promise.reject(error)));

/**
 * The headers for a write that must not go through if the path has changed. The service can put no condition on a damaged
 * value, so for that the page looks once more itself.
 * @param {string} path
 * @param {string | null} tag
 */
async function guard(path, tag) {
  if (tag !== UNREADABLE) return unlessChanged(tag);
  if ((await tagOf(path)) !== UNREADABLE) throw new Failure(412, "this has changed");
  return {};
}

/** @param {{path: string, node?: import("../core/types.js").TreeNode}} props */
export function EditButton({ path, node }) {
  const [, setDraft] = useDraft(`edit ${path}`);
  async function begin() {
    if (node?.page && node.cut) {
      throw new Error(`this ${node.error ? "cannot be read" : "is too large to edit"} as a whole; open one of its keys, and edit that`);
    }
    if (node?.error && (await tagOf(path)) === UNREADABLE) return setDraft({ typed: typedFrom('""'), tag: UNREADABLE });
    const { json, tag } = await readTagged(path);
    if (json === null) throw new Error("there is no value to edit here just now");
    setDraft({ typed: typedFrom(json), tag, isObject: Boolean(node?.page) && json !== "{}" });
  }
  return html`<${ActionButton} work=${begin}>Edit<//>`;
}

/**
 * @param {{path: string, draft: Edit, setDraft: (draft: Edit | undefined) => void}} props
 */
function Editing({ path, draft, setDraft }) {
  const { run, busy, outcome } = useAction();
  /** What was there when a save was refused, and what that save would have written. */
  const [clash, setClash] = useState(/** @type {{json: string | null, tag: string | null, mine: string} | undefined} */ (undefined));
  /** @param {string | null} tag */
  const save = (tag) => run(async () => {
    const body = jsonOf(draft.typed);
    if (!draft.isObject || body.trimStart().startsWith("{")) return store(body, tag);
    ask(html`<${Confirm} title=${html`Replace all that is in ${pathText(path)}?`} action="Replace" work=${() => store(body, tag)}>
      <p>What you have typed is no object, so every key in this one goes. You can bring them back under Deleted.</p>
    <//>`);
  });
  /** @type {(body: string, tag: string | null) => Promise<void>} */
  const store = async (body, tag) => {
    // The notice of an earlier save must not seem to be about this one.
    tell(null);
    try {
      const committed = await write("PUT", url("/v1/data", path, { force: path === "/" }), { body, headers: await guard(path, tag) });
      tellWritten(committed.version ? html`Saved ${pathText(path)}.` : "That was the value already.", committed);
      setDraft(undefined);
    } catch (error) {
      if (!hasStatus(error, 412)) throw error;
      setClash({ ...(await readTagged(path)), mine: body });
    }
  };
  return html`<form id="editor" class="stack panel" onSubmit=${submitting(() => save(draft.tag))}>
    <${ValueField} label="Value" takesFocus typed=${draft.typed} onChange=${(/** @type {Edit["typed"]} */ typed) => setDraft({ ...draft, typed })} />
    ${clash && html`
      <p class="note wait" role="alert"><strong>Nothing was saved, because this has changed since you began.</strong> Work that change
        into yours above, or replace it.</p>
      <${Compare} left=${{ title: "There now", json: clash.json ?? undefined, instead: "It has been deleted." }} right=${{ title: "Yours", json: clash.mine }} rivals />`}
    ${outcome}
    <div class="actions">
      ${clash
        ? html`<button type="button" class="primary" aria-disabled=${busy} onClick=${() => save(clash.tag)}>Save mine in its place</button>`
        : html`<button type="submit" class="primary" aria-disabled=${busy}>Save</button>`}
      <button type="button" onClick=${() => setDraft(undefined)}>Discard</button>
    </div>
  </form>`;
}

/** @param {{path: string}} props */
export function EditForm({ path }) {
  const [draft, setDraft] = useDraft(`edit ${path}`);
  return draft && html`<${Editing} ...${{ path, draft, setDraft }} />`;
}

/** @param {string} path */
export function deleteButton(path) {
  async function begin() {
    const tag = await tagOf(path);
    if (tag === null) throw new Error("there is nothing to delete here just now");
    async function work() {
      const committed = await guard(path, tag).then((headers) => write("DELETE", url("/v1/data", path), { headers })).catch((error) => {
        throw hasStatus(error, 412) ? new Error("nothing was deleted, because this has changed meanwhile; cancel, and look at it again") : error;
      });
      go({ view: "data", path: parentOf(path) });
      tellWritten(html`Deleted ${pathText(path)}.`, committed);
    }
    ask(html`<${Confirm} title=${html`Delete ${pathText(path)}?`} action="Delete" work=${work}>
      <p>All that is in it goes too, on every machine, and so does whatever it owns. You can bring it back under Deleted for as long as
        history is kept, which is 30 days unless you have changed that.</p>
    <//>`);
  }
  return html`<${ActionButton} work=${begin}>Delete…<//>`;
}
