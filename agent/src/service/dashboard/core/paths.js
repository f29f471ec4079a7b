// Paths of the tree, which are JSON Pointers in which `~2` stands for nothing.

/**
 * @param {string} parent
 * @param {string} key
 */
export function childPath(parent, key) {
  const segment = ["", ".", ".."].includes(key) ? `~2${key}` : key.replaceAll("~", "~0").replaceAll("/", "~1");
  return `${parent === "/" ? "" : parent}/${segment}`;
}

/** @param {string} path */
export const keysOf = (path) =>
  path.split("/").filter(Boolean).map((segment) => segment.replace(/~([012])/g, (_, digit) => ["~", "/", ""][digit]));

/** @param {string[]} keys */
export const pathOf = (keys) => keys.reduce(childPath, "/");

/** @param {string} path */
export const parentOf = (path) => pathOf(keysOf(path).slice(0, -1));

/** The root, and each path below it that has `path` beneath it. @param {string} path */
export const ancestorsOf = (path) => keysOf(path).map((_, depth, keys) => pathOf(keys.slice(0, depth)));

/** @param {string} path */
export const lastKey = (path) => keysOf(path).at(-1) ?? "";

/**
 * @param {string} path
 * @param {string} above
 */
export const isBeneath = (path, above) => path !== above && path.startsWith(above === "/" ? "/" : `${above}/`);

/**
 * The moment just before the write with this version.
 * @param {string} version
 */
export const justBefore = (version) => String(BigInt(version) - 1n);

/** A version is its time in microseconds, followed by one byte. */
const VERSIONS_IN_MS = 256_000n;

/**
 * The time, in milliseconds, of a moment that is given as a version or as a date. It is NaN for an age.
 * @param {string} at
 */
export const timeOf = (at) => (/^\d+$/.test(at) ? Number(BigInt(at) / VERSIONS_IN_MS) : at.includes("-") ? Date.parse(at) : NaN);

/**
 * The cursor of a history after which come the writes from before a time.
 * @param {number} time In milliseconds.
 */
export const cursorAt = (time) => `${BigInt(Math.max(0, time)) * VERSIONS_IN_MS}/`;
