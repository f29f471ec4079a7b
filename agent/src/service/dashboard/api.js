// Talks to the service. The token comes in the address's fragment, which no server sees, and stays in this tab.

export class Failure extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Moves a token, or a ticket that is good for one, out of the address and so out of the browser's history. */
export async function takeToken() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  const ticket = fragment.get("ticket");
  if (token === null && ticket === null) return;
  fragment.delete("token");
  fragment.delete("ticket");
  history.replaceState(null, "", fragment.size ? `#${fragment}` : location.pathname);
  if (token !== null) return sessionStorage.setItem("token", token);
  // If this fails, the page says that it needs its token.
  const headers = { Authorization: `Bearer ${ticket}` };
  const response = await fetch("/dashboard/token", { method: "POST", headers }).catch(() => null);
  if (response?.ok) sessionStorage.setItem("token", await response.text());
}

/** A route followed by a path of the tree. */
export const at = (route, path) => route + path.split("/").map(encodeURIComponent).join("/");

async function request(url) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(url, { headers, cache: "no-store" });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Failure(response.status, problem.detail ?? response.statusText);
}

/** A report. A number that a float would change keeps the digits that it was given. */
export async function report(url) {
  const keepDigits = (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
  return JSON.parse(await (await request(url)).text(), keepDigits);
}

/** Calls `changed` at once and whenever something may have changed, until the connection ends. */
export async function follow(changed) {
  const pulses = (await request("/v1/pulse")).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read = await pulses.read(); !read.done; read = await pulses.read()) {
    if (read.value.includes("pulse")) changed();
  }
}

/**
 * Wraps `work` so that calls never overlap, and none is lost. On a store where it is slow, it rests between runs,
 * so that an open page costs the service at most a part of one core.
 */
export function paced(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        const started = performance.now();
        await work();
        if (wanted) await new Promise((resume) => setTimeout(resume, 3 * (performance.now() - started)));
      }
    } finally {
      running = false;
    }
  };
}
