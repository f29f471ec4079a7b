// Measures how long each view of the dashboard takes to show, on a store of a million fields.
//
// Usage: node measure.js PATH-OF-A-RELEASE-BUILD-OF-agent

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const DOCUMENTS = 100_000;
const SHAPES = ["keys", "entries", "flat"];
const ROUNDS = 5;
const WORDS = "fern moss leaf root stem bark seed twig bloom thorn petal grove".split(" ");

const program = resolve(process.argv[2]);
const scratch = mkdtempSync(join(tmpdir(), "leaflog-dashboard-"));

/** @param {string} home */
const agentIn = (home) => (/** @type {string[]} */ ...words) =>
  execFileSync(program, ["--home", join(scratch, home), ...words], { encoding: "utf8", stdio: "pipe", maxBuffer: Infinity }).trim();

/** A document of ten fields. @param {number} number */
function documentOf(number) {
  /** @param {number} length */
  const words = (length) => Array.from({ length }, (_, index) => WORDS[(number * 7 + index * (1 + (number % 11))) % WORDS.length]).join(" ");
  return {
    id: `d${String(number).padStart(6, "0")}`, title: `${words(3)} ${number}`, body: words(24), author: `Writer ${number % 997}`, size: number * 31,
    done: number % 3 === 0, tags: words(2).split(" "), due: `2027-01-${10 + (number % 19)}`, url: `https://example.org/${number}`, rank: number % 100,
  };
}

/** The documents as rows, and all their fields as the keys of one object. */
function writeInput() {
  const documents = Array.from({ length: DOCUMENTS }, (_, number) => documentOf(number));
  writeFileSync(join(scratch, "input.jsonl"), documents.map((document) => JSON.stringify(document)).join("\n"));
  const fields = documents.flatMap((document) => Object.entries(document).map(([key, value]) => [`${document.id}.${key}`, value]));
  writeFileSync(join(scratch, "flat.json"), JSON.stringify(Object.fromEntries(fields)));
}

/**
 * A store with the documents, 30 deletions, a conflict, a file and a table. It returns the path of one document.
 * @param {string} shape
 */
function fill(shape) {
  const [agent, peer] = [agentIn(shape), agentIn(`${shape}-peer`)];
  const [folder, apart] = [join(scratch, `${shape}-folder`), join(scratch, `${shape}-apart`)];
  agent("init", folder, "--name", "laptop");
  peer("init", apart, "--name", "desktop");
  peer("put", "/settings/theme", '"dark"');
  agent("put", "/settings/theme", '"light"');
  cpSync(apart, folder, { recursive: true });
  const how = { keys: ["--key", "id"], entries: ["--entries"] }[shape];
  agent("import", "/docs", join(scratch, how ? "input.jsonl" : "flat.json"), ...(how ?? []));
  const [kept, ...deleted] = agent("ls", "/docs", "--limit", "31").split("\n").map((key) => `/docs/${key}`);
  deleted.forEach((path) => agent("rm", path));
  agent("put", how ? `${kept}/title` : kept, '"Changed"');
  agent("file", "put", "/files/input.txt", import.meta.filename);
  agent("table", "add", "docs", "/docs", "--column", "title", "--column", "rank");
  agent("sql", "SELECT count(*) FROM docs");
  return kept;
}

/**
 * Deletes the first half of the collection, one child at a time, in batches of 50,000. It returns the last moment before that.
 * @param {string} shape
 * @param {string} kept The path of a child that stays.
 */
function deleteHalf(shape, kept) {
  const agent = agentIn(shape);
  const before = new Date().toISOString();
  const paths = agent("ls", "/docs").split("\n").map((key) => `/docs/${key}`);
  const removals = paths.slice(0, paths.length / 2).filter((path) => path !== kept).map((path) => JSON.stringify({ op: "rm", path }));
  while (removals.length > 0) {
    writeFileSync(join(scratch, "removals.jsonl"), removals.splice(0, 50_000).join("\n"));
    agent("batch", join(scratch, "removals.jsonl"));
  }
  return before;
}

/**
 * Each view's name, its place, and something that shows only once it has answered.
 * @param {string} one A document's path.
 * @param {string} whole A moment at which the collection was whole.
 */
