// The field in which a value is typed, as plain text or as JSON.

import { compact, indented, isString, stringOf } from "../core/json.js";
import { html, useId, useLayoutEffect, useRef } from "../core/libraries.js";
import { typing } from "./controls.js";

/** @typedef {{isJson: boolean, text: string}} Typed */

/**
 * A value, ready to be edited. A browser's field would change a text's carriage returns, so such a text is edited as JSON.
 * @param {string} json
 * @returns {Typed}
 */
export function typedFrom(json) {
  const isPlain = isString(json) && !/[\r\0\p{Cs}]/u.test(stringOf(json));
  return isPlain ? { isJson: false, text: stringOf(json) } : { isJson: true, text: indented(json) };
}

/**
 * The JSON of what has been typed. It fails with the reason if that is not JSON.
 * @param {Typed} typed
 */
export function jsonOf({ isJson, text }) {
  if (!isJson) return JSON.stringify(text);
  try {
    JSON.parse(text);
  } catch (error) {
    const reason = /** @type {Error} */ (error).message;
    throw new Error(`this is not JSON (${reason}). Correct it, or choose Text to store it as it is`, { cause: error });
  }
  return compact(text);
}

/** @param {{label: string, typed: Typed, onChange: (typed: Typed) => void, takesFocus?: boolean}} props */
export function ValueField({ label, typed, onChange, takesFocus }) {
  const id = useId();
  const area = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => void (takesFocus && area.current?.focus()), []);
  const rows = Math.min(18, Math.max(4, typed.text.split("\n", 18).length + 1, Math.ceil(typed.text.length / 90)));
  /** @type {(name: string, isJson: boolean) => import("../core/libraries.js").Content} */
  const choice = (name, isJson) => html`<label class="choice">
    <input type="radio" name=${id} checked=${typed.isJson === isJson} onChange=${() => onChange({ ...typed, isJson })} /><span>${name}</span>
  </label>`;
  return html`<div class="field">
    <div class="spread">
      <label for=${id}>${label}</label>
      <div class="actions" role="radiogroup" aria-label="Store it as">${choice("Text", false)}${choice("JSON", true)}</div>
    </div>
    <textarea id=${id} ref=${area} rows=${rows} class=${typed.isJson ? "mono" : undefined} spellcheck=${false} autocapitalize="off"
      value=${typed.text} onInput=${typing((text) => onChange({ ...typed, text }))} />
  </div>`;
}
