// Leaflog for a web page, which talks to the service on its user's computer. It needs no other package.

export * from "../common/index.js";
export { type Client, type ConnectOptions, connect } from "./client.js";
