"""The part of a database that reads and writes the tree."""

import builtins
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from . import _listing, _native, _requests
from ._batch import Batch
from ._errors import NotFoundError
from ._requests import encode
from ._types import Child, Committed

_decode = json.JSONDecoder().raw_decode


class Tree:
    """A path is a JSON Pointer, such as "/settings/theme". `at` reads an earlier state: a time, an age or a version.

    A write is durable when it returns. With `if_match` it needs the path to still have that `etag`, and with `if_absent`
    to have nothing. Both hold on this machine only. `force` allows the root to be replaced, and `literal` takes "$link",
    "$file" and "$literal" for keys like any other.
    """

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle

    def _run(self, name: str, /, **arguments: object) -> Any:
        return _requests.run(self._handle, name, **arguments)

    def _read(self, name: str, if_absent: object, /, **arguments: object) -> Any:
        try:
            return self._run(name, **arguments)
        except NotFoundError:
            return if_absent

    def _commit(self, change: dict[str, object], **options: object) -> Committed:
        # A write to this process's own store waits only for the disk. One to a service may wait for ever.
        run = _requests.run_here if self._handle.is_direct() else _requests.run
        return cast(Committed, run(self._handle, "commit", change=change, options=options))

    def get(self, path: str, default: object = None, *, at: str | None = None) -> Any:
        """The value at `path`, or `default` if there is none. It raises `PendingError` if one may be on its way."""
        text = self._handle.glance(path) if at is None else None
        if text is None:
            return self._read("get", default, path=path, at=at)
        return _decode(text)[0] if text else default

    def etag(self, path: str) -> str:
        """The tag of the value at `path`, for `if_match`. Read the tag first, and the value second."""
        return cast(str, self._run("etag", path=path))

    def list(
        self,
        path: str,
        *,
        where: _listing.Where = (),
        order_by: _listing.OrderBy = (),
        reverse: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
        prefix: str | None = None,
        after: str | None = None,
        before: str | None = None,
        values: bool = True,
        fields: Iterable[str] | None = None,
        at: str | None = None,
    ) -> builtins.list[Child]:
        """The children of `path`, each with its key, path and value. The options are those of `leaflog ls`.

        db.list("/tasks", where={"done": False}, order_by="due")
        db.list("/tasks", where=[("due", "<", "2027-01-11")], order_by=[("priority", "desc"), "due"])
        """
        children: builtins.list[Child] = self._read(
            "list",
            [],
            path=path,
            filters=_listing.filters(where),
            order=_listing.order(order_by),
            reverse=reverse,
            limit=limit,
            cursor=cursor,
            prefix=prefix,
            after=after,
            before=before,
            values=values,
            fields=None if fields is None else _listing.names(fields),
            at=at,
        )
        return children

    def count(self, path: str, *, where: _listing.Where = (), prefix: str | None = None, at: str | None = None) -> int:
        """How many children `list` would give."""
        return cast(int, self._read("count", 0, path=path, filters=_listing.filters(where), prefix=prefix, at=at))

    def refs(self, entry: str) -> builtins.list[str]:
        """The paths of the links to an entry, and of the entries that it owns."""
        return cast("builtins.list[str]", self._run("refs", path=entry))

    def put(
        self,
        path: str,
        value: object,
        *,
        if_match: str | None = None,
        if_absent: bool = False,
        force: bool = False,
        literal: bool = False,
    ) -> Committed:
        """Makes `path` equal to `value`. Of an object, only the fields that differ are written."""
        change: dict[str, object] = {"Put": {"path": path, "json": encode(value)}}
        return self._commit(change, if_match=if_match, if_absent=if_absent, force=force, literal=literal)

    def patch(self, path: str, patch: object, *, if_match: str | None = None, literal: bool = False) -> Committed:
        """Changes only the fields that `patch` names, and removes those that it sets to `None`."""
        return self._commit({"Patch": {"path": path, "json": encode(patch)}}, if_match=if_match, literal=literal)

    def add(self, path: str, value: object, *, owner: str | None = None, literal: bool = False) -> str:
        """Adds an object under a new name, and returns its path. Deleting its `owner`, another entry, deletes it too."""
        return self._commit({"Add": {"path": path, "json": encode(value), "owner": owner}}, literal=literal)["added"][0]

    def remove(self, path: str, *, if_match: str | None = None, force: bool = False) -> Committed:
        """Deletes `path` and all beneath it."""
        return self._commit({"Remove": {"path": path}}, if_match=if_match, force=force)

    def link(self, path: str, entry: str) -> Committed:
        """Makes `path` point at an entry, for as long as that exists."""
        return self._commit({"Link": {"path": path, "entry": entry}})

    def put_text(self, path: str, text: str, *, base: str | None = None) -> Committed:
        """Writes a text, in which edits from several machines all survive. `base` is the string that the edit began from."""
        return self._commit({"Text": {"path": path, "text": text, "base": base}})

    def splice(self, path: str, at: int, delete: int = 0, insert: str = "") -> Committed:
        """Replaces `delete` code points of a text, from the index `at` on, by `insert`."""
        batch = Batch()
        batch.splice(path, at, delete, insert)
        return self.commit(batch)

    def increment(self, path: str, by: int = 1) -> Committed:
        """Adds to a counter, in which increments from several machines all count."""
        return self._commit({"Increment": {"path": path, "by": by}})

    def commit(self, batch: Batch, *, force: bool = False, literal: bool = False) -> Committed:
        """Writes all of a batch, or nothing."""
        batch.committed = self._commit({"Lines": "\n".join(batch._lines)}, force=force, literal=literal)
        batch._is_finished = True
        return batch.committed

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """A batch that is committed at the end of its `with` block, unless that raises an exception."""
        batch = Batch()
        try:
            yield batch
            self.commit(batch)
        finally:
            batch._is_finished = True
