"""An exception for each kind of error, and the category of warnings."""


class Error(Exception):
    """The base of all of Leaflog's errors. Its text names the cause."""


class InvalidError(Error, ValueError):
    """An argument is not well formed, such as a bad path. Nothing was written."""


class TooLargeError(Error):
    """The input is past one of the stated limits. Nothing was written."""


class RefusedError(Error):
    """The store is not in a state to do this, such as a write beneath a value. Nothing was written."""


class NotFoundError(Error, LookupError):
    """There is no such thing, and the store is complete."""


class PendingError(Error):
    """It is not here yet, and files are known to be on their way. Or a wait has timed out."""


class DamagedError(Error):
    """A file does not hold what it should."""


class ConditionError(Error):
    """A condition did not hold. Nothing was written."""


class BusyError(Error):
    """The store cannot be reached just now. If its service was killed amid a write, that may have taken effect."""


class IoError(Error, OSError):
    """The disk or the operating system has failed or refused."""


class LeaflogWarning(UserWarning):
    """A call has succeeded, but there is something to know: a read may be out of date, or a write is queued."""


BY_KIND: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "too-large": TooLargeError,
    "refused": RefusedError,
    "not-found": NotFoundError,
    "pending": PendingError,
    "damaged": DamagedError,
    "condition": ConditionError,
    "busy": BusyError,
    # The cache is rebuilt at once, so the same call can be made again.
    "cache": BusyError,
    "io": IoError,
}
