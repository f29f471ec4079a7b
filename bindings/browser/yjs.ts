// Connects a Yjs document to a text, so that any editor that has a Yjs binding can edit it.

import * as Y from "yjs";

import { ConditionError, NotFoundError } from "../common/errors.js";
import { only } from "../common/options.js";
import type { Client } from "./client.js";
import { eventsOf } from "./events.js";
import { type Service, mayPass, pause, route } from "./service.js";

/**
 * "saved" says that every edit is durable on this computer. While it is "offline", edits stay in the page, and are sent later.
 * "failed" is final: the text has been removed, or the token does not allow this.
 */
export type TextStatus = "connecting" | "saving" | "saved" | "offline" | "failed";

export interface TextOptions {
  /** The document to connect. The default is a new one. */
  doc?: Y.Doc;
  /** Starts an empty text if nothing is at the path. */
  create?: boolean;
  /** The provider's `id` from when `doc` was last connected, if the app has kept the document. */
  id?: string;
  /** Is told of each new status. With "offline" and "failed" it gets the cause. */
  onStatus?: (status: TextStatus, error?: Error) => void;
}

const toBytes = (base64: string) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const toBase64 = (bytes: Uint8Array) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

export class TextProvider {
  readonly doc: Y.Doc;
  /** What an editor is bound to. */
  readonly text: Y.Text;
  /** Tells this text from others that were or will be at its path. It is known once the provider has connected. */
  id: string | undefined;
  status: TextStatus = "connecting";
  /** Whether the document has edits that the service has not confirmed. Warn before the page is left while it has. */
  hasUnsavedEdits: boolean;

  readonly #service: Service;
  readonly #path: string;
  readonly #options: TextOptions;
  readonly #stopped = new AbortController();
  /** The present connection, once it has said what the service has. */
  #connection: AbortController | undefined;
  /** The updates that are still to be sent over that connection. */
  #unsent: Uint8Array[] = [];
  #isSending = false;
  #waiters: { resolve: () => void; reject: (error?: Error) => void }[] = [];
  #failure: Error | undefined;

  constructor(client: Client, path: string, options: TextOptions = {}) {
    this.#options = only(options, ["doc", "create", "id", "onStatus"]);
    this.#service = client.service;
    this.#path = path;
    this.id = options.id;
    this.doc = options.doc ?? new Y.Doc();
    this.text = this.doc.getText("text");
    this.hasUnsavedEdits = this.doc.store.clients.size > 0;
    this.doc.on("update", this.#takeEdit);
    // The first status must not come before the caller has the provider.
    queueMicrotask(() => void this.#stayConnected());
  }

  /** Is fulfilled once the document has the text, and the service has every edit. It is rejected if that will never be. */
  saved(): Promise<void> {
    if (this.#failure) return Promise.reject(this.#failure);
    if (this.status === "saved") return Promise.resolve();
    return new Promise((resolve, reject) => this.#waiters.push({ resolve, reject }));
  }

  /** Disconnects once every edit is saved, however long the service is away. */
  async close(): Promise<void> {
    while (this.hasUnsavedEdits) await this.saved();
    this.destroy();
  }

  /** Disconnects at once. Edits that are not saved stay only in `doc`. */
  destroy(): void {
    this.#stop(new Error("the provider has been closed"));
  }

  #stop(why: Error): void {
    this.#failure ??= why;
    this.#stopped.abort();
    this.doc.off("update", this.#takeEdit);
    this.#waiters.splice(0).forEach(({ reject }) => reject(why));
  }

  #show(status: TextStatus, error?: Error): void {
    if (status === this.status || this.#stopped.signal.aborted) return;
    this.status = status;
    if (status === "saved") this.#waiters.splice(0).forEach(({ resolve }) => resolve());
    if (status === "failed") this.#stop(error as Error);
    this.#options.onStatus?.(status, error);
  }

  readonly #takeEdit = (update: Uint8Array, origin: unknown): void => {
    if (origin === this) return;
    this.hasUnsavedEdits = true;
    if (!this.#connection) return;
    this.#unsent.push(update);
    void this.#send();
  };

  /** Sends updates one request at a time. After a failure it drops the connection, and the next one sends all that is lacking. */
  async #send(): Promise<void> {
    const connection = this.#connection;
    if (this.#isSending || !connection) return;
    if (this.#unsent.length === 0) {
      this.hasUnsavedEdits = false;
      return this.#show("saved");
    }
    this.#isSending = true;
    this.#show("saving");
    const body = Y.mergeUpdates(this.#unsent.splice(0)) as Uint8Array<ArrayBuffer>;
    const init = { method: "POST", body, signal: connection.signal };
    await this.#service.request(route("yjs", this.#path), { id: this.id }, init).catch((error) => {
      if (this.#connection === connection) this.#connection = undefined;
      connection.abort(error);
    });
    this.#isSending = false;
    return this.#send();
  }

  async #stayConnected(): Promise<void> {
    const stopped = this.#stopped.signal;
    while (!stopped.aborted) {
      const connection = new AbortController();
      stopped.addEventListener("abort", () => connection.abort(), { signal: connection.signal });
      const error = await this.#follow(connection).then(() => connection.signal.reason, (error) => error);
      this.#connection = undefined;
      connection.abort();
      // An update fails its condition if the text has gone, or lacks what the update builds on. The next connection shows which.
      this.#show(mayPass(error) || error instanceof ConditionError ? "offline" : "failed", error);
      await pause(stopped);
    }
  }

  async #follow(connection: AbortController): Promise<void> {
    const query = { follow: true, state_vector: toBase64(Y.encodeStateVector(this.doc)) };
    if (this.#options.create && this.id === undefined) await this.#createIfAbsent();
    for await (const { name, data } of eventsOf(this.#service, route("yjs", this.#path), query, connection.signal)) {
      const { id = this.id, update, state_vector } = JSON.parse(data);
      if (name === "gone" || id !== (this.id ?? id)) throw new NotFoundError(`the text at ${this.#path} has been removed or replaced`);
      this.id = id;
      Y.applyUpdate(this.doc, toBytes(update), this);
      if (name !== "sync") continue;
      this.#connection = connection;
      this.#unsent = this.hasUnsavedEdits ? [Y.encodeStateAsUpdate(this.doc, toBytes(state_vector))] : [];
      void this.#send();
    }
  }

  /** It looks first, since a path that is pending may have a text on its way, and a token that only reads cannot try a write. */
  async #createIfAbsent(): Promise<void> {
    try {
      await this.#service.request(route("data", this.#path));
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
      const init = { method: "PUT", body: "", headers: { "If-None-Match": "*" } };
      await this.#service.request(route("text", this.#path), {}, init).catch((error) => {
        if (!(error instanceof ConditionError)) throw error;
      });
    }
  }
}
