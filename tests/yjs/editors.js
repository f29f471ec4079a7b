// Two editors on real Yjs, each connected to a service of its own. They type at random, and print the text that they end with.
//
// Usage: node editors.js SEED URL TOKEN URL TOKEN

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as prng from "lib0/prng";
import * as Y from "yjs";

const PATH = "/note";
const ROUNDS = 12;
const PATIENCE_MS = 60_000;

class Editor {
  doc = new Y.Doc();
  text = this.doc.getText("text");
  /** The updates that are on their way, one after another. */
  sending = Promise.resolve();

  /** @param {string} url @param {string} token */
  constructor(url, token) {
    this.url = url;
    this.headers = { Authorization: `Bearer ${token}` };
    this.doc.on("update", (update, origin) => origin !== this && this.connection && this.send(update));
  }

  /** @param {string} route @param {RequestInit} options */
  async request(route, options = {}) {
    const response = await fetch(this.url + route, { ...options, headers: this.headers });
    assert(response.ok, response.ok ? "" : await response.text());
    return response;
  }

  /** @param {Uint8Array} body */
  send(body) {
    this.sending = this.sending.then(() => this.request(`/v1/yjs${PATH}?id=${this.id}`, { method: "POST", body }));
  }

  /** Exchanges what either side lacks, and then follows the text. */
  async connect() {
    const connection = new AbortController();
    const query = new URLSearchParams({ follow: "", state_vector: Buffer.from(Y.encodeStateVector(this.doc)).toString("base64") });
    const events = eventsOf(await this.request(`/v1/yjs${PATH}?${query}`, { signal: connection.signal }));
    const { id, update, state_vector } = (await events.next()).value;
    this.take(update);
    Object.assign(this, { id, connection });
    this.send(Y.encodeStateAsUpdate(this.doc, Buffer.from(state_vector, "base64")));
    this.follow(events).catch((error) => assert(connection.signal.aborted, error));
  }

  /** @param {AsyncIterable<{update: string}>} events */
  async follow(events) {
    for await (const { update } of events) this.take(update);
  }

  /** @param {string} update */
  take(update) {
    Y.applyUpdate(this.doc, Buffer.from(update, "base64"), this);
  }

  async disconnect() {
    this.connection.abort();
    this.connection = null;
    await this.sending;
  }

  /** Makes one edit, between whole code points. @param {prng.PRNG} random */
  type(random) {
    const letters = [...this.text.toString()];
    const at = prng.uint32(random, 0, letters.length);
    const start = letters.slice(0, at).join("").length;
    const length = letters.slice(at, at + 2).join("").length;
    const choice = prng.uint32(random, 0, 5);
    if (choice === 0) this.text.delete(start, length);
    else if (choice === 1) this.text.format(start, length, { bold: prng.bool(random) || null });
    else this.text.insert(start, prng.oneOf(random, ["word ", "é", "👩‍🔬", "葉\n", "e\u0301"]));
  }
}

/** The data of each server-sent event. @param {Response} response */
async function* eventsOf(response) {
  let rest = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice("data: ".length)));
  }
}

/** Waits until both editors and both services have one text, and returns it. @param {Editor[]} editors */
async function agreed(editors) {
  await Promise.all(editors.map((editor) => editor.sending));
  for (const started = Date.now(); ; await sleep(100)) {
    const stored = await Promise.all(editors.map(async (editor) => (await editor.request(`/v1/data${PATH}`)).json()));
    const texts = new Set([...stored, ...editors.map((editor) => editor.text.toString())]);
    if (texts.size === 1) return stored[0];
    assert(Date.now() - started < PATIENCE_MS, `they never agree: ${JSON.stringify([...texts])}`);
  }
}

const [seed, ...services] = process.argv.slice(2);
console.error(`seed ${seed}`);
const random = prng.create(Number(seed));
const editors = [new Editor(services[0], services[1]), new Editor(services[2], services[3])];
await Promise.all(editors.map((editor) => editor.connect()));
for (let round = 0; round < ROUNDS; round++) {
  const away = prng.oneOf(random, editors);
  await away.disconnect();
  for (let edits = 0; edits < 20; edits++) prng.oneOf(random, editors).type(random);
  const splice = { op: "splice", path: PATH, at: 0, value: `😀${round} ` };
  await prng.oneOf(random, editors).request("/v1/batch", { method: "POST", body: JSON.stringify(splice) });
  await away.connect();
  if (round % 4 === 3) await agreed(editors);
}
console.log(JSON.stringify(await agreed(editors)));
await Promise.all(editors.map((editor) => editor.disconnect()));
