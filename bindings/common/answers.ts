// Turns what Leaflog says of a call into errors and warnings.

import * as errors from "./errors.js";

const BY_KIND: Record<string, typeof errors.LeaflogError | undefined> = {
  invalid: errors.InvalidError,
  "too-large": errors.TooLargeError,
  refused: errors.RefusedError,
  "not-found": errors.NotFoundError,
  pending: errors.PendingError,
  damaged: errors.DamagedError,
  condition: errors.ConditionError,
  busy: errors.BusyError,
  // The cache is rebuilt at once, so the same call can be made again.
  cache: errors.BusyError,
  io: errors.IoError,
  unauthorized: errors.UnauthorizedError,
  forbidden: errors.ForbiddenError,
};
/** So many warnings are remembered as given. */
const WARNINGS_KEPT = 100;

export function errorOf(kind: string, message: string): errors.LeaflogError {
  return new (BY_KIND[kind] ?? errors.LeaflogError)(message);
}

/** What `read` gives, or `absent` if nothing is at its path. */
export async function orIfAbsent<T, A>(read: Promise<T>, absent: A): Promise<T | A> {
  try {
    return await read;
  } catch (error) {
    if (error instanceof errors.NotFoundError) return absent;
    throw error;
  }
}

/** Passes each warning to `warn`, unless that has had the same one lately. */
export function withoutRepeats(warn: (message: string) => void): (message: string) => void {
  const given = new Set<string>();
  return (message) => {
    if (given.has(message)) return;
    if (given.size >= WARNINGS_KEPT) given.clear();
    given.add(message);
    warn(message);
  };
}
