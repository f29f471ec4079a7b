// The open conflicts, each with its two sides.

import { useDraft, useDraftNames } from "../core/drafts.js";
import { readable, typeOf } from "../core/json.js";
import { html } from "../core/libraries.js";
import { dataHref, go } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { Compare } from "../parts/compare.js";
import { loaded } from "../parts/controls.js";
import { Pager, skippedAt, turnsBySkipping } from "../parts/pager.js";
import { LongText, advice, byline, keyText, pathLink, pathText } from "../parts/text.js";
import { sideOf } from "./history.js";
import { MergeButton, MergeForm, askToKeep, askToMove, readConflicts } from "./settle.js";

/** @import { Content } from "../core/libraries.js" */
/** @import { Conflict, Revision } from "../core/types.js" */

const PAGE_PATHS = 10;

/**
 * @param {Content} label
 * @param {Revision} write
 * @param {string} path The conflict's. A write above it has replaced or removed more.
 * @param {Content} [footer]
 */
function side(label, write, path, footer) {
  const isAbove = write.path !== path && write.op !== "push";
  const title = html`${label} ${byline(write)}${isAbove && html`<p class="quiet">It wrote at ${pathText(write.path)}.</p>`}`;
  const excerpt = write.json === undefined ? null : { json: write.json, cut: false };
  return { ...sideOf(title, excerpt, write.op === "rm" ? "It was deleted." : "Its value is no longer kept.", write), footer };
}

const showing = () => html`<span class="badge good">Shows now</span>`;
const hidden = () => html`<span class="badge wait">Lost</span>`;

/** @param {Conflict} split */
const splitBranch = ({ path, winner, loser, advice: text }) => html`<div class="stack" key=${path}>
  <h2 class="mono">${keyText(path)}</h2>
  <${Compare} rivals left=${side(showing(), winner, path)} right=${side(hidden(), loser, path)} />
  <p class="note wait">This is settled with git, in a clone. ${advice(text ?? "")}</p>
</div>`;

/**
 * @param {Conflict[]} group The conflicts of one path: one for each machine that lost there.
 * @param {Conflict[]} all
 */
function contest(group, all) {
  const [{ path, base, winner, loser: firstLoser }] = group;
  // Nothing can be written inside a deleted entry, or beneath a value.
  const hasPlace = winner.op === "rm" ? !path.includes("/@") : winner.path === path;
  const mergesFrom = winner.json ?? firstLoser.json ?? '""';
  const keepWinner = html`<button onClick=${() => askToKeep(path, all)}>${winner.op === "rm" ? "Leave it deleted…" : "Keep this one…"}</button>`;
  const pairs = group.map(({ loser }) => {
    const type = loser.json && typeOf(loser.json);
    const forLoser = html`
      ${type && loser.json !== "{}" && html`
        ${hasPlace && html`<button onClick=${() => askToKeep(path, all, loser)}>Keep this one instead…</button>`}
        <button onClick=${() => askToMove(path, all, loser)}>Save it elsewhere…</button>`}
      ${(type === "file" || loser.json === "{}") && html`<a href=${dataHref(path, { at: loser.version })}>Open it as it was</a>`}`;
    return html`<${Compare} rivals key=${loser.machine} left=${side(showing(), winner, path, keepWinner)} right=${side(hidden(), loser, path, forLoser)} />
      ${loser.json === "{}" && html`<p class="note">The keys of the object that lost are hidden, not deleted. Open it to see them, or to restore it.</p>`}`;
  });
  return html`<h2 class="mono">${pathLink(path)}</h2>
    ${pairs}
    ${hasPlace && typeOf(mergesFrom) !== "file" && html`<${MergeButton} ...${{ path, all }} from=${mergesFrom} />`}
    <${MergeForm} ...${{ path, all }} />
    ${base?.json && html`<details><summary>What both began from</summary><div class="value prose"><${LongText} text=${readable(base.json)} /></div></details>`}`;
}

/** A merged value that was being typed when its conflict was settled elsewhere. @param {{path: string}} props */
function Orphan({ path }) {
  /** @type {[import("./settle.js").Merge | undefined, (draft: undefined) => void]} */
  const [draft, setDraft] = useDraft(`merge ${path}`);
  const [edit, setEdit] = useDraft(`edit ${path}`);
  function editInstead() {
    // Without a tag, saving first shows what is there by now.
    setEdit({ typed: draft?.typed, tag: null });
    setDraft(undefined);
    go({ view: "data", path });
  }
  return html`<section class="card stack">
    <p class="note wait">The conflict at ${pathLink(path)} has been settled meanwhile. This is what you had typed:</p>
    <div class="value prose"><${LongText} text=${draft?.typed.text ?? ""} /></div>
    <div class="actions">
      ${!edit && html`<button onClick=${editInstead}>Go on with it as an edit</button>`}
      <button onClick=${() => setDraft(undefined)}>Discard</button>
    </div>
  </section>`;
}

/** @param {{here: import("../core/place.js").Place}} props */
export function Conflicts({ here }) {
  const resource = useResource("/v1/conflicts", { read: (signal) => readConflicts("/", signal) });
  const all = resource.data ?? [];
  const byPath = Map.groupBy(all, ({ path }) => path);
  const groups = [...byPath.values()];
  const shown = groups.slice(skippedAt(here), skippedAt(here) + PAGE_PATHS);
  const orphans = useDraftNames("merge ").filter((path) => resource.data && !byPath.has(path));
  return html`<div class="spread">
      <div><h1 tabindex="-1">Conflicts</h1><p class="quiet">When two machines change one thing while apart, the later write shows, and the other is kept here.</p></div>
      ${(groups.length > PAGE_PATHS || here.skip) && html`<${Pager} turns=${resource.data && turnsBySkipping(here, PAGE_PATHS, shown.length, groups.length)} />`}
    </div>
    <div id="conflicts" class="stack">
      ${orphans.map((path) => html`<${Orphan} key=${path} path=${path} />`)}
      ${loaded(resource, () => groups.length === 0
        ? html`<p class="card empty">No conflict is open.</p>`
        : shown.map((group) => html`<section key=${group[0].path} class="card stack conflict">
            ${group[0].loser.op === "push" ? group.map(splitBranch) : contest(group, all)}
          </section>`))}
    </div>`;
}
