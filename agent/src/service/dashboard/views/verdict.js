// Turns the status into three answers: is my data safe, what needs me, and what should I do?

import { count, names } from "../core/format.js";
import { html } from "../core/libraries.js";
import { href } from "../core/place.js";
import { Command, advice } from "../parts/text.js";

/** @import { Connection } from "../core/connection.js" */
/** @import { Content } from "../core/libraries.js" */
/** @import { Resource } from "../core/resource.js" */
/** @import { Machine, Status, Tone } from "../core/types.js" */

/** @typedef {{tone: Tone, title: string, step: Content}} Finding One whose tone is good does not make the headline. */
/** @typedef {{tone: Tone, title: string, summary: string, steps: Content[]}} Verdict */

/** @type {(tone: Tone, title: string, step: Content) => Finding} */
const finding = (tone, title, step) => ({ tone, title, step });

/** @param {string} text */
const toMachines = (text) => html`<a href=${href({ view: "machines" })}>${text}</a>`;

/** A count of conflicts that is no older than this still holds, so that the verdict does not flicker while records keep arriving. */
const RECENT_MS = 2000;

/** The other machines that are still awaited, and those of them that count as a copy or lack one. @param {Status} status */
export function peersOf(status) {
  const others = status.machines.filter(({ id, retired, location }) => id !== status.machine.id && !retired && location !== "former_id");
  return {
    others,
    copies: others.filter((machine) => machine.is_copy),
    behind: others.filter((machine) => !machine.holds_my_writes),
  };
}

/** @param {Status} status */
function* ofMembership({ encryption }) {
  if (encryption?.membership === "removed") {
    yield finding("bad", "This computer has been removed", "It can no longer read or write this store, and has to join it anew.");
  } else if (encryption?.membership === "awaiting-approval") {
    const step = html`On a computer that belongs to the store, choose Approve under Machines, and type this code: <code>${encryption.machine_code}</code>`;
    yield finding("wait", "This computer waits for approval", step);
  } else if (encryption?.awaiting_approval.length) {
    const { length } = encryption.awaiting_approval;
    const step = html`If you have just added a computer, ${toMachines("approve it")} with the code on its screen. Anyone who can write to the folder can ask.`;
    yield finding("wait", `${count(length, "computer waits", "computers wait")} for approval`, step);
  }
}

/** @param {Status} status */
function* ofFiles(status) {
  /** @param {Machine["state"]} wanted */
  const inState = (wanted) => status.machines.filter(({ state }) => state === wanted);
  const [damaged, unsupported] = [inState("damaged"), inState("unsupported")];
  const evicted = inState("pending").filter(({ problems }) => problems.some(({ reason }) => reason === "evicted"));
  const retired = inState("pending").filter((machine) => machine.retired && !evicted.includes(machine));
  const pending = inState("pending").filter((machine) => !machine.retired && !evicted.includes(machine));
  if (damaged.length) {
    const others = damaged.filter(({ id }) => id !== status.machine.id);
    yield finding("bad", `Files from ${names(damaged)} are damaged`,
      html`${toMachines("Check and repair")} the folder${others.length > 0 && `, here and on ${names(others)}`}. The check names each damaged file.`);
  }
  if (unsupported.length) {
    yield finding("bad", `Reading ${names(unsupported)} needs a newer Leaflog`,
      `Upgrade Leaflog here. Until then, nothing from ${names(unsupported)} is read.`);
  }
  if (evicted.length) {
    yield finding("wait", `Files from ${names(evicted)} are not on this disk`,
      "Your cloud drive has evicted them. Have it download them, and keep the folder on this disk.");
  }
  if (retired.length) {
    yield finding("wait", `Files from ${names(retired)} never came`,
      html`If no copy of them can be found, repair the folder, and then ${toMachines("give up the missing files")}.`);
  }
  const { copies, behind } = peersOf(status);
  const late = [...new Set([...pending, ...behind])];
  if (late.length) {
    const title = pending.length ? `Waiting for files from ${names(pending)}` : `${names(behind)} ${behind.length > 1 ? "are" : "is"} behind`;
    yield finding(copies.length && !pending.length ? "good" : "wait", title, html`If this lasts, check your sync tool on both ends, and that
      Leaflog's service is running on ${names(late)}. If a machine is gone for good, ${toMachines("retire it or take it over")}.`);
  }
}

