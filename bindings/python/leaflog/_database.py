"""Opening a store, and all of a database that goes beyond the tree: files, SQL, the past and other machines."""

import io
import os
import shutil
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, BinaryIO, Literal, TextIO, cast, overload

from . import _files, _native, _requests
from ._errors import InvalidError
from ._listing import names
from ._requests import Task, encode
from ._tree import Tree
from ._types import Conflict, Deleted, FileInfo, Holder, Resolved, Restored, Revision, Status, Table
from ._watch import Watch

# Stands for a value that was not given, since `None` is one.
_NOTHING = object()


class Database(Tree):
    """One machine's view of a store, from `leaflog.open`. Threads may share it."""

    def __init__(self, handle: _native.Handle) -> None:
        super().__init__(handle)
        self._uploads: weakref.WeakSet[_files.Upload] = weakref.WeakSet()
        self._closer = weakref.finalize(self, handle.close)

    @property
    def closed(self) -> bool:
        return not self._closer.alive

    def close(self) -> None:
        """Ends watches and transfers, tells the other machines of all writes, and lets go of the store."""
        answer = self._closer()
        for upload in list(self._uploads):
            upload.abandon()
        if answer is not None:
            _requests.value_of(answer)

    def __enter__(self) -> "Database":  # noqa: PYI034, since `Self` needs Python 3.11
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def watch(self, path: str, *, since: str | None = None) -> Watch:
        """Follows `path`: a snapshot, and then each change. With an event's cursor as `since`, it goes on after that."""
        return Watch(self, Task(self._handle, "watch", path=path, since=since))

    @overload
    def open_file(self, path: str, mode: Literal["rb"] = "rb", *, at: str | None = None) -> BinaryIO: ...
    @overload
    def open_file(self, path: str, mode: Literal["r"], *, at: str | None = None) -> TextIO: ...
    @overload
    def open_file(self, path: str, mode: Literal["wb"]) -> BinaryIO: ...
    @overload
    def open_file(self, path: str, mode: Literal["w"]) -> TextIO: ...
    def open_file(self, path: str, mode: str = "rb", *, at: str | None = None) -> IO[Any]:
        """A stored file as a file object. Text is UTF-8. What is written replaces the old file only once it is closed."""
        if mode in ("w", "wb") and at is None:
            upload = self._upload(path)
            return _files.TextWriter(upload) if mode == "w" else _files.BinaryWriter(upload)
        if mode not in ("r", "rb"):
            raise InvalidError(f'cannot open a file with the mode {mode!r}; use "rb" or "r", or without `at` "wb" or "w"')
        info = self.file_info(path, at=at)

        def start(position: int) -> Task:
            return Task(self._handle, "read_file", path=path, at=at, start=position, sha256=info["sha256"])

        reader = io.BufferedReader(_files.Download(path, info, start))
        return io.TextIOWrapper(reader, encoding="utf-8", newline="") if mode == "r" else reader

    def _upload(self, path: str, **options: object) -> _files.Upload:
        upload = _files.Upload(path, lambda: Task(self._handle, "write_file", path=path, options=options))
        self._uploads.add(upload)
        return upload

    def put_file(
        self,
        path: str,
        content: bytes | bytearray | memoryview | IO[bytes],
        *,
        if_match: str | None = None,
        if_absent: bool = False,
        force: bool = False,
    ) -> FileInfo:
        """Stores bytes, or the rest of a file that is open in binary mode. With `force` it may replace an object."""
        if isinstance(content, (str, os.PathLike)):
            raise TypeError('give bytes or a file object, such as open(name, "rb")')
        upload = self._upload(path, if_match=if_match, if_absent=if_absent, force=force)
        with _files.BinaryWriter(upload) as writer:
            if isinstance(content, (bytes, bytearray, memoryview)):
                writer.write(content)
            else:
                shutil.copyfileobj(content, writer, _files.CHUNK_BYTES)
        return cast(FileInfo, upload.info)

    def file_info(self, path: str, *, at: str | None = None) -> FileInfo:
        """The size and hash of a stored file. Its bytes need not have arrived."""
        return cast(FileInfo, self._run("file_info", path=path, at=at))

    def add_table(
        self,
        name: str,
        path: str,
        *,
        columns: Iterable[str] = (),
        indexes: Iterable[str | Iterable[str]] = (),
        search: Iterable[str] = (),
    ) -> bool:
        """Keeps the children of `path` as a table on this machine, and says whether that was news.

        db.add_table("tasks", "/tasks", columns=["title", "done:boolean"], indexes=["done"], search=["title"])
        """
        lists = [names(index) for index in ([indexes] if isinstance(indexes, str) else indexes)]
        table = {"name": name, "path": path, "columns": names(columns), "indexes": lists, "search": names(search)}
        return cast(bool, self._run("add_table", **table))

    def tables(self) -> list[Table]:
        """The tables of this machine."""
        return cast("list[Table]", self._run("tables"))

    def remove_table(self, name: str) -> None:
        """Removes a table, and leaves the tree as it is."""
        self._run("remove_table", name=name)

    def sql(
        self, query: str, params: Sequence[object] | Mapping[str, object] = (), *, timeout: float | None = None
    ) -> list[dict[str, Any]]:
        """The rows of a query on the tables. `params` has a value for each `?`, or for each `:name`."""
        return cast("list[dict[str, Any]]", self._run("sql", sql=query, params=params, timeout=timeout))

    def history(self, path: str, *, limit: int | None = None, after: str | None = None) -> list[Revision]:
        """The writes at and beneath `path`, newest first. For the next page, `after` is the last one's version and path."""
        return cast("list[Revision]", self._run("history", path=path, limit=limit, after=after))

    def deleted(self, path: str = "/", *, limit: int | None = None, after: str | None = None) -> list[Deleted]:
        """What has been removed at and beneath `path`, newest first."""
        return cast("list[Deleted]", self._run("deleted", path=path, limit=limit, after=after))

    def restore(self, path: str, at: str, *, force: bool = False, dry_run: bool = False) -> Restored:
        """Brings an earlier state back, as a new write."""
        return cast(Restored, self._run("restore", path=path, at=at, force=force, dry_run=dry_run))

    def undo(self, version: str, *, dry_run: bool = False) -> Restored:
        """Reverses one write, and leaves later changes alone."""
        return cast(Restored, self._run("undo", version=version, dry_run=dry_run))

    def conflicts(self, path: str = "/") -> list[Conflict]:
        """The writes that lost to a concurrent one, until they are settled."""
        return cast("list[Conflict]", self._run("conflicts", path=path))

    def resolve(self, path: str, merged: object = _NOTHING, *, force: bool = False) -> Resolved:
        """Settles the conflicts at and beneath `path`. It writes `merged`, or without that accepts the winners."""
        text = None if merged is _NOTHING else encode(merged)
        return cast(Resolved, self._run("resolve", path=path, json=text, options={"force": force}))

    def status(self) -> Status:
        """What has arrived, what has not, and who holds this machine's writes."""
        return cast(Status, self._run("status"))

    def sync(self) -> Status:
        """Reads what has arrived and tells the other machines, now. That otherwise happens in the background."""
        return cast(Status, self._run("sync"))

    def wait(
        self, *, copies: int | None = None, peers: Iterable[str] = (), timeout: float | None = None
    ) -> list[Holder]:
        """Waits until so many other computers, and these peers, hold all that was written here so far.

        With neither, it waits until this machine is complete. After `timeout` seconds it raises `PendingError`.
        """
        return cast("list[Holder]", self._run("wait", copies=copies, peers=names(peers), timeout=timeout))

    def approve(self, machine_code: str) -> bool:
        """Admits the machine whose status shows this code to an encrypted store, and says whether that was news."""
        return cast(bool, self._run("approve", code=machine_code))


