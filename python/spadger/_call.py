"""One task, from when its arguments are captured until its answer is read."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from . import _wire
from ._capture import Function
from ._errors import CallError, unpack_error
from ._future import new_future
from ._native import Blob
from ._pack import Parcel

_NO_INPUTS = Parcel(b"")


class Call:
    """A call of a function, or a batch of them. A batch's future gets its whole `Answer`."""

    __slots__ = (
        "arguments",
        "avoided",
        "cost",
        "function",
        "future",
        "inputs",
        "listener",
        "retries",
        "size",
    )

    def __init__(
        self, function: Function, arguments: Parcel, retries: int, avoided: str | None = None
    ) -> None:
        self.future: Future[Any] = new_future()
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
        head = _wire.CALL.pack(self.function.flags, len(function), len(inputs))
        return head + function + inputs + self.arguments.data

    def blobs(self) -> tuple[Blob, ...]:
        blobs = self.function.parcel.blobs + self.inputs.blobs + self.arguments.blobs
        return tuple({blob.name: blob for blob in blobs}.values()) if len(blobs) > 1 else blobs


class Listener:
    """Takes the notes of a call that is running."""

    def __init__(self, on_slow: Callable[[int, bytes], None] | None = None) -> None:
        self._on_slow = on_slow
        # A note may end within a character.
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}

    def take(self, note: bytes) -> None:
        kind = note[0]
        if kind == _wire.SLOW and self._on_slow:
            (count,) = _wire.COUNT.unpack_from(note, 1)
            self._on_slow(count, note[1 + _wire.COUNT.size :])
            return
        if kind not in self._decoders:
            self._decoders[kind] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        stream = sys.stdout if kind == _wire.STDOUT else sys.stderr
        try:
            stream.write(self._decoders[kind].decode(note[1:]))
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
    # Where it ran, unless it succeeded.
    worker: str | None


def read_answer(status: str, data: bytes, seconds: float, worker: str | None) -> Answer:
    """Reads what `Connection.take` gave."""
    if status == "timed out":
        return Answer(
            0, b"", TimeoutError("the call ran past its timeout"), True, False, seconds, worker
        )
    if status != "answered":
        return Answer(0, b"", CallError(data.decode()), status == "failed", False, seconds, worker)

    rest = memoryview(data)[1 + data[0] :]
    results, error_length = _wire.ANSWER.unpack_from(rest)
    rest = rest[_wire.ANSWER.size :]
    error = unpack_error(bytes(rest[:error_length])) if error_length else None
    return Answer(results, bytes(rest[error_length:]), error, False, True, seconds, worker)
