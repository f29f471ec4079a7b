// What is around every view: the bar that says whether the page is current, and the way to the other views.

import { useCell } from "../core/cell.js";
import { connection, isLost } from "../core/connection.js";
import { useDraftNames } from "../core/drafts.js";
import { digits, exactly } from "../core/format.js";
import { html, useErrorBoundary, useLayoutEffect } from "../core/libraries.js";
import { href, place } from "../core/place.js";
import { isLagging, useResource } from "../core/resource.js";
import { failure, loaded } from "../parts/controls.js";
import { Overlays } from "../parts/dialog.js";
import { Command, advice, keyText, pathLink, pathText } from "../parts/text.js";
import { Conflicts } from "./conflicts.js";
import { Data } from "./data.js";
import { Machines } from "./machines.js";
import { Overview } from "./overview.js";
import { Repositories } from "./repositories.js";
import { Files } from "./search.js";
import { Space } from "./space.js";
import { Sql } from "./sql.js";
import { verdictOf } from "./verdict.js";

/** @import { Connection } from "../core/connection.js" */
/** @import { Content } from "../core/libraries.js" */

const VIEWS = [
  { name: "overview", title: "Overview", View: Overview },
  { name: "data", title: "Data", View: Data },
  { name: "files", title: "Files", View: Files },
  { name: "sql", title: "SQL", View: Sql },
  { name: "conflicts", title: "Conflicts", View: Conflicts },
  { name: "repositories", title: "Repositories", View: Repositories },
  { name: "machines", title: "Machines", View: Machines },
  { name: "space", title: "Space", View: Space },
];

const SHOW_DATA = ["data", "files", "sql", "conflicts"];

/**
 * Why the page is not current, and what to do about it.
 * @param {Connection} now
 * @returns {{badge: string, title: string, help: Content}}
 */
function outageOf({ state, detail, commands, status }) {
  if (state === "no-token") {
    const help = html`<p>Open it with this command. With <code>--print</code>, the command gives a link instead.</p>
      <${Command} line="${commands.store} dashboard" />`;
    return { badge: "No token", title: "This page needs its token", help };
  }
  if (state === "failed") return { badge: "Failed", title: "The service cannot give its status", help: html`<p>${advice(detail ?? "")}</p>` };
  // The page may have been opened as `localhost`, which the command does not take.
  const address = new URL(status?.service.http ?? location.href);
  const start = state === "hung" ? "It seems to hang, or is very busy. If this lasts, end it, and start it again with" : "Start it with";
  const help = html`<p>${start} this command. The page then carries on by itself.</p>
    <${Command} line="${commands.store} run --http ${address.hostname}:${address.port || 80}${commands.origins}" />`;
  return { badge: "Offline", title: "The service is not answering", help };
}

/** @param {Connection} now */
function liveBadge(now) {
  if (isLost()) return html`<span id="live" class="badge bad">${outageOf(now).badge}</span>`;
  if (now.state === "checking") return html`<span id="live" class="badge wait">${now.status ? "No answer yet" : "Connecting"}</span>`;
  return isLagging() ? html`<span id="live" class="badge wait">Updating…</span>` : html`<span id="live" class="badge good">Live</span>`;
}

/** Leads back to whatever has been typed elsewhere and not saved. */
function Unsaved() {
  const { view, path = "/", tab } = useCell(place);
  const edits = new Set([...useDraftNames("edit "), ...useDraftNames("add ")]);
  if (view === "data" && !tab) edits.delete(path);
  const merges = useDraftNames("merge ").filter(() => view !== "conflicts");
  const links = [...[...edits].map((each) => pathLink(each)), ...merges.map((each) => html`<a href=${href({ view: "conflicts" })}>${pathText(each)}</a>`)];
  return links.length > 0 && html`<p id="unsaved" class="note wait">Not saved yet: ${links.map((link) => [link, " "])}</p>`;
}

/** A fault in one view, such as an address that was mistyped by hand, must not stop the bar. @param {{children: Content}} props */
function Contained({ children }) {
  const [error] = useErrorBoundary();
  return error ? html`<h1 tabindex="-1">This view cannot be shown</h1>${failure(error)}` : children;
}

export function Frame() {
  const now = useCell(connection);
  const here = useCell(place);
  const conflicts = useResource("/dashboard/conflict-count", { whenHidden: true });
  const tables = useResource("/v1/tables");
  // Its answer does not matter. If it fails, so does the view that needs the past, and that says why.
  useResource("/dashboard/prepare-history", { once: true });
  const { status } = now;
  const { name, View } = VIEWS.find((view) => view.name === (here.view ?? (here.path && "data"))) ?? VIEWS[0];
  const outage = isLost() ? outageOf(now) : undefined;
  const verdict = status && !outage ? verdictOf(now, status, conflicts) : undefined;
  const headline = outage?.title ?? verdict?.title;
  useLayoutEffect(() => void (document.title = headline ? `${headline} · Leaflog` : "Leaflog"), [headline]);
  useLayoutEffect(() => scrollTo(0, 0), [name, here.path]);

  const links = VIEWS.filter((view) => view.name !== "sql" || name === "sql" || tables.data?.length).map((view) => html`
    <a key=${view.name} href=${href({ view: view.name })} aria-current=${view.name === name ? "page" : undefined}>${view.title}
      ${view.name === "conflicts" && conflicts.data > 0 && html`<span class="tally">${digits(conflicts.data)}</span>`}</a>`);
  const content = status
    ? html`<${Contained} key="${name} ${here.path}"><${View} ...${{ here, status, verdict }} tables=${tables} /><//>`
    : html`<h1 tabindex="-1" class="unseen">Leaflog</h1>${!outage && loaded({}, () => null)}`;
  return html`
    <header>
      <div class="bar">
        <img src="/dashboard/icon.svg" alt="" width="26" height="26" /><strong class="brand">Leaflog</strong>
        <span id="where" class="quiet" title=${status?.folder}>
          ${status && html`${keyText(status.machine.name)} · ${status.folder.split(/[\\/]/).slice(-2).join("/")}`}</span>
        ${verdict && html`<a id="headline" class="toned ${verdict.tone}" href=${href({ view: "overview" })}>${verdict.title}</a>`}
        ${liveBadge(now)}
      </div>
      <div id="alarm" role="alert">${outage && html`<div class="bar">
        <span><strong>${outage.title}.</strong> ${now.heardAt && `What you see is from ${exactly(now.heardAt)}.`}</span>
        <button onClick=${() => document.getElementById("outage")?.focus()}>What to do</button>
      </div>`}</div>
    </header>
    <nav id="views" aria-label="Views">${status && links}</nav>
    <main>
      ${outage && html`<section id="outage" class="banner bad" tabindex="-1"><div class="stack"><h2>${outage.title}</h2>${outage.help}</div></section>`}
      <${Unsaved} />
      ${status?.tree_complete === false && SHOW_DATA.includes(name) && html`<p id="incomplete" class="note wait">Some files are late or damaged, so
        this may not be the latest. <a href=${href({ view: "overview" })}>See which</a></p>`}
      <div id="view" class=${outage ? "stale" : undefined}>${content}</div>
    </main>
    <${Overlays} />`;
}
