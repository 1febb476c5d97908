"""Capturing values for a call: pickling them now, and setting aside what travels apart."""

from __future__ import annotations

import copyreg
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn

from . import _mapped, _stowed, _unpack, _wire
from ._local import LocalFile, LocalFolder
from ._native import Blob, Value
from ._pickler import NAMED, Pickler

# A buffer of this size is a blob, so the same array in many calls reaches each worker once.
LARGE = 1 << 20
# A call can list only so many blobs. Further buffers stay in its pickle.
_MOST_BUFFERS = 64
# A pickler is used again after a pickle that is shorter than this.
_IDLE_BELOW = 4 << 10

# It gives what `__reduce__` would, or else `NotImplemented`.
Reducer = Callable[[Any], object]
# What travels apart from a call, which knows it by its name.
Apart = Blob | LocalFile | Value


@dataclass(slots=True, weakref_slot=True)
class Parcel:
    """A pickle, and what must be at hand to load it."""

    data: bytes
    blobs: tuple[Apart, ...] = ()
    futures: tuple[Future[Any], ...] = ()
    # The bytes of those blobs that were made for it alone.
    copied: int = 0
    # The globals of `__main__` that it needs, and does not bring.
    names: frozenset[str] = frozenset()


class Shared:
    """A value that `Executor.share` has captured. A call that is given this receives the value."""

    __module__ = "spadger"
    __slots__ = ("__weakref__", "_blobs", "_names")

    def __init__(self, value: object, main: dict[str, Any] | None) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickler = _CallPickler(main, buffers.append, _reduce_for_sharing)
        pickled = pickler.pieces_of(value)
        blob = Blob(_stowed.stow(pickled, [buffer.raw() for buffer in buffers]), is_temporary=True)
        self._blobs = (blob, *pickler.blobs)
        self._names = frozenset(pickler.names)

    def __reduce__(self) -> NoReturn:
        raise TypeError("only a spadger.Executor can send a shared value")


class Packer:
    def __init__(
        self, main: dict[str, Any] | None, reducer: Reducer | None = None, *, is_local: bool = True
    ) -> None:
        self.main = main
        self._is_local = is_local
        self._reducer = reducer
        # Where the large parts of arguments go, while its processes are local and have calls.
        self.folder: LocalFolder | None = None
        # The picklers that no thread is using. Making one takes longer than a small call's pickle.
        self._idle: list[_CallPickler] = []

    def pack_arguments(self, value: object) -> Parcel:
        """As `pack`, for what only one call is sent, and which may have futures."""
        try:
            pickler = self._idle.pop()
        except IndexError:
            pickler = self._argument_pickler()
        if pickler.registered != copyreg.dispatch_table:
            pickler = self._argument_pickler()
        parcel = pickler.pack(value)
        # A large value leaves it with a table that is slow to clear.
        if len(parcel.data) < _IDLE_BELOW and not parcel.copied:
            pickler.imported.clear()
            self._idle.append(pickler)
        return parcel

    def pack(
        self, value: object, *, awaits_futures: bool = False, has_blobs: bool = True
    ) -> Parcel:
        pickler = _CallPickler(self.main, None if has_blobs else bool, self._reducer)
        pickler.awaits_futures = awaits_futures
        return pickler.pack(value)

    def pack_result(self, value: object, *, has_blobs: bool) -> Parcel:
        """As `pack`, for the result of a future among a call's arguments."""
        pickler = _CallPickler(self.main, None if has_blobs else bool, self._reducer)
        pickler.packer = self
        return pickler.pack(value)

    def pack_state(self, value: object, defining: str | None) -> Parcel:
        """As `pack`, for a function or a global."""
        pickler = _CallPickler(self.main, None, self._reduce_state)
        pickler.is_state, pickler.defining = True, defining
        return pickler.pack(value)

    def session(self) -> Callable[[object], Parcel]:
        """A function that packs one item of a map after another."""
        return self._argument_pickler().pack

    def _argument_pickler(self) -> _CallPickler:
        pickler = _CallPickler(self.main, None, self._reducer)
        pickler.awaits_futures, pickler.packer = True, self
        return pickler

    def _reduce_state(self, value: object) -> object:
        reduced = self._reducer(value) if self._reducer else NotImplemented
        return (
            _mapped.reduce_global(self._is_local, value) if reduced is NotImplemented else reduced
        )


