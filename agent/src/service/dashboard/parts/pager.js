// Pages of a list that may be changing while it is read.

import { ownWrites } from "../core/api.js";
import { useCell } from "../core/cell.js";
import { digits } from "../core/format.js";
import { html, useLayoutEffect, useRef, useState } from "../core/libraries.js";
import { go, place } from "../core/place.js";

/** @import { Content } from "../core/libraries.js" */
/** @import { Place } from "../core/place.js" */
/** @typedef {{label: string, back?: Place | false, on?: Place | false}} Turns Where the reader is, and the pages on each side. */

/**
 * Two buttons that stay the same elements whatever the list does, so that neither a click nor the focus is lost.
 * @param {{turns?: Turns, labels?: [string, string], children?: Content}} props There are no `turns` while a page is on its way.
 *   The `children` show in the place of its label.
 */
export function Pager({ turns, labels = ["‹ Previous", "Next ›"], children }) {
  const waiting = useRef(/** @type {("back" | "on")[]} */ ([]));
  const turnedFrom = useRef(/** @type {Place | null} */ (null));
  const drawnAt = place.value;
  // A click that comes before the page does is carried out when the page is here.
  function turn() {
    const [way] = waiting.current;
    if (!way || !turns || turnedFrom.current === drawnAt) return;
    const to = turns[way];
    waiting.current = to ? waiting.current.slice(1) : [];
    if (!to) return;
    turnedFrom.current = drawnAt;
    go(to);
  }
  useLayoutEffect(turn);
  /** @type {(way: "back" | "on", label: string) => Content} */
  const button = (way, label) => {
    const click = () => {
      waiting.current.push(way);
      turn();
    };
    return html`<button aria-disabled=${Boolean(turns && !turns[way])} onClick=${click}>${label}</button>`;
  };
  return html`<div class="pager"><span class="quiet">${children || turns?.label}</span>${button("back", labels[0])}${button("on", labels[1])}</div>`;
}

/**
 * "26–50 of 300".
 * @param {number} skipped
 * @param {number} shown
 * @param {number} [total]
 */
export const range = (skipped, shown, total) =>
  (shown ? `${digits(skipped + 1)}–${digits(skipped + shown)}` : "None") + (total === undefined ? "" : ` of ${digits(total)}`);

/** How many rows the address skips. @param {Place} here */
export const skippedAt = (here) => Math.max(0, Math.trunc(Number(here.skip)) || 0);

/**
 * The turns of a list whose pages are counted in rows.
 * @param {Place} here
 * @param {number} pageRows
 * @param {number} shown
 * @param {number} [total] It is not known if there are more than have been read.
 * @returns {Turns}
 */
export function turnsBySkipping(here, pageRows, shown, total) {
  const skipped = skippedAt(here);
  return {
    label: range(skipped, shown, total),
    back: skipped > 0 && { ...here, skip: skipped > pageRows ? String(skipped - pageRows) : undefined },
    on: skipped + shown < (total ?? Infinity) && { ...here, skip: String(skipped + shown) },
  };
}

/**
 * Holds a newest-first list still while the pointer or the focus is in it, so that no row moves away from a click.
 * @template T
 * @param {T | undefined} fresh
 */
export function useSteady(fresh) {
  const writes = useCell(ownWrites);
  const list = useRef(/** @type {HTMLElement | null} */ (null));
  const held = useRef({ data: fresh, writes });
  const [, redraw] = useState({});
  const isSame = JSON.stringify(fresh) === JSON.stringify(held.current.data);
  const isInUse = list.current?.matches(":hover, :focus-within") && fresh && held.current.data;
  // What this tab has done itself shows at once.
  if (!isSame && (!isInUse || writes !== held.current.writes)) held.current = { data: fresh, writes };
  const release = () => {
    held.current = { data: fresh, writes };
    redraw({});
  };
  const isBehind = !isSame && held.current.data !== fresh;
  const notice = isBehind && html`<button class="newer" onClick=${release}>Show what has changed</button>`;
  return { data: held.current.data, list, notice };
}
