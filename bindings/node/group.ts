// Writes that wait for their turn together, and share one sync.

import { errorOf } from "../common/answers.js";
import type { Committed } from "../common/types.js";

/** What a write did, or the kind and text of its error. */
export type Outcome = { Ok: Committed } | { Err: [kind: string, message: string] };

/** A group is full at so many characters of JSON, so that making its request does not hold up the event loop. */
const FULL_LENGTH = 256 << 10;

export class Group {
  readonly #writes: string[] = [];
  readonly #outcomes: Promise<Outcome[]>;
  #length = 0;
  #hasBegun = false;

  /** `commit` calls `begin` when the group has its turn, and commits the writes which that gives. */
  constructor(commit: (begin: () => string[]) => Promise<Outcome[]>) {
    this.#outcomes = commit(() => {
      this.#hasBegun = true;
      return this.#writes;
    });
  }

  get isOpen(): boolean {
    return !this.#hasBegun && this.#length < FULL_LENGTH;
  }

  async add(write: string): Promise<Committed> {
    const index = this.#writes.push(write) - 1;
    this.#length += write.length;
    const outcome = (await this.#outcomes)[index] as Outcome;
    if ("Err" in outcome) throw errorOf(...outcome.Err);
    return outcome.Ok;
  }
}
