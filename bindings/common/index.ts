// What the entry points for Node and for browsers both export.

export { Batch } from "./batch.js";
export * from "./errors.js";
export type {
  Comparison,
  CountOptions,
  ListOptions,
  Order,
  PageOptions,
  ReadOptions,
  WatchOptions,
  WriteOptions,
} from "./options.js";
export { childPath } from "./paths.js";
export type * from "./types.js";
