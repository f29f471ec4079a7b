// Users' text, exactly as it is, and the service's advice.

import { connection } from "../core/connection.js";
import { ago, digits, exactly } from "../core/format.js";
import { html, useState } from "../core/libraries.js";
import { keysOf } from "../core/paths.js";
import { dataHref, href } from "../core/place.js";

/** Characters that would not show, or that would reorder their neighbours. The joiners of emoji and scripts are left alone. */
const INVISIBLE = /((?![\n\t\p{Join_Control}\u{e0020}-\u{e007f}])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/u;
/** A command within a message. Backticks within its quoted words do not end it. */
const COMMAND = /`((?:[^`'"]|'[^']*'|"[^"]*")+)`/;

/**
 * The text with each invisible character named.
 * @param {string} text
 */
export function visible(text) {
  /** @param {string} letter */
  const code = (letter) => `U+${letter.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(INVISIBLE).map((piece, index) => (index % 2 ? html`<span class="invisible">${code(piece)}</span>` : piece));
}

/** A key or a name. It is in quotes if its ends would otherwise not show. @param {string} key */
export function keyText(key) {
  const quote = /^$|^\s|\s$|[\n\t]/.test(key) && html`<span class="quote">"</span>`;
  const pieces = key.split(/([\n\t])/).map((piece, index) =>
    index % 2 ? html`<span class="invisible">${piece === "\n" ? "\\n" : "\\t"}</span>` : visible(piece));
  return html`<bdi class="exact">${quote}${pieces}${quote}</bdi>`;
}

/**
 * A path by its keys. A key that has a slash of its own is underlined, to show where it ends.
 * @param {string} path
 * @param {number} [skipped] How many keys at its start are left out.
 */
export function pathText(path, skipped = 0) {
  const keys = keysOf(path).slice(skipped).map((key, index) => html`${(index > 0 || !skipped) && html`<span class="slash">/</span><wbr />`}
    <span class=${key.includes("/") ? "slashed" : undefined}>${keyText(key)}</span>`);
  return html`<span class="path">${keys.length ? keys : "/"}</span>`;
}

/**
 * @param {string} path
 * @param {import("../core/place.js").Place} [rest]
 */
export const pathLink = (path, rest) => html`<a href=${dataHref(path, rest)}>${pathText(path)}</a>`;

/**
 * The start of a text, which does not end between the halves of a character.
 * @param {string} text
 * @param {number} length
 */
export const startOf = (text, length) => text.slice(0, length + Number(/[\udc00-\udfff]/.test(text[length] ?? "")));

/**
 * A text of any length. It shows so many characters at first, and four times as many at each request.
 * @param {{text: string, letters?: number}} props
 */
export function LongText({ text, letters = 4000 }) {
  const [length, setLength] = useState(letters);
  const shown = startOf(text, length);
  const left = text.length - shown.length;
  return html`<span class="exact">${visible(shown)}</span>
    ${left > 0 && html`<button class="more" onClick=${() => setLength(4 * length)}>Read on (${digits(left)} more characters)</button>`}`;
}

/**
 * A list of any length. It shows so many items at first, and four times as many at each request.
 * @template T
 * @param {{items: T[], show: (item: T) => import("../core/libraries.js").Content, first?: number, class?: string}} props
 */
export function LongList({ items, show, first = 8, class: style }) {
  const [length, setLength] = useState(first);
  const left = items.length - length;
  return html`<ul class=${style}>${items.slice(0, length).map((item) => html`<li>${show(item)}</li>`)}</ul>
    ${left > 0 && html`<button type="button" class="more" onClick=${() => setLength(4 * length)}>Show more (${digits(left)} left)</button>`}`;
}

/** One of the service's messages, which start in lower case, as a sentence. A machine's name keeps its case. @param {string} message */
function sentence(message) {
  const startsWithName = connection.value.status?.machines.some(({ name }) => message.startsWith(`${name} `));
  const capitalised = startsWithName ? message : message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return capitalised.replace(/(?<![.?!])$/, ".");
}

/** The commands for which the page has a button, each with that button and its view. */
const BUTTONS = new Map([
  ["agent status", ["Overview", "overview"]],
  ["agent verify", ["Check", "machines"]],
  ["agent doctor", ["Check", "machines"]],
  ["agent doctor --repair", ["Repair", "machines"]],
  ["agent doctor --repair --accept-loss", ["Repair, and then Give up what is lost", "machines"]],
  ["agent compact", ["Free what is due", "space"]],
  ["agent compact --discard-history", ["Discard history", "space"]],
]);

/** @param {string} line */
function command(line) {
  const [button, view] = BUTTONS.get(line) ?? [];
  return html`<code>${visible(line)}</code>${button && html` (in the dashboard: <a href=${href({ view })}>${button}</a>)`}`;
}

/** A message of the service, with the commands in it set apart. @param {string} message */
export const advice = (message) => sentence(message).split(COMMAND).map((piece, index) => (index % 2 ? command(piece) : visible(piece)));

/**
 * A command to run in a terminal.
 * @param {{line: string}} props
 */
export function Command({ line }) {
  const [outcome, setOutcome] = useState("Copy");
  const copy = () => navigator.clipboard.writeText(line).then(() => setOutcome("Copied"), () => setOutcome("Select it instead"));
  return html`<div class="command"><code>${line}</code><button onClick=${copy} onBlur=${() => setOutcome("Copy")}>${outcome}</button></div>`;
}

/** @param {string} time */
export const when = (time) => html`<time datetime=${time} title=${exactly(time)}>${ago(time)}</time>`;

/** Who wrote something, and when. @param {{machine: string, time: string}} write */
export const byline = ({ machine, time }) =>
  time && html`<span class="byline"><strong>${keyText(machine)}</strong> <span class="quiet"><span class="age">${when(time)} · </span><span class="whole">${exactly(time)}</span></span></span>`;
