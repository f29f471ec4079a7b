// Leaflog for Node.

export * from "../common/index.js";
export type { Database } from "./database.js";
export { type OpenOptions, generateRecoveryKey, open, sortKey } from "./open.js";
export type { Watch } from "./watch.js";
