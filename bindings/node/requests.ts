// Sends requests to the addon, and turns its answers into values, warnings and errors.

import { errorOf } from "../common/answers.js";
import { RefusedError } from "../common/errors.js";
import { parse, stringify } from "../common/json.js";
import type { WriteOptions } from "../common/options.js";
import { Handle, type NativeTask } from "./native.js";

interface Answer<T> {
  value: T;
  error?: { kind: string; message: string };
  warnings: string[];
}

/** The options of a write, as a request spells them. */
export function guardsOf({ ifMatch, ifAbsent, force, literal }: WriteOptions): object {
  return { if_match: ifMatch, if_absent: ifAbsent, force, literal };
}

/** A number of milliseconds, as a request takes it. */
export function seconds(milliseconds: number | undefined): number | undefined {
  return milliseconds === undefined || milliseconds === Infinity ? undefined : milliseconds / 1000;
}

export class Requests {
  readonly handle = new Handle();

  constructor(readonly warn: (message: string) => void) {}

  /** The value in an answer. If that has an error instead, this throws it. */
  valueIn<T>(answer: string): T {
    const { value, error, warnings } = parse<Answer<T>>(answer);
    warnings.forEach((message) => this.warn(message));
    if (error) throw errorOf(error.kind, error.message);
    return value;
  }

  async run<T>(name: string, fields: object = {}): Promise<T> {
    return this.valueIn(await this.handle.run(stringify({ [name]: fields })));
  }

  /** Runs a request that `signal` can cancel. */
  async runUntil<T>(signal: AbortSignal | undefined, name: string, fields: object): Promise<T> {
    if (!signal) return this.run(name, fields);
    signal.throwIfAborted();
    const task = this.start<T>(name, fields);
    const cancel = () => task.cancel();
    signal.addEventListener("abort", cancel);
    try {
      return await task.finish();
    } catch (error) {
      throw signal.aborted ? signal.reason : error;
    } finally {
      signal.removeEventListener("abort", cancel);
    }
  }

  start<T>(name: string, fields: object): Task<T> {
    return new Task(this, this.handle.start(stringify({ [name]: fields })));
  }
}

/** A request that has a stream. Only one of its promises may be pending at a time. */
export class Task<T> {
  #answer: string | undefined;
  #wantsInput = false;

  constructor(
    private readonly requests: Requests,
    private readonly native: NativeTask,
  ) {}

  /** Its next output, or `null` once it has ended or wants input. */
  async read(): Promise<Buffer | null> {
    while (this.#answer === undefined && !this.#wantsInput) {
      const { output, warning, answer } = await this.native.next();
      if (output) return output;
      if (warning !== undefined) this.requests.warn(warning);
      this.#answer = answer;
      this.#wantsInput = warning === undefined && answer === undefined;
    }
    if (this.#answer !== undefined) this.requests.valueIn(this.#answer);
    return null;
  }

  /** Gives it more input, once it has room for that. No bytes at all end the input. */
  async write(chunk: Uint8Array): Promise<void> {
    await this.read();
    if (!this.#wantsInput) throw new RefusedError("this has ended already");
    this.#wantsInput = false;
    this.native.give(chunk);
  }

  /** Waits for the end of a request that has no more output and wants no more input, and gives its value. */
  async finish(): Promise<T> {
    await this.read();
    return this.requests.valueIn(this.#answer as string);
  }

  cancel(): void {
    this.native.cancel();
  }
}
