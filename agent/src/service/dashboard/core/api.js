// Requests to the service.

import { Cell } from "./cell.js";
import { token } from "./token.js";

/** Counts the requests of this tab that may have changed something. */
export const ownWrites = new Cell(0);

/** A refusal by the service or, with the status 0, the lack of any answer. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const NO_ANSWER = "the service did not answer";
export const OUTCOME_UNKNOWN = `${NO_ANSWER}, so this may not have been done; look again once it is back`;

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof Failure && error.status === status;

/** @typedef {Record<string, string | number | boolean | null | undefined>} Parameters Those that are not set are left out. */

/** @param {Parameters} parameters */
export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null && value !== false);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/**
 * @param {string} route
 * @param {string} [path] A path of the tree, for the routes that take one.
 * @param {Parameters} [parameters]
 */
export function url(route, path = "", parameters = {}) {
  const query = queryOf(parameters);
  return route + path.split("/").map(encodeURIComponent).join("/") + (query && `?${query}`);
}

export const authorization = () => ({ Authorization: `Bearer ${token.value}` });

/**
 * @param {number} status
 * @param {string} body
 */
export function refusal(status, body) {
  try {
    return new Failure(status, JSON.parse(body).detail);
  } catch {
    return new Failure(status, `the service answered with the status ${status}`);
  }
}

/** @typedef {Omit<RequestInit, "headers"> & {headers?: Record<string, string>}} Options */

/**
 * The response, unless it is a refusal.
 * @param {string} address
 * @param {Options} [options]
 */
export async function request(address, options = {}) {
  const headers = { ...options.headers, ...authorization() };
  const response = await fetch(address, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Failure(0, NO_ANSWER);
  });
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

/**
 * A report that has none of the users' JSON in it, other than within strings.
 * @param {string} address
 * @param {AbortSignal} [signal]
 */
export const report = async (address, signal) => (await request(address, { signal })).json();

/**
 * Makes a request that changes something, and has every view read again.
 * @param {string} method
 * @param {string} address
 * @param {Options} [options]
 */
export async function write(method, address, options = {}) {
  try {
    return await (await request(address, { ...options, method })).json();
  } catch (error) {
    throw hasStatus(error, 0) ? new Failure(0, OUTCOME_UNKNOWN) : error;
  } finally {
    ownWrites.set(ownWrites.value + 1);
  }
}

/**
 * The value at a path as JSON text, with its tag. Both are `null` if nothing is there.
 * @param {string} path
 * @param {"GET" | "HEAD"} [method] With `HEAD`, the text is empty.
 * @returns {Promise<{json: string | null, tag: string | null}>}
 */
export async function readTagged(path, method = "GET") {
  try {
    const response = await request(url("/v1/data", path), { method });
    return { json: (await response.text()).trimEnd(), tag: response.headers.get("ETag") };
  } catch (error) {
    // While files are on their way, what is absent is called pending. A write's own condition then decides.
    if (hasStatus(error, 404) || hasStatus(error, 503)) return { json: null, tag: null };
    throw error;
  }
}

/**
 * The header that lets a write through only if the path is as it was when `tag` was read.
 * @param {string | null} tag
 * @returns {Record<string, string>}
 */
export const unlessChanged = (tag) => (tag === null ? { "If-None-Match": "*" } : { "If-Match": tag });

/**
 * The whole JSON text at a path, now or at an earlier moment.
 * @param {string} path
 * @param {string} [at]
 */
export const wholeValue = async (path, at) => (await (await request(url("/v1/data", path, { at }))).text()).trimEnd();

/**
 * The text of a response, as it arrives.
 * @param {Response} response
 */
export async function* chunksOf(response) {
  const reader = /** @type {NonNullable<Response["body"]>} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @typedef {{step: string, done: number, total: number | null}} Progress */

/**
 * Runs one of the dashboard's jobs, such as a repair, and returns its reply and its warnings.
 * @param {string} name
 * @param {Parameters} parameters
 * @param {(progress: Progress) => void} onProgress
 * @returns {Promise<{reply: any, warnings: string[]}>}
 */
export async function runJob(name, parameters, onProgress) {
  const warnings = [];
  try {
    let rest = "";
    for await (const chunk of chunksOf(await request(url(`/dashboard/${name}`, "", parameters), { method: "POST" }))) {
      const lines = (rest + chunk).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.map((text) => JSON.parse(text))) {
        if ("reply" in line) return { reply: line.reply, warnings };
        if ("error" in line) throw new Failure(409, line.error);
        if ("warning" in line) warnings.push(line.warning);
        else onProgress(line);
      }
    }
  } catch (error) {
    if (error instanceof Failure && error.status) throw error;
  } finally {
    ownWrites.set(ownWrites.value + 1);
  }
  throw new Failure(0, OUTCOME_UNKNOWN);
}
