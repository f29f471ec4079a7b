// What has been written at and beneath a path, newest first, with the way back.

import { url, wholeValue } from "../core/api.js";
import { size } from "../core/format.js";
import { typeOf } from "../core/json.js";
import { html, useState } from "../core/libraries.js";
import { cursorAt, justBefore, lastKey } from "../core/paths.js";
import { dataHref, go } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { Compare } from "../parts/compare.js";
import { ActionButton, loaded, submitting, typing } from "../parts/controls.js";
import { preview } from "../parts/file.js";
import { Pager, useSteady } from "../parts/pager.js";
import { byline, pathLink } from "../parts/text.js";
import { askToRestore, askToUndo } from "../parts/undo.js";

/** @import { Place } from "../core/place.js" */
/** @import { Excerpt } from "../core/types.js" */

/**
 * @typedef {object} Write
 * @property {string} path
 * @property {"put" | "rm" | "add"} op
 * @property {string} machine
 * @property {string} time
 * @property {string} version
 * @property {Excerpt | null} value
 * @property {Excerpt | null} before
 * @property {boolean} before_known
 * @property {boolean} before_object
 */

/**
 * The turns of a list whose pages follow a cursor. Such a list can be read only from its newest end.
 * @param {Place} here
 * @param {{version: string, path: string} | undefined | false} last The last row, if there are older ones.
 * @returns {import("../parts/pager.js").Turns}
 */
export const turnsByCursor = (here, last) => ({
  label: here.after ? "Older ones" : "Newest first",
  back: Boolean(here.after) && { ...here, after: undefined },
  on: last && { ...here, after: last.version + last.path },
});

/**
 * One side of a comparison. A file is described, since its JSON has none of its bytes.
 * @param {import("../core/libraries.js").Content} title
 * @param {Excerpt | null} excerpt
 * @param {string} instead
 * @param {{path: string, version: string}} [write] With the write that put it there, an image is shown too.
 */
export function sideOf(title, excerpt, instead, write) {
  if (!excerpt || typeOf(excerpt.json) !== "file") return { title, ...excerpt, instead };
  const file = JSON.parse(excerpt.json).$file;
  const picture = write && preview({ path: write.path, key: lastKey(write.path), json: excerpt.json, size: file.size }, write.version);
  return { title, picture, instead: `A file of ${size(file.size)}, whose SHA-256 starts with ${file.sha256.slice(0, 8)}` };
}

/** @param {{write: Write}} props */
function Change({ write }) {
  const { path, op, version, before_known: isKnown } = write;
  const [whole, setWhole] = useState(/** @type {Pick<Write, "before" | "value"> | undefined} */ (undefined));
  const { before, value } = whole ?? write;
  // An object's keys are writes of their own, so its record says only that it is there.
  const isBare = !before && (op === "rm" || value?.json === "{}");
  const replacesObject = write.before_object && op !== "rm" && !isBare;
  const verb = op === "rm" ? "deleted" : replacesObject ? "replaced an object" : before ? "changed" : isKnown ? "added" : "written";
  async function readWhole() {
    /** @type {(excerpt: Excerpt | null, at: string) => Promise<Excerpt | null>} */
    const read = async (excerpt, at) => (excerpt?.cut ? { json: await wholeValue(path, at), cut: false } : excerpt);
    setWhole({ before: await read(before, justBefore(version)), value: await read(value, version) });
  }
  const left = sideOf("Before", before, isKnown ? "Nothing" : "No longer kept");
  const right = sideOf("After", value, op === "rm" ? "Nothing" : "No longer kept");
  return html`<li class="change">
    <p><span class="badge ${{ deleted: "bad", "replaced an object": "bad", added: "good" }[/** @type {string} */ (verb)] ?? ""}">${verb}</span> <span class="mono">${pathLink(path)}</span>
      ${(replacesObject || (isBare && op === "rm" && isKnown)) && html` <a class="aside" href=${dataHref(path, { at: justBefore(version) })}>See what it held</a>`}</p>
    ${!isBare && html`<${Compare} left=${!before && isKnown ? undefined : left} right=${right} />`}
    ${(before?.cut || value?.cut) && html`<p><${ActionButton} class="more" work=${readWhole}>Only the start is compared. Read on<//></p>`}
  </li>`;
}

/**
 * @param {string} path
 * @param {Write[]} writes Those of one batch.
 */
function batch(path, writes) {
  const [{ version, machine }] = writes;
  return html`<li key="${version} ${machine}" class="batch">
    <div class="spread">
      ${byline(writes[0])}
      <div class="actions">
        <a href=${dataHref(path, { at: version })}>View as it was</a>
        <button onClick=${() => askToRestore(path, version)}>Restore to here…</button>
        <button onClick=${() => askToUndo(version)}>Undo…</button>
      </div>
    </div>
    <ul>${writes.map((write) => html`<${Change} key="${write.op} ${write.path}" write=${write} />`)}</ul>
  </li>`;
}

/** @param {{path: string}} props */
function TimeForm({ path }) {
  const [time, setTime] = useState("");
  // The field gives a minute of the reader's own clock, and all of that minute is listed.
  const jump = () => go({ view: "data", path, tab: "history", after: cursorAt(new Date(time).getTime() + 60_000) });
  return html`<form id="time" class="search" onSubmit=${submitting(jump)}>
    <input type="datetime-local" required max="9999-12-31T23:59" aria-label="The time up to which writes are listed" value=${time} onInput=${typing(setTime)} />
    <button>Go back to this time</button>
  </form>`;
}

/** @param {{path: string, here: Place}} props */
export function History({ path, here }) {
  /** @type {import("../core/resource.js").Resource<{writes: Write[], next_version: string | null}>} */
  const resource = useResource(url("/dashboard/changes", path, { after: here.after }));
  const { data: page, list, notice } = useSteady(resource.data);
  const last = page?.writes.at(-1);
  const batches = [...Map.groupBy(page?.writes ?? [], ({ version, machine }) => `${version} ${machine}`).values()];
  const rest = last && last.version === page?.next_version && html`<p class="note">The ${batches.length > 1 && "last "}write on this page changed more, which is on
    the next pages. <a href=${dataHref(path, { tab: "history", after: `${justBefore(last.version)}/` })}>Skip to the writes before it</a></p>`;
  return html`<${TimeForm} path=${path} />
    <${Pager} labels=${["Newest", "Older ›"]} turns=${page && turnsByCursor(here, Boolean(page.next_version) && last)}>${notice}<//>
    <div id="history" ref=${list} class="stack">${loaded(resource, () => batches.length
      ? html`${rest}<ol>${batches.map((writes) => batch(path, writes))}</ol>`
      : html`<p class="empty">No ${here.after ? "earlier " : ""}write is recorded here.</p>`)}</div>`;
}
