// The view in which machines are renamed, retired, replaced and approved.

import { runJob } from "../core/api.js";
import { count, size } from "../core/format.js";
import { html, useEffect, useState } from "../core/libraries.js";
import { checkbox, field, useAction } from "../parts/controls.js";
import { Confirm, ask, tell } from "../parts/dialog.js";
import { LongList, advice, keyText } from "../parts/text.js";
import { Check } from "./check.js";
import { MachineList } from "./machine-list.js";
import { secondComputer } from "./second-computer.js";

/** @import { Parameters } from "../core/api.js" */
/** @import { Content } from "../core/libraries.js" */
/** @import { Machine, Status } from "../core/types.js" */

/**
 * Work that runs a job, and then says what `describe` makes of its reply.
 * @param {string} name
 * @param {Parameters} parameters
 * @param {(reply: any) => Content} describe
 * @returns {import("../parts/controls.js").Work}
 */
const job = (name, parameters, describe) => async (onProgress) => {
  const { reply, warnings } = await runJob(name, parameters, onProgress);
  tell(html`<div>${describe(reply)}${warnings.map((warning) => html`<p>${advice(warning)}</p>`)}</div>`);
};

/** @param {string[]} lost */
const givenUp = (lost, title = "Given up:") => lost.length > 0 && html`<p>${title}</p><${LongList} class="paths" first=${3} items=${lost} show=${keyText} />`;

/** @param {{machine: Machine, all: Machine[]}} props */
function Rename({ machine, all }) {
  const [name, setName] = useState(machine.name);
  /** @type {import("../parts/controls.js").Work} */
  const work = async (onProgress) => {
    if (all.some((other) => other.name === name && other.id !== machine.id && !other.retired)) {
      throw new Error("another machine has that name, and you could not tell the two apart");
    }
    return job("rename", { name }, () => html`This machine is now ${keyText(name)}.`)(onProgress);
  };
  return html`<${Confirm} title="Rename this machine" action="Rename" work=${work}>
    ${field("What the other machines call it", name, setName, "name")}
  <//>`;
}

/** @param {{machine: Machine}} props */
function Retire({ machine }) {
  const name = keyText(machine.name);
  const work = job("retire", { machine: machine.id }, () => html`Retired ${name}. Its data stays.`);
  return html`<${Confirm} title=${html`Retire ${name}?`} action="Retire" work=${work}
    final="The other machines stop waiting for it before they delete old files, and nothing here takes a retirement back.">
    <p>Do this for a machine that will not run again. Its data stays, and it no longer counts as a copy of yours.</p>
  <//>`;
}

/** @param {{machine: Machine}} props */
function GiveUp({ machine }) {
  const name = keyText(machine.name);
  /** @param {Machine["problems"]} problems */
  const files = (problems) => problems.map(({ file }) => file);
  const work = job("retire", { machine: machine.id, accept_loss: true }, (problems) => html`No more is awaited of ${name}. ${givenUp(files(problems))}`);
  return html`<${Confirm} title=${html`Give up the missing files of ${name}?`} action="Give them up" work=${work}
    final="What only these files hold is lost, and an entry that only they record counts as deleted.">
    <p>The store can then be complete again. First repair on every machine, since a cache may hold the last copy.</p>
    <${LongList} class="paths" items=${files(machine.problems)} show=${keyText} />
  <//>`;
}

