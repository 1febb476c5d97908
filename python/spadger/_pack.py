"""Capturing values for a call: pickling them now, and setting aside what travels apart."""

from __future__ import annotations

import functools
import io
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

import cloudpickle

from . import _results, _unpack, _wire
from ._native import Blob

# A buffer of this size is a blob, so the same array in many calls reaches each worker once.
_LARGE_BUFFER = 1 << 20
# A call can list only so many blobs. Further buffers stay in its pickle.
_MOST_BUFFERS = 64
_CACHED_FUNCTION = type(functools.cache(id))


@dataclass(slots=True)
class Parcel:
    """A pickle, and what must be at hand to load it."""

    data: bytes
    blobs: tuple[Blob, ...] = ()
    futures: tuple[Future[Any], ...] = ()
    # The bytes of those blobs that were made for it alone.
    copied: int = 0


class Shared:
    """A value that `Executor.share` has captured. A call that is given this receives the value."""

    __module__ = "spadger"
    __slots__ = ("__weakref__", "_blobs")

    def __init__(self, value: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickler = _SharingPickler(buffers.append)
        data = pickler.dumps(value)
        self._blobs = (_stow(data, [buffer.raw() for buffer in buffers]), *pickler.blobs)

    def __reduce__(self) -> NoReturn:
        raise TypeError("only a spadger.Executor can send a shared value")


def pack(value: object, *, awaits_futures: bool = False) -> Parcel:
    large: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BUFFER or len(large) == _MOST_BUFFERS:
            return True
        large.append(buffer.raw())
        return False

    pickler = _Pickler(stays_in_pickle, awaits_futures)
    data = pickler.dumps(value)
    own = [Blob([buffer]) for buffer in large]
    if own:
        data = _pickle_call(_unpack.with_buffers, data, [blob.name for blob in own])
    copied = sum(buffer.nbytes for buffer in large)
    return Parcel(data, (*pickler.blobs, *own), tuple(pickler.futures), copied)


def pack_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> Parcel:
    if not kwargs and _wire.SCALARS.issuperset(map(type, args)):
        return Parcel(pickle.dumps((args, kwargs), _wire.PICKLE_PROTOCOL))
    return pack((args, kwargs), awaits_futures=True)


def as_blob(parcel: Parcel) -> Parcel:
    """The same value, with its pickle moved into a blob."""
    blob = _stow(parcel.data, [])
    data = _pickle_call(_unpack.stowed, blob.name)
    return Parcel(data, (blob, *parcel.blobs), copied=parcel.copied + len(parcel.data))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, on_buffer: Callable[[pickle.PickleBuffer], object], awaits_futures: bool = False
    ) -> None:
        self._file = io.BytesIO()
        self._awaits_futures = awaits_futures
        self.blobs: list[Blob] = []
        self.futures: list[Future[Any]] = []
        super().__init__(self._file, _wire.PICKLE_PROTOCOL, on_buffer)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: object) -> object:
        if isinstance(value, Shared):
            self.blobs += value._blobs
            return _unpack.kept, (value._blobs[0].name,)
        if isinstance(value, Future):
            if not self._awaits_futures:
                raise TypeError("a future can be sent only as an argument of a call")
            self.futures.append(value)
            return _unpack.result, (len(self.futures) - 1,)
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ == "__main__":
            settings = value.cache_parameters()
            return _unpack.cached, (value.__wrapped__, settings["maxsize"], settings["typed"])
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, type):
            _results.sent_classes.add(value)
        elif isinstance(value, FunctionType) and value.__globals__.get("__name__") == "__main__":
            *rest, fill = reduced
            return *rest, functools.partial(_unpack.fill_main_function, fill)
        return reduced


class _SharingPickler(_Pickler):
    def reducer_override(self, value: Any) -> object:
        # NumPy offers only a contiguous array's buffer, and would pickle a writable copy of others.
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is numpy.ndarray and not value.flags.forc:
            return value.copy().__reduce_ex__(_wire.PICKLE_PROTOCOL)
        return super().reducer_override(value)


class _Call:
    """Pickles as whatever `function(*args)` gives where it is loaded."""

    def __init__(self, function: Callable[..., object], args: tuple[object, ...]) -> None:
        self._reduced = (function, args)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._reduced


def _pickle_call(function: Callable[..., object], *args: object) -> bytes:
    return pickle.dumps(_Call(function, args), _wire.PICKLE_PROTOCOL)


def _stow(data: bytes, buffers: list[memoryview]) -> Blob:
    head = pickle.dumps((data, [buffer.nbytes for buffer in buffers]), _wire.PICKLE_PROTOCOL)
    pieces: list[bytes | memoryview] = [_wire.STOWED.pack(len(head)), head]
    end = _wire.STOWED.size + len(head)
    for buffer in buffers:
        padding = bytes(-end % _wire.ALIGNMENT)
        pieces += [padding, buffer]
        end += len(padding) + buffer.nbytes
    return Blob(pieces)
