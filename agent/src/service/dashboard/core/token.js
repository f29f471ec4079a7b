// The token. It comes in the address's fragment, which no server sees, and is kept only as long as some tab is open.
// A new tab asks the open ones for it.

import { Cell } from "./cell.js";

/** How long a new tab waits for the others to answer, before it says that it has no token. */
const ANSWER_MS = 400;

export const token = new Cell(sessionStorage.getItem("token"));
token.follow(() => (token.value ? sessionStorage.setItem("token", token.value) : sessionStorage.removeItem("token")));

const tabs = new BroadcastChannel("token");
tabs.onmessage = (/** @type {{data: {token?: string, wanted?: boolean}}} */ { data }) => {
  if (data.token && !token.value) token.set(data.token);
  else if (data.wanted && token.value) tabs.postMessage({ token: token.value });
};

/** Asks the other tabs for the token, and returns once it is here or they have had time to answer. */
export function askOtherTabs() {
  tabs.postMessage({ wanted: true });
  return new Promise((resume) => {
    const finish = () => resume(stopFollowing());
    const stopFollowing = token.follow(finish);
    setTimeout(finish, ANSWER_MS);
  });
}

/** Moves a token, or a ticket that is good for one, out of the address and so out of the browser's history. */
export async function takeToken() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const [given, ticket] = [fragment.get("token"), fragment.get("ticket")];
  if (given === null && ticket === null) return;
  fragment.delete("token");
  fragment.delete("ticket");
  history.replaceState(null, "", fragment.size ? `#${fragment}` : location.pathname);
  if (given !== null) return token.set(given);
  // If this fails, the page says that it needs its token.
  const headers = { Authorization: `Bearer ${ticket}` };
  const response = await fetch("/dashboard/token", { method: "POST", headers }).catch(() => null);
  if (response?.ok) token.set(await response.text());
}