/** @param {{machine: Machine, isComplete: boolean}} props */
function TakeOver({ machine, isComplete }) {
  const name = keyText(machine.name);
  const [acceptsLoss, setAcceptsLoss] = useState(false);
  const [plan, setPlan] = useState(/** @type {any} */ (undefined));
  const { run, busy, outcome } = useAction();
  const parameters = { machine: machine.id, accept_loss: acceptsLoss };
  useEffect(() => void run(async (onProgress) => {
    setPlan(undefined);
    setPlan((await runJob("take-over", { ...parameters, dry_run: true }, onProgress)).reply);
  }), [acceptsLoss]);
  const work = job("take-over", parameters, (done) => html`Took over ${name}. Once the other machines have synced, you can forget it. ${givenUp(done.lost)}`);
  const missing = acceptsLoss ? machine.problems.map(({ file }) => file) : [];
  const summary = plan?.earlier_heirs.length
    ? `All of it has been taken over already, by ${plan.earlier_heirs.join(", ")}.`
    : plan && `This copies ${count(plan.live_records, "live record")}, ${count(plan.history_records, "record")} of history, ${size(plan.file_bytes)} of files and ${size(plan.git_bytes)} of git packs.`;
  return html`<${Confirm} title=${html`Take over ${name}?`} action="Take over" work=${plan && work}
    final=${html`From then on ${name} counts as retired. If it does run again, it takes a new id and keeps its writes.`}>
    <p>This machine goes on with the data of one that is gone. Nothing is deleted until you forget that machine.</p>
    ${(!isComplete || acceptsLoss) && checkbox("Go ahead without its files that have not arrived, and give those up", acceptsLoss, (is) => busy || setAcceptsLoss(is))}
    ${plan && html`<p class="note">${summary}</p>${givenUp([...new Set([...missing, ...plan.lost])], "This would be given up:")}`}
    ${outcome}
  <//>`;
}

/** @param {{machine: Machine}} props */
function Forget({ machine }) {
  const name = keyText(machine.name);
  const work = job("forget", { machine: machine.id }, (done) => html`Forgot ${name}, and freed ${size(done.bytes_freed)}.`);
  return html`<${Confirm} title=${html`Forget ${name}?`} action="Delete its files" work=${work}
    final="Its own files are deleted from the folder, on every computer.">
    <p>Its data stays, in the copies that the take-over made. Those are checked once more first, and every machine in use must have them.</p>
  <//>`;
}

function Approve() {
  const [code, setCode] = useState("");
  const work = job("approve", { code }, (isNew) => (isNew ? "Approved. It can read once the folder has synced." : "That computer was a member already."));
  return html`<${Confirm} title="Approve a computer" action="Approve" work=${work} final="That computer can then read everything, past and future.">
    <p>Take the code from that computer's own screen. It is what proves that the request is yours.</p>
    ${field("Machine code", code, setCode, "code")}
  <//>`;
}

/** @type {(label: string, machine: Machine, dialog: Content) => Content} */
const opener = (label, machine, dialog) => html`<button key=${label} aria-label="${label}: ${machine.name}" onClick=${() => ask(dialog)}>${label}…</button>`;

/**
 * @param {Status} status
 * @param {Machine} machine
 */
function actionsFor(status, machine) {
  if (machine.id === status.machine.id) return opener("Rename", machine, html`<${Rename} machine=${machine} all=${status.machines} />`);
  const isHeir = machine.heirs.includes(status.machine.name);
  // A machine that has written since it was taken over has to be taken over again.
  const mayTakeOver = !machine.forgotten || machine.state !== "complete" || status.warnings.some((warning) => warning.includes(machine.id));
  return [
    !machine.retired && opener("Retire", machine, html`<${Retire} machine=${machine} />`),
    machine.retired && machine.state !== "complete" && opener("Give up missing files", machine, html`<${GiveUp} machine=${machine} />`),
    mayTakeOver && opener(isHeir ? "Take over again" : "Take over", machine, html`<${TakeOver} machine=${machine} isComplete=${status.complete} />`),
    isHeir && mayTakeOver && opener("Forget", machine, html`<${Forget} machine=${machine} />`),
  ];
}

/** @param {{status: Status}} props */
export function Machines({ status }) {
  const waiting = status.encryption?.membership === "member" ? status.encryption.awaiting_approval : [];
  return html`<h1 tabindex="-1" class="unseen">Machines</h1>
    ${waiting.length > 0 && html`<section id="approvals" class="banner wait"><div class="stack">
      <h2>${count(waiting.length, "computer waits", "computers wait")} for approval</h2>
      <p>Anyone who can write to the folder can ask to join, so a request by itself means nothing.</p>
      <p><button class="primary" onClick=${() => ask(html`<${Approve} />`)}>Approve…</button></p>
    </div></section>`}
    <${MachineList} status=${status} actions=${(/** @type {Machine} */ machine) => actionsFor(status, machine)} />
    <div class="columns"><${Check} />${secondComputer(status)}</div>`;
}
