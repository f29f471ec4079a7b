// Requests to the service.

import { errorOf } from "../common/answers.js";
import { BusyError, InvalidError, IoError, OfflineError, PendingError } from "../common/errors.js";

export type Query = Record<string, string | number | boolean | undefined> | [string, string][];

/** How long a page waits before it tries again. */
const RETRY_MS = 1000;

/** A route followed by a path of the tree. */
export function route(name: string, path: string): string {
  const segments = String(path).split("/");
  // A browser would take these out of the address, and so ask for another path or route.
  if (segments[0] !== "" || segments.length < 2 || segments.includes(".") || segments.includes("..")) {
    throw new InvalidError(`${JSON.stringify(path)} is not a path: it starts with /, and \`childPath\` escapes keys such as ".."`);
  }
  return `/v1/${name}${segments.map(encodeURIComponent).join("/")}`;
}

/** The error in the body of an answer that has failed. */
export function errorIn(body: string): Error {
  try {
    const { kind, detail } = JSON.parse(body);
    return errorOf(kind, detail);
  } catch (cause) {
    return foreignAnswer(cause);
  }
}

function foreignAnswer(cause?: unknown): Error {
  return new OfflineError("the answer is not from Leaflog; check the service's address", { cause });
}

/** Whether the same request may succeed later. */
export function mayPass(error: unknown): boolean {
  return [OfflineError, BusyError, PendingError, IoError].some((kind) => error instanceof kind);
}

/** Waits before another try, unless the signal is aborted first. */
export function pause(signal: AbortSignal): Promise<void> {
  return new Promise((resume) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resume();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : RETRY_MS);
    signal.addEventListener("abort", end);
  });
}

export class Service {
  readonly origin: string;

  constructor(
    url: string,
    readonly token: string,
  ) {
    if (!/^https?:\/\/[^/]+\/?$/.test(url)) throw new InvalidError("give the service's address, such as http://127.0.0.1:7171");
    if (!/^[0-9a-zA-Z]+$/.test(token ?? "")) throw new InvalidError("give a token, as `leaflog token add` prints it");
    this.origin = new URL(url).origin;
  }

  url(path: string, query: Query = {}): string {
    const pairs = (Array.isArray(query) ? query : Object.entries(query)).filter(([, value]) => value !== undefined);
    return `${this.origin}${path}?${new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]))}`;
  }

  /** A browser does not tell a page which of the two it is. */
  offline(cause?: unknown): OfflineError {
    const page = globalThis.location?.origin ?? "ORIGIN";
    const command = `leaflog run --http ${new URL(this.origin).host} --allow-origin ${page}`;
    return new OfflineError(`the service does not answer, or does not admit this page; start it with \`${command}\``, { cause });
  }

  /** Makes a request, and gives its answer with all of its body. It throws the error of an answer that has failed. */
  async request(path: string, query: Query = {}, init: RequestInit = {}): Promise<{ headers: Headers; body: Blob }> {
    const headers = { ...init.headers, Authorization: `Bearer ${this.token}` };
    const request = new Request(this.url(path, query), { ...init, headers });
    let response: Response, body: Blob;
    try {
      response = await fetch(request);
      body = await response.blob();
    } catch (cause) {
      throw this.offline(cause);
    }
    if (!response.ok) throw errorIn(await body.text());
    // A development server gives its page for any address. The service gives none under /v1.
    if (body.type.startsWith("text/html")) throw foreignAnswer();
    return { headers: response.headers, body };
  }
}
