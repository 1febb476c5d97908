"""One task, from when its arguments are captured until its answer is read."""

from __future__ import annotations

import codecs
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _logs, _results, _wire
from ._capture import Function
from ._errors import CallError, unpack_error
from ._future import Future, Kept
from ._local import LocalFile, LocalFolder
from ._native import Blob, Value
from ._pack import Parcel

_NO_INPUTS = Parcel(b"")

_log = logging.getLogger("spadger")


class Call:
    """A call of a function, or a batch of them. A batch's future gets its whole `Answer`."""

    __slots__ = (
        "arguments",
        "avoided",
        "cost",
        "flags",
        "function",
        "future",
        "inputs",
        "kept",
        "listener",
        "retries",
        "shared",
        "size",
        "submitted",
    )

    # Only if it has futures among its arguments: where each one's result may be kept, and those
    # results that other calls may share.
    kept: list[Kept | None]
    shared: list[Parcel]

    def __init__(
        self,
        function: Function,
        arguments: Parcel,
        retries: int,
        flags: int = 0,
        avoided: str | None = None,
    ) -> None:
        self.future: Future[Any] = Future()
        self.submitted = time.monotonic()
        self.flags = function.flags | flags
        self.function = function
        self.arguments = arguments
        # The results of the futures among its arguments, once they all have one.
        self.inputs = _NO_INPUTS
        self.retries = retries
        # The worker at which its items have just failed, if any. A salvage must run there instead.
        self.avoided = avoided
        # The memory that it holds.
        self.size = len(arguments.data) + arguments.copied + function.parcel.copied
        # Its part of the dispatcher's window, while it is in flight.
        self.cost = 0
        self.listener: Listener | None = None

    def payload(self) -> bytes:
        function, inputs = self.function.parcel.data, self.inputs.data
        head = _wire.CALL.pack(self.flags, len(function), len(inputs))
        return head + function + inputs + self.arguments.data

    def blobs(self) -> tuple[Blob | Value, ...]:
        blobs = self.function.parcel.blobs + self.inputs.blobs + self.arguments.blobs
        if not blobs:
            return ()
        return tuple({it.name: it for it in blobs if not isinstance(it, LocalFile)}.values())


class Listener:
    """Takes the notes of a call that is running."""

    def __init__(self, on_slow: Callable[[int, bytes], None] | None = None) -> None:
        self._on_slow = on_slow
        # A note may end within a character.
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}
        self._log = b""
        # The globals of `__main__` that its large result needs.
        self.names: frozenset[str] = frozenset()

    def take(self, note: bytes) -> None:
        kind = note[0]
        if kind == _wire.SLOW and self._on_slow:
            (count,) = _wire.COUNT.unpack_from(note, 1)
            self._on_slow(count, note[1 + _wire.COUNT.size :])
        elif kind == _wire.NAMES:
            self.names = frozenset(note[1:].decode().split())
        elif kind == _wire.LOG_START:
            self._log += note[1:]
        elif kind == _wire.LOG:
            record, self._log = self._log + note[1:], b""
            try:
                _logs.handle(record, _results.loads)
            except Exception:
                _log.exception("spadger: a call's log record could not be handled")
        else:
            self._print(kind, note[1:])

    def _print(self, kind: int, text: bytes) -> None:
        if kind not in self._decoders:
            self._decoders[kind] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        stream = sys.stdout if kind == _wire.STDOUT else sys.stderr
        try:
            stream.write(self._decoders[kind].decode(text))
            stream.flush()
        except (AttributeError, OSError, ValueError):
            # The result must not be lost with the stream. The worker's log still has the text.
            pass


class Answer(NamedTuple):
    """How a task ended."""

    # How many results are in `result`.
    results: int
    result: bytes
    error: BaseException | None
    # Whether its process crashed or was killed, and so has not said how far it had got.
    is_killed: bool
    # Whether its process has answered.
    is_answered: bool
    seconds: float
    worker: str | None
    # The file that has the result of the item after those, if it is large.
    file: LocalFile | None = None


def read_answer(
    status: str, data: bytes, seconds: float, worker: str | None, folder: LocalFolder | None
) -> Answer:
    """Reads what `Connection.take` gave."""
    if status == "returned":
        return Answer(1, data, None, False, True, seconds, worker)
    if status == "timed out":
        return Answer(
            0, b"", TimeoutError("the call ran past its timeout"), True, False, seconds, worker
        )
    if status != "answered":
        return Answer(0, b"", CallError(data.decode()), status == "failed", False, seconds, worker)

    rest = memoryview(data)[1 + data[0] :]
    results, error_length, path_length = _wire.ANSWER.unpack_from(rest)
    rest = rest[_wire.ANSWER.size :]
    error = unpack_error(bytes(rest[:error_length])) if error_length else None
    rest = rest[error_length:]
    file = (
        LocalFile(folder, os.fsdecode(bytes(rest[:path_length])))
        if folder and path_length
        else None
    )
    return Answer(results, bytes(rest[path_length:]), error, False, True, seconds, worker, file)


def settle(future: Future[Any], status: str, data: Any, seconds: float, worker: str | None) -> None:
    """Gives a call's future what `Connection.take` gave, or the result that is "in file"."""
    if status not in ("returned", "stowed", "in file"):
        future.set_exception(read_answer(status, data, seconds, worker, None).error)
        return
    try:
        if status == "returned":
            result = _results.loads(data)
        else:
            result = _results.load_stowed(memoryview(data) if status == "stowed" else data.view())
    except BaseException as error:
        error.add_note("The call has returned, and its result cannot be loaded here.")
        future.set_exception(error)
    else:
        future.set_result(result)
