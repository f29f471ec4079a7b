// Where the reader is. All of that is in the address's fragment, so Back, a reload and a new tab keep the place.

import { queryOf } from "./api.js";
import { Cell } from "./cell.js";

/**
 * @typedef {object} Place
 * @property {string} [view]
 * @property {string} [path] A path of the tree.
 * @property {string} [tab] What the data view shows of it: its `history`, what was `deleted`, or else its content.
 * @property {string} [at] An earlier moment.
 * @property {string} [prefix] Only the keys that start with this.
 * @property {string} [find] Only the values that contain this.
 * @property {string} [after] The page after this key or cursor.
 * @property {string} [before] The page before this key.
 * @property {string} [skip] The page after so many rows.
 * @property {string} [sql]
 */

/** @returns {Place} */
function fromAddress() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  delete given.token;
  delete given.ticket;
  return given;
}

export const place = new Cell(fromAddress());

function followAddress() {
  if (queryOf(fromAddress()) !== queryOf(place.value)) place.set(fromAddress());
}
addEventListener("hashchange", followAddress);

/** @param {Place} to */
export const href = (to) => `#${queryOf(to)}`;

/** @param {Place} to */
export function go(to) {
  location.hash = href(to);
  followAddress();
}

/**
 * @param {string} path
 * @param {Place} [rest]
 */
export const dataHref = (path, rest = {}) => href({ view: "data", path, ...rest });
