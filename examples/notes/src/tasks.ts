// The open tasks, as a live query.

import type { Client } from "leaflog/browser";

import { element, find, onAdd, showProblem } from "./page.js";

const TASKS = "/notes/tasks";

interface Task {
  title: string;
  done: boolean;
  added: string;
}

export function showTasks(db: Client): void {
  const openTasks = () => db.list<Task>(TASKS, { where: { done: false }, orderBy: "added" });
  db.live(TASKS, openTasks, (tasks) => {
    const items = tasks.map(({ path, value }) => {
      // A patch writes only that field, so it merges with another computer's change to the title.
      const onchange = () => db.patch(path, { done: true }).catch(showProblem);
      return element("li", {}, element("label", {}, element("input", { type: "checkbox", onchange }), " ", value.title));
    });
    find("#tasks").replaceChildren(...items);
  }, showProblem);

  onAdd("#new-task", (title) => db.add(TASKS, { title, done: false, added: new Date().toISOString() }));
}
