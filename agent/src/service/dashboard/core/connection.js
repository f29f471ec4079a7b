// Whether the service answers, and what it last said.
//
// The page asks again and again, and holds no connection open: a browser has only six for all tabs of one address, and an open
// connection looks the same whether the service is quiet or hangs. So "live" always means "has just answered".

import { Failure, hasStatus, ownWrites, report } from "./api.js";
import { Cell } from "./cell.js";
import { askOtherTabs, token } from "./token.js";

/** @import { Status } from "./types.js" */

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 3000;
/** After this long without an answer the page no longer calls itself live, and after the second it gives the request up. */
const DOUBT_MS = 2000;
const GIVE_UP_MS = 6000;
/** Some changes leave no stamp, such as a new table. So views read again this often in any case. */
const REREAD_MS = 15_000;

/**
 * @typedef {object} Connection
 * @property {"checking" | "live" | "hung" | "gone" | "failed" | "no-token"} state
 * @property {string} [detail] What the service said when it failed.
 * @property {Status} [status]
 * @property {boolean} [empty] Whether the store has no data.
 * @property {string} [stamp] It differs once a record has been written or has arrived.
 * @property {number} [heardAt] When the status came.
 * @property {{home: string, store: string, git: string, origins: string}} commands How the commands start that reach this store, and the
 *   options with which the service lets in other pages.
 */

export const connection = new Cell(/** @type {Connection} */ ({ state: "checking", commands: { home: "agent", store: "agent", git: "git", origins: "" } }));

/** Is set to the present time whenever views should read again. */
export const changed = new Cell(0);

/** Whether the service is known to be out of reach, which is more than being in doubt. */
export const isLost = () => !["live", "checking"].includes(connection.value.state);

/** @param {Partial<Connection>} news */
const update = (news) => connection.set({ ...connection.value, ...news });

/** @param {Status} status */
function withHolders(status) {
  const machines = status.machines.map((machine) => {
    const holder = status.holders.find(({ id }) => id === machine.id);
    return { ...machine, location: holder?.location, is_copy: holder?.is_copy };
  });
  return { ...status, machines };
}

/** What views depend on, apart from the records. @param {Status | undefined} status */
const outline = (status) => JSON.stringify([status?.folder_present, status?.machines.map(({ name, state }) => [name, state])]);

async function poll() {
  if (!token.value) await askOtherTabs();
  const offered = token.value;
  if (!offered) return update({ state: "no-token" });
  const doubt = () => connection.value.state === "live" && update({ state: "checking" });
  // The computer may have slept, or the browser may have frozen this tab.
  if (!document.hidden && Date.now() - (connection.value.heardAt ?? 0) > HIDDEN_POLL_MS + DOUBT_MS) doubt();
  const doubting = setTimeout(doubt, DOUBT_MS);
  const signal = AbortSignal.timeout(GIVE_UP_MS);
  try {
    const { status, stamp, empty } = await report("/dashboard/overview", signal);
    const before = connection.value;
    const isNew = isLost() || stamp !== before.stamp || outline(status) !== outline(before.status);
    if (isLost() || status.folder !== before.status?.folder) void learnCommands();
    update({ state: "live", status: withHolders(status), stamp, empty, heardAt: Date.now() });
    if (isNew || Date.now() - changed.value > REREAD_MS) changed.set(Date.now());
  } catch (error) {
    if (hasStatus(error, 401)) {
      if (token.value === offered) token.set(null);
      update({ state: "no-token" });
    } else if (error instanceof Failure && error.status) update({ state: "failed", detail: error.message });
    else update({ state: signal.aborted ? "hung" : "gone" });
  } finally {
    clearTimeout(doubting);
  }
}

/** They are asked for in good time, since they are needed most when the service has gone. */
async function learnCommands() {
  // If this fails the service has gone, and it is asked again when it is back.
  await report("/dashboard/commands").then((commands) => update({ commands }), () => {});
}

/** Keeps `connection` current, for as long as the page is open. */
export async function stayConnected() {
  let isWanted;
  let wake = () => {};
  const hurry = () => {
    isWanted = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry);
  token.follow(() => token.value && hurry());
  ownWrites.follow(hurry);
  for (;;) {
    isWanted = false;
    await poll();
    if (isWanted) continue;
    await new Promise((resume) => {
      wake = () => resume(undefined);
      setTimeout(resume, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    });
  }
}
