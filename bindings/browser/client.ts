// A page's view of a store.

import { orIfAbsent, withoutRepeats } from "../common/answers.js";
import { InvalidError } from "../common/errors.js";
import { parse, stringify } from "../common/json.js";
import { COUNT_OPTIONS, LIST_OPTIONS, filtersOf, only, orderOf } from "../common/options.js";
import type { CountOptions, ListOptions, PageOptions, ReadOptions, WatchOptions, WriteOptions } from "../common/options.js";
import type * as types from "../common/types.js";
import { type Write, Writer } from "../common/writer.js";
import { keepFresh, watch } from "./live.js";
import { type Query, Service, route } from "./service.js";

export interface ConnectOptions {
  /** From `leaflog token add`. */
  token: string;
  /** Is told if a read may be out of date, or a write is queued. The default logs each warning once. */
  onWarning?: (message: string) => void;
}

const logWarning = withoutRepeats((message) => console.warn(`Leaflog: ${message}`));

/** A client of the service at `url`, such as "http://127.0.0.1:7171". It makes no request until it is used. */
export function connect(url: string, options: ConnectOptions): Client {
  const { token, onWarning = logWarning } = only(options, ["token", "onWarning"]);
  return new Client(new Service(url, token), onWarning);
}

function conditionsOf({ ifMatch, ifAbsent }: WriteOptions): Record<string, string> {
  return { ...(ifMatch !== undefined && { "If-Match": `"${ifMatch}"` }), ...(ifAbsent && { "If-None-Match": "*" }) };
}

/** A page's view of a store, from `connect`. */
export class Client extends Writer {
  /** Whether everything that any machine had announced was here at the last read. */
  complete = true;
  /** @internal */
  readonly service: Service;
  readonly #warn: (message: string) => void;

  /** @internal */
  constructor(service: Service, warn: (message: string) => void) {
    super();
    this.service = service;
    this.#warn = warn;
  }

