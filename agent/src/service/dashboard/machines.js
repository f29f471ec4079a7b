// A row for each machine: how far it is verified here, whether it holds our writes, and its days as a calendar.

import { ago, byId, count, el, set, show } from "./dom.js";

const WEEKS = 27;
const DAY_MS = 86_400_000;
const PROBLEMS_SHOWN = 4;
const TONES = { complete: "good", pending: "wait", damaged: "bad", unsupported: "bad" };
const LOCATIONS = { this_computer: "same computer", unknown: "unknown computer", former_id: "former id" };

/** How many calendars back from today the reader has turned. */
let pagesBack = 0;

const label = (day) => new Date(day * DAY_MS).toISOString().slice(0, 10);

export function showMachines(status, calendars) {
  // Days are UTC dates, counted from 1970, which began on a Thursday. Weeks start on Monday.
  const today = Math.floor(Date.now() / DAY_MS);
  const first = today - ((today + 3) % 7) + 7 - (pagesBack + 1) * WEEKS * 7;
  const days = calendars.flatMap((calendar) => calendar.days);
  const turn = (pages) => () => {
    pagesBack += pages;
    showMachines(status, calendars);
  };
  const [from, until] = [label(first), label(first + WEEKS * 7)];
  set(byId("earlier"), { onclick: turn(1), disabled: !days.some(({ day }) => day < from) });
  set(byId("later"), { onclick: turn(-1), disabled: pagesBack <= 0 && !days.some(({ day }) => day >= until) });

  const isMe = (machine) => machine.id === status.machine.id;
  const machines = status.machines.toSorted((a, b) => isMe(b) - isMe(a) || a.retired - b.retired || a.name.localeCompare(b.name));
  show("machines", machines.map((machine) => {
    const own = calendars.find((calendar) => calendar.machine === machine.id)?.days ?? [];
    return el("div.machine", facts(machine, own, isMe(machine)), calendar(own, first, today));
  }));
}

function facts(machine, days, isMe) {
  const { name, state, problems } = machine;
  const awaited = !isMe && !machine.retired && machine.location !== "former_id";
  const hidden = problems.length - PROBLEMS_SHOWN;
  return el("div",
    el("div.name",
      set(el("h3", name), { title: machine.id }),
      el(`span.badge.${TONES[state]}`, state),
      awaited && (machine.holds_my_writes ? el("span.badge.good", "holds my writes") : el("span.badge.wait", "behind")),
      isMe ? el("span.badge", "this machine") : machine.location in LOCATIONS && el("span.badge", LOCATIONS[machine.location]),
      machine.retired && el("span.badge", machine.forgotten ? "forgotten" : machine.heirs.length ? "taken over" : "retired")),
    el("p.quiet",
      machine.complete_up_to ? ["Complete up to ", ago(machine.complete_up_to)] : "Nothing verified yet",
      ["verified", "pending", "damaged"].map((state) => {
        const n = days.filter((day) => day.state === state).length;
        return n > 0 && ` · ${count(n, "day")} ${state}`;
      })),
    awaited && !machine.holds_my_writes && el("p.quiet", "It has not confirmed your latest writes."),
    el(`ul.problems.${TONES[state]}`,
      problems.slice(0, PROBLEMS_SHOWN).map(({ file, reason }) =>
        el("li.quiet", el("strong.toned", reason), " ", el("span.mono", file))),
      hidden > 0 && el("li.quiet", `${count(hidden, "more file")}: see `, el("code", "agent status --json"))));
}

function calendar(days, first, today) {
  const states = new Map(days.map(({ day, state }) => [day, state]));
  const cells = [];
  for (let day = first; day < first + WEEKS * 7; day += 1) {
    const date = new Date(day * DAY_MS);
    if (date.getUTCDay() === 1) {
      const format = date.getUTCMonth() === 0 ? { year: "numeric" } : { month: "short" };
      cells.push(el("span", date.getUTCDate() <= 7 && date.toLocaleString("en", { ...format, timeZone: "UTC" })));
    }
    const state = states.get(label(day));
    const cell = el(`i.day.${state ?? (day > today ? "future" : "none")}`);
    cells.push(set(cell, { title: `${label(day)}: ${state ?? "no writes"}` }));
  }
  return set(el("div.calendar", cells), { role: "img", ariaLabel: `Days from ${label(first)}` });
}
