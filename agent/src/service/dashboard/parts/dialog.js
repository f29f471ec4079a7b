// The question before an action, and the notice after it.

import { Cell, useCell } from "../core/cell.js";
import { html, useLayoutEffect, useRef } from "../core/libraries.js";
import { place } from "../core/place.js";
import { submitting, useAction } from "./controls.js";

/** @import { Content } from "../core/libraries.js" */

const question = new Cell(/** @type {Content} */ (null));
const notice = new Cell(/** @type {Content} */ (null));

/** Opens a dialog, which has to be a `Confirm`. @param {Content} content */
export const ask = (content) => question.set(html`<div key=${crypto.randomUUID()}>${content}</div>`);

/** Says what has been done. It stays until it is dismissed, something else is done, or the reader goes to another view. @param {Content} content */
export const tell = (content) => notice.set(content);

/**
 * Asks before `work` is done, and stays open if it fails.
 * @param {object} props
 * @param {Content} props.title
 * @param {string} props.action What the button says.
 * @param {import("./controls.js").Work} [props.work] Without it there is nothing to confirm yet.
 * @param {Content} [props.final] What cannot be undone about it, if anything.
 * @param {Content} props.children
 */
export function Confirm({ title, action, work, final, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const { run, busy, outcome } = useAction();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    return place.follow(() => dialog.current?.close());
  }, []);
  const confirm = () => work && run(async (onProgress) => {
    try {
      await work(onProgress);
    } catch (error) {
      // The work goes on if the dialog is closed, and its failure must still be seen.
      if (!dialog.current?.open) tell(html`<strong>Not done:</strong> ${error instanceof Error ? error.message : error}`);
      throw error;
    }
    dialog.current?.close();
  });
  // Another question may have taken this one's place by the time the browser says that it has closed.
  const closed = () => dialog.current?.isConnected && question.set(null);
  return html`<dialog ref=${dialog} aria-labelledby="question" onClose=${closed}>
    <form onSubmit=${submitting(confirm)} class="stack">
      <h2 id="question">${title}</h2>
      ${children}
      ${final && html`<p class="note bad final"><strong>This cannot be undone.</strong> ${final}</p>`}
      ${outcome}
      <div class="actions end">
        <button type="button" onClick=${() => dialog.current?.close()}>${busy ? "Hide" : "Cancel"}</button>
        <button class=${final ? "danger" : "primary"} aria-disabled=${busy || !work}>${action}</button>
      </div>
    </form>
  </dialog>`;
}

/** The open dialog and the notice, which belong to no view. */
export function Overlays() {
  const told = useCell(notice);
  useLayoutEffect(() => tell(null), [useCell(place).view]);
  return html`${useCell(question)}
    <aside id="notice" aria-label="What has been done"><div role="status">
      ${told && html`<div class="toast"><div>${told}</div><button aria-label="Dismiss" onClick=${() => tell(null)}>✕</button></div>`}
    </div></aside>`;
}
