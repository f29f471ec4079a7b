// What only the package for Node does.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, readdirSync, renameSync } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import * as leaflog from "leaflog";

import { PATIENCE_MS, World, eventually, testNode } from "./world.mjs";

const CONTENT = createHash("shake256", { outputLength: 3_000_000 }).update("content").digest();
const ENDLESS_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";

testNode("files are streams", async (db) => {
  const info = await db.putFile("/f", CONTENT);
  assert.deepEqual([info.size, info.sha256], [CONTENT.length, createHash("sha256").update(CONTENT).digest("hex")]);
  await pipeline(db.createReadStream("/f", { start: 5 }), db.createWriteStream("/copy"));
  assert((await db.getFile("/copy")).equals(CONTENT.subarray(5)));
  for (const content of [new Uint16Array(3).subarray(1), new ArrayBuffer(4), new Blob(["four"])]) {
    assert.equal((await db.putFile("/four", content)).size, 4);
  }
  await assert.rejects(db.putFile("/numbers", [1, 2]), leaflog.InvalidError);
  await assert.rejects(db.putFile("/numbers", Readable.from([1, 2])), TypeError);
  await db.putFile("/empty", "");
  assert.deepEqual([(await db.getFile("/empty")).length, (await db.fileInfo("/empty")).size], [0, 0]);
});

testNode("a stream that fails half way leaves the old file", async (db) => {
  await db.putFile("/f", "old");
  async function* failing() {
    yield CONTENT;
    throw new Error("the source has failed");
  }
  await assert.rejects(db.putFile("/f", failing()), /the source has failed/);
  await assert.rejects(db.putFile("/f", "new", { ifAbsent: true }), leaflog.ConditionError);
  assert.deepEqual([String(await db.getFile("/f")), (await db.history("/f")).length], ["old", 1]);
});

testNode("long calls hold up neither the event loop nor Node's own threads, and can be aborted", async (db, world) => {
  const stopped = new AbortController();
  const { signal } = stopped;
  const calls = [db.sql(ENDLESS_QUERY, [], { signal, timeout: 600_000 }), ...[1, 2, 3, 4, 5].map((copies) => db.wait({ copies, signal }))];
  await db.put("/a", 1);
  await stat(world.folder);
  stopped.abort();
  assert.deepEqual((await Promise.allSettled(calls)).map(({ reason }) => reason.name), calls.map(() => "AbortError"));
});

testNode("an endless loop of reads lets other work run", async (db) => {
  await db.put("/a", 1);
  let hasRun = false;
  setImmediate().then(() => (hasRun = true));
  for (let reads = 0; !hasRun; reads++) assert(reads < 10_000 && (await db.get("/a")) === 1);
});

testNode("closing waits for writes, and ends watches", async (db, world) => {
  const watch = db.watch("/nothing");
  await watch.next();
  const underWay = [watch.next(), db.put("/a", 1), db.putFile("/f", CONTENT), db.put("/a", 2)];
  db.createWriteStream("/ended").end("data");
  const stalled = assert.rejects(db.putFile("/stalled", new PassThrough()), /closed before all of the file/);
  await Promise.all([db.close(), stalled]);
  assert.equal((await Promise.all(underWay))[0].done, true);
  await assert.rejects(db.get("/a"), /closed/);
  const again = await world.open("laptop");
  assert.deepEqual([await again.get("/a"), (await again.fileInfo("/f")).size], [2, CONTENT.length]);
  assert.deepEqual(Object.keys(await again.get("/")), ["a", "ended", "f"]);
});

testNode("the past can be read, restored and undone, and tables managed", async (db) => {
  const { version: at } = await db.put("/a", 1);
  await db.put("/a", 2);
  const { version } = await db.remove("/a");
  assert.deepEqual((await db.deleted()).map((gone) => [gone.version, gone.value]), [[version, 2]]);
  assert.deepEqual([await db.get("/a", { at }), (await db.undo(version)).wrote, await db.get("/a")], [1, ["/a"], 2]);
  await db.restore("/a", at);
  assert.equal(await db.get("/a"), 1);
  assert.equal(await db.addTable("t", "/t", { columns: ["n"], indexes: [["n"]] }), true);
  await db.removeTable((await db.tables())[0].name);
  assert.deepEqual(await db.tables(), []);
  assert(leaflog.sortKey() < leaflog.sortKey({ after: leaflog.sortKey() }));
});

test("a conflict is listed and settled, and what has not arrived is pending", async (context) => {
  const world = new World(context);
  const laptop = await world.open("laptop");
  await laptop.put("/theme", "dark");
  const apart = join(world.root, "apart");
  const desktop = await leaflog.open(apart, { home: world.home("desktop") });
  await desktop.put("/theme", "light");
  await desktop.close();
  const log = join(apart, readdirSync(apart, { recursive: true }).find((name) => name.endsWith(".data")));
  const deliver = () => cpSync(join(apart, "machines"), join(world.folder, "machines"), { recursive: true });
  renameSync(log, join(world.root, "withheld"));
  deliver();
  assert.equal((await laptop.sync()).complete, false);
  await assert.rejects(laptop.get("/other"), leaflog.PendingError);
  assert.match(world.warnings.join(), /not complete/);
  renameSync(join(world.root, "withheld"), log);
  deliver();
  await laptop.wait({ timeout: PATIENCE_MS });
  assert.deepEqual((await laptop.conflicts()).map(({ loser }) => loser.value), ["dark"]);
  assert.deepEqual((await laptop.resolve("/theme", "both")).settled, ["/theme"]);
});

test("an encrypted store is created and joined in both ways", async (context) => {
  const world = new World(context);
  const recoveryKey = leaflog.generateRecoveryKey();
  const laptop = await world.open("laptop", { encrypt: recoveryKey });
  await laptop.put("/secret", 1);
  const { store_code: storeCode } = (await laptop.sync()).encryption;
  await assert.rejects(world.open("stranger"), /is encrypted/);
  const tablet = await world.open("tablet", { storeCode });
  const { machine_code } = (await tablet.sync()).encryption;
  await laptop.sync();
  assert.equal(await laptop.approve(machine_code), true);
  await eventually(async () => (await tablet.sync()).encryption.membership === "member");
  await laptop.wait({ peers: ["tablet"], timeout: PATIENCE_MS });
  assert.deepEqual([await tablet.get("/secret"), await (await world.open("desktop", { recoveryKey })).get("/secret")], [1, 1]);
});

test("a program that never closes ends by itself and announces its writes, and a failure that it ignores is not silent", async (context) => {
  const world = new World(context);
  const run = (code) => {
    const start = `import { open } from "leaflog"; const db = await open(process.argv[1], { home: process.argv[2] });`;
    const words = ["--input-type=module", "--eval", start + code, world.folder, world.home("laptop")];
    return spawnSync(process.execPath, words, { encoding: "utf8", timeout: PATIENCE_MS });
  };
  assert.equal(run(`for (let n = 0; n < 200; n++) db.put("/n", n);`).status, 0);
  assert.equal(await (await world.open("desktop", { requireComplete: true })).get("/n"), 199);
  assert.match(run(`db.put("/n/beneath", 1);`).stderr, /RefusedError/);
});
