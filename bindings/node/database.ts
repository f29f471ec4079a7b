// One machine's view of a store.

import { setMaxListeners } from "node:events";
import type { Readable, Writable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { setImmediate } from "node:timers/promises";

import { orIfAbsent } from "../common/answers.js";
import { RefusedError } from "../common/errors.js";
import { parse, stringify } from "../common/json.js";
import { COUNT_OPTIONS, LIST_OPTIONS, filtersOf, only, orderOf } from "../common/options.js";
import type { CountOptions, ListOptions, PageOptions, ReadOptions, WatchOptions, WriteOptions } from "../common/options.js";
import type * as types from "../common/types.js";
import { type Write, Writer } from "../common/writer.js";
import { Group } from "./group.js";
import { type Requests, guardsOf, seconds } from "./requests.js";
import { type Content, Upload, download, sourceOf } from "./streams.js";
import { Watch } from "./watch.js";

type FileOptions = Pick<WriteOptions, "ifMatch" | "ifAbsent" | "force">;

/** A time limit in milliseconds, and a signal that cancels the call. */
interface Limits {
  timeout?: number;
  signal?: AbortSignal;
}

/**
 * A small value is read at once, from memory. After so many bytes of such reads the event loop gets a turn, so that a loop of
 * them starves nothing. Each read counts for some more.
 */
const BYTES_PER_TURN = 256 << 10;
const BYTES_PER_READ = 512;

/** Closes the databases that are still open when the process ends, so that their last writes are announced. */
const AT_EXIT = new Set<() => void>();
process.on("exit", () => AT_EXIT.forEach((close) => close()));

/** One machine's view of a store, from `open`. */
export class Database extends Writer {
  readonly #requests: Requests;
  readonly #closing = new AbortController();
  readonly #uploads = new Set<Upload>();
  readonly #closeAtExit = () => void this.#requests.handle.closeNow();
  #closed: Promise<void> | undefined;
  /** The last in the line of writes, if that is a group. */
  #group: Group | undefined;
  #bytesThisTurn = 0;
  #nextTurn: Promise<void> | undefined;

  /** @internal */
  constructor(requests: Requests) {
    super();
    this.#requests = requests;
    setMaxListeners(0, this.#closing.signal);
    AT_EXIT.add(this.#closeAtExit);
  }

  /** Ends watches, waits for writes, tells the other machines of them, and lets go of the store. A file whose stream has not ended fails. */
  close(): Promise<void> {
    this.#closing.abort();
    for (const upload of this.#uploads) {
      if (!upload.writableEnded) upload.destroy(new RefusedError("the store has been closed before all of the file was written"));
    }
    this.#closed ??= this.#storeEndedUploads().then(() =>
      this.inTurn(async () => {
        const answer = await this.#requests.handle.close();
        AT_EXIT.delete(this.#closeAtExit);
        this.#requests.valueIn(answer);
      }),
    );
    return this.#closed;
  }

  /** Waits for the files that have been given whole. */
  #storeEndedUploads(): Promise<unknown> {
    const ended = [...this.#uploads].filter((upload) => upload.writableEnded);
    return Promise.all(ended.map((upload) => new Promise((resume) => upload.once("close", resume))));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected override inTurn<T>(work: () => Promise<T>): Promise<T> {
    // A later write must not join a group that is ahead of this work.
    this.#group = undefined;
    return super.inTurn(work);
  }

  protected override write(change: Write, options: WriteOptions): Promise<types.Committed> {
    const write = stringify({ change, options: guardsOf(options) });
    if (!this.#group?.isOpen) this.#group = new Group((begin) => this.inTurn(() => this.#requests.run("commit_each", begin())));
    return this.#group.add(write);
  }

  /** The value at `path`, or `undefined` if there is none. It fails with `PendingError` if one may be on its way. */
  async get<T = types.Json>(path: string, options?: ReadOptions): Promise<T | undefined> {
    while (this.#bytesThisTurn > BYTES_PER_TURN) await this.#awaitTurn();
    const text = options === undefined && typeof path === "string" ? this.#requests.handle.glance(path) : null;
    if (text === null) return orIfAbsent(this.#requests.run<T>("get", { path, ...only(options ?? {}, ["at"]) }), undefined);
    this.#bytesThisTurn += BYTES_PER_READ + text.length;
    return text ? parse(text) : undefined;
  }

  #awaitTurn(): Promise<void> {
    return (this.#nextTurn ??= setImmediate().then(() => {
      this.#bytesThisTurn = 0;
      this.#nextTurn = undefined;
    }));
  }

  /** The tag of the value at `path`, for `ifMatch`. Read the tag first, and the value second. */
  etag(path: string): Promise<string> {
    return this.#requests.run("etag", { path });
  }

  /** The children of `path`, each with its key, path and value. */
  async list<T = types.Json>(path: string, options: ListOptions = {}): Promise<types.Child<T>[]> {
    const { at, prefix, after, before, reverse, limit, cursor, values = true, fields } = only(options, LIST_OPTIONS);
    const order = orderOf(options).map(({ field, descends }) => (descends ? { Descending: field } : { Ascending: field }));
    const selection = { at, prefix, after, before, reverse, limit, cursor, values, fields, order, filters: filtersOf(options) };
    return orIfAbsent(this.#requests.run<types.Child<T>[]>("list", { path, ...selection }), []);
  }

  /** How many children `list` would give. */
  async count(path: string, options: CountOptions = {}): Promise<number> {
    const { at, prefix } = only(options, COUNT_OPTIONS);
    return orIfAbsent(this.#requests.run<number>("count", { path, at, prefix, filters: filtersOf(options) }), 0);
  }

  /** The paths of the links to an entry, and of the entries that it owns. */
  refs(entry: string): Promise<string[]> {
    return this.#requests.run("refs", { path: entry });
  }

  /** Follows `path`, until the loop is left, the signal is aborted or the database is closed. */
  watch<T = types.Json>(path: string, options: WatchOptions = {}): Watch<T> {
    const { since, signal } = only(options, ["since", "signal"]);
    return new Watch(this.#requests.start("watch", { path, since }), [this.#closing.signal, ...(signal ? [signal] : [])]);
  }

  /** The bytes of a stored file, from the index `start` on. */
  createReadStream(path: string, options: ReadOptions & { start?: number } = {}): Readable {
    return download(this.#requests.start("read_file", { path, ...only(options, ["at", "start"]) }));
  }

  /** Stores a file. It replaces the old one only once the stream has ended without an error. */
  createWriteStream(path: string, options: FileOptions = {}): Writable {
    const guards = guardsOf(only(options, ["ifMatch", "ifAbsent", "force"]));
    const upload = new Upload(this.#requests.start("write_file", { path, options: guards }), (work) => this.inTurn(work));
    this.#uploads.add(upload.once("close", () => this.#uploads.delete(upload)));
    return upload;
  }

  /** All the bytes of a stored file. */
  async getFile(path: string, options: ReadOptions = {}): Promise<Buffer> {
    return Buffer.concat(await this.createReadStream(path, options).toArray());
  }

  /**
   * Stores bytes, a string as UTF-8, or what a stream gives. Writes that are called meanwhile do not wait for it.
   * As with `fs.writeFile`, leave the bytes unchanged until it is done.
   */
  async putFile(path: string, content: Content, options: FileOptions = {}): Promise<types.FileInfo> {
    const source = sourceOf(content);
    const upload = this.createWriteStream(path, options) as Upload;
    await (source instanceof Uint8Array ? finished(upload.end(source)) : pipeline(source, upload));
    return upload.info as types.FileInfo;
  }

  /** The size and hash of a stored file. Its bytes need not have arrived. */
  async fileInfo(path: string, options: ReadOptions = {}): Promise<types.FileInfo> {
    return this.#requests.run("file_info", { path, ...only(options, ["at"]) });
  }

  /** Keeps the children of `path` as a table on this machine, and says whether that was news. */
  async addTable(name: string, path: string, options: Partial<Omit<types.Table, "name" | "path">> = {}): Promise<boolean> {
    const table = { name, path, ...only(options, ["columns", "indexes", "search"]) };
    return this.inTurn(() => this.#requests.run("add_table", table));
  }

  /** The tables of this machine. */
  tables(): Promise<types.Table[]> {
    return this.#requests.run("tables");
  }

  /** Removes a table, and leaves the tree as it is. */
  async removeTable(name: string): Promise<void> {
    await this.inTurn(() => this.#requests.run("remove_table", { name }));
  }

  /** The rows of a query on the tables. */
  async sql<Row = Record<string, types.Json>>(sql: string, params: types.SqlParameters = [], limits: Limits = {}): Promise<Row[]> {
    const { timeout, signal } = only(limits, ["timeout", "signal"]);
    return this.#requests.runUntil(signal, "sql", { sql, params, timeout: seconds(timeout) });
  }

  /** The writes at and beneath `path`, newest first. */
  async history(path: string, options: PageOptions = {}): Promise<types.Revision[]> {
    return this.#requests.run("history", { path, ...only(options, ["limit", "after"]) });
  }

  /** What has been removed at and beneath `path`, newest first. */
  async deleted(path = "/", options: PageOptions = {}): Promise<types.Deleted[]> {
    return this.#requests.run("deleted", { path, ...only(options, ["limit", "after"]) });
  }

  /** Brings back the state `at` an earlier time, as a new write. */
  async restore(path: string, at: string, options: { force?: boolean; dryRun?: boolean } = {}): Promise<types.Restored> {
    const { force, dryRun } = only(options, ["force", "dryRun"]);
    return this.inTurn(() => this.#requests.run("restore", { path, at, force, dry_run: dryRun }));
  }

  /** Reverses one write, and leaves later changes alone. */
  async undo(version: string, options: { dryRun?: boolean } = {}): Promise<types.Restored> {
    const { dryRun } = only(options, ["dryRun"]);
    return this.inTurn(() => this.#requests.run("undo", { version, dry_run: dryRun }));
  }

  /** The writes that lost to a concurrent one, until they are settled. */
  conflicts(path = "/"): Promise<types.Conflict[]> {
    return this.#requests.run("conflicts", { path });
  }

  /** Settles the conflicts at and beneath `path`. It writes `merged`, or without that accepts the winners. */
  async resolve(path: string, merged?: unknown, options: { force?: boolean } = {}): Promise<types.Resolved> {
    const fields = { path, json: merged === undefined ? null : stringify(merged), options: only(options, ["force"]) };
    return this.inTurn(() => this.#requests.run("resolve", fields));
  }

  /** What has arrived, what has not, and who holds this machine's writes. */
  status(): Promise<types.Status> {
    return this.#requests.run("status");
  }

  /** Reads what has arrived and tells the other machines, now. That otherwise happens in the background. */
  sync(): Promise<types.Status> {
    return this.inTurn(() => this.#requests.run("sync"));
  }

  /**
   * Waits until so many other computers, and these peers, hold every write that has been called so far. With neither, it waits
   * until this machine is complete. At its timeout it fails with `PendingError`.
   */
  async wait(options: { copies?: number; peers?: string[] } & Limits = {}): Promise<types.Holder[]> {
    const { copies, peers = [], timeout, signal } = only(options, ["copies", "peers", "timeout", "signal"]);
    await Promise.all([this.#storeEndedUploads(), this.inTurn(async () => undefined)]);
    return this.#requests.runUntil(signal, "wait", { copies, peers, timeout: seconds(timeout) });
  }

  /** Admits the machine whose status shows this code to an encrypted store, and says whether that was news. */
  approve(machineCode: string): Promise<boolean> {
    return this.#requests.run("approve", { code: machineCode });
  }
}