/** @param {Status} status */
function* ofCopies(status) {
  const { others, copies } = peersOf(status);
  const inDoubt = others.filter((machine) => machine.holds_my_writes && machine.location === "unknown");
  if (inDoubt.length) {
    yield finding(copies.length ? "good" : "wait", "Your data may be only on this computer", html`This computer cannot be told from that
      of ${names(inDoubt)}. Set <code>LEAFLOG_COMPUTER</code> where the system has no computer id, and restart the service there.`);
  } else if (others.every((machine) => machine.same_host)) {
    yield finding("wait", "Your data is only on this computer", html`For a second copy, ${toMachines("add another computer")}.`);
  }
}

/** @param {Resource<number>} conflicts */
function* ofConflicts({ data: open, error }) {
  if (error) yield finding("wait", "Conflicts cannot be listed", advice(error.message));
  else if (open) {
    yield finding("wait", `${count(open, "conflict needs", "conflicts need")} a decision`, html`Machines have changed the same thing while they were
      apart. <a href=${href({ view: "conflicts" })}>Settle ${count(open, "conflict")}</a>. Both values are kept until you do.`);
  }
}

/**
 * Everything that needs attention: the worst first, and then what waits for a person before what only waits for time.
 * @param {Connection} now
 * @param {Status} status
 * @param {Resource<number>} conflicts
 */
function findingsOf({ commands }, status, conflicts) {
  // Without the folder every file is missing, and naming each machine for that would mislead.
  if (!status.folder_present) {
    return [finding("bad", "The folder is missing", html`Mount <span class="mono">${status.folder}</span> or move it back. Until then, reads come from
      the cache and writes wait on this computer. If it has moved for good, say where to:<${Command} line="${commands.home} init NEW-PLACE" />`)];
  }
  // A command may be meant for another computer, whose home is elsewhere, so it is left as it is.
  const howToRun = html` To run it on this computer, start it with <code>${commands.store}</code>.`;
  const warnings = status.warnings.map((warning) =>
    finding("wait", "Something needs a look", html`${advice(warning)}${warning.includes("`agent ") && howToRun}`));
  const [ofOpen, ofTheRest] = [[...ofConflicts(conflicts)], [...ofFiles(status), ...ofCopies(status)]];
  const all = [...ofMembership(status), ...(conflicts.error ? [...ofTheRest, ...ofOpen] : [...ofOpen, ...ofTheRest]), ...warnings];
  return all.toSorted((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
}

/**
 * @param {Connection} now
 * @param {Status} status
 * @param {Resource<number>} conflicts How many are open.
 * @returns {Verdict}
 */
export function verdictOf(now, status, conflicts) {
  const { copies, behind } = peersOf(status);
  const found = findingsOf(now, status, conflicts);
  // Nothing is called safe on an old answer, or before the conflicts have been counted.
  const isCounted = conflicts.stamp === now.stamp || Date.now() - (conflicts.readAt ?? 0) < RECENT_MS;
  const isSure = now.state === "live" && conflicts.data !== undefined && isCounted;
  const { tone, title } = found.find((each) => each.tone !== "good") ?? (isSure ? finding("good", "Your data is safe", null) : finding("wait", "Checking…", null));
  const summary = [
    copies.length ? `Everything written here is also verified on ${names(copies)}.` : "No other computer has confirmed your latest writes.",
    behind.length > 0 && `Behind: ${names(behind)}.`,
    !status.complete && "Reads here show what is verified so far.",
    isSure && !found.length && "There is nothing to do.",
  ];
  const steps = found.map((each) => html`${each.title !== title && html`<strong>${each.title}.</strong> `}${each.step}`);
  return { tone, title, summary: summary.filter(Boolean).join(" "), steps };
}
