// Following a path for as long as the page wants, through any restarts of the service.

import { parse } from "../common/json.js";
import type { WatchEvent } from "../common/types.js";
import { eventsOf } from "./events.js";
import { type Service, mayPass, pause, route } from "./service.js";

/** The events of a path. After a lost connection it tells `onError`, and goes on from the last event. */
export async function* watch<T>(
  service: Service,
  path: string,
  since: string | undefined,
  signal: AbortSignal,
  onError: (error: Error) => void,
): AsyncGenerator<WatchEvent<T>> {
  while (!signal.aborted) {
    try {
      for await (const { data } of eventsOf(service, route("watch", path), { since }, signal)) {
        const event = parse<WatchEvent<T>>(data);
        since = event.cursor;
        yield event;
      }
    } catch (error) {
      if (!mayPass(error)) throw error;
      onError(error as Error);
      await pause(signal);
    }
  }
}

/** Calls `refresh` at once and after each change at `path`. Calls never overlap, and the last one follows the last change. */
export async function keepFresh(
  service: Service,
  path: string,
  signal: AbortSignal,
  refresh: () => Promise<void>,
  onError: (error: Error) => void,
): Promise<void> {
  let isStale = false;
  let isRefreshing = false;
  const catchUp = async () => {
    isRefreshing = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      await refresh().catch(async (error) => {
        if (!signal.aborted) onError(error);
        if (!mayPass(error)) return;
        isStale = true;
        await pause(signal);
      });
    }
    isRefreshing = false;
  };
  while (!signal.aborted) {
    try {
      // Each connection begins with an event, so what has changed in between is read too.
      for await (const { name } of eventsOf(service, route("watch", path), { brief: true }, signal)) {
        isStale ||= name === "changed";
        if (!isRefreshing) void catchUp();
      }
    } catch (error) {
      onError(error as Error);
      if (!mayPass(error)) return;
      await pause(signal);
    }
  }
}
