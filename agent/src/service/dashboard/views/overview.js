// The first view: the verdict, three figures, and the machines.

import { connection } from "../core/connection.js";
import { count, names, size } from "../core/format.js";
import { html } from "../core/libraries.js";
import { dataHref, href } from "../core/place.js";
import { Command, when } from "../parts/text.js";
import { MachineList } from "./machine-list.js";
import { secondComputer } from "./second-computer.js";
import { peersOf } from "./verdict.js";

/** @import { Content } from "../core/libraries.js" */
/** @import { Status } from "../core/types.js" */
/** @import { Verdict } from "./verdict.js" */

/** @param {Verdict} verdict */
const banner = ({ tone, title, summary, steps }) => html`<section id="verdict" class="banner ${tone}">
  <span class="sign" aria-hidden="true">${tone === "good" ? "✓" : "!"}</span>
  <div>
    <h2 aria-live="polite">${title}</h2>
    <p>${summary}</p>
    ${steps.length > 0 && html`<h3>What to do</h3><ul>${steps.map((step) => html`<li>${step}</li>`)}</ul>`}
  </div>
</section>`;

/** @type {(title: string, figure: Content, share: number, ...rest: Content[]) => Content} */
const tile = (title, figure, share, ...rest) => html`<section class="card tile">
  <h2>${title}</h2>
  <p class="figure">${figure}</p>
  <div class="meter"><i class="live" style=${{ width: `${100 * (share || 0)}%` }} /></div>
  <p class="quiet">${rest}</p>
</section>`;

/** @param {Status} status */
function tiles(status) {
  const { copies, behind } = peersOf(status);
  const { machines, complete, checks, space } = status;
  const elsewhere = copies.length + behind.filter((machine) => !machine.same_host).length;
  const done = machines.filter(({ state }) => state === "complete").length;
  const unverified = machines.flatMap(({ problems }) => problems).length;
  const written = space.live_bytes + space.pack_bytes + space.reclaimable_bytes;
  /** @type {(isGood: unknown, text: string) => Content} */
  const toned = (isGood, text) => html`<span class="toned ${isGood ? "good" : "wait"}">${text}</span>`;
  return html`<div id="tiles">
    ${tile("Who holds my writes", toned(copies.length, copies.length ? count(copies.length, "other computer") : "Only this computer"),
      copies.length / elsewhere, copies.length ? names(copies) : "A machine confirms once it has verified them.")}
    ${tile("Complete on this machine", toned(complete, `${done} of ${count(machines.length, "machine")}`), done / machines.length,
      complete ? "All that was announced is verified. " : `${count(unverified, "file")} not verified. `,
      checks.content_finished && html`All files were last checked for damage ${when(checks.content_finished)}.`)}
    ${tile("Space that this machine wrote", size(written), space.pack_bytes / written,
      `That includes history, and ${size(space.pack_bytes)} of stored files. Small files count once they are packed. `,
      html`<a href=${href({ view: "space" })}>What takes it?</a>`)}
  </div>`;
}

/** @param {Status} status */
const welcome = (status) => html`<div id="welcome" class="columns">
  <section class="card stack">
    <h2>This store is empty. Add some data</h2>
    <p>Type a value or upload a file, right here.</p>
    <p><a class="button primary" href=${dataHref("/")}>Add data</a></p>
    <p>Or write from a terminal or a script:</p>
    <${Command} line="${connection.value.commands.store} put /greeting --string Hello" />
  </section>
  ${secondComputer(status)}
</div>`;

/** @param {{status: Status, verdict?: Verdict}} props There is no verdict while the service is out of reach. */
export function Overview({ status, verdict }) {
  // A store whose files have yet to arrive only looks empty.
  const isEmpty = connection.value.empty && status.complete && status.encryption?.membership !== "awaiting-approval";
  return html`<h1 tabindex="-1" class="unseen">Overview</h1>
    ${verdict && banner(verdict)}
    ${isEmpty ? welcome(status) : tiles(status)}
    <${MachineList} status=${status} />`;
}
