"""The files through which an executor and its local processes share large values."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Sequence

from . import _native, _stowed

# A file that is mapped keeps its room on the disk, so results past this much are read instead.
_MOST_MAPPED = 1 << 30
# How much of each end of a buffer is looked at, to find a file that may have the same bytes.
_SAMPLE = 64


class LocalFile:
    """It is removed once this is dropped. A call that lists it has its path as its name."""

    __slots__ = ("__weakref__", "_folder", "_owner", "name")

    def __init__(self, folder: LocalFolder, path: str) -> None:
        self._folder, self._owner, self.name = folder, os.getpid(), path

    def view(self) -> memoryview:
        """Its bytes, which this process may change."""
        size = os.path.getsize(self.name)
        if _native.Mapping.total() + size <= _MOST_MAPPED:
            return memoryview(_native.Mapping(self.name))
        content = bytearray(size)
        with open(self.name, "rb") as file:
            file.readinto(content)
        return memoryview(content)

    def __del__(self) -> None:
        # `contextlib` may be gone by now, if the interpreter is exiting.
        try:
            if os.getpid() == self._owner:
                os.unlink(self.name)
        except OSError:
            pass


class LocalFolder:
    """It is removed once this and all its files are dropped."""

    def __init__(self) -> None:
        self._folder = _native.Folder()
        self.path = os.fspath(self._folder.path)
        self._numbers = itertools.count()
        self._buffers: weakref.WeakValueDictionary[tuple[int, bytes, bytes], LocalFile] = (
            weakref.WeakValueDictionary()
        )

    def write(self, pieces: Sequence[bytes | memoryview]) -> LocalFile | None:
        """A new file, unless there is no room for it."""
        file = LocalFile(self, os.path.join(self.path, f"argument-{next(self._numbers)}"))
        return file if _stowed.write(file.name, pieces) else None

    def write_buffer(self, buffer: memoryview) -> LocalFile | None:
        """As `write`, but calls that have the same array share one file."""
        key = (buffer.nbytes, bytes(buffer[:_SAMPLE]), bytes(buffer[-_SAMPLE:]))
        file = self._buffers.get(key)
        if file and os.path.exists(file.name) and _native.Mapping(file.name).is_same_as(buffer):
            return file
        if file := self.write([buffer]):
            self._buffers[key] = file
        return file
