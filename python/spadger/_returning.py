"""Pickling what a call returns, in a worker's process. A large result goes to a file."""

from __future__ import annotations

import copyreg
import itertools
import pickle
import sys

from . import _main, _stowed, _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A smaller buffer stays in the pickle.
_APART_BYTES = 16 << 10
_STANDARD_PROTOCOL = pickle.DEFAULT_PROTOCOL


class InFile(Exception):
    """The result is in the file at `path`. It may name these globals of `__main__`."""

    def __init__(self, path: str, names: list[str]) -> None:
        self.path, self.names = path, names


class _LongBytes:
    """It is loaded as its `bytes`, and faster than `pickle` would."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def __reduce__(self) -> tuple[object, tuple[object]]:
        return _stowed.copy_to_bytes, (pickle.PickleBuffer(self._content),)


class ResultWriter:
    def __init__(self, prefix: str) -> None:
        """Its files' paths start with `prefix`."""
        self._paths = map(f"{prefix}-".__add__, map(str, itertools.count()))
        self._pieces = _stowed.Pieces()
        self._buffers: list[memoryview] = []
        self._renew()

    def dumps(self, result: object) -> bytes:
        """As `pickle_result`, but it raises `InFile` for a large one."""
        if type(result) in _wire.NUMBERS or isinstance(result, BaseException):
            return pickle_result(result)
        if self._registered != copyreg.dispatch_table or (
            not self._knows_arrays and "numpy" in sys.modules
        ):
            self._renew()
        pieces, buffers = self._pieces, self._buffers
        try:
            try:
                is_long = type(result) is bytes and len(result) >= _wire.FILE_BYTES
                self._pickler.dump(_LongBytes(result) if is_long else result)
                is_by_value = False
            except Exception:
                pieces[:], buffers[:], is_by_value = [pickle_result(result)], [], True
            if len(pieces) == 1 and not buffers and len(pieces[0]) < _wire.FILE_BYTES:
                return bytes(pieces[0])
            # Its table of objects has grown, and clearing that would be slow from now on.
            self._renew()
            if pieces.size() + sum([it.nbytes for it in buffers]) >= _wire.FILE_BYTES:
                path = next(self._paths)
                if _stowed.write(path, _stowed.stow(pieces, buffers, has_classes=is_by_value)):
                    raise InFile(path, _names_in(pieces, result))
            return pickle_result(result) if buffers else b"".join(pieces)
        finally:
            pieces.clear()
            buffers.clear()
            self._pickler.clear_memo()

    def _renew(self) -> None:
        self._pickler = pickle.Pickler(
            self._pieces, _wire.PICKLE_PROTOCOL, buffer_callback=self._stays_in_pickle
        )
        self._registered = dict(copyreg.dispatch_table)
        array = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._knows_arrays = array is not None
        own = {array: _reduce_array} if array else {}
        self._pickler.dispatch_table = own | self._registered

    def _stays_in_pickle(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _APART_BYTES:
            return True
        self._buffers.append(buffer.raw())
        return False


def pickle_result(result: object) -> bytes:
    """As the standard pool does, unless that fails."""
    try:
        if not isinstance(result, BaseException):
            return pickle.dumps(result)
    except Exception:  # noqa: S110
        pass
    try:
        return pickle_by_value(result)
    except Exception as error:
        error.add_note("The call has returned, and its result cannot be pickled.")
        raise


def pickle_by_value(value: object) -> bytes:
    from ._pickler import ResultPickler

    return ResultPickler(None).dumps(value)


def _reduce_array(array: Any) -> Any:
    """Offers a large array's buffer, and leaves its copy as the standard pool's would be."""
    if array.nbytes < _APART_BYTES or not array.dtype.isnative:
        return array.__reduce_ex__(_STANDARD_PROTOCOL)
    if _wire.COPIES_ARE_WRITABLE and not array.flags.writeable:
        array = array.copy("A")
    elif not array.flags.forc:
        array = array.copy()
    return array.__reduce_ex__(_wire.PICKLE_PROTOCOL)


def _names_in(pieces: _stowed.Pieces, result: object) -> list[str]:
    """At least those globals of `__main__` that the pickle names."""
    if type(result) in _wire.SCALARS:
        return []
    text = [piece for piece in pieces if type(piece) is bytes]
    if not any(b"__main__" in piece for piece in text):
        return []
    return [
        name
        for name, value in _main.namespace().items()
        if getattr(value, "__module__", None) == "__main__"
        and any(name.encode() in piece for piece in text)
    ]
