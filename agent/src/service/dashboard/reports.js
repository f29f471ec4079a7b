// Conflicts and repositories.

import { report } from "./api.js";
import { ago, count, el, pathLink, show, size, table } from "./dom.js";

const CONFLICTS_SHOWN = 20;
const VALUE_LETTERS = 160;

/** What one write did. */
export function written({ op, value }) {
  const json = JSON.stringify(value);
  if (op === "rm") return el("em", "deleted");
  if (json === undefined) return el("em", "no longer kept");
  // An object's keys are writes of their own, so its record says only that it is there.
  if (json === "{}") return el("em", "created");
  if (value?.$file?.sha256) return el("em", `file, ${size(value.$file.size)}`);
  const letters = [...json.slice(0, 2 * VALUE_LETTERS)];
  return letters.slice(0, VALUE_LETTERS).join("") + (letters.length > VALUE_LETTERS ? "…" : "");
}

export const byline = ({ machine, time }) => el("p.quiet", machine, time && [" · ", ago(time)]);

const revision = (write) => [el("p.mono", written(write)), byline(write)];

export async function showConflicts() {
  const conflicts = await report("/v1/conflicts");
  if (!conflicts.length) return show("conflicts", el("p.quiet", "None: no write has lost to a concurrent one."));
  const hidden = conflicts.length - CONFLICTS_SHOWN;
  const rows = conflicts.slice(0, CONFLICTS_SHOWN).map(({ path, winner, loser }) =>
    [el("span.mono", path.startsWith("/") ? pathLink(path) : path), revision(winner), revision(loser)]);
  show("conflicts",
    table(["Where", "Kept", "Lost"], rows),
    el("p.quiet", hidden > 0 && [`${count(hidden, "more conflict")}: see `, el("code", "agent conflicts"), ". "],
      "To keep a value that lost, write it again. To give it up, run ", el("code", "agent resolve PATH"), "."));
}

export async function showRepositories() {
  const repositories = await report("/v1/repos");
  if (!repositories.length) {
    return show("repositories", el("p.quiet", "None yet. ", el("code", "git push leaflog::NAME main"), " creates one."));
  }
  const rows = repositories.map(({ name, head, refs, bytes, complete }) => {
    const last = refs.toSorted((a, b) => Date.parse(b.time) - Date.parse(a.time))[0];
    return [
      el("p.mono", name, " ", !complete && el("span.badge.wait", "pending")),
      el("span.mono", head?.replace("refs/heads/", "")),
      `${count(refs.length, "ref")}, ${size(bytes)}`,
      last && [ago(last.time), ` by ${last.machine}`],
    ];
  });
  const notes = repositories.flatMap(({ name, warnings }) => warnings.map((text) => el("p.quiet", `${name}: ${text}`)));
  show("repositories", table(["Name", "Branch", "Holds", "Last push"], rows), notes);
}
