"""NumPy arrays that map a file, for calls whose writes to them must reach that file."""

from __future__ import annotations

import mmap
import sys
from typing import Any


def reduce_argument(is_local: bool, value: object) -> object:
    """For joblib. On a fleet it is a copy that cannot be written, so that no write is lost."""
    whole = _whole(value)
    if whole is None:
        return NotImplemented
    if is_local and whole.filename is not None:
        return _by_path(value, whole)
    return _read_only, (sys.modules["numpy"].array(value),)


def reduce_global(is_local: bool, value: object) -> object:
    """On a fleet, one that can be written needs its file on the workers' hosts."""
    whole = _whole(value)
    if whole is not None and whole.mode != "r" and whole.filename is not None:
        return _by_path(value, whole)
    return reduce_argument(is_local, value)


def _whole(value: Any) -> Any:
    """The `memmap` that it is a view of, if there is one that shares its file."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value).__name__ not in ("ndarray", "memmap"):
        return None
    while isinstance(getattr(value, "base", None), numpy.ndarray):
        value = value.base
    is_mapped = isinstance(value, numpy.memmap) and isinstance(value.base, mmap.mmap)
    return value if is_mapped and value.mode != "c" else None


def _by_path(value: Any, whole: Any) -> object:
    offset = whole.offset + value.ctypes.data - whole.ctypes.data
    layout = (value.shape, value.dtype, offset, value.strides)
    return _map_file, (whole.filename, "r" if whole.mode == "r" else "r+", type(value), *layout)


def _map_file(
    path: str, mode: str, kind: Any, shape: object, dtype: object, *place: object
) -> object:
    numpy: Any = __import__("numpy")
    file = numpy.memmap(path, "u1", mode)
    array = numpy.ndarray(shape, dtype, file, *place).view(kind)
    if kind is numpy.memmap:
        array._mmap, array.filename, array.offset, array.mode = file._mmap, path, place[0], mode
    return array


def _read_only(array: Any) -> object:
    array.flags.writeable = False
    return array
