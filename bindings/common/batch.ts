// Several operations that take effect together.

import { InvalidError } from "./errors.js";
import { stringify } from "./json.js";
import { only } from "./options.js";

/** Operations that apply in order, and show whole or not at all on every machine. A value is copied when it is given. */
export class Batch {
  /** @internal */
  readonly lines: string[] = [];
  #entries = 0;

  #push(op: string, path: string, rest: object = {}): this {
    this.lines.push(stringify({ op, path, ...rest }));
    return this;
  }

  #pushValue(op: string, path: string, value: unknown, rest: object = {}): this {
    // Within an object it would be left out, and a test without a value has another meaning.
    if (value === undefined) stringify(value);
    return this.#push(op, path, { value, ...rest });
  }

  /** Makes `path` equal to `value`. */
  put(path: string, value: unknown): this {
    return this.#pushValue("put", path, value);
  }

  /** Changes only the fields that `patch` names, and removes those that it sets to `null`. */
  patch(path: string, patch: unknown): this {
    return this.#pushValue("patch", path, patch);
  }

  /** Deletes `path` and all beneath it. */
  remove(path: string): this {
    return this.#push("rm", path);
  }

  /** Adds an entry. The result, such as "$0", stands for its path in later operations of this batch. */
  add(path: string, value: object, options: { owner?: string } = {}): string {
    this.#pushValue("add", path, value, only(options, ["owner"]));
    return `$${this.#entries++}`;
  }

  /** Makes `path` point at an entry. */
  link(path: string, entry: string): this {
    return this.put(path, { $link: entry ?? null });
  }

  /** Writes a text. `base` is the string that the edit began from. */
  putText(path: string, text: string, options: { base?: string } = {}): this {
    return this.#pushValue("text", path, text, only(options, ["base"]));
  }

  /** Replaces `remove` code points of a text, from the index `at` on, by `insert`. It counts as `[...text]` does. */
  splice(path: string, at: number, remove: number, insert = ""): this {
    if (![at, remove].every(Number.isInteger)) throw new InvalidError("a splice takes an index, a length to remove, and a string");
    return this.#push("splice", path, { at, delete: remove, value: insert });
  }

  /** Adds to a counter. */
  increment(path: string, by: number | bigint = 1): this {
    return this.#pushValue("incr", path, by);
  }

  /** Makes the batch fail with `ConditionError` unless `path` has this value, on this machine. */
  test(path: string, value: unknown): this {
    return this.#pushValue("test", path, value);
  }

  /** Makes the batch fail with `ConditionError` if anything is at `path`, on this machine. */
  testAbsent(path: string): this {
    return this.#push("test", path);
  }
}
