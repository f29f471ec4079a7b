// Finding values by what they contain, and the view that lists all stored files.

import { url } from "../core/api.js";
import { count } from "../core/format.js";
import { html, useState } from "../core/libraries.js";
import { keysOf } from "../core/paths.js";
import { go } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { loaded, submitting, typing } from "../parts/controls.js";
import { UploadButton } from "../parts/file.js";
import { Pager, skippedAt, turnsBySkipping } from "../parts/pager.js";
import { pathText, visible } from "../parts/text.js";
import { row } from "./children.js";

/** @import { Place } from "../core/place.js" */
/** @import { Found } from "../core/types.js" */

/** As many as the service sends. */
const PAGE_MATCHES = 25;
/** Where the view of files puts uploads. */
const UPLOADS = "/files";

/**
 * What has been typed into a search field. It starts again from the address whenever that says something else.
 * @param {string} fromAddress
 * @returns {[string, (text: string) => void]}
 */
export function useTyped(fromAddress) {
  const [typed, setTyped] = useState({ fromAddress, text: fromAddress });
  if (typed.fromAddress !== fromAddress) setTyped({ fromAddress, text: fromAddress });
  return [typed.text, (text) => setTyped({ fromAddress, text })];
}

/** @param {{path: string, here: Place}} props */
export function SearchForm({ path, here }) {
  const [text, setText] = useTyped(here.find ?? here.prefix ?? "");
  const { at } = here;
  // An earlier state is searched only by its keys.
  const [by, setBy] = useTyped(here.prefix || at ? "prefix" : "find");
  return html`<form id="search" role="search" class="search" onSubmit=${submitting(() => go({ view: "data", path, at, [by]: text || undefined }))}>
    <select aria-label="What to look for" value=${by} onChange=${typing(setBy)}>
      ${!at && html`<option value="find">Values containing</option>`}
      <option value="prefix">Keys starting with</option>
    </select>
    <input type="search" aria-label="Text to look for" value=${text} onInput=${typing(setText)} />
    <button>Search</button>
  </form>`;
}

/**
 * @param {string} context
 * @param {string} wanted
 */
function marked(context, wanted) {
  const pieces = context.split(new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu"));
  return html`<span class="exact">${pieces.map((piece, index) => (index % 2 ? html`<mark>${visible(piece)}</mark>` : visible(piece)))}</span>`;
}

/** @param {{path: string, here: Place, files?: boolean}} props */
export function Matches({ path, here, files }) {
  const { find = "" } = here;
  /** @type {import("../core/resource.js").Resource<Found>} */
  const found = useResource(url("/dashboard/search", path, { text: find, files, skip: skippedAt(here) }));
  const turns = found.data && turnsBySkipping(here, PAGE_MATCHES, found.data.matches.length, found.data.total);
  if (turns) turns.label += files ? ` ${found.data?.total === 1 ? "file" : "files"}` : ` ${found.data?.total === 1 ? "match" : "matches"}`;
  const depth = keysOf(path).length;
  const none = files && !find ? "No file is stored yet." : "Nothing contains that.";
  return html`<${Pager} turns=${turns} />
    ${loaded(found, ({ matches, total, unreadable }) => html`
      ${unreadable > 0 && html`<p class="note wait">${count(unreadable, "value")} could not be read, and so could not be searched.</p>`}
      ${total === 0 && html`<p class="empty">${none}</p>`}
      <ul class="rows">${matches.map((match) => row(match, pathText(match.path, depth), { value: match.context && marked(match.context, find) }))}</ul>`)}`;
}

/** @param {{here: Place}} props */
export function Files({ here }) {
  const [text, setText] = useTyped(here.find ?? "");
  return html`<section id="files" class="card stack">
    <div class="spread"><h1 tabindex="-1">Files</h1><div class="actions"><${UploadButton} path=${UPLOADS} /></div></div>
    <p class="quiet">These are all stored files, wherever they are. Uploads go beneath ${UPLOADS}. To upload to another path, open it under Data.</p>
    <form role="search" class="search" onSubmit=${submitting(() => go({ view: "files", find: text || undefined }))}>
      <input type="search" aria-label="Part of a file's path" placeholder="Part of a name" value=${text} onInput=${typing(setText)} />
      <button>Search</button>
    </form>
    <${Matches} path="/" here=${here} files />
  </section>`;
}