def open(
    folder: str | os.PathLike[str],
    home: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    join_only: bool = False,
    encrypt: str | None = None,
    recovery_key: str | None = None,
    store_code: str | None = None,
    require_complete: bool = False,
    timeout: float = 30,
) -> Database:
    """Opens the store in `folder`, and creates or joins it if need be.

    `home` is this machine's private directory, outside the folder. The default is the one that commands use. `name` is what
    other machines call this one, if it joins now. With `join_only`, no store is created.

    `encrypt` creates an encrypted store with that key from `generate_recovery_key`. `recovery_key` joins one, and
    `store_code` asks to. The home keeps keys of its own, so later starts need none of these.

    With `require_complete`, a read raises `PendingError` while files are on their way, and does not merely warn. A call waits
    `timeout` seconds for a store that is busy.
    """
    if not isinstance(encrypt, str | None):
        raise TypeError("`encrypt` is the new store's recovery key; get one from generate_recovery_key(), and keep it safe")
    database = Database(_native.Handle())
    try:
        database._run(
            "open",
            folder=os.fspath(folder),
            home=None if home is None else os.fspath(home),
            name=name,
            join_only=join_only,
            encrypt=encrypt,
            recovery_key=recovery_key,
            store_code=store_code,
            require_complete=require_complete,
            timeout=timeout,
        )
    except BaseException:
        database._closer()
        raise
    return database


def generate_recovery_key() -> str:
    """A new key for an encrypted store. Without it, a store whose machines are all lost cannot be read."""
    return cast(str, _requests.run_here(_native.Handle(), "new_recovery_key"))


def sort_key(after: str | None = None, before: str | None = None) -> str:
    """A new key that sorts between two others, for an ordered list."""
    return cast(str, _requests.run_here(_native.Handle(), "sort_key", after=after, before=before))
