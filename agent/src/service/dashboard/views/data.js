// The view of one path: what it holds, its history, and what has been deleted there.

import { hasStatus, url, wholeValue } from "../core/api.js";
import { useDraft } from "../core/drafts.js";
import { exactly } from "../core/format.js";
import { readable, typeOf } from "../core/json.js";
import { html, useState } from "../core/libraries.js";
import { keysOf, pathOf, timeOf } from "../core/paths.js";
import { dataHref, go } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { failure, loaded } from "../parts/controls.js";
import { UploadButton, fileCard } from "../parts/file.js";
import { LongText, keyText, pathLink } from "../parts/text.js";
import { askToRestore } from "../parts/undo.js";
import { AddButton, AddForm } from "./add.js";
import { Children } from "./children.js";
import { Deleted } from "./deleted.js";
import { EditButton, EditForm, deleteButton } from "./edit.js";
import { History } from "./history.js";
import { Matches, SearchForm } from "./search.js";

/** @import { Place } from "../core/place.js" */
/** @import { Resource } from "../core/resource.js" */
/** @import { TreeNode } from "../core/types.js" */

const TABS = [{ title: "Content", Tab: Content }, { tab: "history", title: "History", Tab: History }, { tab: "deleted", title: "Deleted", Tab: Deleted }];

/**
 * @param {string} path
 * @param {Place} here
 */
function crumbs(path, { tab, at }) {
  const keys = keysOf(path);
  const links = keys.map((key, index) =>
    html`<span class="slash" aria-hidden="true">/</span><a href=${dataHref(pathOf(keys.slice(0, index + 1)), { tab, at })}>${keyText(key)}</a>`);
  return html`<h1 id="crumbs" tabindex="-1"><a href=${dataHref("/", { tab, at })}>All data</a>${links}</h1>`;
}

/** @param {{node: TreeNode, at?: string}} props */
function WholeValue({ node, at }) {
  const whole = useResource(node.path, { read: () => wholeValue(node.path, at) });
  return loaded(whole, (json) => html`<${LongText} text=${readable(json)} letters=${256_000} />`);
}

/** A value, or an object with all that is in it. @param {{node: TreeNode, at?: string}} props */
function Value({ node, at }) {
  const [wantsAll, setWantsAll] = useState(false);
  if (node.error) return failure(node.error);
  if (node.kind === "file") return fileCard(node, at);
  if (node.link) return html`<p>A link to ${pathLink(node.link, { at })}</p>`;
  const type = { text: "text that merges edits", counter: "counter" }[/** @type {string} */ (node.kind)] ?? typeOf(node.json);
  const start = html`<${LongText} text=${readable(node.json)} letters=${Infinity} />
    ${node.cut && html`<button class="more" onClick=${() => setWantsAll(true)}>Read on</button>`}`;
  return html`<p class="quiet">${node.json === '""' ? "An empty text" : type.replace(/^./, (letter) => letter.toUpperCase())}</p>
    <div id="value" class="value ${typeOf(node.json) === "text" ? "prose" : "mono"}">
      ${node.cut && wantsAll ? html`<${WholeValue} ...${{ node, at }} />` : start}
    </div>`;
}

/** @param {{path: string, here: Place}} props */
function Content({ path, here }) {
  const { at, prefix, after, before, find } = here;
  /** @type {Resource<TreeNode>} */
  const resource = useResource(url("/dashboard/node", path, { at, prefix, after, before }));
  const [isEdited] = useDraft(`edit ${path}`);
  const [showsJson, setShowsJson] = useState(false);
  const { data: node, error } = resource;
  // What kind of thing is here is remembered while another page of it loads, so that its controls stay as they are.
  const [kind, setKind] = useState(node?.kind);
  if ((node || error) && node?.kind !== kind) setKind(node?.kind);
  const isObject = kind === "object";

  const then = new Date(timeOf(at ?? ""));
  const past = html`<div class="note wait spread">
    <span>This is an earlier state${!Number.isNaN(then.getTime()) && `, of ${exactly(then.getTime())}`}, which cannot be edited. <a href=${dataHref(path)}>See the present</a></span>
    <button onClick=${() => at && askToRestore(path, at, () => go({ view: "data", path }))}>Restore this…</button>
  </div>`;
  const tools = html`<div id="tools" class="actions">
    ${isObject && html`<${AddButton} path=${path} /><${UploadButton} path=${path} />`}
    ${kind === "file" ? html`<${UploadButton} path=${path} replaces />` : html`<${EditButton} ...${{ path, node }} />`}
    ${path !== "/" && deleteButton(path)}
    ${isObject && html`<button aria-pressed=${showsJson} onClick=${() => setShowsJson(!showsJson)}>Show as JSON</button>`}
  </div>`;

  function body() {
    if (hasStatus(error, 404)) {
      return html`<p class="note">Nothing ${at ? "was" : "is"} at this path. If something was deleted, look
        under <a href=${dataHref(path, { tab: "deleted" })}>Deleted</a>.</p>`;
    }
    if (!isObject || showsJson) return loaded(resource, (found) => html`<${Value} node=${found} at=${at} />`);
    return html`<${SearchForm} ...${{ path, here }} />
      ${find && !at ? html`<${Matches} ...${{ path, here }} />` : html`<${Children} ...${{ resource, here }} />`}`;
  }
  return html`${at ? past : kind && !isEdited && tools}
    ${!at && html`<${AddForm} path=${path} /><${EditForm} path=${path} />`}
    <div id="node" class="stack">${(at || !isEdited) && body()}</div>`;
}

/** @param {{here: Place}} props */
export function Data({ here }) {
  const path = pathOf(keysOf(here.path ?? "/"));
  const { Tab } = TABS.find(({ tab }) => tab === here.tab) ?? TABS[0];
  const tabs = TABS.map(({ tab, title }) => html`<a href=${dataHref(path, { tab })} aria-current=${tab === here.tab ? "page" : undefined}>${title}</a>`);
  return html`<section id="data" class="card stack">
    <div class="spread">${crumbs(path, here)}<nav id="tabs" aria-label="About this path">${tabs}</nav></div>
    <${Tab} key=${here.at} ...${{ path, here }} />
  </section>`;
}
