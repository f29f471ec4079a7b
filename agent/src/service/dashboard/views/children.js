// A page of an object's children.

import { size } from "../core/format.js";
import { isString, membersOf, stringOf, typeOf } from "../core/json.js";
import { html } from "../core/libraries.js";
import { dataHref } from "../core/place.js";
import { loaded } from "../parts/controls.js";
import { downloadButton } from "../parts/file.js";
import { Pager, range } from "../parts/pager.js";
import { advice, keyText, pathLink, visible } from "../parts/text.js";

/** @import { Content } from "../core/libraries.js" */
/** @import { Place } from "../core/place.js" */
/** @import { ChildPage, Glimpse, TreeNode } from "../core/types.js" */

/** @param {string} json */
const inline = (json) =>
  isString(json) ? html`<span class="exact string">${visible(stringOf(json))}</span>` : html`<span class="exact mono">${visible(json)}</span>`;

/** The keys of an object that its start has, each with its value or with the start of that. @param {Glimpse} object */
const firstMembers = (object) => membersOf(object.json).map(([key, json]) =>
  html`<span class="member"><span class="quiet">${keyText(key)}</span>${typeOf(json) === "file" ? html`<em>a file</em>` : inline(json)}</span>`);

/**
 * @param {Glimpse} child
 * @param {string} [at]
 */
export function startOfValue(child, at) {
  if (child.error) return html`<span class="toned bad">${advice(child.error)}</span>`;
  if (child.link) return html`→ ${pathLink(child.link, { at })}`;
  if (child.kind === "file") return html`<span class="actions"><span class="size">${size(child.size ?? 0)}</span>${downloadButton(child, at)}</span>`;
  if (child.json === '""' || child.json === "{}") return html`<em class="quiet">empty</em>`;
  const text = child.kind === "object" ? firstMembers(child) : inline(child.json);
  return html`${text}${child.cut && html`… <a href=${dataHref(child.path, { at })} aria-label="Read on: ${child.key}">Read on</a>`}`;
}

/**
 * One row of a list of values.
 * @param {Glimpse} child
 * @param {Content} name
 * @param {{at?: string, value?: Content}} [options] `value` shows in the place of the value's start.
 */
export function row(child, name, { at, value } = {}) {
  const type = ["value", "text"].includes(child.kind) ? typeOf(child.json) : child.kind;
  return html`<li key=${child.path} class="row">
    <a class="key mono" href=${dataHref(child.path, { at })}>${name}</a>
    <span class="type quiet">${type}</span>
    <div class="glimpse">${value || startOfValue(child, at)}</div>
  </li>`;
}

/**
 * @param {ChildPage} page
 * @param {Place} here
 * @returns {import("../parts/pager.js").Turns}
 */
function turnsOf({ children, has_previous, has_next, count }, here) {
  const first = { ...here, after: undefined, before: undefined };
  return {
    label: count ? range(count.skipped, children.length, count.total) : "",
    back: has_previous && { ...first, before: children[0]?.key },
    on: has_next && { ...first, after: children.at(-1)?.key },
  };
}

/** @param {Place} here */
function whyEmpty({ after, before, prefix, at }) {
  if (after !== undefined || before !== undefined) return "There is nothing more.";
  if (prefix) return "No key starts with that.";
  return at ? "It was empty." : "Nothing is here yet. Add a value, or upload a file.";
}

/** @param {{resource: import("../core/resource.js").Resource<TreeNode>, here: Place}} props */
export function Children({ resource, here }) {
  const page = resource.data?.page;
  return html`<${Pager} turns=${page && turnsOf(page, here)} />
    ${loaded(resource, () => page?.children.length
      ? html`<ul class="rows">${page.children.map((child) => row(child, keyText(child.key), { at: here.at }))}</ul>`
      : html`<p class="empty">${whyEmpty(here)}</p>`)}`;
}
