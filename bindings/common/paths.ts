// Paths from keys that may hold any text.

import { InvalidError } from "./errors.js";

/**
 * The path of a key beneath `parent`, and of each further key beneath the one before.
 * For example, `childPath("/files", "a/b.txt")` is "/files/a~1b.txt".
 */
export function childPath(parent: string, ...keys: string[]): string {
  if (!keys.every((key) => typeof key === "string")) throw new InvalidError(`each key must be a string, and these are ${keys}`);
  const escape = (key: string) => (["", ".", ".."].includes(key) ? `~2${key}` : key.replaceAll("~", "~0").replaceAll("/", "~1"));
  return [parent.replace(/\/$/, ""), ...keys.map(escape)].join("/") || "/";
}
