// What has been deleted at and beneath a path, and can be brought back.

import { url } from "../core/api.js";
import { html } from "../core/libraries.js";
import { isBeneath, justBefore, lastKey } from "../core/paths.js";
import { dataHref, go } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { loaded, submitting, typing } from "../parts/controls.js";
import { Pager, useSteady } from "../parts/pager.js";
import { byline, pathLink, pathText } from "../parts/text.js";
import { askToRestore, askToUndo } from "../parts/undo.js";
import { startOfValue } from "./children.js";
import { turnsByCursor } from "./history.js";
import { useTyped } from "./search.js";

/** @import { Place } from "../core/place.js" */
/** @import { Glimpse } from "../core/types.js" */
/** @typedef {{path: string, version: string, machine: string, time: string, held: Glimpse, found_at: string | null}} Deletion */

/** An undo reverses the whole write that deleted it. If that did more, a restore of this path alone is offered too. @param {Deletion} deletion */
function askToBringBack({ path, version }) {
  /** @type {import("../parts/undo.js").Amend} */
  const amend = ({ wrote, removed }) => [...wrote, ...removed].some((other) => other !== path && !isBeneath(other, path)) && {
    action: "Bring back all",
    note: html`<p class="note wait">The same write changed other paths too, and all of that is undone.
      ${lastKey(path).startsWith("@") && " If you bring back this entry alone, and the rest later, you get it twice."}
      ${" "}<button type="button" onClick=${() => askToRestore(path, justBefore(version))}>Bring back only this…</button></p>`,
  };
  askToUndo(version, { title: html`Bring back ${pathText(path)}?`, action: "Bring back", done: "Brought back.", amend });
}

/** @param {Deletion} deletion */
function deletionRow(deletion) {
  const { path, version, held, found_at: foundAt } = deletion;
  const at = justBefore(version);
  return html`<li key=${version + path} class="deletion">
    <div class="spread">
      <div><p class="mono"><a href=${dataHref(path, { at })}>${pathText(path)}</a></p>${byline(deletion)}</div>
      <button aria-label="Bring back ${path}" onClick=${() => askToBringBack(deletion)}>Bring back…</button>
    </div>
    <div class="glimpse">${startOfValue(held, at)}</div>
    ${foundAt && foundAt !== path && html`<p class="quiet">First found at <span class="mono">${pathLink(foundAt, { at })}</span></p>`}
  </li>`;
}

/** @param {{path: string, here: Place}} props */
export function Deleted({ path, here }) {
  const { find, after } = here;
  /** @type {import("../core/resource.js").Resource<{deletions: Deletion[], more: boolean}>} */
  const resource = useResource(url("/dashboard/deleted", path, { text: find, after }));
  const { data: page, list, notice } = useSteady(resource.data);
  const [text, setText] = useTyped(find ?? "");
  const none = find ? "Nothing that was deleted here contains that." : "Nothing that history still has was deleted here.";
  return html`<form role="search" class="search" onSubmit=${submitting(() => go({ view: "data", path, tab: "deleted", find: text || undefined }))}>
      <input type="search" aria-label="Text in what was deleted" placeholder="A key or a value" value=${text} onInput=${typing(setText)} />
      <button>Search</button>
    </form>
    <${Pager} labels=${["Newest", "Older ›"]} turns=${page && turnsByCursor(here, page.more && page.deletions.at(-1))}>${notice}<//>
    <div id="deleted" ref=${list}>
      ${loaded(resource, () => (page?.deletions.length ? html`<ul>${page.deletions.map(deletionRow)}</ul>` : html`<p class="empty">${none}</p>`))}
    </div>`;
}
