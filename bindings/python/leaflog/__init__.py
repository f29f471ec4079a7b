"""Leaflog, a database that lives inside any synced folder.

with leaflog.open("Sync/notes", home="notes-home") as db:
    db.put("/settings", {"theme": "dark"})
    print(db.get("/settings/theme"))
"""

from ._batch import Batch
from ._database import Database, generate_recovery_key, open, sort_key
from ._errors import (
    BusyError,
    ConditionError,
    DamagedError,
    Error,
    InvalidError,
    IoError,
    LeaflogWarning,
    NotFoundError,
    PendingError,
    RefusedError,
    TooLargeError,
)
from ._native import VERSION as __version__
from ._paths import child_path
from ._types import (
    Change,
    ChangeEvent,
    Child,
    Committed,
    Conflict,
    Deleted,
    Event,
    FileInfo,
    Holder,
    Resolved,
    Restored,
    Revision,
    SnapshotEvent,
    Status,
    Table,
)
from ._watch import Watch

__all__ = [
    "Batch",
    "BusyError",
    "Change",
    "ChangeEvent",
    "Child",
    "Committed",
    "ConditionError",
    "Conflict",
    "DamagedError",
    "Database",
    "Deleted",
    "Error",
    "Event",
    "FileInfo",
    "Holder",
    "InvalidError",
    "IoError",
    "LeaflogWarning",
    "NotFoundError",
    "PendingError",
    "RefusedError",
    "Resolved",
    "Restored",
    "Revision",
    "SnapshotEvent",
    "Status",
    "Table",
    "TooLargeError",
    "Watch",
    "__version__",
    "child_path",
    "generate_recovery_key",
    "open",
    "sort_key",
]
