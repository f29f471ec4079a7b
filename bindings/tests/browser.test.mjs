// What only the browser's client and the Yjs provider do. `tests/tests/apps/notes.rs` runs them in real browsers.

import assert from "node:assert/strict";
import { test } from "node:test";

import * as leaflog from "leaflog/browser";
import { TextProvider } from "leaflog/yjs";

import { World, eventually } from "./world.mjs";

async function start(context) {
  const world = new World(context);
  const service = await world.serve("laptop");
  const db = await world.connect("laptop", service.url, "--path", "/notes");
  const edit = (path, options, client = db) => {
    const provider = new TextProvider(client, path, options);
    world.atEnd(() => provider.destroy());
    return provider;
  };
  return { world, service, db, edit };
}

test("a live query says when the service is away, catches up, and ends with its token", async (context) => {
  const { world, service, db } = await start(context);
  let shown;
  const errors = [];
  world.atEnd(db.live("/notes/t", () => db.count("/notes/t"), (count) => (shown = count), (error) => errors.push(error)));
  await eventually(() => shown === 0);
  await db.put("/notes/t/a", 1);
  await eventually(() => shown === 1);
  await service.stop();
  assert.match((await eventually(() => errors[0])).message, /leaflog run --http 127/);
  await assert.rejects(db.put("/notes/t/b", 1), leaflog.OfflineError);
  await world.command("laptop", "put", "/notes/t/c", "1");
  await service.restart();
  await eventually(() => shown === 2);
  errors.length = 0;
  await world.command("laptop", "token", "revoke", "token --path,/notes");
  assert.equal((await eventually(() => errors[0])).name, "UnauthorizedError");
});

test("files go up and come down, and a drawing gets an address that cannot act as the page", async (context) => {
  const { db } = await start(context);
  assert.equal((await db.putFile("/notes/a b.bin", new Uint8Array([0, 255]))).size, 2);
  const file = await db.getFile("/notes/a b.bin");
  assert.deepEqual([file.type, [...new Uint8Array(await file.arrayBuffer())]], ["application/octet-stream", [0, 255]]);
  await db.putFile("/notes/a.SVG", "<svg/>");
  assert.equal(await db.imageUrl("/notes/a.SVG"), "data:image/svg+xml,%3Csvg%2F%3E");
  await assert.rejects(db.putFile("/notes/b", { a: 1 }), leaflog.InvalidError);
  await assert.rejects(db.getFile("/private"), leaflog.ForbiddenError);
});

test("edits that are made while the service is away are all saved once it is back", async (context) => {
  const { world, service, db, edit } = await start(context);
  const [first, second] = [edit("/notes/a", { create: true }), edit("/notes/a", { create: true })];
  first.text.insert(0, "one two");
  await first.saved();
  await eventually(() => second.text.toString() === "one two");
  await service.stop();
  await eventually(() => first.status === "offline" && second.status === "offline");
  first.text.delete(0, 4);
  second.text.insert(7, " 😀");
  await world.command("laptop", "text", "put", "/notes/a", "zero one two");
  const closed = second.close();
  assert(first.hasUnsavedEdits && second.hasUnsavedEdits);
  await service.restart();
  await Promise.all([first.saved(), closed]);
  assert.equal(await db.get("/notes/a"), "zero two 😀");
  await eventually(() => first.text.toString() === "zero two 😀");
});

test("an editor never writes into a text that has replaced its own, and says so", async (context) => {
  const { world, service, db, edit } = await start(context);
  await db.putText("/notes/a", "old");
  const provider = edit("/notes/a");
  await provider.saved();
  await service.stop();
  provider.text.insert(3, " edit");
  await world.command("laptop", "rm", "/notes/a");
  await world.command("laptop", "text", "put", "/notes/a", "new");
  await service.restart();
  await assert.rejects(provider.saved(), /removed or replaced/);
  assert.deepEqual([provider.status, provider.text.toString(), await db.get("/notes/a")], ["failed", "old edit", "new"]);
  await assert.rejects(edit("/notes/none").saved(), leaflog.NotFoundError);
});

test("with a token that only reads, an editor follows and cannot save", async (context) => {
  const { world, service, db, edit } = await start(context);
  await db.putText("/notes/a", "one");
  const reader = edit("/notes/a", { create: true }, await world.connect("laptop", service.url, "--path", "/notes", "--read-only"));
  await reader.saved();
  await db.splice("/notes/a", 3, 0, " two");
  await eventually(() => reader.text.toString() === "one two");
  reader.text.insert(0, "x");
  await assert.rejects(reader.saved(), leaflog.ForbiddenError);
});
