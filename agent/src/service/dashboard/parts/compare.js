// Two values side by side, with the difference marked.

import { digits } from "../core/format.js";
import { indented, isString, stringOf } from "../core/json.js";
import { diffArrays, html, useMemo, useState } from "../core/libraries.js";
import { LongText, startOf, visible } from "./text.js";

/** @import { Content } from "../core/libraries.js" */
/** @typedef {{value: string, added?: boolean, removed?: boolean}} Piece */

/** After this long, all between the first and the last difference is marked as one. */
const DIFF_MS = 100;
/** Longer texts are not even split into words. */
const DIFF_LETTERS = 200_000;
/** A number such as 1.10, a word, or any other character with its accents and joined emoji. Scripts without spaces go by characters. */
const WORD = /\d+(?:[.,]\d+)+|(?:(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}])[\p{L}\p{M}\p{N}_])+|.(?:\p{M}|\p{Emoji_Modifier}|\u200d.)*/gsu;
/** So much of an unchanged stretch shows at each of its ends. */
const CONTEXT_LETTERS = 160;

/**
 * @param {string} left
 * @param {string} right
 * @returns {Piece[]}
 */
function difference(left, right) {
  const isShort = left.length + right.length < DIFF_LETTERS;
  const byWords = isShort && diffArrays(left.match(WORD) ?? [], right.match(WORD) ?? [], { timeout: DIFF_MS });
  if (byWords) return byWords.map((piece) => ({ ...piece, value: piece.value.join("") }));
  const shorter = Math.min(left.length, right.length);
  let [start, end] = [0, 0];
  while (start < shorter && left[start] === right[start]) start += 1;
  if (/[\ud800-\udbff]/.test(left[start - 1] ?? "")) start -= 1;
  while (start + end < shorter && left.at(-1 - end) === right.at(-1 - end)) end += 1;
  if (/[\udc00-\udfff]/.test(left[left.length - end] ?? "")) end -= 1;
  const pieces = [
    { value: left.slice(0, start) },
    { value: left.slice(start, left.length - end), removed: true },
    { value: right.slice(start, right.length - end), added: true },
    { value: left.slice(left.length - end) },
  ];
  return pieces.filter(({ value }) => value);
}

/** @param {{text: string}} props */
function Unchanged({ text }) {
  const [isOpen, setOpen] = useState(false);
  if (isOpen || text.length < 4 * CONTEXT_LETTERS) return html`<${LongText} text=${text} />`;
  const head = startOf(text, CONTEXT_LETTERS);
  const tail = text.slice(startOf(text, text.length - CONTEXT_LETTERS).length);
  const hidden = digits(text.length - head.length - tail.length);
  return html`${visible(head)}<button type="button" class="more" onClick=${() => setOpen(true)}>… ${hidden} characters that are the same …</button>${visible(tail)}`;
}

/** A line break that is all of a change would otherwise not show. @param {string} text */
const changed = (text) => html`<${LongText} text=${text.trim() ? text : text.replaceAll("\n", "↵\n")} />`;

/**
 * @typedef {object} Side
 * @property {Content} title
 * @property {string} [json] Its value.
 * @property {boolean} [cut] Whether that is only the start of it.
 * @property {Content} [instead] What shows if it has no value.
 * @property {Content} [picture] What shows beneath that.
 * @property {Content} [footer]
 */

/** @type {Side} */
const NO_SIDE = { title: null };

/**
 * @param {{left?: Side, right: Side, rivals?: boolean}} props Of rivals, neither is the older, so both are marked alike.
 *   Without a left side, the right one shows by itself.
 */
export function Compare({ left = NO_SIDE, right, rivals }) {
  // A text is shown without its quotes, unless it then could not be told from a value of another type.
  const areTexts = [left, right].every(({ json }) => json === undefined || isString(json));
  const pieces = useMemo(() => {
    const [one, other] = [left, right].map(({ json }) => (json === undefined ? json : areTexts ? stringOf(json) : indented(json)));
    return one === undefined || other === undefined ? [{ value: one ?? other ?? "" }] : difference(one, other);
  }, [left.json, right.json]);
  const isAlone = left.json === undefined || right.json === undefined;

  /** @type {(side: Side, own: "added" | "removed", tag: string) => Content} */
  const column = (side, own, tag) => {
    const shown = pieces.filter((piece) => piece[own] || (!piece.added && !piece.removed)).map((piece) => {
      if (piece[own]) return html`<${tag}>${changed(piece.value)}<//>`;
      return isAlone ? html`<${LongText} text=${piece.value} letters=${600} />` : html`<${Unchanged} text=${piece.value} />`;
    });
    const value = side.json === '""' ? html`<em class="quiet">An empty text</em>` : [shown, side.cut && "…"];
    return html`<div class="side">
      ${left !== NO_SIDE && html`<div class="side-title">${side.title}</div>`}
      ${side.json === undefined
        ? html`<div class="value absent"><p>${side.instead}</p>${side.picture}</div>`
        : html`<div class="value exact ${areTexts ? "prose" : "mono"}">${value}</div>`}
      ${side.footer && html`<div class="actions">${side.footer}</div>`}
    </div>`;
  };
  if (left === NO_SIDE) return column(right, "added", "ins");
  return html`<div class="compare">${column(left, "removed", rivals ? "mark" : "del")}${column(right, "added", rivals ? "mark" : "ins")}</div>`;
}
