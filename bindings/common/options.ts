// The options of reads and writes, and the check that none of them is misspelt.

import { InvalidError } from "./errors.js";
import { stringify } from "./json.js";

export interface ReadOptions {
  /** Reads an earlier state: a time, an age such as "2h", or a version. */
  at?: string;
}

/** Conditions hold on this machine only. */
export interface WriteOptions {
  /** Writes only if the path still has this `etag`. */
  ifMatch?: string;
  /** Writes only if nothing is at the path. */
  ifAbsent?: boolean;
  /** Allows the root to be replaced or removed, and a file to replace an object. */
  force?: boolean;
  /** Takes "$link", "$file" and "$literal" for keys like any other. */
  literal?: boolean;
}

export type Comparison = "=" | "!=" | "<" | "<=" | ">" | ">=";
/** A field, to sort lowest first, or a field with its direction. */
export type Order = string | readonly [field: string, direction: "asc" | "desc"];

export interface CountOptions extends ReadOptions {
  /** Fields with the values that they must equal, or a list such as `[["due", "<", "2027-01-11"]]`. */
  where?: Record<string, unknown> | readonly (readonly [field: string, sign: Comparison, value: unknown])[];
  prefix?: string;
}

/** The options of `leaflog ls`. */
export interface ListOptions extends CountOptions {
  /** One field, or a list such as `[["priority", "desc"], "due"]`. */
  orderBy?: string | readonly Order[];
  reverse?: boolean;
  limit?: number;
  /** "start" for the first page, and the last child's cursor for the next. */
  cursor?: string;
  after?: string;
  before?: string;
  /** `false` gives only keys and paths. */
  values?: boolean;
  /** Gives only these fields of each value. */
  fields?: readonly string[];
}

export interface PageOptions {
  limit?: number;
  /** The version of the last one on the page before, followed by its path. */
  after?: string;
}

export interface WatchOptions {
  /** Goes on after the event that had this cursor. */
  since?: string;
  /** Ends the iteration. */
  signal?: AbortSignal;
}

export const COUNT_OPTIONS = ["at", "where", "prefix"] as const;
export const LIST_OPTIONS =
  [...COUNT_OPTIONS, "orderBy", "reverse", "limit", "cursor", "after", "before", "values", "fields"] as const;
const SIGNS: readonly unknown[] = ["=", "!=", "<", "<=", ">", ">="];

/** Refuses any other option, since a misspelt condition would let a write through. */
export function only<T extends object>(options: T, names: readonly (keyof T)[]): T {
  if (typeof options !== "object" || options === null) {
    throw new InvalidError(`the options must be an object, with some of: ${names.join(", ")}`);
  }
  const unknown = Object.keys(options).find((name) => !names.includes(name as keyof T));
  if (unknown !== undefined) {
    throw new InvalidError(`there is no option ${JSON.stringify(unknown)} here, only: ${names.join(", ")}`);
  }
  return options;
}

/** Each filter as `ls --where` takes it. The spaces keep a sign in a field's name apart from the comparison. */
export function filtersOf({ where = [] }: CountOptions): string[] {
  const unfit = () => new InvalidError('`where` is an object, or a list such as [["due", "<", "2027-01-11"]]');
  // A `Map`, for example, has no properties, and so would match everything.
  if (!Array.isArray(where) && Object.prototype.toString.call(where) !== "[object Object]") throw unfit();
  const tests: unknown[] = Array.isArray(where) ? where : Object.entries(where).map(([field, value]) => [field, "=", value]);
  return tests.map((test) => {
    if (!Array.isArray(test) || test.length !== 3 || !SIGNS.includes(test[1])) throw unfit();
    return `${test[0]} ${test[1]} ${stringify(test[2])}`;
  });
}

/** Each field to sort by, with whether the highest comes first. */
export function orderOf({ orderBy = [] }: ListOptions): { field: string; descends: boolean }[] {
  const isPair = (order: unknown) => Array.isArray(order) && order.length === 2 && ["asc", "desc"].includes(order[1]);
  // As a list of two fields, ["due", "desc"] would sort the wrong way.
  const orders = (Array.isArray(orderBy) && !isPair(orderBy) ? orderBy : [orderBy]) as Order[];
  return orders.map((order) => {
    if (typeof order === "string") return { field: order, descends: false };
    if (!isPair(order)) throw new InvalidError('an order is a field, or a pair such as ["due", "desc"]');
    return { field: order[0], descends: order[1] === "desc" };
  });
}
