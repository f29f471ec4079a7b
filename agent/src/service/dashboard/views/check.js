// Checks and repairs the folder, and shows how far that is.

import { runJob } from "../core/api.js";
import { Cell, useCell } from "../core/cell.js";
import { count, exactly } from "../core/format.js";
import { html } from "../core/libraries.js";
import { href } from "../core/place.js";
import { failure, progressBar } from "../parts/controls.js";
import { Confirm, ask } from "../parts/dialog.js";
import { LongList, advice, pathLink, pathText } from "../parts/text.js";

/** @typedef {{severity: "damage" | "pending" | "warning" | "note", what: string, advice: string}} Finding */
/** @typedef {{findings: Finding[], recovered: number, renamed: {from: string, to: string}[], lost: string[]}} Diagnosis */

/**
 * @typedef {object} Run
 * @property {boolean} repair
 * @property {boolean} [acceptsLoss]
 * @property {string[]} finished The steps that are done.
 * @property {import("../core/api.js").Progress} [progress] The step that is under way, unless the run has ended.
 * @property {Diagnosis} [diagnosis]
 * @property {number} [endedAt]
 * @property {unknown} [error]
 */

const TONES = { damage: "bad", pending: "wait", warning: "wait", note: "" };

/** The latest run. It goes on while the reader is in another view. */
const latest = new Cell(/** @type {Run | undefined} */ (undefined));

/** @param {{repair: boolean, accept_loss?: boolean}} parameters */
async function start(parameters) {
  if (latest.value?.progress) return;
  const { repair } = parameters;
  /** @type {Set<string>} */
  const begun = new Set();
  latest.set({ repair, finished: [], progress: { step: "Starting", done: 0, total: null } });
  try {
    const { reply } = await runJob("doctor", parameters, (progress) => {
      begun.add(progress.step);
      latest.set({ repair, finished: [...begun].filter((step) => step !== progress.step), progress });
    });
    latest.set({ repair, acceptsLoss: parameters.accept_loss, finished: [...begun], diagnosis: reply, endedAt: Date.now() });
  } catch (error) {
    latest.set({ repair, finished: [], error });
  }
}

function askToAcceptLoss() {
  const work = async () => void start({ repair: true, accept_loss: true });
  ask(html`<${Confirm} title="Give up what could not be brought back?" action="Give it up" work=${work}
    final="An entry or a large value that is given up can never come back.">
    <p>This gives up the rest of this machine's damaged logs. First repair on the other machines, and let them sync: their caches may hold
      the last copy.</p>
    <p>It does not mend a stored file. Replace or delete that under Files.</p>
  <//>`);
}

/** @param {Finding} finding */
const findingText = (finding) => html`<span class="badge ${TONES[finding.severity]}">${finding.severity}</span> ${advice(finding.what)}
  ${finding.advice && html`<p class="quiet">${advice(finding.advice)}</p>`}`;

/**
 * @param {Run} run
 * @param {Diagnosis} diagnosis
 */
function outcome({ repair, acceptsLoss, endedAt = 0 }, { findings, recovered, renamed, lost }) {
  const isWell = findings.every(({ severity }) => severity === "note");
  const isDamaged = lost.length > 0 || findings.some(({ severity }) => severity === "damage");
  /** @param {Diagnosis["renamed"][number]} entry */
  const renaming = ({ from, to }) => html`${pathText(from)} is back as ${pathLink(to)}`;
  return html`<p class="note ${isDamaged ? "bad" : isWell ? "good" : "wait"}" role="status">
      <strong>${isWell ? "All is well" : `Found ${count(findings.length, "thing")} to look at`}</strong>, as of ${exactly(endedAt)}.
      ${repair && (recovered ? ` Published ${count(recovered, "record")} again.` : " No record had to be published again.")}</p>
    ${renamed.length > 0 && html`<${LongList} class="findings" items=${renamed} show=${renaming} />`}
    ${lost.length > 0 && html`<h3>Could not be brought back</h3><${LongList} class="findings" items=${lost} show=${advice} />`}
    ${findings.length > 0 && html`<${LongList} class="findings" items=${findings} show=${findingText} />`}
    ${acceptsLoss && isDamaged && html`<p class="note wait">Giving up has not mended this. If it is in a stored file, replace or delete that under
      <a href=${href({ view: "files" })}> Files</a>. If it is in another machine's logs, repair there.</p>`}
    ${repair && !acceptsLoss && !isWell && (isDamaged || findings.some(({ severity }) => severity === "pending"))
      && html`<p><button onClick=${askToAcceptLoss}>Give up what is lost…</button></p>`}`;
}

export function Check() {
  const run = useCell(latest);
  const isRunning = Boolean(run?.progress);
  return html`<section id="check" class="card stack">
    <h2>Check and repair</h2>
    <p>A check reads every file in the folder, and says what is wrong. A repair also publishes again whatever this machine holds and the
      folder lacks. Neither deletes anything.</p>
    <div class="actions">
      <button class="primary" aria-disabled=${isRunning} onClick=${() => start({ repair: false })}>Check</button>
      <button aria-disabled=${isRunning} onClick=${() => start({ repair: true })}>Repair</button>
    </div>
    ${run && html`<ul class="finished quiet">${run.finished.map((step) => html`<li>${step}</li>`)}</ul>`}
    ${progressBar(run?.progress)}${failure(run?.error)}${run?.diagnosis && outcome(run, run.diagnosis)}
  </section>`;
}
