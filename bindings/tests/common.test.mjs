// What a database in Node and a client in a browser both do.

import assert from "node:assert/strict";

import * as leaflog from "leaflog";

import { testAll } from "./world.mjs";

const { Batch, childPath } = leaflog;

testAll("values come back exactly", async (db) => {
  const values = [
    null, false, "", 'é😀\u2028\n"\\\0', 2 ** 53 - 1, 2n ** 53n + 1n, -(10n ** 40n), 0.1234567890123456, 1e300, [], {},
    [1, { a: [2n ** 80n], digits: "12345678901234567890" }],
    JSON.parse('{"": {"a/b": 1}, "__proto__": {"polluted": 0.1234567890123456}}'),
    "long ".repeat(100_000),
  ];
  for (const [number, value] of values.entries()) {
    await db.put(`/values/${number}`, value);
    assert.deepEqual(await db.get(`/values/${number}`), value);
  }
  assert.equal(await db.get("/values/11/1/a/0"), 2n ** 80n);
  assert.equal(await db.get("/nothing"), undefined);
});

testAll("any key can be named", async (db) => {
  const keys = ["", ".", "..", "a/b", "~", "~1", " ", "%2e%2e", "?#\\"];
  for (const key of keys) await db.put(childPath("/keys", key), key);
  assert.deepEqual(await db.get("/keys"), Object.fromEntries(keys.map((key) => [key, key])));
});

testAll("each kind of error has its class, and writes nothing", async (db) => {
  await db.put("/a", 1);
  const ifMatch = await db.etag("/a");
  await db.put("/a", 2, { ifMatch });
  for (const [kind, cause, call] of [
    ["InvalidError", /is not a path/, () => db.put("a", 1)],
    ["InvalidError", /is not a path/, () => db.remove("/b/../a")],
    ["InvalidError", /NaN, at the key "n"/, () => db.put("/b", { n: NaN })],
    ["InvalidError", /undefined/, () => db.put("/b", undefined)],
    ["InvalidError", /undefined in an array/, () => db.put("/b", [undefined])],
    ["InvalidError", /Map/, () => db.put("/b", new Map([[1, 2]]))],
    ["InvalidError", /bytes/, () => db.put("/b", { a: Buffer.from("a") })],
    ["InvalidError", /invalid date/, () => db.put("/b", new Date("never"))],
    ["InvalidError", /`where`/, () => db.list("/", { where: new Map([["a", 1]]) })],
    ["InvalidError", /Promise/, () => db.put("/b", db.get("/a"))],
    ["InvalidError", /no option "if_match"/, () => db.put("/a", 3, { if_match: ifMatch })],
    ["InvalidError", /`where`/, () => db.list("/", { where: ["a", "=", 1] })],
    ["RefusedError", /\/a/, () => db.put("/a/b", 1)],
    ["RefusedError", /everything/, () => db.remove("/")],
    ["ConditionError", /has changed/, () => db.put("/a", 3, { ifMatch })],
    ["ConditionError", /already/, () => db.put("/a", 3, { ifAbsent: true })],
    ["NotFoundError", /\/b/, () => db.getFile("/b")],
    ["TooLargeError", /key/, () => db.put("/b", { ["k".repeat(100_000)]: 1 })],
  ]) {
    await assert.rejects(call, (error) => (assert.match(error.message, cause), error instanceof leaflog[kind]), String(call));
  }
  assert.deepEqual(await db.get("/"), { a: 2 });
});

testAll("writes that nobody awaits take effect in order", async (db) => {
  const writes = Array.from({ length: 30 }, (_, number) => db.put("/n", number));
  await Promise.all(writes);
  assert.deepEqual((await db.history("/n")).map(({ value }) => value).reverse(), [...writes.keys()]);
});

testAll("of writes that wait together, each fails alone and sees those before it", async (db) => {
  await db.putFile("/file", "bytes");
  const file = await db.get("/file");
  const writes = [
    db.put("/a", 1),
    db.put("/a", 2, { ifAbsent: true }),
    db.put(7, 3),
    db.put("/copy", file),
    db.remove("/file"),
    db.put("/a/b", 4),
    db.increment("/a"),
  ];
  const failures = (await Promise.allSettled(writes)).map(({ reason }) => reason?.kind);
  assert.deepEqual(failures, [undefined, "condition", "invalid", undefined, undefined, "refused", undefined]);
  assert.deepEqual(await db.get("/"), { a: 2, copy: file });
});

