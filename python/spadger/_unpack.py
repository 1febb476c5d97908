"""What an executor's pickles call as a worker's process loads them, to get what travelled apart."""

from __future__ import annotations

import functools
import mmap
import os
import pickle

from . import _main, _native, _stowed, _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The most that is kept for later calls, by number and by size. What the present call lists stays.
_KEPT_VALUES = 256
_KEPT_BYTES = 1 << 30
_KEPT_UPDATES = 8
_SMALL_BYTES = 64 << 10

# Of the present call: where its blobs are, and the results of the futures among its arguments.
paths: dict[str, bytes] = {}
inputs: list[object] = []

# Each with its size and its file. The one that was used last comes last.
_kept: dict[str, tuple[object, int, bytes]] = {}
# Pickles that may be loaded for each item of a map, which should not cost a file's opening.
_small: dict[str, bytes] = {}
_load_update = functools.lru_cache(_KEPT_UPDATES)(pickle.loads)


def result(index: int) -> object:
    return inputs[index]


def with_globals(update: bytes, data: bytes) -> object:
    return _main.after(_load_update(update), data)


def call_each(function: Callable[..., object], is_star: bool, chunk: list[Any]) -> list[object]:
    return [function(*item) for item in chunk] if is_star else [function(item) for item in chunk]


def with_buffers(data: bytes | str, names: list[str]) -> object:
    """A value whose large buffers are files, as its pickle may be.

    The call may change the buffers, and then has its own copy.
    """
    pickled = _map_own(data) if isinstance(data, str) else data
    return pickle.loads(pickled, buffers=map(_map_own, names))


def returned(name: str) -> object:
    """The result in another call's answer, which the call may change likewise."""
    view = _map_own(name)
    if view[: len(_wire.PLAIN_ANSWER)] == _wire.PLAIN_ANSWER:
        return pickle.loads(view[len(_wire.PLAIN_ANSWER) :])
    data, buffers, _ = _stowed.unstow(view)
    return pickle.loads(data, buffers=buffers)


def stowed(name: str) -> object:
    """The value in a blob. Its buffers are read-only, and a host has one copy of them."""
    if name in _small:
        return pickle.loads(_small[name])
    with open(paths[name], "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    data, buffers, _ = _stowed.unstow(view)
    if not buffers and len(data) <= _SMALL_BYTES:
        if len(_small) >= _KEPT_VALUES:
            _small.clear()
        _small[name] = bytes(data)
    return pickle.loads(data, buffers=buffers)


def kept(name: str) -> object:
    """As `stowed`, but loaded only once."""
    if name in _kept:
        _kept[name] = _kept.pop(name)
    else:
        size = os.path.getsize(paths[name])
        _make_room(size)
        _kept[name] = (stowed(name), size, paths[name])
    return _kept[name][0]


def _make_room(needed: int) -> None:
    # The worker has dropped these, and their space is free only once no process maps them.
    for name in [name for name, (*_, path) in _kept.items() if not os.path.exists(path)]:
        del _kept[name]
    total = needed + sum(size for _, size, _ in _kept.values())
    for name in [name for name in _kept if name not in paths]:
        if total <= _KEPT_BYTES and len(_kept) < _KEPT_VALUES:
            return
        total -= _kept.pop(name)[1]


def _map_own(name: str) -> memoryview:
    """A local file's name is its path."""
    return memoryview(_native.Mapping(os.fsdecode(paths.get(name, name))))
