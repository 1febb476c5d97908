"""Bringing an exception back from a worker as itself."""

from __future__ import annotations

import pickle
import traceback

import cloudpickle

from . import _results, _wire


class CallError(RuntimeError):
    """A call ended with neither a result nor an exception of its own that could be sent back.

    Its process may have crashed, its worker may have gone, or no worker could run it.
    """

    __module__ = "spadger"


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a worker, which shows where it was raised."""


def pack_error(error: BaseException, worker: str) -> bytes:
    summary = "".join(traceback.format_exception_only(error)).strip()
    where = f"on the worker {worker}\n{''.join(traceback.format_exception(error)).rstrip()}"
    pickled = _pickle_faithfully(error, error) or _pickle_faithfully(_Rebuilt(error), error)
    return pickle.dumps((pickled, summary, where), _wire.PICKLE_PROTOCOL)


def unpack_error(data: bytes) -> BaseException:
    pickled, summary, where = pickle.loads(data)
    error: BaseException = CallError(f"{summary} (this exception cannot be pickled)")
    if pickled:
        try:
            error = _results.loads(pickled)
        except Exception as cause:
            error = CallError(f"{summary} (this exception cannot be loaded here: {cause})")
    error.__cause__ = RemoteTraceback(where)
    return error


def rebuild(
    kind: type[BaseException], args: tuple[object, ...], attributes: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error


class _Rebuilt:
    """Pickles an exception without a call of its `__init__`, which often takes other arguments
    than it passes on. What cannot be pickled, such as an open connection, becomes its `repr`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        args = tuple(map(_or_repr, self._error.args))
        attributes = {name: _or_repr(value) for name, value in vars(self._error).items()}
        return rebuild, (type(self._error), args, attributes)


def _pickle_faithfully(value: object, error: BaseException) -> bytes | None:
    try:
        pickled: bytes = cloudpickle.dumps(value, _wire.PICKLE_PROTOCOL)
        copy = pickle.loads(pickled)
        # A rebuilt one's message may differ only in the addresses of objects.
        is_faithful = value is not error or str(copy) == str(error)
        return pickled if type(copy) is type(error) and is_faithful else None
    except Exception:
        return None


def _or_repr(value: object) -> object:
    try:
        cloudpickle.dumps(value, _wire.PICKLE_PROTOCOL)
    except Exception:
        return repr(value)
    return value


def summarise(error: BaseException) -> bytes:
    """The exception's type and message, in up to 255 bytes."""
    line = traceback.format_exception_only(error)[0].strip()
    return line.encode(errors="backslashreplace")[:255]
