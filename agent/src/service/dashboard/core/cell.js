// State that outlives any one view.

import { useLayoutEffect, useState } from "./libraries.js";

/**
 * A value that components and other code can follow.
 * @template T
 */
export class Cell {
  /** @type {Set<() => void>} */
  #followers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    [...this.#followers].forEach((follower) => follower());
  }

  /**
   * Calls `follower` after each change, until the function that this returns is called.
   * @param {() => void} follower
   */
  follow(follower) {
    this.#followers.add(follower);
    return () => void this.#followers.delete(follower);
  }
}

/**
 * The cell's value. The component is drawn again when that changes.
 * @template T
 * @param {Cell<T>} cell
 */
export function useCell(cell) {
  const [, redraw] = useState({});
  useLayoutEffect(() => cell.follow(() => redraw({})), [cell]);
  return cell.value;
}
