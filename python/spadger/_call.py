"""One task, from when its arguments are captured until its answer is read."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from typing import Any, NamedTuple, TextIO

from . import _wire
from ._errors import CallError, unpack_error
from ._functions import Function
from ._future import new_future
from ._native import Blob
from ._pack import Parcel

_NO_INPUTS = Parcel(b"")


class Call:
    """A call of a function, or a batch of them. A batch's future gets its whole `Answer`."""

    __slots__ = ("arguments", "avoided", "cost", "function", "future", "inputs", "retries", "size")

    def __init__(
        self, function: Function, arguments: Parcel, retries: int, avoided: str | None = None
    ) -> None:
        self.future: Future[Any] = new_future()
        self.function = function
        self.arguments = arguments
        # The results of the futures among its arguments, once they all have one.
        self.inputs = _NO_INPUTS
        # The retries that it has left.
        self.retries = retries
        # The worker at which it has just raised an exception, if any.
        self.avoided = avoided
        # The memory that it holds.
        self.size = len(arguments.data) + arguments.copied + function.parcel.copied
        # Its part of the dispatcher's window, while it is in flight.
        self.cost = 0

    def payload(self) -> bytes:
        function, inputs = self.function.parcel.data, self.inputs.data
        head = _wire.CALL.pack(self.function.flags, len(function), len(inputs))
        return head + function + inputs + self.arguments.data

    def blobs(self) -> tuple[Blob, ...]:
        blobs = self.function.parcel.blobs + self.inputs.blobs + self.arguments.blobs
        return tuple({blob.name: blob for blob in blobs}.values()) if len(blobs) > 1 else blobs


class Answer(NamedTuple):
    """How a task ended."""

    # How many results are in `result`, which is a pickle.
    results: int
    result: bytes
    error: BaseException | None
    # Whether the error has nothing to do with the call, as when its worker has gone.
    is_fleets_fault: bool
    seconds: float
    attempts: int
    # Where it ran, if it raised an exception there.
    worker: str | None = None


def read_answer(status: str, data: bytes, seconds: float, attempts: int) -> Answer:
    """Reads what `Connection.take` gave, and prints what the call has printed."""
    if status == "timed out":
        return Answer(
            0, b"", TimeoutError("the call ran past its timeout"), False, seconds, attempts
        )
    if status != "answered":
        return Answer(0, b"", CallError(data.decode()), status != "failed", seconds, attempts)

    rest = memoryview(data)[1 + data[0] :]
    results, stdout, stderr, error_length = _wire.ANSWER.unpack_from(rest)
    rest = rest[_wire.ANSWER.size :]
    if stdout or stderr:
        _print(sys.stdout, rest[:stdout])
        _print(sys.stderr, rest[stdout : stdout + stderr])
        rest = rest[stdout + stderr :]
    error = unpack_error(bytes(rest[:error_length])) if error_length else None
    return Answer(results, bytes(rest[error_length:]), error, False, seconds, attempts)


def _print(stream: TextIO | None, printed: memoryview) -> None:
    if stream is None or not printed:
        return
    try:
        stream.write(str(printed, "utf-8", "backslashreplace"))
        stream.flush()
    except (OSError, ValueError):
        # The result must not be lost with the stream. The worker's log still has the text.
        pass
