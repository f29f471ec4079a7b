"""Several operations that take effect together."""

from ._errors import RefusedError
from ._requests import encode
from ._types import Committed


class Batch:
    """Operations that apply in order, and show whole or not at all on every machine.

    A value is copied when it is given. `Database.commit` writes the batch, and sets `committed`.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._entries = 0
        self._is_finished = False
        self.committed: Committed | None = None

    def _push(self, op: str, path: str, **rest: object) -> None:
        if self._is_finished:
            raise RefusedError("this batch is over, so nothing more can join it; start a new one")
        self._lines.append(encode({"op": op, "path": path, **rest}))

    def put(self, path: str, value: object) -> None:
        """Makes `path` equal to `value`."""
        self._push("put", path, value=value)

    def patch(self, path: str, patch: object) -> None:
        """Changes only the fields that `patch` names, and removes those that it sets to `None`."""
        self._push("patch", path, value=patch)

    def remove(self, path: str) -> None:
        """Deletes `path` and all beneath it."""
        self._push("rm", path)

    def add(self, path: str, value: object, *, owner: str | None = None) -> str:
        """Adds an entry. The result, such as "$0", stands for its path in later operations of this batch."""
        self._push("add", path, value=value, owner=owner)
        self._entries += 1
        return f"${self._entries - 1}"

    def link(self, path: str, entry: str) -> None:
        """Makes `path` point at an entry."""
        self.put(path, {"$link": entry})

    def put_text(self, path: str, text: str, *, base: str | None = None) -> None:
        """Writes a text, as `Database.put_text` does."""
        self._push("text", path, value=text, base=base)

    def splice(self, path: str, at: int, delete: int = 0, insert: str = "") -> None:
        """Replaces `delete` code points of a text, from the index `at` on, by `insert`."""
        self._push("splice", path, at=at, delete=delete, value=insert)

    def increment(self, path: str, by: int = 1) -> None:
        """Adds to a counter."""
        self._push("incr", path, value=by)

    def test(self, path: str, value: object) -> None:
        """Makes the batch fail with `ConditionError` unless `path` has this value, on this machine."""
        self._push("test", path, value=value)

    def test_absent(self, path: str) -> None:
        """Makes the batch fail with `ConditionError` if anything is at `path`, on this machine."""
        self._push("test", path)
