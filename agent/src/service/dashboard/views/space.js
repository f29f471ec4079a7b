// What takes the folder's space, and the ways to free it.

import { runJob, url } from "../core/api.js";
import { connection } from "../core/connection.js";
import { count, exactly, size } from "../core/format.js";
import { html, useState } from "../core/libraries.js";
import { parentOf } from "../core/paths.js";
import { dataHref, href } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { ActionButton, loaded } from "../parts/controls.js";
import { Confirm, ask, tell } from "../parts/dialog.js";
import { advice, keyText, pathLink, pathText } from "../parts/text.js";

/** @import { Content } from "../core/libraries.js" */
/** @typedef {{name: string, live_bytes: number, history_bytes: number, waiting_bytes: number, foreign_bytes?: number}} Part */

/**
 * @typedef {object} Usage
 * @property {Part} total
 * @property {Part[]} machines
 * @property {Part[]} keys
 * @property {Part[]} files
 * @property {Part[]} repositories
 * @property {Record<string, number>} other_bytes
 * @property {boolean} complete
 * @property {boolean} truncated
 */

/** @type {["live" | "history" | "waiting", string, string][]} */
const CLASSES = [
  ["live", "Live", "is needed for the data as it is now."],
  ["history", "History", "is what has been replaced or deleted."],
  ["waiting", "Waiting", "goes once the machines have heard from each other."],
];

/** @param {Part} part */
const bytesOf = (part) => part.live_bytes + part.history_bytes + part.waiting_bytes + (part.foreign_bytes ?? 0);

/**
 * @param {Part} part
 * @param {number} whole The bytes that would fill the bar.
 */
function bar(part, whole) {
  const own = CLASSES.map(([name]) => ({ name, bytes: part[`${name}_bytes`] }));
  const shares = [...own, { name: "foreign", bytes: part.foreign_bytes ?? 0 }].filter(({ bytes }) => bytes > 0);
  const label = shares.map(({ name, bytes }) => `${size(bytes)} ${name}`).join(", ") || "Nothing";
  return html`<div class="meter" role="img" aria-label=${label} title=${label}>
    ${shares.map(({ name, bytes }) => html`<i class=${name} style=${{ width: `${(100 * bytes) / whole}%` }} />`)}
  </div>`;
}

/**
 * @param {string} title
 * @param {Part[]} parts The largest comes first.
 * @param {(name: string) => Content} label
 */
const chart = (title, parts, label) => parts.length > 0 && html`<section class="card stack">
  <h2>${title}</h2>
  <ul class="chart">${parts.map((part) => html`<li>
    <span class="mono">${label(part.name)}</span><span class="size">${size(bytesOf(part))}</span>${bar(part, bytesOf(parts[0]))}
  </li>`)}</ul>
</section>`;

/**
 * @param {boolean} discardsHistory
 * @returns {import("../parts/controls.js").Work}
 */
const compacting = (discardsHistory) => async (onProgress) => {
  const { reply, warnings } = await runJob("compact", { discard_history: discardsHistory }, onProgress);
  tell(html`<div>${reply.bytes_freed > 0 ? `Freed ${size(reply.bytes_freed)}.` : "Nothing could be freed yet."} Files that have been replaced go once
    the other machines have synced${discardsHistory ? "" : ", and history once it is old enough"}.
    ${reply.conflicts_kept > 0 && ` Both sides of ${count(reply.conflicts_kept, "open conflict")} are kept.`}
    ${warnings.map((/** @type {string} */ warning) => html`<p>${advice(warning)}</p>`)}</div>`);
};

const askToDiscard = () => ask(html`<${Confirm} title="Discard this machine's history?" action="Discard history" work=${compacting(true)}
  final="Nothing that has been replaced or deleted so far can then be restored or undone.">
  <p>This frees the space of all that this machine wrote and that has since been replaced or deleted. Each machine has its own history to discard.</p>
<//>`);

/**
 * @param {Usage} usage
 * @param {() => void} listMore
 */
function picture({ total, machines, keys, files, repositories, other_bytes: others, complete, truncated }, listMore) {
  /** @param {string} path */
  const deeper = (path) => html`<a href=${href({ view: "space", path })}>${pathText(path)}</a>`;
  const foreign = Object.entries(others).map(([name, bytes]) => ({ name, live_bytes: 0, history_bytes: 0, waiting_bytes: 0, foreign_bytes: bytes }));
  return html`<section class="card stack">
      <p class="figure">${size(bytesOf(total))} <span class="quiet">in the folder</span></p>
      <div class="thick">${bar(total, bytesOf(total))}</div>
      <ul class="classes">${CLASSES.map(([name, title, meaning]) =>
        html`<li><i class="swatch ${name}" /><span><strong>${title}, ${size(total[`${name}_bytes`])},</strong> <span class="quiet">${meaning}</span></span></li>`)}</ul>
      ${!complete && html`<p class="note wait">Some files have not arrived or cannot be read, so these figures may be off.</p>`}
    </section>
    <div class="charts">
      ${chart("By key", keys, deeper)}
      ${chart("By machine", machines, keyText)}
      ${chart("Largest files", files, (path) => pathLink(path))}
      ${chart("Repositories", repositories, keyText)}
      ${chart("Files that are not Leaflog's", foreign.toSorted((a, b) => bytesOf(b) - bytesOf(a)), keyText)}
    </div>
    ${truncated && html`<p><button onClick=${listMore}>List more keys and files</button></p>`}`;
}

/** @param {{here: import("../core/place.js").Place}} props */
export function Space({ here: { path = "/" } }) {
  const [limit, setLimit] = useState(10);
  const [round, setRound] = useState(0);
  const address = url("/v1/space", path, { limit });
  /** @type {import("../core/resource.js").Resource<Usage>} */
  const usage = useResource(`${address}#${round}`, { once: true });
  const isOld = usage.stamp !== connection.value.stamp;
  return html`<div class="spread">
      <div>
        <h1 tabindex="-1">Space${path !== "/" && html` of <span class="mono">${pathText(path)}</span>`}</h1>
        ${path !== "/" && html`<p class="actions"><a href=${href({ view: "space", path: parentOf(path) })}>‹ One level up</a><a href=${dataHref(path)}>Open this data</a></p>`}
        <p id="measured" class="quiet">${usage.readAt ? `Measured at ${exactly(usage.readAt)}. ` : "This reads every machine's logs. "}
          ${usage.readAt && isOld && html`<strong class="toned wait">The data has changed since.</strong>`}</p>
      </div>
      <div class="actions">
        <button onClick=${() => setRound(round + 1)}>Measure again</button>
        <${ActionButton} work=${compacting(false)}>Free what is due<//>
        <button onClick=${askToDiscard}>Discard history…</button>
      </div>
    </div>
    <div id="space" class="stack">${loaded(usage, (data) => picture(data, () => setLimit(5 * limit)))}</div>`;
}
