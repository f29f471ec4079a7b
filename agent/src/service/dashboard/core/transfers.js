// Moves the bytes of files between the browser and the service.

import { Failure, NO_ANSWER, OUTCOME_UNKNOWN, authorization, ownWrites, refusal, unlessChanged, url } from "./api.js";

/** @import { Progress } from "./api.js" */

/**
 * Unlike `fetch`, this can tell how much of a body has been sent.
 * @param {"GET" | "PUT"} method
 * @param {string} address
 * @param {{headers?: Record<string, string>, body?: Blob, onBytes?: (done: number, total: number) => void}} options
 * @returns {Promise<Blob>}
 */
function transfer(method, address, { headers, body, onBytes }) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, address);
    call.responseType = "blob";
    Object.entries({ ...headers, ...authorization() }).forEach(([name, value]) => call.setRequestHeader(name, value));
    (body ? call.upload : call).onprogress = (/** @type {ProgressEvent} */ { loaded, total }) => onBytes?.(loaded, total);
    call.onerror = () => reject(new Failure(0, body ? OUTCOME_UNKNOWN : `${NO_ANSWER} in full. The file may be damaged, which \`agent doctor\` shows, or the browser may have no room for it`));
    call.onload = async () => (call.status < 300 ? resolve(call.response) : reject(refusal(call.status, await call.response.text())));
    call.send(body);
  });
}

/**
 * Stores a file, unless the path has changed since `tag` was read. With no tag, nothing may be there.
 * @param {string} path
 * @param {File} file
 * @param {string | null} tag
 * @param {(progress: Progress) => void} onProgress
 * @returns {Promise<{version: string | null}>}
 */
export async function upload(path, file, tag, onProgress) {
  const headers = { ...unlessChanged(tag), "Content-Type": "application/octet-stream" };
  /** @type {(done: number, total: number) => void} */
  const onBytes = (done, total) => onProgress({ step: `Uploading ${file.name}`, done, total });
  try {
    return JSON.parse(await (await transfer("PUT", url("/v1/files", path, { force: tag !== null }), { headers, body: file, onBytes })).text());
  } finally {
    ownWrites.set(ownWrites.value + 1);
  }
}

/**
 * @param {string} path
 * @param {string | undefined} at
 * @param {(progress: Progress) => void} [onProgress]
 */
export const fetchFile = (path, at, onProgress) =>
  transfer("GET", url("/v1/files", path, { at }), { onBytes: (done, total) => onProgress?.({ step: "Downloading", done, total }) });

/**
 * Hands bytes to the browser as a download.
 * @param {Blob} bytes
 * @param {string} name The browser makes a safe file name of it.
 */
export function save(bytes, name) {
  // The address has this page's origin, so it must never have a type that a browser would run.
  const address = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: address, download: name || "file" }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

/**
 * An address for an `<img>`, in which no script runs. Even in a tab of its own, a `data:` address has no origin, and so cannot
 * reach the token.
 * @param {Blob} bytes
 * @param {string} type
 * @returns {Promise<string>}
 */
export function imageAddress(bytes, type) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([bytes], { type }));
  });
}
