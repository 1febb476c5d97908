"""A worker's process: a framed handler that answers the calls of one executor.

It starts in a scratch folder that has the executor's setup and modules. It imports as little as it
can, because the first call waits for that.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
from time import perf_counter

from . import _unpack, _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CALLS, _ANSWERS = 3, 4
# A batch gives back the items that it has not begun by then, so that other slots can take them.
_BATCH_SECONDS = 0.02
_KEPT_FUNCTIONS = 32
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)

# In such a process: the name of its worker, and its share of the cores.
host: tuple[str, int] | None = None


def main(threads: int, worker: str) -> None:
    global host
    host = (worker, threads)
    for variable in _THREAD_COUNTS:
        os.environ.setdefault(variable, str(threads))
    for descriptor in (_CALLS, _ANSWERS):
        os.set_inheritable(descriptor, False)
    handler = _Handler(worker)
    with open(_CALLS, "rb", 1 << 16) as calls, open(_ANSWERS, "wb") as answers:
        answers.write(b"ready blobs\n")
        answers.flush()
        for line in calls:
            if line.startswith(b"blob "):
                name, path = _read_blob_line(line)
                _unpack.paths[name] = path
                continue
            number, length = line.split()
            answer = handler.answer(calls.read(int(length)))
            answers.write(b"%b ok %d\n" % (number, len(answer)))
            answers.write(answer)
            answers.flush()
            del answer


@functools.lru_cache(_KEPT_FUNCTIONS)
def _read_blob_line(line: bytes) -> tuple[str, bytes]:
    _, name, path = line[:-1].split(b" ", 2)
    return name.decode(), path


class _Handler:
    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._kept_function = functools.lru_cache(_KEPT_FUNCTIONS)(pickle.loads)
        # The latest function that has classes, with its pickle, while they are as it left them.
        self._with_classes: tuple[bytes, Any] | None = None
        # The answer to every call, if it could not be set up.
        self._refusal = b""
        # A few words on the exception that was packed last.
        self._summary = b""

        folder = os.path.abspath(_wire.SETUP_FOLDER)
        with open(os.path.join(folder, _wire.SETUP), "rb") as file:
            setup = pickle.load(file)
        if setup["format"] != _wire.FORMAT:
            sys.exit(
                f"the spadger package of the worker {worker} reads calls of format {_wire.FORMAT}, "
                f"and the caller's writes format {setup['format']}: install one release on both"
            )
        self._stdout = _Stream(sys.stdout.fileno(), keeps_copy=setup["returns_output"])
        self._stderr = _Stream(sys.stderr.fileno(), keeps_copy=setup["returns_output"])
        sys.stdout, sys.stderr = self._stdout.text, self._stderr.text
        sys.path.insert(0, os.getcwd())
        if setup["folder"] is not None:
            os.chdir(setup["folder"])
        sys.argv = setup["argv"]
        if setup["initializer"] is not None:
            _unpack.paths.update(
                {name: os.fsencode(os.path.join(folder, name)) for name in os.listdir(folder)}
            )
            self._initialize(setup["initializer"])
            _unpack.paths.clear()

    def answer(self, call: bytes) -> bytes:
        count, error, result = 0, self._refusal, b""
        if not error:
            try:
                count, error, result = self._run(call)
            except BaseException as raised:
                error = self._pack_error(raised)
        _unpack.paths.clear()
        _unpack.inputs.clear()
        for stream in (self._stdout, self._stderr):
            if not stream.closed:
                stream.text.flush()
        if count == 1 and not (error or self._stdout.copy or self._stderr.copy):
            return _wire.PLAIN_ANSWER + result
        stdout, stderr = self._stdout.take_copy(), self._stderr.take_copy()
        head = _wire.ANSWER.pack(count, len(stdout), len(stderr), len(error))
        summary = self._summary if error else b""
        return b"".join((bytes([len(summary)]), summary, head, stdout, stderr, error, result))

    def _run(self, call: bytes) -> tuple[int, bytes, bytes]:
        flags, function_length, inputs_length = _wire.CALL.unpack_from(call)
        inputs_start = _wire.CALL.size + function_length
        arguments_start = inputs_start + inputs_length
        try:
            function = self._load_function(call[_wire.CALL.size : inputs_start], flags)
            if self._with_classes and call.find(_wire.CLASS_SETTER_BYTES, inputs_start) >= 0:
                self._with_classes = None
            if inputs_length:
                _unpack.inputs += pickle.loads(call[inputs_start:arguments_start])
            arguments = pickle.loads(memoryview(call)[arguments_start:])
        except ModuleNotFoundError as missing:
            missing.add_note(
                f"The worker {self._worker} needs it to load the call. "
                "Install it there, or send it with Executor(modules=[...])."
            )
            raise
        if flags & _wire.BATCH:
            return self._run_batch(function, arguments, bool(flags & _wire.STAR))
        args, kwargs = arguments
        return 1, b"", _pickle_result(function(*args, **kwargs))

    def _run_batch(
        self, function: Callable[..., object], items: list[Any], is_star: bool
    ) -> tuple[int, bytes, bytes]:
        results: list[object] = []
        error = b""
        until = perf_counter() + _BATCH_SECONDS
        try:
            for item in items:
                results.append(function(*item) if is_star else function(item))
                if perf_counter() > until:
                    break
        except BaseException as raised:
            error = self._pack_error(raised)
        try:
            return len(results), error, _pickle_result(results)
        except Exception:
            for count, result in enumerate(results):
                try:
                    _pickle_result(result)
                except Exception as raised:
                    pair = (results[:count], self._pack_error(raised))
                    return len(results), error, _pickle_result(pair)
            raise

    def _initialize(self, pickled: bytes) -> None:
        try:
            initializer = pickle.loads(pickled)
            main = _unpack.latest_main
            before = {name: (value, _fingerprint(value)) for name, value in main.items()}
            initializer()
            for name, value in main.items():
                if (
                    name not in before
                    or before[name][0] is not value
                    or before[name][1] != _fingerprint(value)
                ):
                    _unpack.initialized[name] = value
        except BaseException as raised:
            from concurrent.futures import BrokenExecutor

            broken = BrokenExecutor(f"the initializer has failed: {raised!r}")
            broken.__cause__ = raised
            self._refusal = self._pack_error(broken)

    def _load_function(self, pickled: bytes, flags: int) -> Any:
        if not flags & _wire.KEEP:
            self._with_classes = None
            return pickle.loads(pickled)
        if not flags & _wire.HAS_CLASSES:
            return self._kept_function(pickled)
        if self._with_classes is None or self._with_classes[0] != pickled:
            self._with_classes = (pickled, pickle.loads(pickled))
        return self._with_classes[1]

    def _pack_error(self, error: BaseException) -> bytes:
        from ._errors import pack_error, summarise

        self._summary = summarise(error)
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        return pack_error(error.with_traceback(frames), self._worker)


class _Stream(io.FileIO):
    """Standard output or error. It can keep a copy of what is written, for the caller."""

    def __init__(self, descriptor: int, *, keeps_copy: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._keeps_copy = keeps_copy
        self.copy: list[bytes] = []
        encoding = "utf-8" if keeps_copy else sys.stdout.encoding
        self.text = io.TextIOWrapper(
            io.BufferedWriter(self), encoding, "backslashreplace", line_buffering=True
        )

    def write(self, data: Any) -> int:
        written = super().write(data)
        if self._keeps_copy:
            self.copy.append(bytes(data[:written]))
        return written

    def take_copy(self) -> bytes:
        copy, self.copy = self.copy, []
        return b"".join(copy)


def _fingerprint(value: object) -> object:
    """What differs once a global has been changed in place."""
    if isinstance(value, (type(_fingerprint), type(sys))):
        return None
    import cloudpickle

    try:
        return hash(cloudpickle.dumps(value))
    except Exception:
        return object()


def _pickle_result(result: object) -> bytes:
    if type(result) in _wire.SCALARS:
        return pickle.dumps(result, _wire.PICKLE_PROTOCOL)
    import cloudpickle

    try:
        pickled: bytes = cloudpickle.dumps(result, _wire.PICKLE_PROTOCOL)
    except Exception as error:
        error.add_note("The call has returned, and its result cannot be pickled.")
        raise
    return pickled
