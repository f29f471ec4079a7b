// A note's files. Images are shown, and every file can be downloaded.

import { type Child, type Client, ConditionError, childPath } from "leaflog/browser";

import { element, find, showProblem } from "./page.js";

const IMAGE = /\.(avif|gif|jpe?g|png|svg|webp)$/i;

async function itemOf(db: Client, { key: name, path }: Child): Promise<HTMLElement> {
  const download = async () => {
    const href = URL.createObjectURL(await db.getFile(path));
    element("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  };
  const item = element("li", {}, element("button", { onclick: () => download().catch(showProblem) }, name));
  if (IMAGE.test(name)) {
    // If its bytes are still on their way, this fails as pending, and the live query tries again.
    const src = await db.imageUrl(path);
    item.append(element("img", { src, alt: name, onload: () => URL.revokeObjectURL(src) }));
  }
  return item;
}

async function attach(db: Client, folder: string, file: File): Promise<void> {
  const path = childPath(folder, file.name);
  try {
    await db.putFile(path, file, { ifAbsent: true });
  } catch (error) {
    if (!(error instanceof ConditionError)) throw error;
    if (confirm(`Replace ${file.name}?`)) await db.putFile(path, file);
  }
}

/** Shows the files beneath `folder`, and returns a function that takes them away again. */
export function showAttachments(db: Client, folder: string): () => void {
  const chooser = find<HTMLInputElement>("#attach");
  chooser.onchange = () => {
    for (const file of chooser.files ?? []) attach(db, folder, file).catch(showProblem);
    chooser.value = "";
  };
  find("#attachments").replaceChildren();
  const readItems = async () => Promise.all((await db.list(folder)).map((file) => itemOf(db, file)));
  return db.live(folder, readItems, (items) => find("#attachments").replaceChildren(...items), showProblem);
}
