// The events of a path, as an async iterator.

import { StringDecoder } from "node:string_decoder";

import { parse } from "../common/json.js";
import type { Json, WatchEvent } from "../common/types.js";
import type { Task } from "./requests.js";

/** A snapshot of a path, and then each change. Be ready for a new snapshot at any time. */
export class Watch<T = Json> implements AsyncIterableIterator<WatchEvent<T>> {
  readonly #stopped = new AbortController();
  readonly #events: AsyncGenerator<WatchEvent<T>, undefined>;

  /** @internal It ends quietly once any of the `signals` is aborted. */
  constructor(task: Task<unknown>, signals: AbortSignal[]) {
    const stopped = this.#stopped;
    stopped.signal.addEventListener("abort", () => task.cancel());
    for (const signal of signals) {
      if (signal.aborted) stopped.abort();
      signal.addEventListener("abort", () => stopped.abort(), { signal: stopped.signal });
    }
    this.#events = this.#read(task);
  }

  async *#read(task: Task<unknown>): AsyncGenerator<WatchEvent<T>, undefined> {
    const decoder = new StringDecoder();
    let unfinished = "";
    try {
      for (let chunk = await task.read(); chunk; chunk = await task.read()) {
        const lines = decoder.write(chunk).split("\n");
        lines[0] = unfinished + lines[0];
        unfinished = lines.pop() as string;
        for (const line of lines) {
          if (this.#stopped.signal.aborted) return;
          yield parse(line);
        }
      }
    } catch (error) {
      if (!this.#stopped.signal.aborted) throw error;
    } finally {
      this.#stopped.abort();
    }
  }

  next(): Promise<IteratorResult<WatchEvent<T>, undefined>> {
    return this.#events.next();
  }

  /** Ends the watch, even while `next` waits. Leaving a `for await` loop calls this. */
  return(): Promise<IteratorResult<WatchEvent<T>, undefined>> {
    this.#stopped.abort();
    return this.#events.return(undefined);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
