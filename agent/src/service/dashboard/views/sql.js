// Queries on this machine's tables.

import { chunksOf, request, url } from "../core/api.js";
import { connection } from "../core/connection.js";
import { itemsOf, isString, membersOf, stringOf } from "../core/json.js";
import { html, useState } from "../core/libraries.js";
import { dataHref, go, href } from "../core/place.js";
import { useResource } from "../core/resource.js";
import { save } from "../core/transfers.js";
import { ActionButton, loaded, submitting, typing } from "../parts/controls.js";
import { Pager, skippedAt, turnsBySkipping } from "../parts/pager.js";
import { Command, LongText, keyText, pathLink, pathText } from "../parts/text.js";

/** @import { Place } from "../core/place.js" */
/** @typedef {{name: string, path: string, columns: string[]}} Table */

const PAGE_ROWS = 50;

/** What has been typed and not run, by the query that it began from. Back leads to it again. @type {Map<string | undefined, string>} */
const unsent = new Map();

/**
 * Reads only as far as the page goes, so a query may have any number of rows.
 * @param {string} sql
 * @param {number} skipped
 * @param {AbortSignal} signal
 */
async function readRows(sql, skipped, signal) {
  const response = await request("/v1/sql", { method: "POST", body: JSON.stringify({ sql }), signal });
  const isComplete = response.headers.get("Leaflog-Complete") !== "false";
  /** @param {string[]} rows */
  const page = (rows) => rows.slice(skipped, skipped + PAGE_ROWS).map(membersOf);
  let [json, lastLength] = ["", 0];
  for await (const chunk of chunksOf(response)) {
    json += chunk;
    // Looking only when the text has doubled keeps the work in proportion to it.
    if (json.length < 2 * lastLength) continue;
    lastLength = json.length;
    const rows = itemsOf(json);
    // The last of these rows may be cut off, and only shows that there is more.
    if (rows.length > skipped + PAGE_ROWS) return { rows: page(rows), total: undefined, isComplete };
  }
  const rows = itemsOf(json);
  return { rows: page(rows), total: rows.length, isComplete };
}

/** @param {[string, string]} member */
function cell([column, json]) {
  if (json === "null") return html`<td><em class="quiet">NULL</em></td>`;
  if (!isString(json)) return html`<td class="mono"><${LongText} text=${json} letters=${120} /></td>`;
  const text = stringOf(json);
  if (column === "path" && text.startsWith("/")) return html`<td class="mono"><a href=${dataHref(text)}>${pathText(text)}</a></td>`;
  return html`<td><${LongText} text=${text} letters=${120} /></td>`;
}

/** @param {{sql: string, here: Place}} props */
function Results({ sql, here }) {
  const resource = useResource(href(here), { read: (signal) => readRows(sql, skippedAt(here), signal) });
  const { data } = resource;
  async function download() {
    save(await (await request(url("/v1/sql", "", { csv: true }), { method: "POST", body: JSON.stringify({ sql }) })).blob(), "query.csv");
  }
  return html`<section id="results" class="card stack">
    <div class="spread"><h2>Rows</h2><div class="actions"><${ActionButton} work=${download}>Download as CSV<//></div></div>
    <${Pager} turns=${data && turnsBySkipping(here, PAGE_ROWS, data.rows.length, data.total)} />
    ${loaded(resource, ({ rows, isComplete }) => html`
      ${!isComplete && html`<p class="note wait">Some data has not arrived or cannot be read, so these rows may be incomplete.</p>`}
      ${rows.length === 0 ? html`<p class="empty">There is no row.</p>` : html`<div class="scroller" tabindex="0" role="region" aria-label="The rows"><table>
        <thead><tr>${rows[0].map(([column]) => html`<th scope="col">${keyText(column)}</th>`)}</tr></thead>
        <tbody>${rows.map((members) => html`<tr>${members.map(cell)}</tr>`)}</tbody>
      </table></div>`}`)}
  </section>`;
}

/** @param {Table} table */
const tableLine = ({ name, path, columns }) => html`<li>
  <a class="mono" href=${href({ view: "sql", sql: `SELECT * FROM "${name.replaceAll('"', '""')}"` })}>${keyText(name)}</a>
  <span class="quiet"> has the children of ${pathLink(path)}, with ${["key", "path", "doc", ...columns].join(", ")}</span>
</li>`;

/** @param {{here: Place, tables: import("../core/resource.js").Resource<Table[]>}} props */
export function Sql({ here, tables }) {
  const [, redraw] = useState({});
  const text = unsent.get(here.sql) ?? here.sql ?? "";
  /** @param {string} typed */
  const setText = (typed) => {
    unsent.set(here.sql, typed);
    redraw({});
  };
  const run = () => {
    unsent.delete(here.sql);
    go({ view: "sql", sql: text.trim() ? text : undefined });
  };
  /** @param {KeyboardEvent} event */
  const onKeyDown = (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());
  const none = html`<p>This machine has no table yet. This makes one of the children of a path:</p>
    <${Command} line="${connection.value.commands.store} table add NAME /PATH" />`;
  return html`<form id="sql" class="card stack" onSubmit=${submitting(run)}>
      <h1 tabindex="-1">SQL</h1>
      ${loaded(tables, (all) => (all.length ? html`<ul class="tables">${all.map(tableLine)}</ul>` : none))}
      <label class="field"><span>Query</span>
        <textarea class="mono" rows="4" spellcheck=${false} autocapitalize="off" value=${text} onInput=${typing(setText)} onKeyDown=${onKeyDown} /></label>
      <div class="actions"><button class="primary">Run</button><span class="quiet">Ctrl+Enter runs it too. A query can only read.</span></div>
    </form>
    ${here.sql && html`<${Results} sql=${here.sql} here=${here} />`}`;
}
