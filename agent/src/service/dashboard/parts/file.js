// Stored files: downloading, uploading and previews.

import { hasStatus, readTagged } from "../core/api.js";
import { count, size } from "../core/format.js";
import { html, useRef, useState } from "../core/libraries.js";
import { childPath } from "../core/paths.js";
import { useResource } from "../core/resource.js";
import { fetchFile, imageAddress, save, upload } from "../core/transfers.js";
import { ActionButton, loaded, useAction } from "./controls.js";
import { Confirm, ask } from "./dialog.js";
import { LongList, keyText, pathLink, pathText } from "./text.js";
import { tellWritten } from "./undo.js";

/** @import { Work } from "./controls.js" */
/** @import { Glimpse } from "../core/types.js" */
/** @typedef {Pick<Glimpse, "path" | "key" | "json" | "size">} Pictured */

/** A larger image is only offered as a download. */
const PREVIEW_BYTES = 20_000_000;
const IMAGE_TYPES = new Map(Object.entries({
  png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", avif: "avif", bmp: "bmp", ico: "x-icon", svg: "svg+xml",
}));

/**
 * @param {Glimpse} file
 * @param {string} [at]
 */
export function downloadButton({ path, key }, at) {
  /** @type {Work} */
  const work = async (onProgress) => save(await fetchFile(path, at, onProgress), key);
  return html`<${ActionButton} work=${work} label="Download ${key}">Download<//>`;
}

/** @param {{file: Pictured, at?: string, type: string}} props */
function Picture({ file, at, type }) {
  const [isBroken, setBroken] = useState(false);
  const read = async () => imageAddress(await fetchFile(file.path, at), `image/${type}`);
  // The file's JSON has its hash, so the picture is fetched again exactly when it changes.
  const image = useResource(`${file.path} ${file.json}`, { read, once: true });
  if (isBroken) return html`<p class="quiet">There is no preview, since this is not an image that the browser can show.</p>`;
  return loaded(image, (address) => html`<img class="preview" src=${address} alt="Preview of ${file.key}" onError=${() => setBroken(true)} />`);
}

/**
 * A picture of the file, if its name is that of an image.
 * @param {Pictured} file
 * @param {string} [at]
 */
export function preview(file, at) {
  const type = IMAGE_TYPES.get(file.key.split(".").at(-1)?.toLowerCase() ?? "");
  if (type && (file.size ?? 0) > PREVIEW_BYTES) return html`<p class="quiet">It is too large for a preview.</p>`;
  return type && html`<${Picture} key=${file.json} ...${{ file, at, type }} />`;
}

/**
 * @param {Glimpse} file
 * @param {string} [at]
 */
export function fileCard(file, at) {
  const bytes = file.size ?? 0;
  return html`<div class="file stack">
    <div class="spread">
      <div><h2>${keyText(file.key)}</h2><p class="quiet">${bytes < 1000 ? count(bytes, "byte") : `${size(bytes)} (${count(bytes, "byte")})`}</p></div>
      <div class="actions">${downloadButton(file, at)}</div>
    </div>
    ${preview(file, at)}
  </div>`;
}

/** @typedef {{path: string, file: File, tag: string | null}} Upload */

/**
 * Takes each upload off the list once it is stored, so that a second try goes on with the rest.
 * @param {Upload[]} uploads
 * @returns {Work}
 */
const storing = (uploads) => async (onProgress) => {
  const total = uploads.length;
  while (uploads.length > 0) {
    const [{ path, file, tag }] = uploads;
    const stored = await upload(path, file, tag, onProgress).catch((error) => {
      const reason = hasStatus(error, 412) ? "what is at its path has changed meanwhile; choose the file again" : error.message;
      throw new Error(`the file ${file.name} was not stored: ${reason}`, { cause: error });
    });
    uploads.shift();
    if (total === 1) tellWritten(html`Uploaded ${pathLink(path)}.`, stored);
    else tellWritten(`Uploaded ${total - uploads.length} of ${total} files.`, {});
  }
};

/**
 * Stores files beneath `path` under their own names or, if it `replaces`, one file at `path` itself. It asks before it
 * replaces anything.
 * @param {{path: string, replaces?: boolean}} props
 */
export function UploadButton({ path, replaces }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const { run, busy, outcome } = useAction();
  function chosen() {
    const files = [...(input.current?.files ?? [])];
    if (input.current) input.current.value = "";
    void run(async (onProgress) => {
      const uploads = [];
      for (const file of files) {
        const target = replaces ? path : childPath(path, file.name);
        uploads.push({ path: target, file, tag: (await readTagged(target, "HEAD")).tag });
      }
      const taken = uploads.filter(({ tag }) => tag !== null).map((each) => each.path);
      if (taken.length === 0) return storing(uploads)(onProgress);
      ask(html`<${Confirm} title="Replace what is there?" action="Replace" work=${storing(uploads)}>
        <${LongList} class="paths" items=${taken} show=${(/** @type {string} */ each) => pathText(each)} />
        <p class="quiet">An object goes with all that is in it. What is replaced stays in the history, from which you can restore it.</p>
      <//>`);
    });
  }
  return html`<button aria-disabled=${busy} onClick=${() => busy || input.current?.click()}>${replaces ? "Replace…" : "Upload files…"}</button>
    <input type="file" hidden ref=${input} multiple=${!replaces} onChange=${chosen} />${outcome}`;
}
