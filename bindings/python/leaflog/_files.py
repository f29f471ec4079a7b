"""Stored files as Python's file objects."""

import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from ._errors import RefusedError
from ._requests import Task, warn
from ._types import FileInfo

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

CHUNK_BYTES = 256 << 10


class Download(io.RawIOBase):
    """Reads one version of a file. `start` begins a transfer of its bytes from a position on."""

    def __init__(self, name: str, info: FileInfo, start: Callable[[int], Task]) -> None:
        self.name = name
        self._size = info["size"]
        self._start = start
        self._position = 0
        self._task: Task | None = start(0)
        # An error shows now, and the transfer keeps its version of the file even if that is replaced.
        self._chunk = memoryview(self._task.read() or b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        if not self._chunk:
            self._task = self._task or self._start(self._position)
            self._chunk = memoryview(self._task.read() or b"")
        into = memoryview(buffer).cast("B")
        length = min(len(into), len(self._chunk))
        into[:length] = self._chunk[:length]
        self._chunk = self._chunk[length:]
        self._position += length
        return length

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}, before the start of {self.name}")
        if 0 <= position - self._position <= len(self._chunk):
            self._chunk = self._chunk[position - self._position :]
        else:
            self._end_transfer()
        self._position = position
        return position

    def _end_transfer(self) -> None:
        if self._task:
            self._task.cancel()
        self._task, self._chunk = None, memoryview(b"")

    def close(self) -> None:
        self._end_transfer()
        super().close()


class Upload(io.RawIOBase):
    """Writes a file, which takes its place in the tree when it is closed."""

    def __init__(self, name: str, start: Callable[[], Task]) -> None:
        self.name = name
        self._is_discarded = True
        self._was_abandoned = False
        # The function keeps the store open.
        self._start = start
        self._task = start()
        # A write that will be refused is refused now.
        self._task.read()
        self._is_discarded = False
        self.info: FileInfo | None = None

    def writable(self) -> bool:
        return True

    def write(self, buffer: "ReadableBuffer") -> int:
        chunk = bytes(memoryview(buffer).cast("B")[:CHUNK_BYTES])
        if chunk and not self._is_discarded:
            self._task.write(chunk)
        return len(chunk)

    def discard(self) -> None:
        """Leaves the tree as it was."""
        self._is_discarded = True
        self._task.cancel()

    def abandon(self) -> None:
        """Discards a file that its app has not closed, and warns. It may lack its end, so it must not replace the old one."""
        if not self.closed and not self._is_discarded:
            self.discard()
            self._was_abandoned = True
            warn(f"the file {self.name} has not been stored, since it was never closed; write it in a `with` block")

    def __del__(self) -> None:
        self.abandon()

    def close(self) -> None:
        if self.closed:
            return
        try:
            if self._was_abandoned:
                raise RefusedError(f"the file {self.name} has not been stored, since its store was closed first")
            if not self._is_discarded:
                self._task.write(b"")
                self._task.read()
                self.info = self._task.value
        finally:
            self._task.cancel()
            super().close()


class _Careful:
    """Makes a writer store nothing if its `with` block raises an exception, or if it is never closed."""

    upload: Upload

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.upload.discard()
        cast(io.IOBase, self).close()

    def __del__(self) -> None:
        self.upload.abandon()


class BinaryWriter(_Careful, io.BufferedWriter):
    def __init__(self, upload: Upload) -> None:
        super().__init__(upload, CHUNK_BYTES)
        self.upload = upload


class TextWriter(_Careful, io.TextIOWrapper):
    """It writes UTF-8, with line endings as they are."""

    def __init__(self, upload: Upload) -> None:
        super().__init__(BinaryWriter(upload), encoding="utf-8", newline="")
        self.upload = upload
