// Paths from keys that may hold any text.

/**
 * The path of a key beneath `parent`, and of each further key beneath the one before.
 * For example, `childPath("/files", "a/b.txt")` is "/files/a~1b.txt".
 */
export function childPath(parent: string, ...keys: string[]): string {
  const escape = (key: string) => (["", ".", ".."].includes(key) ? `~2${key}` : key.replaceAll("~", "~0").replaceAll("/", "~1"));
  return [parent.replace(/\/$/, ""), ...keys.map(escape)].join("/") || "/";
}
