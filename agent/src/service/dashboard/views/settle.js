// Settling a conflict: keeping one side, saving the loser elsewhere, or writing a merged value.
//
// Settling a path settles all that is open at and beneath it. So it goes ahead only if that is still what the reader has seen.

import { hasStatus, readTagged, request, unlessChanged, url, write } from "../core/api.js";
import { useDraft } from "../core/drafts.js";
import { count } from "../core/format.js";
import { itemsOf, membersOf } from "../core/json.js";
import { html, useRef, useState } from "../core/libraries.js";
import { childPath, isBeneath, lastKey } from "../core/paths.js";
import { field, submitting, useAction } from "../parts/controls.js";
import { Confirm, ask, tell } from "../parts/dialog.js";
import { ValueField, jsonOf, typedFrom } from "../parts/editor.js";
import { keyText, pathLink, pathText } from "../parts/text.js";
import { tellWritten } from "../parts/undo.js";

/** @import { Conflict, Revision } from "../core/types.js" */
/** @typedef {{typed: import("../parts/editor.js").Typed, seen: string}} Merge */

const CHANGED = "nothing was settled, because this conflict has changed meanwhile; look at it again";

/**
 * The conflicts at and beneath a path, with their values as JSON text.
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<Conflict[]>}
 */
export async function readConflicts(path, signal) {
  /** @type {(json: string) => any} */
  const parse = (json) => (json.startsWith("{")
    ? Object.fromEntries(membersOf(json).map(([key, member]) => (key === "value" ? ["json", member] : [key, parse(member)])))
    : JSON.parse(json));
  /** @type {Conflict[]} */
  const conflicts = itemsOf(await (await request(url("/v1/conflicts", path), { signal })).text()).map(parse);
  // An object's own record says only that it is there. Its keys are what the reader would keep or give up.
  for (const { winner } of conflicts.filter((each) => each.winner.json === "{}" && each.winner.path === each.path)) {
    const { json, tag } = await readTagged(winner.path);
    Object.assign(winner, { json: json ?? undefined, tag });
  }
  return conflicts;
}

/** @type {(path: string, all: Conflict[]) => Conflict[]} */
const settledWith = (path, all) => all.filter((conflict) => conflict.path === path || isBeneath(conflict.path, path));

/** Names the writes that settling `path` decides between. @type {(path: string, all: Conflict[]) => string} */
const outline = (path, all) => JSON.stringify(settledWith(path, all).map(({ winner, loser }) => [loser.path, loser.version, winner.version, winner.tag]));

/**
 * @param {string} path
 * @param {string} seen The outline of what the reader has seen.
 * @param {string} [body] The value to write. Without one, the winner stays.
 */
async function settle(path, seen, body) {
  // The tag is read first, so that it is no newer than the conflicts that are checked.
  const { tag } = await readTagged(path, "HEAD");
  if (outline(path, await readConflicts(path)) !== seen) throw new Error(CHANGED);
  const resolved = await write("POST", url("/v1/resolve", path), { body, headers: unlessChanged(tag) }).catch((error) => {
    throw hasStatus(error, 412) ? new Error(CHANGED) : error;
  });
  tellWritten(html`Settled ${pathLink(path)}.`, body === undefined ? {} : resolved);
}

/** @type {(path: string, all: Conflict[]) => string} */
function consequence(path, all) {
  const others = settledWith(path, all).length - 1;
  const more = others > 0 ? ` It also settles ${count(others, "other conflict")} at or beneath this path.` : "";
  return `The conflict is closed on every machine, and a value that you do not keep goes once history no longer has it.${more}`;
}

/**
 * @param {string} path
 * @param {Conflict[]} all
 * @param {Revision} [loser] The side to keep, unless that is the one which shows.
 */
export function askToKeep(path, all, loser) {
  const title = loser ? html`Keep what ${keyText(loser.machine)} wrote?` : "Keep what shows now?";
  ask(html`<${Confirm} title=${title} action="Settle" work=${() => settle(path, outline(path, all), loser?.json)} final=${consequence(path, all)}>
    <p class="mono">${pathText(path)}</p>
  <//>`);
}

/** @param {{path: string, all: Conflict[], loser: Revision}} props */
function Move({ path, all, loser }) {
  const [target, setTarget] = useState(childPath("/recovered", lastKey(path)));
  // A second try, after the conflict could not be settled, must not find its own copy in the way.
  const savedAt = useRef("");
  async function work() {
    if (!target.startsWith("/")) throw new Error("a path starts with /");
    if (savedAt.current !== target) {
      await write("PUT", url("/v1/data", target), { body: loser.json, headers: unlessChanged(null) }).catch((error) => {
        throw hasStatus(error, 412) ? new Error("something is at that path already; choose another") : error;
      });
      savedAt.current = target;
    }
    await settle(path, outline(path, all));
    tell(html`Settled ${pathLink(path)}. The other value is at ${pathLink(target)}.`);
  }
  return html`<${Confirm} title=${html`Save what ${keyText(loser.machine)} wrote elsewhere`} action="Save and settle" work=${work} final=${consequence(path, all)}>
    <p>What shows at ${pathText(path)} stays as it is.</p>
    ${field("New path", target, setTarget, "path")}
  <//>`;
}

/** @type {(path: string, all: Conflict[], loser: Revision) => void} */
export const askToMove = (path, all, loser) => ask(html`<${Move} ...${{ path, all, loser }} />`);

/** @param {{path: string, all: Conflict[], from: string}} props The merge starts `from` this JSON. */
export function MergeButton({ path, all, from }) {
  const [draft, setDraft] = useDraft(`merge ${path}`);
  return !draft && html`<p><button onClick=${() => setDraft({ typed: typedFrom(from), seen: outline(path, all) })}>Write a merged value</button></p>`;
}

/** @param {{path: string, all: Conflict[]}} props */
export function MergeForm({ path, all }) {
  /** @type {[Merge | undefined, (draft: Merge | undefined) => void]} */
  const [draft, setDraft] = useDraft(`merge ${path}`);
  const { run, outcome } = useAction();
  if (!draft) return null;
  const seen = outline(path, all);
  const save = () => run(async () => {
    const body = jsonOf(draft.typed);
    const work = () => settle(path, seen, body).then(() => setDraft(undefined));
    ask(html`<${Confirm} title="Settle with your merged value?" action="Settle" work=${work} final=${consequence(path, all)}>
      <p class="mono">${pathText(path)}</p>
      ${draft.seen !== seen && html`<p class="note wait">This conflict has changed since you began to merge. Cancel, if you have not seen that.</p>`}
    <//>`);
  });
  return html`<form class="stack panel merge" onSubmit=${submitting(save)}>
    <${ValueField} label="Merged value" takesFocus typed=${draft.typed} onChange=${(/** @type {Merge["typed"]} */ typed) => setDraft({ ...draft, typed })} />
    ${outcome}
    <div class="actions"><button class="primary">Save and settle…</button><button type="button" onClick=${() => setDraft(undefined)}>Discard</button></div>
  </form>`;
}
