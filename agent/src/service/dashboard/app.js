// Starts the page, and keeps every part of it current for as long as the service runs.

import { Failure, follow, paced, report, takeToken } from "./api.js";
import { byId, el, set, show } from "./dom.js";
import { showMachines } from "./machines.js";
import { showConflicts, showRepositories } from "./reports.js";
import { showHistory, showNode, startTree } from "./tree.js";
import { showBanner, showVerdict } from "./verdict.js";

const RETRY_MS = 1000;
/** Ages such as "5 minutes ago" go stale even when nothing happens. */
const REPAINT_MS = 60_000;

const main = document.querySelector("main");
let connected = false;

function showLive(text, tone) {
  set(byId("live"), { textContent: text, className: `badge ${tone}` });
}

async function showStatus() {
  const [status, calendars] = await Promise.all([report("/v1/status"), report("/v1/calendar")]);
  // An answer that was overtaken by the end of the connection must not bring back an old verdict.
  if (!connected) return;
  const folder = status.folder.split(/[\\/]/).slice(-2).join("/");
  set(byId("where"), { textContent: `${status.machine.name} · ${folder}`, title: status.folder });
  for (const machine of status.machines) {
    const holder = status.holders.find(({ id }) => id === machine.id);
    Object.assign(machine, { location: holder?.location, is_copy: holder?.is_copy });
  }
  showVerdict(status);
  showMachines(status, calendars);
  showLive("Live", "good");
  set(main, { hidden: false, className: "" });
}

/** What was shown can no longer be vouched for, so the verdict goes and the rest fades. */
function showLost(error) {
  main.className = "stale";
  if (error.status === 401) {
    showLive("No token", "bad");
    showBanner("bad", "This page needs its token", ["Open it with ", el("code", "agent dashboard"), ", or with the link that ",
      el("code", "agent dashboard --print"), " gives."]);
  } else if (error instanceof Failure) {
    showLive("Failed", "bad");
    showBanner("bad", "The service cannot give its status", error.message);
  } else {
    showLive("Offline", "bad");
    showBanner("bad", "The service is not answering", ["Start it with ", el("code", "agent run"), ". This page then carries on by itself."]);
  }
}

/** A part of the page, which shows its own refusal. Those that get no answer at all leave that to `showLost`. */
const part = (id, work) =>
  paced(() => work().catch((error) => error instanceof Failure && show(id, el("p.quiet", error.message))));

const tree = [part("node", showNode), part("history", showHistory)];
const status = paced(() => showStatus().catch(showLost));
const parts = [status, ...tree, part("conflicts", showConflicts), part("repositories", showRepositories)];
const refresh = (which) => which.forEach((update) => update());

await takeToken();
addEventListener("hashchange", takeToken);
startTree(() => refresh(tree));
// A tab that nobody looks at asks only for the status, which is in its title.
const changed = () => connected && refresh(document.hidden ? [status] : parts);
document.addEventListener("visibilitychange", changed);
setInterval(() => connected && status(), REPAINT_MS);

for (;;) {
  const pulse = () => {
    connected = true;
    changed();
  };
  const ended = await follow(pulse).then(() => new Error("ended"), (error) => error);
  connected = false;
  showLost(ended);
  await new Promise((resume) => setTimeout(resume, RETRY_MS));
}
