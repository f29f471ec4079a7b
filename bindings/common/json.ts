// JSON in which large integers stay exact, as `bigint`, and in which nothing turns into `null` or `{}` unnoticed.

import { InvalidError, RefusedError } from "./errors.js";

/** `JSON`, with the parts of it that give and take a number's own digits. */
export interface Engine {
  parse(text: string, reviver: (key: string, value: unknown, context?: { source?: string }) => unknown): unknown;
  stringify(value: unknown, replacer: (key: string, value: unknown) => unknown): string | undefined;
  rawJSON?(text: string): unknown;
}

let engine: Engine = JSON;

/** Supplies those parts where the platform lacks them. */
export function useEngine(other: Engine): void {
  engine = other;
}

/** Every integer with fewer digits than this fits a `number`. */
const MANY_DIGITS = /[0-9]{16}/;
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
  return (MANY_DIGITS.test(text) ? engine.parse(text, reviveInteger) : JSON.parse(text)) as T;
}

/** What a value is, if JSON would lose it. A property that is `undefined` is left out, as is usual. */
function unstorable(value: unknown, holder: unknown): string | undefined {
  if (value === undefined) return Array.isArray(holder) ? "undefined in an array" : undefined;
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value === "function" || typeof value === "symbol") return `a ${typeof value}`;
  const kind = typeof value === "object" && Object.prototype.toString.call(value).slice("[object ".length, -1);
  return kind && !["Object", "Array", "Null"].includes(kind) ? `a value of the type ${kind}` : undefined;
}

function replace(this: unknown, key: string, value: unknown): unknown {
  if (typeof value === "bigint") {
    if (!engine.rawJSON) throw tooOld();
    return engine.rawJSON(String(value));
  }
  const what = unstorable(value, this);
  if (what) throw new InvalidError(`JSON cannot hold ${what}${key ? `, at the key ${JSON.stringify(key)}` : ""}`);
  return value;
}

export function stringify(value: unknown): string {
  const text = engine.stringify(value, replace);
  if (text === undefined) throw new InvalidError("JSON cannot hold undefined; use null, or remove the path");
  return text;
}
