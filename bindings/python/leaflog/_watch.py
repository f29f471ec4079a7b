"""The events of a path, as an iterator."""

import json
import time
from collections import deque
from typing import TYPE_CHECKING

from ._errors import Error
from ._requests import Task
from ._types import Event

if TYPE_CHECKING:
    from ._database import Database


class Watch:
    """A snapshot of a path, and then each change. Be ready for a new snapshot at any time.

    The iteration ends when the watch or its store is closed, which another thread may do.
    """

    def __init__(self, database: "Database", task: Task) -> None:
        self._database = database
        self._task = task
        self._lines: deque[bytearray] = deque()
        self._unfinished = bytearray()
        self._is_closed = False

    @property
    def closed(self) -> bool:
        return self._is_closed or self._database.closed

    def poll(self, timeout: float | None = 0) -> Event | None:
        """The next event, or `None` if none comes within so many seconds, or the watch is closed."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._lines and not self.closed:
            try:
                chunk = self._task.read(deadline)
            except Error:
                if not self.closed:
                    raise
                break
            if not chunk:
                break
            self._unfinished += chunk
            if b"\n" in chunk:
                *lines, self._unfinished = self._unfinished.split(b"\n")
                self._lines.extend(lines)
        event: Event | None = json.loads(self._lines.popleft()) if self._lines and not self.closed else None
        return event

    def close(self) -> None:
        self._is_closed = True
        self._task.cancel()

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> Event:
        event = self.poll(None)
        if event is None:
            raise StopIteration
        return event

    def __enter__(self) -> "Watch":  # noqa: PYI034, since `Self` needs Python 3.11
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
