// Turns the status into three answers: is my data safe, which machine is behind, and what should I do?

import { ago, count, el, names, set, show, size } from "./dom.js";

const run = (command) => el("code", `agent ${command}`);

/** The other machines that are still awaited, and those of them that count as a copy or lack one. */
function peers(status) {
  const others = status.machines.filter((machine) =>
    machine.id !== status.machine.id && !machine.retired && machine.location !== "former_id");
  return {
    others,
    copies: others.filter((machine) => machine.is_copy),
    behind: others.filter((machine) => !machine.holds_my_writes),
  };
}

/** Everything that needs attention, worst first. */
function findings(status) {
  const inState = (state) => status.machines.filter((machine) => machine.state === state);
  const { others, copies, behind } = peers(status);
  const found = [];
  const find = (tone, title, ...advice) => found.push({ tone, title, advice });

  // Without the folder every file is missing, and naming each machine for that would mislead.
  if (!status.folder_present) {
    find("bad", "The folder is missing",
      "Mount ", el("span.mono", status.folder), " or move it back. If it has moved for good: ", run("init NEW-PLACE"),
      ". Until then, reads come from the cache and writes wait on this computer.");
    return found;
  }
  const [damaged, unsupported, incomplete] = ["damaged", "unsupported", "pending"].map(inState);
  const evicted = incomplete.filter((machine) => machine.problems.some(({ reason }) => reason === "evicted"));
  const retired = incomplete.filter((machine) => machine.retired && !evicted.includes(machine));
  const pending = incomplete.filter((machine) => !machine.retired && !evicted.includes(machine));
  if (damaged.length) {
    find("bad", `Files from ${names(damaged)} are damaged`,
      "Run ", run("doctor"), ", here and on ", names(damaged), ". It names each damaged file, and says how to mend it.");
  }
  if (unsupported.length) {
    find("bad", `Reading ${names(unsupported)} needs a newer Leaflog`,
      `Upgrade Leaflog here. Until then, nothing from ${names(unsupported)} is read.`);
  }
  if (evicted.length) {
    find("wait", `Files from ${names(evicted)} are not on this disk`,
      "Your cloud drive has evicted them. Have it download them, and keep the folder on this disk.");
  }
  if (retired.length) {
    find("wait", `Files from ${names(retired)} never came`,
      "If no copy of them can be found, run ", run("doctor --repair"), ", and then give them up with ",
      run("machine retire NAME --accept-loss"), ".");
  }
  const late = [...new Set([...pending, ...behind])];
  if (late.length) {
    const title = pending.length
      ? `Waiting for files from ${names(pending)}`
      : `${names(behind)} ${behind.length > 1 ? "are" : "is"} behind`;
    find(copies.length && !pending.length ? "good" : "wait", title,
      "If this lasts, check your sync tool on both ends, and that ", run("run"), ` is running on ${names(late)}.`);
    find("good", title, "For a machine that is gone for good: ", run("machine retire NAME"), ".");
  }
  const inDoubt = others.filter((machine) => machine.holds_my_writes && machine.location === "unknown");
  if (inDoubt.length) {
    find(copies.length ? "good" : "wait", "Your data may be only on this computer",
      `This computer cannot be told from that of ${names(inDoubt)}. Set `, el("code", "LEAFLOG_COMPUTER"),
      " where the system has no computer id, and run ", run("sync"), " there.");
  } else if (others.every((machine) => machine.same_host)) {
    find("wait", "Your data is only on this computer",
      "For a second copy, sync this folder to another computer and start ", run("run FOLDER"), " there.");
  }
  for (const warning of status.warnings) find("wait", "Something needs a look", warning);
  return found;
}

export function showBanner(tone, title, summary, steps = []) {
  const sign = set(el("span.sign", tone === "good" ? "✓" : "!"), { ariaHidden: "true" });
  const todo = steps.length > 0 && [el("h2", "What to do"), el("ul", steps.map((step) => el("li", step)))];
  show("verdict", el(`div.${tone}`, sign, el("div", el("h1", title), el("p", summary), todo)));
  document.title = `${title} · Leaflog`;
}

export function showVerdict(status) {
  const { copies, behind } = peers(status);
  const found = findings(status);
  const worst = found.find(({ tone }) => tone !== "good") ?? { tone: "good", title: "Your data is safe" };
  const summary = [
    copies.length
      ? `Everything written here is also verified on ${names(copies)}.`
      : "No other computer has confirmed your latest writes.",
    behind.length > 0 && ` Behind: ${names(behind)}.`,
    !status.complete && " Reads here show what is verified so far.",
    !found.length && " There is nothing to do.",
  ];
  showBanner(worst.tone, worst.title, summary, found.map(({ advice }) => advice));
  show("tiles", copiesTile(status), arrivalsTile(status), spaceTile(status.space));
}

const tile = (title, tone, figure, ...rest) => el(`section.card.${tone}`, el("h2", title), el("p.figure", figure), rest);

function meter(whole, ...parts) {
  const bars = parts.map((part) => {
    const bar = el("i");
    bar.style.width = `${(100 * part) / Math.max(1, whole)}%`;
    return bar;
  });
  return el("div.meter", bars);
}

function copiesTile(status) {
  const { copies, behind } = peers(status);
  const elsewhere = copies.length + behind.filter((machine) => !machine.same_host).length;
  return tile("Who holds my writes", copies.length ? "good" : "wait",
    el("span.toned", copies.length ? count(copies.length, "other computer") : "Only this computer"),
    meter(elsewhere, copies.length),
    el("p.quiet", copies.length ? names(copies) : "A machine confirms once it has verified them."));
}

function arrivalsTile({ machines, complete, checks }) {
  const done = machines.filter((machine) => machine.state === "complete").length;
  const files = machines.flatMap((machine) => machine.problems).length;
  return tile("Complete on this machine", complete ? "good" : "wait",
    el("span.toned", `${done} of ${count(machines.length, "machine")}`),
    meter(machines.length, done),
    el("p.quiet", complete ? "All that was announced is verified." : `${count(files, "file")} not verified.`),
    checks.content_finished && el("p.quiet", "Every file was last read again ", ago(checks.content_finished), "."));
}

function spaceTile({ live_bytes: records, pack_bytes: packs, reclaimable_bytes: reclaimable }) {
  const live = records + packs;
  return tile("Space that this machine wrote", "plain", `${size(live)} live`,
    meter(live + reclaimable, live, reclaimable),
    el("p.quiet", reclaimable ? `${size(reclaimable)} of history will be reclaimed.` : "Nothing to reclaim."));
}
