// JSON in which large integers stay exact, as `bigint`, and in which nothing turns into `null` or `{}` unnoticed.

import { InvalidError, RefusedError } from "./errors.js";

/** `JSON`, with the parts of it that give and take a number's own digits. */
export interface Engine {
  parse(text: string, reviver: (key: string, value: unknown, context?: { source?: string }) => unknown): unknown;
  stringify(value: unknown, replacer: (key: string, value: unknown) => unknown): string;
  rawJSON?: (text: string) => unknown;
}

let engine = (): Engine => JSON;

/** Supplies those parts where the platform lacks them. That is slow, so `load` is called only for JSON that needs them. */
export function useEngine(load: () => Engine): void {
  engine = load;
}

/** Finds every integer from 9e15 on, and little else. All smaller ones fit a `number`. */
const LARGE_INTEGER = /(?<![.\d"])(?:9\d{15}|\d{17,})(?![.\deE"])/;
const INTEGER = /^-?[0-9]+$/;

function tooOld(): Error {
  return new RefusedError("this browser is too old to keep the digits of a large integer");
}

function reviveInteger(_key: string, value: unknown, context?: { source?: string }): unknown {
  if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  if (context?.source === undefined) throw tooOld();
  return INTEGER.test(context.source) ? BigInt(context.source) : value;
}

export function parse<T>(text: string): T {
  return (LARGE_INTEGER.test(text) ? engine().parse(text, reviveInteger) : JSON.parse(text)) as T;
}

/** What a value is, if JSON would lose it. A property that is `undefined` is left out, as is usual. */
function unstorable(value: unknown, holder: unknown): string | undefined {
  if (value === undefined) return Array.isArray(holder) ? "undefined in an array" : undefined;
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  const kind = typeof value === "object" && Object.prototype.toString.call(value).slice("[object ".length, -1);
  return kind && !["Object", "Array", "Null"].includes(kind) ? `a value of the type ${kind}` : undefined;
}

/** `value` is what `toJSON` has made of the holder's own property. */
function check(key: string, value: unknown, holder: Record<string, unknown>): unknown {
  const own = holder[key];
  const isSpoilt = ArrayBuffer.isView(own) || (own instanceof Date && value === null);
  const what = isSpoilt ? (own instanceof Date ? "an invalid date" : "bytes") : unstorable(value, holder);
  if (what) throw new InvalidError(`JSON cannot hold ${what}${key ? `, at the key ${JSON.stringify(key)}` : ""}`);
  return value;
}

function digitsOf(integer: bigint): unknown {
  const { rawJSON } = engine();
  if (!rawJSON) throw tooOld();
  return rawJSON(String(integer));
}

export function stringify(value: unknown): string {
  let hasBigInt = false;
  const text = JSON.stringify(value, function (key, part) {
    if (typeof part !== "bigint") return check(key, part, this);
    hasBigInt = true;
    return null;
  });
  if (text === undefined) throw new InvalidError("JSON cannot hold undefined; use null, or remove the path");
  return hasBigInt ? engine().stringify(value, (_key, part) => (typeof part === "bigint" ? digitsOf(part) : part)) : text;
}
