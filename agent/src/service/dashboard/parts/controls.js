// Buttons and forms that do something, and what shows while they do or when they fail.

import { useCell } from "../core/cell.js";
import { connection, isLost } from "../core/connection.js";
import { html, useRef, useState } from "../core/libraries.js";
import { advice } from "./text.js";

/** @import { Progress } from "../core/api.js" */
/** @import { Content } from "../core/libraries.js" */
/** @typedef {(onProgress: (progress: Progress) => void) => Promise<unknown>} Work */

/** @param {unknown} error */
export const failure = (error) =>
  Boolean(error) && html`<p class="note bad" role="alert">${advice(error instanceof Error ? error.message : String(error))}</p>`;

/** @param {Progress | undefined} progress */
export const progressBar = (progress) => progress && html`<label class="progress">
  <span role="status">${progress.step}…</span>
  ${progress.total ? html`<progress key="known" max=${progress.total} value=${progress.done} />` : html`<progress key="unknown" />`}
</label>`;

/** Runs one piece of work at a time. `outcome` shows how far it is, or why it failed. */
export function useAction() {
  const [state, setState] = useState(/** @type {{busy?: boolean, progress?: Progress, error?: unknown}} */ ({}));
  const isRunning = useRef(false);
  /** @param {Work} work */
  async function run(work) {
    if (isRunning.current) return;
    if (isLost()) return setState({ error: "the service is not answering, so nothing was done; try again once it is back" });
    isRunning.current = true;
    setState({ busy: true });
    try {
      await work((progress) => setState({ busy: true, progress }));
      setState({});
    } catch (error) {
      setState({ error });
    } finally {
      isRunning.current = false;
    }
  }
  return { run, busy: Boolean(state.busy), outcome: [progressBar(state.progress), failure(state.error)] };
}

/**
 * A button that works in place. It is never disabled, since it would then lose the keyboard's focus.
 * @param {{work: Work, label?: string, class?: string, children: Content}} props
 */
export function ActionButton({ work, label, class: style, children }) {
  const { run, busy, outcome } = useAction();
  return html`<button type="button" class=${style} aria-label=${label} aria-disabled=${busy} onClick=${() => run(work)}>${children}</button>${outcome}`;
}

/**
 * A handler for a form, which the browser itself never sends.
 * @param {() => unknown} handle
 */
export const submitting = (handle) => (/** @type {Event} */ event) => {
  event.preventDefault();
  handle();
};

/**
 * A handler that is given what a field holds.
 * @param {(text: string) => void} handle
 */
export const typing = (handle) => (/** @type {{currentTarget: HTMLInputElement}} */ event) => handle(event.currentTarget.value);

/**
 * @param {string} label
 * @param {string} text
 * @param {(text: string) => void} setText
 * @param {string} name
 */
export const field = (label, text, setText, name) => html`<label class="field"><span>${label}</span>
  <input name=${name} value=${text} onInput=${typing(setText)} autocomplete="off" autocapitalize="off" spellcheck=${false} /></label>`;

/**
 * @param {Content} label
 * @param {boolean} isChecked
 * @param {(isChecked: boolean) => void} setChecked
 */
export const checkbox = (label, isChecked, setChecked) =>
  html`<label class="choice"><input type="checkbox" checked=${isChecked} onChange=${() => setChecked(!isChecked)} /><span>${label}</span></label>`;

/** Says why there is nothing to show yet. */
function Waiting() {
  useCell(connection);
  if (isLost()) return html`<p class="note wait">This cannot be shown while the service is not answering. It appears once the service is back.</p>`;
  return html`<p class="quiet loading" aria-busy="true">Loading…</p>`;
}

/**
 * What `show` makes of a resource's data, or else why there is none.
 * @template T
 * @param {import("../core/resource.js").Resource<T>} resource
 * @param {(data: T) => Content} show
 */
export function loaded({ data, error }, show) {
  if (error) return failure(error);
  return data === undefined ? html`<${Waiting} />` : show(data);
}
