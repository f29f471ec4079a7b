// The writes that a database in Node and a client in a browser have in common.

import { Batch } from "./batch.js";
import { InvalidError } from "./errors.js";
import { stringify } from "./json.js";
import { type WriteOptions, only } from "./options.js";
import type { Committed } from "./types.js";

/** One write, with its values as JSON text. */
export type Write =
  | { Put: { path: string; json: string } }
  | { Patch: { path: string; json: string } }
  | { Add: { path: string; json: string; owner?: string } }
  | { Remove: { path: string } }
  | { Lines: string };

/**
 * A path is a JSON Pointer, such as "/settings/theme". A write is durable when its promise is fulfilled.
 * Writes take effect in the order of their calls, even if nobody awaits them.
 */
export abstract class Writer {
  /** Is fulfilled once every write so far has ended, well or not. */
  #written: Promise<unknown> = Promise.resolve();

  /** Makes a write in its turn. */
  protected abstract write(write: Write, options: WriteOptions): Promise<Committed>;

  /** Runs `work` after the writes that have been called so far, and before later ones. */
  protected inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#written.then(work);
    this.#written = done.catch(() => undefined);
    // `done` now counts as handled. A failure that the app ignores is to be an unhandled rejection all the same.
    return done.then();
  }

  /** Makes `path` equal to `value`. Of an object, only the fields that differ are written. */
  async put(path: string, value: unknown, options: WriteOptions = {}): Promise<Committed> {
    return this.write({ Put: { path, json: stringify(value) } }, only(options, ["ifMatch", "ifAbsent", "force", "literal"]));
  }

  /** Changes only the fields that `patch` names, and removes those that it sets to `null`. */
  async patch(path: string, patch: unknown, options: Pick<WriteOptions, "ifMatch" | "literal"> = {}): Promise<Committed> {
    return this.write({ Patch: { path, json: stringify(patch) } }, only(options, ["ifMatch", "literal"]));
  }

  /** Adds an object under a new name, and gives its path. Deleting its `owner`, another entry, deletes it too. */
  async add(path: string, value: object, options: { owner?: string; literal?: boolean } = {}): Promise<string> {
    const { owner, literal } = only(options, ["owner", "literal"]);
    return (await this.write({ Add: { path, json: stringify(value), owner } }, { literal })).added[0] as string;
  }

  /** Deletes `path` and all beneath it. */
  async remove(path: string, options: Pick<WriteOptions, "ifMatch" | "force"> = {}): Promise<Committed> {
    return this.write({ Remove: { path } }, only(options, ["ifMatch", "force"]));
  }

  /** Makes `path` point at an entry, for as long as that exists. */
  async link(path: string, entry: string): Promise<Committed> {
    return this.commit(new Batch().link(path, entry));
  }

  /** Writes a text, in which edits from several machines all survive. `base` is the string that the edit began from. */
  async putText(path: string, text: string, options: { base?: string } = {}): Promise<Committed> {
    return this.commit(new Batch().putText(path, text, options));
  }

  /** Replaces `remove` code points of a text, from the index `at` on, by `insert`. It counts as `[...text]` does. */
  async splice(path: string, at: number, remove: number, insert = ""): Promise<Committed> {
    return this.commit(new Batch().splice(path, at, remove, insert));
  }

  /** Adds to a counter, in which increments from several machines all count. */
  async increment(path: string, by: number | bigint = 1): Promise<Committed> {
    return this.commit(new Batch().increment(path, by));
  }

  /** Writes all of a batch, or nothing. */
  async commit(batch: Batch, options: Pick<WriteOptions, "force" | "literal"> = {}): Promise<Committed> {
    if (!(batch instanceof Batch)) throw new InvalidError("this takes a batch, such as new Batch().put(path, value)");
    return this.write({ Lines: batch.lines.join("\n") }, only(options, ["force", "literal"]));
  }
}
