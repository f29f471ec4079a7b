// Undoing a write and restoring a state. Both first show what they would change.

import { request, url, write } from "../core/api.js";
import { count } from "../core/format.js";
import { html, useMemo } from "../core/libraries.js";
import { ancestorsOf } from "../core/paths.js";
import { useResource } from "../core/resource.js";
import { loaded } from "./controls.js";
import { Confirm, ask, tell } from "./dialog.js";
import { LongList, advice, pathLink, pathText } from "./text.js";

/** @import { Content } from "../core/libraries.js" */

/**
 * @typedef {object} Restored
 * @property {string[]} wrote
 * @property {string[]} removed
 * @property {{from: string, to: string}[]} renamed
 * @property {string[]} [left_alone]
 * @property {string | null} version
 */

/** @typedef {(plan: Restored) => false | {action: string, note: Content}} Amend If a plan does more than its title says, this gives its button's name and a warning. */

/**
 * Says what has been written, and offers to undo it.
 * @param {Content} message
 * @param {{version?: string | null, queued?: string | null}} committed
 */
export function tellWritten(message, { version, queued }) {
  tell(html`<span>${message} ${queued && advice(`it is safe, but waits on this computer: ${queued}`)}</span>
    ${version && html`<button onClick=${() => askToUndo(version)}>Undo</button>`}`);
}

/**
 * @param {string} title
 * @param {string[]} paths
 */
const listed = (title, paths) =>
  paths.length > 0 && html`<div><h3>${title}</h3><${LongList} class="paths" items=${paths} show=${(/** @type {string} */ path) => pathText(path)} /></div>`;

/** @param {Restored} plan */
const changesNothing = (plan) => plan.wrote.length + plan.removed.length + plan.renamed.length === 0;

/** Warns of the open conflicts at, above and beneath what a plan writes or deletes. @param {{plan: Restored}} props */
function TouchedConflicts({ plan }) {
  /** @type {import("../core/resource.js").Resource<{path: string}[]>} */
  const { data: conflicts, error } = useResource("/v1/conflicts");
  const touched = useMemo(() => {
    if (!conflicts?.length) return [];
    const changed = new Set([...plan.wrote, ...plan.removed]);
    const aboveChanged = new Set([...changed].flatMap(ancestorsOf));
    /** @param {string} path */
    const isTouched = (path) => aboveChanged.has(path) || [path, ...ancestorsOf(path)].some((each) => changed.has(each));
    return [...new Set(conflicts.map(({ path }) => path))].filter((path) => path.startsWith("/") && isTouched(path));
  }, [plan, conflicts]);
  if (error) return html`<p class="note wait">Conflicts cannot be listed just now. This may settle one that is open at these paths.</p>`;
  return listed("May settle the open conflicts here, whose other values are then only in the history", touched);
}

/** @param {Restored} plan */
const planned = (plan) => html`
  ${changesNothing(plan) && html`<p class="note wait">This would change nothing.</p>`}
  ${listed(`Writes ${count(plan.wrote.length, "path")}`, plan.wrote)}
  ${listed(`Deletes ${count(plan.removed.length, "path")}`, plan.removed)}
  ${listed("Brings back these entries, under new names", plan.renamed.map(({ from }) => from))}
  ${listed("Leaves these alone, since they have changed again", plan.left_alone ?? [])}
  <${TouchedConflicts} plan=${plan} />
  ${!changesNothing(plan) && html`<p class="quiet">This is a new write, which you can undo in its turn.</p>`}`;

/**
 * @param {object} props
 * @param {Content} props.title
 * @param {string} props.action
 * @param {string} props.done What the notice says afterwards.
 * @param {(dryRun: boolean) => string} props.address
 * @param {() => void} [props.onDone]
 * @param {Amend} [props.amend]
 */
function FromThePast({ title, action, done, address, onDone, amend }) {
  /** @param {AbortSignal} [signal] @returns {Promise<Restored>} */
  const read = async (signal) => (await request(address(true), { method: "POST", signal })).json();
  const plan = useResource(address(true), { read });
  // With this, a second try after a lost answer writes nothing twice.
  const key = useMemo(() => crypto.randomUUID(), []);
  async function work() {
    if (JSON.stringify(await read()) !== JSON.stringify(plan.data)) {
      throw new Error("nothing was done just now, because the data has changed meanwhile; look at the list again, and stop any app that keeps writing here");
    }
    /** @type {Restored} */
    const restored = await write("POST", address(false), { headers: { "Idempotency-Key": key } });
    const [entry, ...others] = restored.renamed;
    const alone = restored.left_alone?.length;
    tellWritten(html`${restored.version ? done : "Nothing had to be changed."} ${entry && html`It is back as ${pathLink(entry.to)}${others.length > 0 && `, with ${count(others.length, "other entry", "other entries")}`}.`}
      ${alone ? ` Left alone: ${count(alone, "path")}.` : ""}`, restored);
    onDone?.();
  }
  const amended = (plan.data && amend?.(plan.data)) || undefined;
  return html`<${Confirm} title=${title} action=${amended?.action ?? action} work=${plan.data && !changesNothing(plan.data) ? work : undefined}>
    ${amended?.note}${loaded(plan, planned)}
  <//>`;
}

/**
 * @param {string} version
 * @param {{title?: Content, action?: string, done?: string, amend?: Amend}} [words]
 */
export function askToUndo(version, { title = "Undo this write?", action = "Undo", done = "Undone.", amend } = {}) {
  /** @param {boolean} dryRun */
  const address = (dryRun) => url("/v1/undo", "", { version, dry_run: dryRun });
  ask(html`<${FromThePast} ...${{ title, action, done, address, amend }} />`);
}

/**
 * @param {string} path
 * @param {string} at
 * @param {() => void} [onDone]
 */
export function askToRestore(path, at, onDone) {
  /** @param {boolean} dryRun */
  const address = (dryRun) => url("/v1/restore", path, { at, report: true, force: path === "/", dry_run: dryRun });
  const title = html`Make ${path === "/" ? "all data" : pathText(path)} what it was then?`;
  ask(html`<${FromThePast} action="Restore" done="Restored." ...${{ title, address, onDone }} />`);
}
