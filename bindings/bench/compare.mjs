// Reads by key and durable commits, through Leaflog's Node package and through better-sqlite3 storing JSON.
//
//   node compare.mjs [DIR]
//
// It works in DIR, which should be on the disk that you care about. The two take turns, and it prints the median round of each.
// Each caller awaits one call of Leaflog's before it makes the next. The `leaflog` program must be on the PATH.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import Sqlite from "better-sqlite3";
import { open } from "leaflog";

const SEED = 1;
const DOCUMENTS = 100_000;
const ROUNDS = 9;
const READS = 20_000;
const COMMITS = 500;

let state = SEED;
const randomNumber = () => (state = (state * 48271) % 2147483647) % DOCUMENTS;
/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** @param {number} number @param {number} version */
const document = (number, version = 0) => ({
  title: `Task number ${number}`,
  done: number % 3 === 0,
  priority: number % 5,
  due: `2027-01-${String((number % 28) + 1).padStart(2, "0")}`,
  owner: `user${number % 100}`,
  tags: ["home", "soon"],
  estimate: (number % 40) / 4,
  version,
});

/** @param {string} name @param {number} count @param {(number: number) => Promise<unknown>} ours @param {(number: number) => unknown} theirs */
async function compare(name, count, ours, theirs, atOnce = 1) {
  const [own, other] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    const numbers = Array.from({ length: count }, randomNumber);
    const started = performance.now();
    const left = numbers.values();
    const work = async () => {
      for (const number of left) await ours(number);
    };
    await Promise.all(Array.from({ length: atOnce }, work));
    const between = performance.now();
    for (const number of numbers) theirs(number);
    own.push((1000 * count) / (between - started));
    other.push((1000 * count) / (performance.now() - between));
  }
  const ratios = own.map((rate, round) => rate / other[round]);
  const rate = (/** @type {number[]} */ rates) => `${Math.round(median(rates)).toLocaleString("en")}/s`;
  const spread = `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`;
  console.log(`${name}: Leaflog ${rate(own)}, SQLite ${rate(other)}, ratio ${median(ratios).toFixed(2)} (${spread})`);
}

const root = mkdtempSync(join(process.argv[2] ?? tmpdir(), "leaflog-"));
const sqlite = new Sqlite(join(root, "docs.sqlite"));
sqlite.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -262144;
  CREATE TABLE docs(key TEXT PRIMARY KEY, doc TEXT) WITHOUT ROWID`);
const select = sqlite.prepare("SELECT doc FROM docs WHERE key = ?").pluck();
const replace = sqlite.prepare("INSERT OR REPLACE INTO docs VALUES (?, ?)");
console.log(`seed ${SEED}, Node ${process.version}, SQLite ${sqlite.prepare("SELECT sqlite_version()").pluck().get()}`);

const db = await open(join(root, "folder"), { home: join(root, "home") });
for (let start = 0; start < DOCUMENTS; start += 10_000) {
  const part = Array.from({ length: 10_000 }, (_, index) => [`k${start + index}`, document(start + index)]);
  sqlite.transaction(() => part.forEach(([key, value]) => replace.run(key, JSON.stringify(value))))();
  await db.patch("/docs", Object.fromEntries(part));
}
assert.deepEqual(await db.get("/docs/k7"), JSON.parse(select.get("k7")));

let version = 0;
/** @param {string} way */
async function measure(way) {
  await compare(`Reads, ${way}`, READS, (number) => db.get(`/docs/k${number}`), (number) => JSON.parse(select.get(`k${number}`)));
  const ours = (/** @type {number} */ number) => db.put(`/docs/k${number}`, document(number, ++version));
  const theirs = (/** @type {number} */ number) => replace.run(`k${number}`, JSON.stringify(document(number, ++version)));
  await compare(`Commits, ${way}`, COMMITS, ours, theirs);
  await compare(`Commits of 16 callers, ${way}`, 4 * COMMITS, ours, theirs, 16);
}

await measure("in the app");
const service = spawn("leaflog", ["--home", join(root, "home"), "run", "--log-level", "warn"], { stdio: "inherit" });
try {
  while (!(await db.status()).service.running) await sleep(50);
  await measure("through the service");
} finally {
  await db.close();
  service.kill();
  await once(service, "exit");
  rmSync(root, { recursive: true });
}