def as_blob(parcel: Parcel, *, is_temporary: bool = False) -> Parcel:
    """The same value, with its pickle moved into a blob."""
    blob = Blob(_stowed.stow(_stowed.Pieces([parcel.data]), []), is_temporary)
    data = pickle_call(_unpack.stowed, blob.name)
    copied = parcel.copied + len(parcel.data)
    return Parcel(data, (blob, *parcel.blobs), parcel.futures, copied, parcel.names)


def pickle_call(function: Callable[..., object], *args: object) -> bytes:
    """A pickle of whatever `function(*args)` gives where it is loaded."""
    return pickle.dumps(_Call(function, args), _wire.PICKLE_PROTOCOL)


class _CallPickler(Pickler):
    def __init__(
        self,
        main: dict[str, Any] | None,
        on_buffer: Callable[[pickle.PickleBuffer], object] | None,
        reducer: Reducer | None,
    ) -> None:
        """Without `on_buffer`, large buffers become blobs."""
        self._reducer = reducer
        self.awaits_futures = False
        # Set if large parts go to its folder, for as long as it has one.
        self.packer: Packer | None = None
        self.registered = dict(copyreg.dispatch_table)
        self.blobs: list[Apart] = []
        self._futures: list[Future[Any]] = []
        # The functions and classes that have been found to need only their names.
        self.imported: dict[int, object] = {}
        large: list[memoryview] = []
        least = [LARGE]
        self._large, self._least = large, least

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < least[0] or len(large) == _MOST_BUFFERS:
                return True
            large.append(buffer.raw())
            return False

        super().__init__(main, on_buffer or stays_in_pickle)

    def pack(self, value: object) -> Parcel:
        folder = self.packer.folder if self.packer else None
        self._least[0] = _wire.FILE_BYTES if folder else LARGE
        try:
            pieces = self.pieces_of(value)
            size = pieces.size() if folder else 0
            file = folder.write(pieces) if folder and size >= _wire.FILE_BYTES else None
            data = b"" if file else b"".join(pieces)
            if not (file or self._large or self.blobs or self._futures or self.names):
                return Parcel(data)
            own = [(folder and folder.write_buffer(it)) or Blob([it]) for it in self._large]
            copied = sum(buffer.nbytes for buffer in self._large) + (size if file else 0)
            if own or file:
                names = [blob.name for blob in own]
                data = pickle_call(_unpack.with_buffers, file.name if file else data, names)
            blobs = (*self.blobs, *own, *([file] if file else []))
            return Parcel(data, blobs, tuple(self._futures), copied, frozenset(self.names))
        finally:
            for found in (self._large, self.blobs, self._futures, self.names):
                found.clear()

    def reducer_override(self, value: Any) -> object:
        if id(value) in self.imported:
            return NotImplemented
        if isinstance(value, NAMED):
            reduced = self._reduce_named(value)
            if reduced is NotImplemented:
                self.imported[id(value)] = value
            return reduced
        if isinstance(value, Shared):
            self.blobs += value._blobs
            self.names |= value._names
            return _unpack.kept, (value._blobs[0].name,)
        if isinstance(value, Future):
            if not self.awaits_futures:
                raise TypeError("a future can be sent only as an argument of a call")
            self._futures.append(value)
            return _unpack.result, (len(self._futures) - 1,)
        if self._reducer and (reduced := self._reducer(value)) is not NotImplemented:
            return reduced
        return super().reducer_override(value)


def _reduce_for_sharing(value: Any) -> object:
    # NumPy offers only a contiguous array's buffer, and would pickle a writable copy of others.
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray:
        array = value if value.flags.forc else value.copy()
        return array.__reduce_ex__(_wire.PICKLE_PROTOCOL)
    return NotImplemented


class _Call:
    def __init__(self, function: Callable[..., object], args: tuple[object, ...]) -> None:
        self._reduced = (function, args)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._reduced
