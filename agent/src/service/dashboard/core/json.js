// Users' JSON, handled as text. Parsing it would round long numbers, drop the zero of 1.10 and reorder keys.

/**
 * The strings, signs and other words of some JSON, each with where it starts. The text may end anywhere.
 * @param {string} json
 * @returns {Generator<[string, number]>}
 */
function* tokens(json) {
  const word = /[[\]{},:"]|[^\s[\]{},:"]+/g;
  for (let found = word.exec(json); found; found = word.exec(json)) {
    if (found[0] === '"') {
      let end = found.index + 1;
      while (end < json.length && json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      word.lastIndex = end + 1;
    }
    yield [json.slice(found.index, word.lastIndex), found.index];
  }
}

/** @param {string} token */
const opens = (token) => token === "{" || token === "[";
/** @param {string} token */
const closes = (token) => token === "}" || token === "]";

/** @param {string} json */
export function indented(json) {
  const pieces = [];
  let [depth, last] = [0, ""];
  for (const [token] of tokens(json)) {
    if (closes(token)) depth -= 1;
    if (last === "," || opens(last) !== closes(token)) pieces.push("\n", "  ".repeat(Math.max(0, depth)));
    pieces.push(token === ":" ? ": " : token);
    if (opens(token)) depth += 1;
    last = token;
  }
  return pieces.join("");
}

/** @param {string} json */
export const compact = (json) => Array.from(tokens(json), ([token]) => token).join("");

/**
 * The JSON text of each item of an array or, by turns, of each key and value of an object. The last may be cut off.
 * @param {string} json
 */
export function itemsOf(json) {
  const items = [];
  let [depth, start] = [0, 0];
  for (const [token, at] of tokens(json)) {
    if (depth === 1 && (token === "," || token === ":" || closes(token))) {
      items.push(json.slice(start, at).trim());
      start = at + 1;
    }
    if (opens(token) && ++depth === 1) start = at + 1;
    if (closes(token)) depth -= 1;
  }
  if (depth > 0) items.push(json.slice(start).trim());
  return items.filter(Boolean);
}

/**
 * Each key of an object, with the JSON text of its value.
 * @param {string} json
 * @returns {[string, string][]}
 */
export function membersOf(json) {
  const items = itemsOf(json);
  return items.flatMap((key, index) => (index % 2 || index + 1 === items.length ? [] : [[JSON.parse(key), items[index + 1]]]));
}

/** @param {string} json */
export const isString = (json) => json.startsWith('"');

/**
 * The characters of a JSON string, which may be cut off.
 * @param {string} json
 * @returns {string}
 */
export function stringOf(json) {
  // The cut may lie within an escape, which has at most six characters.
  for (let dropped = -1; dropped < 6; dropped += 1) {
    try {
      return JSON.parse(dropped < 0 ? json : `${json.slice(0, json.length - dropped)}"`);
    } catch {
      continue;
    }
  }
  return json;
}

/** A string as its characters, and anything else as indented JSON. @param {string} json */
export const readable = (json) => (isString(json) ? stringOf(json) : indented(json));

/** What a person would call the type of some JSON. @param {string} json */
export function typeOf(json) {
  if (json.startsWith('{"$file":{')) return "file";
  const byStart = { '"': "text", "{": "object", "[": "list", t: "true or false", f: "true or false", n: "null" };
  return /** @type {Record<string, string>} */ (byStart)[json[0]] ?? "number";
}
