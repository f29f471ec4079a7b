// Stores and services for the tests. They use the installed package, and the `leaflog` program on the PATH.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { open } from "leaflog";
import { connect } from "leaflog/browser";

/** Only a failing test waits this long. */
export const PATIENCE_MS = 60_000;

export async function eventually(ask) {
  for (const started = Date.now(); ; await sleep(20)) {
    const answer = await ask();
    if (answer) return answer;
    assert(Date.now() - started < PATIENCE_MS, `gave up waiting for ${ask}`);
  }
}

/** One folder, as if the sync tool were instant, and a home for each machine. It is cleared away after `context`'s test. */
export class World {
  root = mkdtempSync(join(tmpdir(), "leaflog-"));
  folder = join(this.root, "folder é");
  warnings = [];
  #endings = [];

  constructor(context) {
    context.after(async () => {
      for (const end of this.#endings.reverse()) await end();
      rmSync(this.root, { recursive: true });
    });
  }

  atEnd(end) {
    this.#endings.push(end);
  }

  home(name) {
    return join(this.root, `home-${name}`);
  }

  async open(name, options = {}) {
    const db = await open(this.folder, { home: this.home(name), name, onWarning: (text) => this.warnings.push(text), ...options });
    this.atEnd(() => db.close());
    return db;
  }

  async command(name, ...words) {
    return (await promisify(execFile)("leaflog", ["--home", this.home(name), ...words])).stdout.trim();
  }

  /** Starts a service, and gives its address and a function that stops it. */
  async serve(name, address = "127.0.0.1:0") {
    await this.command(name, "init", this.folder, "--name", name);
    const service = spawn("leaflog", ["--home", this.home(name), "run", "--http", address], { stdio: "ignore" });
    const ended = once(service, "exit");
    const stop = () => (service.kill("SIGINT"), ended);
    this.atEnd(stop);
    const url = await eventually(async () => JSON.parse(await this.command(name, "status", "--json")).service.http);
    return { url, stop, restart: () => this.serve(name, new URL(url).host) };
  }

  /** A browser's client, with a token that `options` of `token add` describe. */
  async connect(name, url, ...options) {
    const token = await this.command(name, "token", "add", `token ${options}`, ...options);
    return connect(url, { token, onWarning: (text) => this.warnings.push(text) });
  }
}

const WAYS = {
  alone: (world) => world.open("laptop"),
  "through the service": (world) => world.serve("laptop").then(() => world.open("laptop")),
  "as a page": async (world) => world.connect("laptop", (await world.serve("laptop")).url, "--path", "/"),
};

function testIn(ways, name, body) {
  for (const way of ways) {
    test(`${name}, ${way}`, async (context) => {
      const world = new World(context);
      await body(await WAYS[way](world), world);
    });
  }
}

/** Runs a test on the machine `laptop`, in each of the two ways in which Node reaches a store. */
export const testNode = (name, body) => testIn(["alone", "through the service"], name, body);

/** The same, and also with the browser's client. */
export const testAll = (name, body) => testIn(Object.keys(WAYS), name, body);
