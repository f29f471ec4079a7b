// A class for each kind of error.

/** The base of all of Leaflog's errors. Its message names the cause, and its `kind` is that of the HTTP API. */
export class LeaflogError extends Error {
  // Each name is written out, since a minifier renames classes.
  override readonly name: string = "LeaflogError";
  readonly kind: string = "unknown";
}

/** An argument is not well formed, such as a bad path. Nothing was written. */
export class InvalidError extends LeaflogError {
  override readonly name = "InvalidError";
  override readonly kind = "invalid";
}

/** The input is past one of the stated limits. Nothing was written. */
export class TooLargeError extends LeaflogError {
  override readonly name = "TooLargeError";
  override readonly kind = "too-large";
}

/** The store is not in a state to do this, such as a write beneath a value. Nothing was written. */
export class RefusedError extends LeaflogError {
  override readonly name = "RefusedError";
  override readonly kind = "refused";
}

/** There is no such thing, and the store is complete. */
export class NotFoundError extends LeaflogError {
  override readonly name = "NotFoundError";
  override readonly kind = "not-found";
}

/** It is not here yet, and files are known to be on their way. Or a wait has timed out. */
export class PendingError extends LeaflogError {
  override readonly name = "PendingError";
  override readonly kind = "pending";
}

/** A file does not hold what it should. */
export class DamagedError extends LeaflogError {
  override readonly name = "DamagedError";
  override readonly kind = "damaged";
}

/** A condition did not hold. Nothing was written. */
export class ConditionError extends LeaflogError {
  override readonly name = "ConditionError";
  override readonly kind = "condition";
}

/** The store cannot be reached just now. If its service was killed amid a write, that may have taken effect. */
export class BusyError extends LeaflogError {
  override readonly name = "BusyError";
  override readonly kind = "busy";
}

/** The disk or the operating system has failed or refused. */
export class IoError extends LeaflogError {
  override readonly name = "IoError";
  override readonly kind = "io";
}

/** In a browser: the token is wrong, or has been revoked. */
export class UnauthorizedError extends LeaflogError {
  override readonly name = "UnauthorizedError";
  override readonly kind = "unauthorized";
}

/** In a browser: the token does not allow this. */
export class ForbiddenError extends LeaflogError {
  override readonly name = "ForbiddenError";
  override readonly kind = "forbidden";
}

/** In a browser: the service has not answered. A write may have taken effect all the same. */
export class OfflineError extends LeaflogError {
  override readonly name = "OfflineError";
  override readonly kind = "offline";
}
