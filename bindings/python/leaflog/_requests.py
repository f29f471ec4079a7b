"""Sends requests to the native module, and turns its answers into values, warnings and exceptions."""

import inspect
import json
import os
import time
import warnings
from typing import Any

from . import _native
from ._errors import BY_KIND, Error, LeaflogWarning, RefusedError

# Python handles signals only between two waits.
WAIT_MILLISECONDS = 50

# JSON text from a value. It refuses NaN and the infinities, which JSON does not have.
encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
# In a request, half of a surrogate pair becomes an escape, which the native module refuses.
_encode_request = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.note_fork)


def warn(message: str) -> None:
    """Gives a warning at the line of the app that has called Leaflog."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LeaflogWarning, stacklevel=level)


def value_of(answer: str) -> Any:
    """The value in an answer. If that has an error instead, this raises it."""
    parts = json.loads(answer)
    for message in parts["warnings"]:
        warn(message)
    if "error" in parts:
        raise BY_KIND.get(parts["error"]["kind"], Error)(parts["error"]["message"])
    return parts["value"]


def run_here(handle: _native.Handle, name: str, /, **arguments: object) -> Any:
    """Runs a request on this thread, where Ctrl-C cannot end it."""
    return value_of(handle.run(_encode_request({name: arguments})))


def run(handle: _native.Handle, name: str, /, **arguments: object) -> Any:
    """Runs a request that has no streams, and cancels it on Ctrl-C."""
    task = Task(handle, name, **arguments)
    try:
        task.read()
        return task.value
    finally:
        task.cancel()


class Task:
    """A request that runs on a thread of its own."""

    def __init__(self, handle: _native.Handle, name: str, /, **arguments: object) -> None:
        self._task = handle.start(_encode_request({name: arguments}))
        self._answer: str | None = None
        self._wants_input = False
        self.value: Any = None

    def read(self, deadline: float | None = None) -> bytes | None:
        """Its next output, which is empty once it has ended or wants input. It gives `None` at the deadline."""
        while self._answer is None and not self._wants_input:
            left = WAIT_MILLISECONDS if deadline is None else round(1000 * (deadline - time.monotonic()))
            step = self._task.next(max(0, min(left, WAIT_MILLISECONDS)))
            if step is None:
                if left <= 0:
                    return None
            elif step[0] == "output":
                return step[1]
            elif step[0] == "input":
                self._wants_input = True
            elif step[0] == "warning":
                warn(step[1])
            else:
                self._answer = step[1]
        if self._answer is not None:
            self.value = value_of(self._answer)
        return b""

    def write(self, chunk: bytes) -> None:
        """Gives it more input, once it has room for that. No bytes at all end the input."""
        self.read()
        if not self._wants_input:
            raise RefusedError("this has ended already")
        self._wants_input = False
        self._task.give(chunk)

    def cancel(self) -> None:
        self._task.cancel()
