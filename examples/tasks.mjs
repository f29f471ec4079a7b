// Adds tasks, and then prints the open ones whenever any machine changes them. Ctrl-C ends it.
//
//   node tasks.mjs ~/Sync/notes "Buy milk" "Water the ferns"

import process from "node:process";

import { open } from "leaflog";

const [folder, ...titles] = process.argv.slice(2);
if (!folder) {
  console.error("usage: node tasks.mjs FOLDER [TASK ...]");
  process.exit(1);
}

const db = await open(folder);
process.once("SIGINT", () => db.close());
for (const title of titles) await db.add("/tasks", { title, done: false });

// Closing the database ends the watch.
const changes = db.watch("/tasks");
while (!(await changes.next()).done) {
  /** @type {import("leaflog").Child<{ title: string }>[]} */
  const tasks = await db.list("/tasks", { where: { done: false }, orderBy: "title" });
  console.log("To do:", JSON.stringify(tasks.map(({ value }) => value.title)));
}
