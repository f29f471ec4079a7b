// Loads the addon that `src/lib.rs` is built into.

import { createRequire } from "node:module";

import { type Engine, useEngine } from "../common/json.js";

export interface NativeHandle {
  glance(path: string): string | null;
  run(request: string): Promise<string>;
  runNow(request: string): string;
  start(request: string): NativeTask;
  close(): Promise<string>;
  closeNow(): string;
}

export interface NativeTask {
  /** A step that has none of these fields wants input. */
  next(): Promise<{ output?: Buffer; warning?: string; answer?: string }>;
  give(chunk: Uint8Array): void;
  cancel(): void;
}

const require = createRequire(import.meta.url);

function load(): { Handle: new () => NativeHandle } {
  const platform = `${process.platform}-${process.arch}`;
  try {
    return require(`./leaflog-${platform}.node`);
  } catch (cause) {
    throw new Error(`this package of Leaflog cannot run on this ${platform} system; build one here, with bindings/package.sh`, { cause });
  }
}

export const { Handle } = load();

// Node has these parts of `JSON` from version 21 on.
if (!("rawJSON" in JSON)) useEngine(() => require("core-js-pure/actual/json") as Engine);