  async #request(path: string, query?: Query, init?: RequestInit): Promise<{ headers: Headers; body: Blob }> {
    const answer = await this.service.request(path, query, init);
    const complete = answer.headers.get("Leaflog-Complete");
    if (complete) this.complete = complete === "true";
    if (complete === "false") this.#warn("the store is not complete here, so this may be out of date");
    for (const field of answer.headers.get("Leaflog-Unknown-Fields")?.split(",") ?? []) {
      this.#warn(`no child has the field ${JSON.stringify(decodeURIComponent(field))}`);
    }
    return answer;
  }

  async #json<T>(path: string, query?: Query, init?: RequestInit): Promise<T> {
    return parse(await (await this.#request(path, query, init)).body.text());
  }

  async #commit<T>(method: string, path: string, query: Query, body: BodyInit | null, options: WriteOptions): Promise<T> {
    const answer = await this.#json<T & { queued?: string }>(path, query, { method, body, headers: conditionsOf(options) });
    if (answer.queued) this.#warn(`the write is safe, but queued on this machine: ${answer.queued}`);
    return answer;
  }

  protected override write(write: Write, options: WriteOptions): Promise<types.Committed> {
    return this.inTurn(() => this.#send(write, options));
  }

  async #send(write: Write, options: WriteOptions): Promise<types.Committed> {
    const flags = { force: options.force, literal: options.literal };
    if ("Put" in write) return this.#commit("PUT", route("data", write.Put.path), flags, write.Put.json, options);
    if ("Patch" in write) return this.#commit("PATCH", route("data", write.Patch.path), flags, write.Patch.json, options);
    if ("Remove" in write) return this.#commit("DELETE", route("data", write.Remove.path), flags, null, options);
    if ("Lines" in write) return this.#commit("POST", "/v1/batch", flags, write.Lines, options);
    const { path, json, owner } = write.Add;
    return this.#commit("POST", route("data", path), { ...flags, owner }, json, options);
  }

  /** The value at `path`, or `undefined` if there is none. It fails with `PendingError` if one may be on its way. */
  async get<T = types.Json>(path: string, options: ReadOptions = {}): Promise<T | undefined> {
    return orIfAbsent(this.#json<T>(route("data", path), { ...only(options, ["at"]) }), undefined);
  }

  /** The tag of the value at `path`, for `ifMatch`. Read the tag first, and the value second. */
  async etag(path: string): Promise<string> {
    return ((await this.#request(route("data", path))).headers.get("ETag") as string).slice(1, -1);
  }

  /** The children of `path`, each with its key, path and value. */
  async list<T = types.Json>(path: string, options: ListOptions = {}): Promise<types.Child<T>[]> {
    const { at, prefix, after, before, reverse, limit, cursor, values = true, fields } = only(options, LIST_OPTIONS);
    const single = { at, prefix, after, before, reverse, limit, cursor, values: values && !fields, fields: fields && stringify(fields) };
    const order = orderOf(options).map(({ field, descends }) => [descends ? "order_by_desc" : "order_by", field]);
    const query = [...Object.entries(single), ...filtersOf(options).map((filter) => ["where", filter]), ...order];
    return orIfAbsent(this.#json<types.Child<T>[]>(route("list", path), query as Query), []);
  }

  /** How many children `list` would give. */
  async count(path: string, options: CountOptions = {}): Promise<number> {
    const { at, prefix } = only(options, COUNT_OPTIONS);
    const query = [...Object.entries({ at, prefix, count: true }), ...filtersOf(options).map((filter) => ["where", filter])];
    return orIfAbsent(this.#json<number>(route("list", path), query as Query), 0);
  }

  /** The rows of a query on the tables that the token reaches. `leaflog table add` makes one. */
  async sql<Row = Record<string, types.Json>>(sql: string, params: types.SqlParameters = []): Promise<Row[]> {
    return this.#json("/v1/sql", {}, { method: "POST", body: stringify({ sql, params }) });
  }

  /**
   * A live query. It calls `read` at once, and again whenever something at or beneath `path` changes, and gives each result to `show`.
   * `onError` hears of each failure, such as a service that has stopped; the next result says that it is over.
   *
   * @returns A function that ends it.
   */
  live<T>(path: string, read: () => Promise<T>, show: (result: T) => void, onError?: (error: Error) => void): () => void {
    const stopped = new AbortController();
    const refresh = async () => {
      const result = await read();
      if (!stopped.signal.aborted) show(result);
    };
    void keepFresh(this.service, path, stopped.signal, refresh, onError ?? ((error) => this.#warn(error.message)));
    return () => stopped.abort();
  }

  /** A snapshot of `path`, and then each change. Be ready for a new snapshot at any time. It warns while the service is away. */
  watch<T = types.Json>(path: string, options: WatchOptions = {}): AsyncGenerator<types.WatchEvent<T>> {
    const { since, signal = new AbortController().signal } = only(options, ["since", "signal"]);
    return watch(this.service, path, since, signal, (error) => this.#warn(error.message));
  }

  /** Stores a file, such as one that the user has chosen. Writes that are called meanwhile do not wait for it. */
  async putFile(
    path: string,
    content: Blob | BufferSource | string,
    options: Pick<WriteOptions, "ifMatch" | "ifAbsent" | "force"> = {},
  ): Promise<types.FileInfo> {
    const isBytes = content instanceof Blob || content instanceof ArrayBuffer || ArrayBuffer.isView(content);
    // Anything else would be stored as "[object Object]".
    if (!isBytes && typeof content !== "string") throw new InvalidError("a file's content is a Blob, bytes or a string");
    const { force } = only(options, ["ifMatch", "ifAbsent", "force"]);
    return this.#commit("PUT", route("files", path), { force }, new Blob([content]), options);
  }

  /** The bytes of a stored file. Their type is always application/octet-stream, so that no browser runs them as a page. */
  async getFile(path: string, options: ReadOptions = {}): Promise<Blob> {
    return (await this.#request(route("files", path), { ...only(options, ["at"]) })).body;
  }

  /** An address for the `src` of an `<img>` that shows a stored file. Give it to `URL.revokeObjectURL` once it has loaded. */
  async imageUrl(path: string): Promise<string> {
    const file = await this.getFile(path);
    if (!/\.svg$/i.test(path)) return URL.createObjectURL(file);
    // A drawing needs its type. Opened in a tab, a `blob:` of that type could run its scripts as this page, and `data:` cannot.
    return `data:image/svg+xml,${encodeURIComponent(await file.text())}`;
  }

  /** The writes at and beneath `path`, newest first. */
  async history(path: string, options: PageOptions = {}): Promise<types.Revision[]> {
    return this.#json(route("history", path), { ...only(options, ["limit", "after"]) });
  }

  /** The writes at and beneath `path` that lost to a concurrent one, until they are settled. */
  async conflicts(path: string): Promise<types.Conflict[]> {
    return this.#json(route("conflicts", path));
  }

  /** Settles the conflicts at and beneath `path`. It writes `merged`, or without that accepts the winners. */
  async resolve(path: string, merged?: unknown): Promise<types.Resolved> {
    const body = merged === undefined ? null : stringify(merged);
    return this.inTurn(() => this.#commit("POST", route("resolve", path), {}, body, {}));
  }

  /** A new key that sorts between two others, for an ordered list. */
  async sortKey(between: { after?: string; before?: string } = {}): Promise<string> {
    return this.#json("/v1/sort-key", only(between, ["after", "before"]));
  }
}
