"""Reading the input of a map, and keeping its items and results until their turn."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import Future
from typing import IO, Any, NamedTuple

from . import _native
from ._capture import Capturer
from ._native import Blob
from ._pack import Apart, Parcel

# What one map keeps in memory of its items and results, and of large arrays among its items.
_IN_MEMORY = 32 << 20
_ARRAYS_IN_MEMORY = 256 << 20

# Records, or where they are in a spool's file.
Kept = bytes | tuple[int, int]


class Spool:
    def __init__(self) -> None:
        self._in_memory = 0
        self._file: IO[bytes] | None = None

    def keep(self, records: bytes, is_wanted_soon: bool = False) -> Kept:
        if is_wanted_soon or self._in_memory <= _IN_MEMORY:
            self._in_memory += len(records)
            return records
        if self._file is None:
            import tempfile

            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(records)
        return start, len(records)

    def take(self, kept: Kept) -> bytes:
        if isinstance(kept, bytes):
            self._in_memory -= len(kept)
            return kept
        assert self._file is not None, "it has kept something there"
        self._file.seek(kept[0])
        return self._file.read(kept[1])

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()


class Needs(NamedTuple):
    """What some items need where they are loaded."""

    update: Parcel | None = None
    blobs: tuple[Apart, ...] = ()
    futures: tuple[Future[Any], ...] = ()


class Read(NamedTuple):
    """Items that follow each other, or one that cannot be pickled."""

    length: int
    records: bytes
    needs: Needs
    error: BaseException | None = None


class Reader:
    """Captures each item as it is read, and by itself, so that no two calls share an object."""

    def __init__(self, items: Iterator[Any], capturer: Capturer) -> None:
        self._items: Iterator[Any] | None = items
        self._capturer = capturer
        self._pack = capturer.packer.session()
        self._untaken = _native.Items()
        # The globals that those need.
        self._names: set[str] = set()
        # An item that is to travel alone, and which ended the last read.
        self._apart: Parcel | Exception | None = None
        self._arrays: dict[str, Apart] = {}
        self._array_bytes = 0

    def is_over(self) -> bool:
        return self._items is None

    def stop(self) -> None:
        self._items = None

    def read(self, most: int) -> None:
        """Reads up to `most` items. It raises any exception of the input's."""
        if self._items is not None and self._untaken.read(self._items, most, self._dumps):
            self.stop()

    def take(self) -> list[Read]:
        """What the last read has left."""
        reads, apart = self.take_meanwhile(), self._apart
        self._names, self._apart = set(), None
        if isinstance(apart, Parcel):
            needs = Needs(self._capturer.globals_for(apart.names), apart.blobs, apart.futures)
            reads.append(Read(1, _native.pickle_record(apart.data), needs))
        elif apart is not None:
            reads.append(Read(1, b"", Needs(), apart))
        return reads

    def take_meanwhile(self) -> list[Read]:
        """What has been read so far, for another thread than the one that is reading."""
        count, records = self._untaken.take()
        if not count:
            return []
        return [Read(count, records, Needs(self._capturer.globals_for(frozenset(self._names))))]

    def _dumps(self, item: object) -> bytes | None:
        try:
            parcel = self._pack(item)
            if parcel.copied:
                parcel = self._within_memory(item, parcel)
        except Exception as error:
            self._apart = error
            return None
        if parcel.blobs or parcel.futures:
            self._apart = parcel
            return None
        if parcel.names:
            self._names |= parcel.names
        return parcel.data

    def _within_memory(self, item: object, parcel: Parcel) -> Parcel:
        """Keeps one copy of an array that many items have. Beyond a bound, others go in the spool."""
        blobs = [it for it in parcel.blobs if isinstance(it, Blob)]
        if len(blobs) < len(parcel.blobs):
            # It is in files already.
            return parcel
        if any(blob.name not in self._arrays for blob in blobs):
            if self._array_bytes > _ARRAYS_IN_MEMORY:
                return self._capturer.packer.pack(item, awaits_futures=True, has_blobs=False)
            self._array_bytes += parcel.copied
        parcel.blobs = tuple(self._arrays.setdefault(blob.name, blob) for blob in parcel.blobs)
        return parcel
