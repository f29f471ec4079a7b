// Connects to the service, lists the notes, and opens the one that the address names.

import { Batch, type Child, type Client, childPath, connect } from "leaflog/browser";

import { showAttachments } from "./attachments.js";
import { showEditor } from "./editor.js";
import { element, find, onAdd, showProblem } from "./page.js";
import { showTasks } from "./tasks.js";

/** Each note is an entry here, with a `title`, a text called `body`, and `files`. */
const PAGES = "/notes/pages";

function start(db: Client): void {
  let notes: Child<{ title: string }>[] = [];
  let closeNote = () => {};
  const openKey = () => decodeURIComponent(location.hash.slice(1));

  const showList = () => {
    const items = notes.map(({ key, value }) =>
      element("li", {}, element("a", { href: `#${encodeURIComponent(key)}`, ariaCurrent: key === openKey() ? "page" : null }, value.title)));
    find("#notes").replaceChildren(...items);
    find("#title").textContent = notes.find(({ key }) => key === openKey())?.value.title ?? "";
  };
  const openNote = () => {
    closeNote();
    showList();
    find("#note").hidden = !openKey();
    const note = childPath(PAGES, openKey());
    const closers = openKey() ? [showEditor(db, `${note}/body`), showAttachments(db, `${note}/files`)] : [];
    closeNote = () => closers.forEach((close) => close());
  };

  const readTitles = () => db.list<{ title: string }>(PAGES, { fields: ["title"], orderBy: "title" });
  db.live(PAGES, readTitles, (found) => {
    // Each edit of a note is a change too, and most leave the titles as they were.
    const isSame = JSON.stringify(found) === JSON.stringify(notes);
    notes = found;
    if (!isSame) showList();
    showProblem();
  }, showProblem);

  onAdd("#new-note", async (title) => {
    const batch = new Batch();
    const note = batch.add(PAGES, { title });
    const { added } = await db.commit(batch.putText(`${note}/body`, ""));
    location.hash = encodeURIComponent(added[0].slice(`${PAGES}/`.length));
  });
  addEventListener("hashchange", openNote);
  openNote();
  showTasks(db);
}

const saved = localStorage.getItem("leaflog");
find("#sign-in").hidden = saved !== null;
find("main").hidden = find("#sign-out").hidden = saved === null;
find("#sign-out").onclick = () => {
  localStorage.removeItem("leaflog");
  location.reload();
};
find("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const [service, token] = ["#service", "#token"].map((input) => find<HTMLInputElement>(input).value.trim());
  try {
    await connect(service, { token }).count("/notes");
    localStorage.setItem("leaflog", JSON.stringify({ service, token }));
    location.reload();
  } catch (error) {
    showProblem(error as Error);
  }
};
if (saved !== null) {
  const { service, token } = JSON.parse(saved);
  start(connect(service, { token }));
}
