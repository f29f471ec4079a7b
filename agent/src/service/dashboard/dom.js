// Builds the page. Every string becomes a text node, so nothing from the store is ever read as HTML.

export const byId = (id) => document.getElementById(id);

/** An element from a name such as "p.quiet.mono", with its children; those that are false are left out. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const set = Object.assign;

export const button = (label, onclick) => set(el("button", label), { onclick, disabled: !onclick });

/** A link to a place in the tree. */
export const pathLink = (path, text = path) => set(el("a", text), { href: `#path=${encodeURIComponent(path)}` });

export function table(headings, rows) {
  const head = headings.length > 0 && el("thead", el("tr", headings.map((text) => el("th", text))));
  return el("table", head, el("tbody", rows.map((cells) => el("tr", cells.map((cell) => el("td", cell))))));
}

/** Fills an element, unless it already looks like that: focus and selection outlast most updates. */
export function show(id, ...children) {
  const old = byId(id);
  const fresh = el("div", ...children);
  if (fresh.innerHTML !== old.innerHTML) old.replaceChildren(...fresh.childNodes);
}

export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

export const names = (machines) => new Intl.ListFormat("en").format(machines.map((machine) => machine.name));

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** A moment as "5 minutes ago", with the exact time as its tooltip. */
export function ago(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const units = [["year", 31557600], ["month", 2629800], ["day", 86400], ["hour", 3600], ["minute", 60]];
  const [unit, length] = units.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  const text = unit ? new Intl.RelativeTimeFormat("en").format(Math.trunc(seconds / length), unit) : "just now";
  return set(el("time", text), { dateTime: time, title: time });
}
