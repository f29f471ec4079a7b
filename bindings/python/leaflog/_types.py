"""The shapes of results. Each is a plain dictionary, with the fields that the commands print with `--json`."""

from typing import Any, Literal, TypeAlias, TypedDict


class Committed(TypedDict):
    """What a write did. `version` is `None` if it changed nothing, and `queued` says why it is not in the folder yet."""

    version: str | None
    records: int
    added: list[str]
    queued: str | None


class _Child(TypedDict):
    key: str
    path: str


class Child(_Child, total=False):
    """One child of an object."""

    value: Any
    cursor: str


class _FileInfo(TypedDict):
    size: int
    sha256: str
    executable: bool


class FileInfo(_FileInfo, total=False):
    """What the tree holds of a stored file."""

    private: bool


class _Dated(TypedDict):
    path: str
    machine: str
    time: str
    version: str


class _Revision(_Dated):
    op: Literal["put", "rm", "add", "push"]


class Revision(_Revision, total=False):
    """One write to one path. A removal has no value."""

    value: Any


class Deleted(_Dated, total=False):
    """Something that has been removed, with the version to undo."""

    value: Any


class _Conflict(TypedDict):
    path: str
    loser: Revision
    winner: Revision


class Conflict(_Conflict, total=False):
    """A write that lost to one whose writer had not seen it."""

    base: Revision
    advice: str


class Resolved(TypedDict):
    """The paths whose conflicts were settled, and the version of the merged value."""

    settled: list[str]
    version: str | None


Renamed = TypedDict("Renamed", {"from": str, "to": str})


class _Restored(TypedDict):
    wrote: list[str]
    removed: list[str]
    renamed: list[Renamed]
    version: str | None


class Restored(_Restored, total=False):
    """What a restore or an undo changed."""

    left_alone: list[str]


class _Change(TypedDict):
    op: Literal["put", "rm"]
    path: str


class Change(_Change, total=False):
    """A change at or beneath a watched path. A removal has no value."""

    value: Any


class _SnapshotEvent(TypedDict):
    event: Literal["snapshot"]
    cursor: str
    value: Any


class SnapshotEvent(_SnapshotEvent, total=False):
    """The whole value at a watched path. `exists` is there only if nothing is."""

    exists: Literal[False]


class ChangeEvent(TypedDict):
    """What one write, or one arrival, changed."""

    event: Literal["change"]
    cursor: str
    machine: str
    changes: list[Change]


Event: TypeAlias = SnapshotEvent | ChangeEvent


class Table(TypedDict):
    """The definition of a table."""

    name: str
    path: str
    columns: list[str]
    indexes: list[list[str]]
    search: list[str]


class Holder(TypedDict):
    """Another machine, and whether it holds this machine's writes."""

    id: str
    name: str
    holds: bool
    is_copy: bool
    location: str


class Machine(TypedDict):
    id: str
    name: str


class MachineStatus(Machine):
    state: str
    complete_up_to: str | None
    holds_my_writes: bool
    retired: bool
    problems: list[dict[str, Any]]


class Encryption(TypedDict):
    membership: str
    store_code: str | None
    machine_code: str | None
    awaiting_approval: list[str]


class Service(TypedDict):
    """`running` says that another process, or another `Database`, has the store open, and answers this one's calls."""

    running: bool


class Status(TypedDict):
    """What has arrived. It has further fields, as `leaflog status --json` shows."""

    folder: str
    folder_present: bool
    machine: Machine
    complete: bool
    tree_complete: bool
    machines: list[MachineStatus]
    holders: list[Holder]
    warnings: list[str]
    encryption: Encryption | None
    service: Service
