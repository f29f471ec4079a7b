// Stored files as Node's streams.

import { Readable, Writable } from "node:stream";

import { InvalidError } from "../common/errors.js";
import type { FileInfo } from "../common/types.js";
import type { Task } from "./requests.js";

/** The most that is copied for the addon at once. */
const CHUNK_BYTES = 256 << 10;

/** What a file can be made of. */
export type Content = string | ArrayBufferView | ArrayBuffer | Blob | AsyncIterable<Uint8Array | string>;

export function sourceOf(content: Content): Uint8Array | Readable {
  if (typeof content === "string") return Buffer.from(content);
  if (content instanceof ArrayBuffer) return new Uint8Array(content);
  if (ArrayBuffer.isView(content)) return new Uint8Array(content.buffer, content.byteOffset, content.byteLength);
  const chunks = content instanceof Blob ? content.stream() : content;
  if (!(Symbol.asyncIterator in Object(chunks))) throw new InvalidError("a file's content is bytes, a string, a Blob or a stream");
  // A stream of bytes fails properly on a chunk that is something else.
  return Readable.from(chunks as AsyncIterable<unknown>, { objectMode: false });
}

export function download(task: Task<unknown>): Readable {
  return new Readable({
    read() {
      task.read().then((chunk) => this.push(chunk), (error) => this.destroy(error));
    },
    destroy(error, done) {
      task.cancel();
      done(error);
    },
  });
}

/** The file takes its place in the tree just before "finish". If the stream is destroyed before it has ended, nothing is stored. */
export class Upload extends Writable {
  info: FileInfo | undefined;

  /** `inTurn` runs the last step in order with the database's other writes. */
  constructor(
    private readonly task: Task<FileInfo>,
    private readonly inTurn: (work: () => Promise<void>) => Promise<void>,
  ) {
    super({ highWaterMark: CHUNK_BYTES });
  }

  async #send(chunks: Buffer[]): Promise<void> {
    const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      await this.task.write(bytes.subarray(start, start + CHUNK_BYTES));
    }
  }

  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    this.#send(chunks.map(({ chunk }) => chunk)).then(() => done(), done);
  }

  override _final(done: (error?: Error) => void): void {
    this.inTurn(async () => {
      await this.task.write(new Uint8Array());
      this.info = await this.task.finish();
    }).then(() => done(), done);
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.task.cancel();
    done(error);
  }
}