const views = (one, whole) => /** @type {[string, Record<string, string>, string][]} */ ([
  ["Overview", { view: "overview" }, "#machines .day.verified"],
  ["The collection's first page", { view: "data", path: "/docs" }, ".row"],
  ["One document", { view: "data", path: one }, ".row, #value"],
  ["Search by value, with its count", { view: "data", path: "/", find: "writer 42" }, ".row mark"],
  ["History of all data", { view: "data", path: "/", tab: "history" }, ".batch"],
  ["History of one document", { view: "data", path: one, tab: "history" }, ".batch"],
  ["Deleted in the collection", { view: "data", path: "/docs", tab: "deleted" }, ".deletion"],
  ["The collection as it was when whole", { view: "data", path: "/docs", at: whole }, ".row"],
  ["… and after its last change", { view: "data", path: "/docs", at: "0s" }, ".row"],
  ["Files", { view: "files" }, ".row"],
  ["SQL, `SELECT *`", { view: "sql", sql: "SELECT * FROM docs" }, "#results td"],
  ["Conflicts", { view: "conflicts" }, ".conflict"],
  ["Repositories", { view: "repositories" }, "#repositories .card"],
  ["Machines", { view: "machines" }, "#machines .day.verified"],
  ["Space", { view: "space" }, ".chart"],
  ["Space of the collection, by key", { view: "space", path: "/docs" }, ".chart"],
]);

/**
 * Runs in the page: the milliseconds from a change of the address until the frame after the view's content is there.
 * @param {[string, string]} wanted
 */
async function timeInPage([fragment, selector]) {
  const frame = () => new Promise(requestAnimationFrame);
  location.hash = "view=sql";
  while (!document.querySelector("#sql") || document.querySelector("#results")) await frame();
  const started = performance.now();
  location.hash = fragment;
  while (!document.querySelector(selector)) {
    if (performance.now() - started > 60_000) throw new Error(`${fragment} shows: ${document.body.innerText}`);
    await frame();
  }
  await frame();
  return performance.now() - started;
}

/** For each view, the times of each measurement so far. @type {Map<string, number[][]>} */
const results = new Map();

/**
 * @param {import("playwright-core").Browser} browser
 * @param {string} shape
 * @param {ReturnType<typeof views>} wanted
 */
async function measure(browser, shape, wanted) {
  const service = spawn(program, ["--home", join(scratch, shape), "run", "--http", "127.0.0.1:0"], { stdio: "ignore" });
  try {
    await sleep(3000);
    const page = await browser.newPage();
    await page.goto(agentIn(shape)("dashboard", "--print"));
    await page.waitForSelector("#verdict");
    const opened = await page.waitForFunction(() => /conflict/.test(document.querySelector("#verdict")?.textContent ?? "") && performance.now());
    note("Opening the page, until its verdict", [Number(await opened.jsonValue())]);
    for (const [name, place, selector] of wanted) {
      const times = [];
      for (let round = 0; round < ROUNDS; round += 1) {
        times.push(await page.evaluate(timeInPage, /** @type {[string, string]} */ ([String(new URLSearchParams(place)), selector])));
      }
      note(name, times);
    }
    await page.close();
  } finally {
    service.kill();
    await once(service, "exit");
  }
}

/**
 * @param {string} name
 * @param {number[]} times
 */
function note(name, times) {
  results.set(name, [...(results.get(name) ?? []), times]);
}

/** Each shape is measured in so many states, whose times share a column. */
const STATES = 3;

function printTable() {
  console.log("| View, ms | Keys | Entries | One object |\n|---|--:|--:|--:|");
  for (const [name, measurements] of results) {
    const slowest = measurements.map((times) => Math.round(Math.max(...times)));
    const cells = SHAPES.map((_, column) => slowest.slice(column * STATES, (column + 1) * STATES).join(" / "));
    console.log(`| ${name} | ${cells.join(" | ")} |`);
  }
}

const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
try {
  writeInput();
  for (const shape of SHAPES) {
    const one = fill(shape);
    await measure(browser, shape, views(one, new Date().toISOString()));
    agentIn(shape)("seal");
    await measure(browser, shape, views(one, new Date().toISOString()));
    await measure(browser, shape, views(one, deleteHalf(shape, one)));
  }
  printTable();
} finally {
  await browser.close();
  rmSync(scratch, { recursive: true });
}
