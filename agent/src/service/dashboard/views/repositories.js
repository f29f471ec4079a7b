// The git repositories, with their branches and tags.

import { connection } from "../core/connection.js";
import { size } from "../core/format.js";
import { html } from "../core/libraries.js";
import { useResource } from "../core/resource.js";
import { loaded } from "../parts/controls.js";
import { Command, LongList, advice, keyText, when } from "../parts/text.js";

/** @typedef {{name: string, id: string, machine: string, time: string}} Ref */
/** @typedef {{name: string, head: string | null, bytes: number, complete: boolean, refs: Ref[], warnings: string[]}} Repository */

const KINDS = [["Branches", "refs/heads/"], ["Tags", "refs/tags/"], ["Other refs", ""]];

/** A text as one word for a shell. @param {string} text */
const quoted = (text) => (/^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** @param {Repository} repository */
function repositoryCard({ name, head, bytes, complete, refs, warnings }) {
  const byKind = Map.groupBy(refs, (ref) => KINDS.find(([, prefix]) => ref.name.startsWith(prefix)));
  const lists = KINDS.filter((kind) => byKind.has(kind)).map((kind) => {
    const [title, prefix] = kind;
    /** @param {Ref} ref */
    const show = (ref) => html`<span class="mono">${keyText(ref.name.slice(prefix.length))} ${ref.name === head && html`<span class="badge">default</span>`}</span>
      <span class="mono quiet whole" title=${ref.id}>${ref.id.slice(0, 10)}</span>
      <span class="quiet">${when(ref.time)} by ${keyText(ref.machine)}</span>`;
    return html`<div><h3>${title}</h3><${LongList} class="refs" first=${12} items=${byKind.get(kind)} show=${show} /></div>`;
  });
  return html`<section key=${name} class="card stack repository">
    <div class="spread">
      <h2>${keyText(name)} ${!complete && html`<span class="badge wait">pending</span>`}</h2>
      <span class="quiet">${size(bytes)}</span>
    </div>
    ${warnings.map((warning) => html`<p class="note wait">${advice(warning)}</p>`)}
    ${lists}
    <${Command} line="${connection.value.commands.git} clone ${quoted(`leaflog::${name}`)}" />
  </section>`;
}

export function Repositories() {
  /** @type {import("../core/resource.js").Resource<Repository[]>} */
  const resource = useResource("/v1/repos");
  const none = html`<section class="card stack">
    <p>There is no repository yet. To make one, run this in a git repository of yours:</p>
    <${Command} line="${connection.value.commands.git} push leaflog::NAME HEAD" />
  </section>`;
  return html`<h1 tabindex="-1">Repositories</h1>
    <div id="repositories" class="stack">${loaded(resource, (all) => (all.length ? all.map(repositoryCard) : none))}</div>`;
}
