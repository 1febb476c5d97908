"""Bringing an exception back from a worker as itself."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle

from . import _results, _wire

# What the built-in exceptions keep outside their `args` and their `__dict__`.
_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    ImportError: ("msg", "name", "path"),
    SyntaxError: ("msg", "filename", "lineno", "offset", "text"),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    StopIteration: ("value",),
    SystemExit: ("code",),
}


class CallError(RuntimeError):
    """A call ended with neither a result nor an exception of its own that could be sent back.

    Its process may have crashed, its worker may have gone, or no worker could run it.
    """

    __module__ = "spadger"


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a worker, which shows where it was raised."""


def pack_error(error: BaseException, worker: str, dumps: Callable[[object], bytes]) -> bytes:
    summary = "".join(traceback.format_exception_only(error)).strip()
    where = f"on the worker {worker}\n{''.join(traceback.format_exception(error)).rstrip()}"
    try:
        pickled = dumps(error)
    except Exception:
        pickled = None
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


def reduce(error: BaseException) -> object:
    """Loading an exception calls its `__init__`, which often takes other arguments than it passes on.

    Such a one is pickled without that. What cannot be pickled of it, such as an open connection,
    becomes its `repr`.
    """
    if _is_copied_faithfully(error):
        return NotImplemented
    fields = [name for kind, names in _FIELDS.items() if isinstance(error, kind) for name in names]
    state = {name: getattr(error, name, None) for name in fields}
    state = {name: value for name, value in state.items() if value is not None} | vars(error)
    state["args"] = tuple(map(_or_repr, error.args))
    members = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    state = {name: _or_repr(value) for name, value in state.items()}
    return _new, (type(error), members), state, None, None, _fill


def _new(kind: type[BaseException], members: tuple[object, ...]) -> BaseException:
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *members)
    return error


def _fill(error: BaseException, state: dict[str, object]) -> None:
    for name, value in state.items():
        object.__setattr__(error, name, value)


def _is_copied_faithfully(error: BaseException) -> bool:
    try:
        reduced: Any = error.__reduce_ex__(_wire.PICKLE_PROTOCOL)
        make, args, *state = reduced
        copy = make(*args)
        parts = (*args, *(state[0].values() if state and isinstance(state[0], dict) else ()))
        if state and state[0] is not None:
            copy.__setstate__(state[0])
        return (
            (type(copy), str(copy)) == (type(error), str(error))
            and getattr(copy, "errno", None) == getattr(error, "errno", None)
            and (isinstance(error, BaseExceptionGroup) or all(_or_repr(it) is it for it in parts))
        )
    except Exception:
        return False


def _or_repr(value: object) -> object:
    try:
        # An exception sees to itself. Plain `pickle` leaves the classes of `__main__` alone.
        if not isinstance(value, BaseException):
            pickle.dumps(value, _wire.PICKLE_PROTOCOL)
    except Exception:
        try:
            cloudpickle.dumps(value, _wire.PICKLE_PROTOCOL)
        except Exception:
            return repr(value)
    return value


def summarise(error: BaseException) -> bytes:
    """The exception's type and message, in up to 255 bytes."""
    line = traceback.format_exception_only(error)[0].strip()
    return line.encode(errors="backslashreplace")[:255]