testAll("lists filter, sort and page", async (db, world) => {
  await db.put("/t", Object.fromEntries([..."abcde"].map((key, n) => [key, { n, "a<": n % 2, odd: n % 2 === 1 }])));
  const keys = async (options) => (await db.list("/t", options)).map(({ key }) => key).join("");
  assert.equal(await keys({ where: { odd: true, "a<": 1 } }), "bd");
  assert.equal(await keys({ where: [["n", ">=", 1], ["n", "<", 4]], orderBy: [["a<", "desc"], "n"] }), "bdc");
  assert.equal(await keys({ orderBy: ["n", "desc"], limit: 2 }), "ed");
  const page = await db.list("/t", { orderBy: "n", limit: 2, cursor: "start", fields: ["n"] });
  assert.deepEqual(page.map(({ value }) => value), [{ n: 0 }, { n: 1 }]);
  assert.equal(await keys({ orderBy: "n", cursor: page[1].cursor }), "cde");
  assert.deepEqual(await db.list("/t", { prefix: "a", values: false }), [{ key: "a", path: "/t/a" }]);
  assert.deepEqual([await db.count("/t", { where: { odd: false } }), await db.count("/none"), await db.list("/none")], [3, 0, []]);
  await db.list("/t", { orderBy: "misspelt" });
  assert.match(world.warnings.join(), /"misspelt"/);
});

testAll("a batch is written whole or not at all", async (db) => {
  const owner = await db.add("/projects", { name: "Garden", due: 1 });
  const batch = new Batch().testAbsent("/count").increment("/count", 2n ** 60n).patch(owner, { due: null });
  const entry = batch.add("/notes", { title: "One" }, { owner });
  const { added: [note] } = await db.commit(batch.putText(`${entry}/body`, "😀 b").link("/latest", entry));
  await db.splice(`${note}/body`, 2, 1, "c");
  await db.putText(`${note}/body`, "Hello 😀 b", { base: "😀 b" });
  const before = await db.get("/");
  assert.deepEqual([before.count, before.latest, await db.get(owner)], [2n ** 60n, { $link: note }, { name: "Garden" }]);
  assert.equal(await db.get(`${note}/body`), "Hello 😀 c");
  await assert.rejects(db.commit(new Batch().remove("/latest").test("/count", null)), leaflog.ConditionError);
  assert.deepEqual(await db.get("/"), before);
  await db.remove(owner);
  assert.equal(await db.get(note), undefined);
});

testAll("SQL binds values and keeps integers", async (db, world) => {
  await world.command("laptop", "table", "add", "t", "/t", "--column", "name", "--column", "n:integer");
  await db.put("/t", { a: { name: "it's", n: 2n ** 62n + 1n }, b: { name: "other", n: 1 } });
  assert.deepEqual(await db.sql("SELECT key, n FROM t WHERE name = ?", ["it's"]), [{ key: "a", n: 2n ** 62n + 1n }]);
  assert.deepEqual(await db.sql("SELECT key FROM t WHERE n = :n", { n: 2n ** 62n + 1n }), [{ key: "a" }]);
  await assert.rejects(db.sql("DELETE FROM t"), leaflog.RefusedError);
});

testAll("a watch gives each change, goes on from a cursor, and can be aborted", async (db, world) => {
  const stopped = new AbortController();
  const watch = db.watch("/w", { signal: stopped.signal });
  assert.equal((await watch.next()).value.exists, false);
  await (await world.open("desktop")).put("/w/a", "\u2028");
  const { machine, cursor } = (await watch.next()).value;
  assert.equal(machine, "desktop");
  const waiting = watch.next();
  stopped.abort();
  assert.equal((await waiting).done, true);
  await db.put("/w/b", 2n ** 70n);
  assert.deepEqual((await first(db.watch("/w", { since: cursor }))).changes, [{ op: "put", path: "/w/b", value: 2n ** 70n }]);
  await db.put("/w/c", "é".repeat(400_000));
  assert.deepEqual((await first(db.watch("/w"))).value, await db.get("/w"));
  await assert.rejects(first(db.watch("/~9")), leaflog.InvalidError);
});

async function first(events) {
  for await (const event of events) return event;
}
