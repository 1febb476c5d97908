"""The functions that an executor is given: pickling each seldom, sending it once, and timing it.

A call must see the globals and the closure that its function had when it was submitted. So a pickle
is used again only while a `Snapshot` of it holds. Any other function is pickled for each call. It is still sent only when the pickle differs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from . import _wire
from ._pack import Parcel, as_blob, pack
from ._snapshot import Snapshot

# A pickle this short is little more than a name, so it goes with every call.
_NAME_BYTES = 256
# One up to this long goes with its first few calls: a blob would cost a lambda that is used once
# a round trip and a file.
_SMALL_BYTES = 16 << 10
_FEW_CALLS = 8
_REMEMBERED = 1024
# The weight of the latest call in a function's mean.
_LATEST_WEIGHT = 1 / 16


@dataclass(slots=True)
class Usage:
    """How one function has been used."""

    calls: int = 0
    # The mean time of its recent calls, once one has ended.
    seconds: float | None = None

    def record(self, seconds: float) -> None:
        mean = self.seconds
        self.seconds = seconds if mean is None else mean + (seconds - mean) * _LATEST_WEIGHT


@dataclass(slots=True)
class Function:
    """A function, as one call names it."""

    parcel: Parcel
    flags: int
    usage: Usage


class Functions:
    def __init__(self) -> None:
        self._usage: Callable[[bytes], Usage] = functools.lru_cache(_REMEMBERED)(lambda _: Usage())
        self._unchanged: WeakKeyDictionary[FunctionType, tuple[Snapshot, Function]] = (
            WeakKeyDictionary()
        )

    def for_call(self, function: Callable[..., Any]) -> Function:
        if type(function) is not FunctionType:
            # Each call of a method gets its own copy of the object, as it does of an argument.
            return self._count(pack(function), keep=False)
        known = self._unchanged.get(function)
        if known and known[0].holds(function):
            return known[1]
        snapshot = Snapshot.of(function)
        named = self._count(pack(function), keep=True)
        if snapshot and len(named.parcel.data) <= _NAME_BYTES:
            paid_for = Function(_paid_for(named.parcel), named.flags, named.usage)
            self._unchanged[function] = (snapshot, paid_for)
        return named

    def for_map(self, function: Callable[..., Any]) -> Function:
        parcel = pack(function)
        flags = _flags(parcel, keep=True) | _wire.BATCH
        if len(parcel.data) > _NAME_BYTES:
            parcel = as_blob(parcel)
        return Function(_paid_for(parcel), flags, Usage())

    def _count(self, parcel: Parcel, *, keep: bool) -> Function:
        flags = _flags(parcel, keep=keep)
        if len(parcel.data) > _SMALL_BYTES:
            parcel = as_blob(parcel)
        usage = self._usage(parcel.data)
        usage.calls += 1
        if len(parcel.data) > _NAME_BYTES and usage.calls > _FEW_CALLS:
            parcel = as_blob(parcel)
        return Function(parcel, flags, usage)


def _flags(parcel: Parcel, *, keep: bool) -> int:
    if not keep:
        return 0
    return _wire.KEEP | (_wire.HAS_CLASSES if _wire.CLASS_SETTER_BYTES in parcel.data else 0)


def _paid_for(parcel: Parcel) -> Parcel:
    """For calls that share it, and so hold no more memory."""
    return Parcel(parcel.data, parcel.blobs)
