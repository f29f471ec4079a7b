// A row for each machine: how far it is verified here, whether it holds our writes, and its days as a calendar.

import { count } from "../core/format.js";
import { html, useMemo, useState } from "../core/libraries.js";
import { useResource } from "../core/resource.js";
import { failure } from "../parts/controls.js";
import { LongList, keyText, when } from "../parts/text.js";

/** @import { Content } from "../core/libraries.js" */
/** @import { Machine, Status } from "../core/types.js" */
/** @typedef {{day: string, state: string}} Day */

const WEEKS = 27;
const DAY_MS = 86_400_000;
const TONES = { complete: "good", pending: "wait", damaged: "bad", unsupported: "bad" };
const LOCATIONS = new Map([["this_computer", "same computer"], ["unknown", "unknown computer"], ["former_id", "former id"]]);
/** @type {Day[]} */
const NO_DAYS = [];

/** Days are UTC dates, counted from 1970. @param {number} day */
const dateOf = (day) => new Date(day * DAY_MS).toISOString().slice(0, 10);

/** @param {{days: Day[], first: number, today: number}} props */
function Calendar({ days, first, today }) {
  return useMemo(() => {
    const states = new Map(days.map(({ day, state }) => [day, state]));
    const cells = [];
    for (let day = first; day < first + WEEKS * 7; day += 1) {
      const date = new Date(day * DAY_MS);
      if (date.getUTCDay() === 1) {
        /** @type {Intl.DateTimeFormatOptions} */
        const format = date.getUTCMonth() === 0 ? { year: "numeric" } : { month: "short" };
        const hasRoom = day < first + (WEEKS - 1) * 7;
        cells.push(html`<span>${date.getUTCDate() <= 7 && hasRoom && date.toLocaleString("en", { ...format, timeZone: "UTC" })}</span>`);
      }
      const state = states.get(dateOf(day));
      cells.push(html`<i class="day ${state ?? (day > today ? "future" : "none")}" title="${dateOf(day)}: ${state ?? "no writes"}" />`);
    }
    return html`<div class="calendar" role="img" aria-label="Its days with writes, from ${dateOf(first)} on">${cells}</div>`;
  }, [days, first, today]);
}

/** @param {Machine} machine */
function standing({ removed, forgotten, heirs, retired }) {
  if (forgotten) return "forgotten";
  if (removed) return "removed";
  return heirs.length ? `taken over by ${heirs.join(", ")}` : retired && "retired";
}

/**
 * @param {Machine} machine
 * @param {Day[]} days
 * @param {boolean} isMe
 */
function facts(machine, days, isMe) {
  const { name, state, problems, holds_my_writes: holds } = machine;
  const isAwaited = !isMe && !machine.retired && machine.location !== "former_id";
  const labels = [isMe ? "this machine" : LOCATIONS.get(machine.location ?? ""), standing(machine)];
  const tallies = ["verified", "pending", "damaged"].map((wanted) => {
    const { length } = days.filter((day) => day.state === wanted);
    return length > 0 && ` · ${count(length, "day")} ${wanted}`;
  });
  /** @param {Machine["problems"][number]} problem */
  const problem = ({ file, reason }) => html`<strong class="toned">${reason}</strong> <span class="mono">${file}</span>`;
  return html`<div class="name">
      <h3 title=${machine.id}>${keyText(name)}</h3>
      <span class="badge ${TONES[state]}">${state}</span>
      ${isAwaited && html`<span class="badge ${holds ? "good" : "wait"}">${holds ? "holds my writes" : "behind"}</span>`}
      ${labels.map((label) => label && html`<span class="badge">${label}</span>`)}
    </div>
    <p class="quiet">${machine.complete_up_to ? html`Complete up to ${when(machine.complete_up_to)}` : "Nothing verified yet"}${tallies}</p>
    ${problems.length > 0 && html`<${LongList} class="problems quiet ${TONES[state]}" first=${4} items=${problems} show=${problem} />`}`;
}

/** @param {{status: Status, actions?: (machine: Machine) => Content}} props */
export function MachineList({ status, actions }) {
  /** @type {import("../core/resource.js").Resource<{machine: string, days: Day[]}[]>} */
  const { data: calendars = [], error } = useResource("/v1/calendar");
  const [pagesBack, setPagesBack] = useState(0);
  // The year 1970 began on a Thursday, and weeks start on Monday.
  const today = Math.floor(Date.now() / DAY_MS);
  const first = today - ((today + 3) % 7) + 7 - (pagesBack + 1) * WEEKS * 7;
  const [from, until] = [dateOf(first), dateOf(first + WEEKS * 7)];
  const allDays = calendars.flatMap(({ days }) => days);
  /** @type {(label: string, sign: string, pages: number, isPossible: boolean) => Content} */
  const turn = (label, sign, pages, isPossible) =>
    html`<button aria-label=${label} aria-disabled=${!isPossible} onClick=${() => isPossible && setPagesBack(pagesBack + pages)}>${sign}</button>`;

  /** @param {Machine} machine */
  const isMe = (machine) => machine.id === status.machine.id;
  /** @param {Machine} machine */
  const rank = (machine) => (isMe(machine) ? 0 : 1 + Number(machine.retired));
  const rows = status.machines.toSorted((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name)).map((machine) => {
    const days = calendars.find((calendar) => calendar.machine === machine.id)?.days ?? NO_DAYS;
    return html`<div class="machine" key=${machine.id}>
      <div>${actions ? html`${facts(machine, days, isMe(machine))}<div class="actions">${actions(machine)}</div>` : facts(machine, days, isMe(machine))}</div>
      <${Calendar} ...${{ days, first, today }} />
    </div>`;
  });
  const legend = [["verified", "Verified"], ["pending", "Pending"], ["damaged", "Damaged"], ["none", "No writes"]];
  return html`<section id="machines" class="card">
    <div class="spread heading">
      <h2>Machines</h2>
      <ul class="legend quiet">${legend.map(([state, label]) => html`<li><i class="day ${state}" />${label}</li>`)}</ul>
      <div class="actions">
        ${turn("Earlier days", "‹", 1, allDays.some(({ day }) => day < from))}
        ${turn("Later days", "›", -1, pagesBack > 0 || allDays.some(({ day }) => day >= until))}
      </div>
    </div>
    ${failure(error)}${rows}
  </section>`;
}
