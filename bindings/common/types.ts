// The shapes of results. They have the fields that the commands print with `--json`.

/** What a read gives. An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

/** What a write did. */
export interface Committed {
  /** `null` if it changed nothing. */
  version: string | null;
  records: number;
  /** The path of each entry that it added. */
  added: string[];
  /** Why it is not in the folder yet, if it is not. It is durable on this machine. */
  queued: string | null;
}

/** One child of an object. */
export interface Child<T = Json> {
  key: string;
  path: string;
  /** It is missing with `values: false`. */
  value: T;
  /** Where the next page starts, if a `cursor` was given. */
  cursor?: string;
}

/** What the tree holds of a stored file. */
export interface FileInfo {
  size: number;
  sha256: string;
  executable: boolean;
}

/** One write to one path. A removal has no value. */
export interface Revision {
  path: string;
  op: "put" | "rm" | "add" | "push";
  value?: Json;
  machine: string;
  time: string;
  version: string;
}

/** Something that has been removed, with the version to undo. */
export type Deleted = Omit<Revision, "op">;

/** A write that lost to one whose writer had not seen it. */
export interface Conflict {
  path: string;
  loser: Revision;
  winner: Revision;
  base?: Revision;
  advice?: string;
}

/** The paths whose conflicts were settled, and the version of the merged value. */
export interface Resolved {
  settled: string[];
  version: string | null;
}

/** What a restore or an undo changed. */
export interface Restored {
  wrote: string[];
  removed: string[];
  renamed: { from: string; to: string }[];
  left_alone?: string[];
  version: string | null;
}

/** A change at or beneath a watched path. */
export type Change = { op: "put"; path: string; value: Json } | { op: "rm"; path: string };

/** The whole value at a watched path, or what one write changed. `exists` is there only if nothing is. */
export type WatchEvent<T = Json> =
  | { event: "snapshot"; cursor: string; value: T | null; exists?: false }
  | { event: "change"; cursor: string; machine: string; changes: Change[] };

/** The definition of a table. */
export interface Table {
  name: string;
  path: string;
  columns: string[];
  indexes: string[][];
  search: string[];
}

/** A value for each `?` of a query, or for each `:name`. */
export type SqlParameters = readonly unknown[] | Record<string, unknown>;

/** Another machine, and whether it holds this machine's writes. */
export interface Holder {
  id: string;
  name: string;
  holds: boolean;
  is_copy: boolean;
  location: string;
}

/** What has arrived. It has further fields, as `leaflog status --json` shows. */
export interface Status {
  folder: string;
  folder_present: boolean;
  machine: { id: string; name: string };
  complete: boolean;
  tree_complete: boolean;
  machines: { id: string; name: string; state: string; complete_up_to: string | null; holds_my_writes: boolean }[];
  holders: Holder[];
  warnings: string[];
  encryption: { membership: string; store_code: string | null; machine_code: string | null } | null;
  /** `running` says that another process, or another `Database`, has the store open, and answers this one's calls. */
  service: { running: boolean };
}
