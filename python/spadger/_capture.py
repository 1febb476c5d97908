"""Making the parts of an executor's calls: pickling each seldom, sending it once, and timing it.

A call must see the globals and the closure that its function had when it was submitted. So a pickle
is used again only while a `Watch` on it holds. Any other function is pickled for each call. It is
still sent only when the pickle differs.
"""

from __future__ import annotations

import functools
import pickle
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from . import _unpack, _wire
from ._future import Kept
from ._globals import Globals
from ._pack import LARGE, Packer, Parcel, as_blob, pickle_call
from ._watch import Watch

# A pickle this short is little more than a name, so it goes with every call.
_NAME_BYTES = 256
# One up to this long goes with its first few calls: a blob would cost a lambda that is used once
# a round trip and a file.
_SMALL_BYTES = 16 << 10
_FEW_CALLS = 8
_REMEMBERED = 1024
# The functions that are kept ready. Each keeps its closure alive.
_KEPT = 32
# A call can list only so many blobs, so the results of more futures than this go in the call itself.
_MOST_BLOBS = 64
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


class Capturer:
    def __init__(self, packer: Packer, replayed: frozenset[str] | None) -> None:
        self.packer = packer
        main = packer.main
        self._globals = None if main is None else Globals(main, packer, replayed)
        self._usage: Callable[[bytes], Usage] = functools.lru_cache(_REMEMBERED)(lambda _: Usage())
        self._unchanged: dict[int, tuple[object, Watch, Function]] = {}
        # The results of futures, for as long as any call holds them.
        self._results: weakref.WeakValueDictionary[Future[Any], Parcel] = (
            weakref.WeakValueDictionary()
        )

    def for_call(self, function: Callable[..., Any]) -> Function:
        known = self._unchanged.get(id(function))
        if known and known[1].holds():
            return known[2]
        parcel, flags, watch = self._pack_function(function)
        if len(parcel.data) > _SMALL_BYTES:
            parcel = as_blob(parcel)
        usage = self._usage(parcel.data)
        usage.calls += 1
        if len(parcel.data) > _NAME_BYTES and usage.calls > _FEW_CALLS:
            parcel = as_blob(parcel)
        if watch and len(parcel.data) <= _NAME_BYTES:
            if len(self._unchanged) >= _KEPT:
                self._unchanged.clear()
            # Holding the function keeps its id from being used again.
            ready = Function(_paid_for(parcel), flags, usage)
            self._unchanged[id(function)] = (function, watch, ready)
        return Function(parcel, flags, usage)

    def for_map(self, function: Callable[..., Any]) -> Function:
        parcel, flags, _ = self._pack_function(function)
        if len(parcel.data) > _NAME_BYTES:
            parcel = as_blob(parcel)
        return Function(_paid_for(parcel), flags | _wire.BATCH, Usage())

    def arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[Parcel, int]:
        """Their pickle, and the flags that say what form it has."""
        if not kwargs:
            if _wire.NUMBERS.issuperset(map(type, args)) or all(map(_is_small, args)):
                return Parcel(pickle.dumps((args, kwargs), _wire.PICKLE_PROTOCOL)), 0
            if all(_is_small(it) or isinstance(it, Future) for it in args):
                return _with_places(args), _wire.PLACES
        return self.complete(self.packer.pack_arguments((args, kwargs))), 0

    def results_of(
        self, futures: tuple[Future[Any], ...], kept: list[Kept | None]
    ) -> tuple[Parcel, list[Parcel]]:
        """A list of their results, and the parts of that which other calls may share.

        A result that is `kept` is named, and not sent.
        """
        parts, shared = [], []
        for future, its in zip(futures, kept, strict=True):
            if its and its.value:
                data = pickle_call(_unpack.returned, its.value.name)
                parts.append(self.complete(Parcel(data, (its.value,), names=its.names)))
            elif _is_small(result := future.result()):
                parts.append(Parcel(pickle.dumps(result, _wire.PICKLE_PROTOCOL)))
            else:
                shared.append(self._result_of(future, has_blobs=len(futures) <= _MOST_BLOBS))
                parts.append(shared[-1])
        blobs = tuple([blob for part in parts for blob in part.blobs])
        data = pickle.dumps([part.data for part in parts], _wire.PICKLE_PROTOCOL)
        return Parcel(data, blobs), shared

    def complete(self, parcel: Parcel) -> Parcel:
        """The same value, with the globals that it needs as they are now."""
        return joined(self.globals_for(parcel.names), parcel)

    def globals_for(self, names: frozenset[str]) -> Parcel | None:
        return (
            self._globals.capture(names, _stow_if_large).parcel if names and self._globals else None
        )

    def _result_of(self, future: Future[Any], *, has_blobs: bool) -> Parcel:
        part = self._results.get(future)
        if part is None:
            part = self.complete(self.packer.pack_result(future.result(), has_blobs=has_blobs))
        if has_blobs and len(part.data) >= LARGE:
            part = as_blob(part, is_temporary=True)
        self._results[future] = part
        return part

    def _pack_function(self, function: Callable[..., Any]) -> tuple[Parcel, int, Watch | None]:
        """The watch holds for as long as the pickle would be the same."""
        watch = Watch()
        is_frozen = is_watched = watch.add_value(function, self.packer.main)
        is_plain = type(function) is FunctionType
        parcel = self.packer.pack_state(function, None) if is_plain else self.packer.pack(function)
        # As under the standard pool, each call of a method gets its own copy of the object.
        flags = _wire.KEEP if is_plain or is_frozen else _wire.COPY
        # Any other pickle of a class that travels by value would change it.
        if _wire.CLASS_SETTER_BYTES in parcel.data:
            flags &= ~_wire.KEEP
        if parcel.names and self._globals:
            captured = self._globals.capture(parcel.names, _stow_if_large)
            parcel = joined(captured.parcel, parcel)
            watch.extend(captured.watch or Watch())
            is_watched = is_watched and captured.watch is not None
        return parcel, flags, watch if is_watched else None


def joined(update: Parcel | None, parcel: Parcel) -> Parcel:
    """A parcel whose value is loaded once the globals in `update` are in place."""
    if update is None:
        return parcel
    data = pickle_call(_unpack.with_globals, update.data, parcel.data)
    return Parcel(data, update.blobs + parcel.blobs, parcel.futures, parcel.copied)


def _is_small(value: Any) -> bool:
    """Whether plain `pickle` will do for it, and it need not go to a file."""
    kind = type(value)
    return kind in _wire.NUMBERS or (kind in _wire.SCALARS and len(value) < _SMALL_BYTES)


def _with_places(args: tuple[object, ...]) -> Parcel:
    """For small values and futures. It takes a fraction of the time that our pickler would."""
    plain, places = list(args), []
    indices: dict[Future[Any], int] = {}
    for place, value in enumerate(args):
        if isinstance(value, Future):
            plain[place] = None
            places.append((place, indices.setdefault(value, len(indices))))
    return Parcel(pickle.dumps(((plain, places), {}), _wire.PICKLE_PROTOCOL), (), tuple(indices))


def _stow_if_large(update: Parcel) -> Parcel:
    return as_blob(update) if len(update.data) > _SMALL_BYTES // 4 else update


def _paid_for(parcel: Parcel) -> Parcel:
    """For calls that share it, and so hold no more memory."""
    return Parcel(parcel.data, parcel.blobs)
