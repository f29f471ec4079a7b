// The browser for the tree. The path is in the address, so links, bookmarks and the back button work.

import { at, report } from "./api.js";
import { button, byId, count, el, pathLink, set, show, size, table } from "./dom.js";
import { byline, written } from "./reports.js";

const REVISIONS_SHOWN = 30;

const currentPath = () => new URLSearchParams(location.hash.slice(1)).get("path") ?? "/";

/** The last key of each page before the one that shows. */
let pageEnds = [];
let changed;

/** Calls `onChange` whenever the reader asks for another place. */
export function startTree(onChange) {
  changed = onChange;
  const restart = () => {
    pageEnds = [];
    changed();
  };
  byId("prefix").oninput = restart;
  addEventListener("hashchange", () => {
    byId("prefix").value = "";
    show("history");
    byId("pages").hidden = true;
    if (currentPath() !== "/") byId("data").scrollIntoView({ block: "nearest" });
    restart();
  });
}

const keyText = (key) => key || '""';

function showCrumbs(path) {
  const segments = path.split("/").filter(Boolean);
  const crumbs = segments.map((segment, index) => {
    const key = segment.replaceAll("~2", "").replaceAll("~1", "/").replaceAll("~0", "~");
    return ["/", pathLink(`/${segments.slice(0, index + 1).join("/")}`, keyText(key))];
  });
  show("crumbs", pathLink("/", "root"), crumbs);
}

/** The start of a value, as the service cut it. Links and files say what they are. */
function glimpse({ text, link, file }) {
  if (link) return ["→ ", pathLink(link)];
  if (file) return el("span.badge", `file, ${size(file.size)}`);
  return text;
}

export async function showNode() {
  const path = currentPath();
  showCrumbs(path);
  const query = new URLSearchParams({ prefix: byId("prefix").value });
  if (pageEnds.length) query.set("after", pageEnds.at(-1));
  const { value, children, more } = await report(`${at("/dashboard/node", path)}?${query}`);
  if (path !== currentPath()) return;
  byId("prefix").hidden = !children;
  if (!children) return show("node", el("pre", value.file ? value.text : glimpse(value)));

  const turn = (ends) => () => {
    pageEnds = ends;
    changed();
  };
  const rows = children.map((child) => [el("span.mono", pathLink(child.path, keyText(child.key))), el("span.mono", glimpse(child))]);
  const empty = query.get("prefix") ? "No key starts with that." : "Nothing here yet.";
  show("node", rows.length ? table([], rows) : el("p.quiet", empty));
  // Built afresh each time: buttons that look the same may turn from another key.
  byId("pages").replaceChildren(
    button("‹ Previous", pageEnds.length > 0 && turn(pageEnds.slice(0, -1))),
    button("Next ›", more && turn([...pageEnds, children.at(-1).key])));
  set(byId("pages"), { hidden: !more && !pageEnds.length });
}

export async function showHistory() {
  const path = currentPath();
  // What has been deleted has no node, but it has a history.
  const { vast } = await report(at("/dashboard/node", path)).catch(() => ({}));
  const revisions = vast ? [] : await report(at("/v1/history", path));
  if (path !== currentPath()) return;
  const inside = path === "/" ? path : `${path}/`;
  const hidden = revisions.length - REVISIONS_SHOWN;
  const where = (own) => own !== path && pathLink(own, own.startsWith(inside) ? own.slice(inside.length) : own);
  const batches = Map.groupBy(revisions.slice(0, REVISIONS_SHOWN), (it) => `${it.version} ${it.machine}`);
  const items = [...batches.values()].map((writes) =>
    el("li", byline(writes[0]), writes.map((it) => el("p.mono", where(it.path), " ", written(it)))));
  show("history",
    items.length ? el("ol", items) : el("p.quiet", vast ? "Choose a key to see who changed it, and when." : "No write is recorded here."),
    hidden > 0 && el("p.quiet", `${count(hidden, "earlier write")}: see `, el("code", "agent history")));
}
