"""A worker's process: a framed handler that answers the calls of one executor.

It starts in a scratch folder that has the executor's setup and modules. It imports as little as it
can, because the first call waits for that. It exits as any program does, once its calls' pipe closes.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import os
import pickle

from . import _main, _native, _process, _unpack, _wire
from ._returning import InFile, ResultWriter, pickle_by_value, pickle_result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

_CALLS, _ANSWERS = 3, 4
_KEPT_FUNCTIONS = 32


def main(threads: int, worker: str) -> None:
    folder = os.path.abspath(_wire.SETUP_FOLDER)
    setup = _process.read_setup(folder, worker)
    _process.restart_with_options(setup)
    for descriptor in (_CALLS, _ANSWERS):
        os.set_inheritable(descriptor, False)
    try:
        with open(_CALLS, "rb", 1 << 16) as calls:
            _Handler(setup, folder, threads, worker).serve(calls)
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    finally:
        _signal.signal(_signal.SIGINT, _signal.SIG_IGN)


@functools.lru_cache(_KEPT_FUNCTIONS)
def _read_blob_line(line: bytes) -> tuple[str, bytes]:
    _, name, path = line[:-1].split(b" ", 2)
    return name.decode(), path


class _Handler:
    def __init__(self, setup: dict[str, Any], folder: str, threads: int, worker: str) -> None:
        self._worker = worker
        self._folder = folder
        number = _process.take_number(self._folder)
        journal = os.path.join(self._folder, f"process-{number}")
        self._answers = _native.Answers(f"/proc/self/fd/{_ANSWERS}", journal)
        # Each with the globals that it needs, and the generation of those when it was last used.
        self._kept: dict[bytes, tuple[Any, list[_main.Update], int]] = {}
        self._is_interrupted = False
        # The answer to every call, if it could not be set up.
        self._refusal = b""

        self._shares_folder = setup["shared"] is not None
        name = f"result-{number}-{os.urandom(4).hex()}"
        self._dumps = ResultWriter(os.path.join(setup["shared"] or folder, name)).dumps
        # On a fleet, a map's results can only go to the caller.
        self._dumps_item = self._dumps if self._shares_folder else pickle_result
        self._most_calls = setup["most_calls"]
        self._streams = _process.Streams(None if setup["is_local"] else self._answers.note)
        _signal.signal(_signal.SIGINT, self._interrupt)
        try:
            _process.prepare(setup, self._folder, threads, worker, number, self._answers.note)
        except BaseException as raised:
            if self._is_interrupted:
                raise
            from concurrent.futures.process import BrokenProcessPool

            from ._environment import InstallError

            shown = str(raised) if isinstance(raised, InstallError) else repr(raised)
            broken = BrokenProcessPool(f"the process could not be initialized: {shown}")
            broken.__cause__ = None if isinstance(raised, InstallError) else raised
            self._refusal = self._failure(broken)

    def serve(self, calls: BinaryIO) -> None:
        answers, left = self._answers, self._most_calls or -1
        answers.ready()
        for line in calls:
            if line.startswith(b"blob "):
                name, path = _read_blob_line(line)
                _unpack.paths[name] = path
                continue
            number, length = line.split()
            answers.begin(int(number))
            answer = self._answer(calls.read(int(length)))
            if self._is_interrupted:
                return
            left -= 1
            answers.answer(answer, left == 0)
            if left == 0:
                return
            del answer

    def _interrupt(self, *_: object) -> None:
        """The call has been cancelled. The process ends with it, even if the call catches this."""
        self._is_interrupted = True
        raise KeyboardInterrupt

    def _answer(self, call: bytes) -> bytes:
        try:
            return self._refusal or self._run(call)
        except InFile as result:
            return self._in_file(result)
        except BaseException as raised:
            return self._failure(raised)
        finally:
            _unpack.paths.clear()
            _unpack.inputs.clear()
            _main.updates.clear()
            self._streams.flush()

    def _run(self, call: bytes) -> bytes:
        flags, function_length, inputs_length = _wire.CALL.unpack_from(call)
        inputs_start = _wire.CALL.size + function_length
        arguments_start = inputs_start + inputs_length
        pickled = call[_wire.CALL.size : inputs_start]
        if inputs_length:
            inputs = pickle.loads(call[inputs_start:arguments_start])
            _unpack.inputs += map(self._load, inputs)
        if flags & (_wire.BATCH | _wire.SALVAGE):
            token, items = self._load(memoryview(call)[arguments_start:])
            if flags & _wire.SALVAGE:
                return self._salvage(token)
            return self._run_batch(pickled, flags, token, items)
        function = self._load_function(pickled, flags)
        args, kwargs = self._load(memoryview(call)[arguments_start:])
        if flags & _wire.PLACES:
            args, places = args
            for place, index in places:
                args[place] = _unpack.inputs[index]
        return _wire.PLAIN_ANSWER + self._dumps(function(*args, **kwargs))

    def _run_batch(self, pickled: bytes, flags: int, token: bytes | None, items: bytes) -> bytes:
        load = functools.partial(self._load_function, pickled, flags)
        is_copied, is_star = bool(flags & _wire.COPY), bool(flags & _wire.STAR)
        count, results, raised = self._answers.run_batch(
            token, items, load, is_copied, is_star, self._load, self._dumps_item
        )
        if isinstance(raised, InFile):
            return self._in_file(raised.with_traceback(None), count, results)
        if raised is not None:
            return self._failure(raised, count, results)
        return b"\0" + _wire.ANSWER.pack(count, 0, 0) + results

    def _in_file(self, result: InFile, count: int = 0, results: bytes = b"") -> bytes:
        """The answer of a call whose result is in a file, after any `results` of its batch."""
        if result.names:
            self._answers.note(bytes([_wire.NAMES]) + " ".join(result.names).encode())
        path = os.fsencode(result.path)
        if not self._shares_folder:
            return _wire.IN_FILE + os.path.basename(path)
        return b"\0" + _wire.ANSWER.pack(count, 0, len(path)) + path + results

    def _salvage(self, token: bytes) -> bytes:
        for name in os.listdir(self._folder):
            path = os.path.join(self._folder, name)
            if name.startswith("process-") and (found := _native.take_journal(path, token)):
                return b"\0" + _wire.ANSWER.pack(found[0], 0, 0) + found[1]
        raise LookupError("the batch left no journal")

    def _load_function(self, pickled: bytes, flags: int) -> Any:
        if not flags & _wire.KEEP:
            return self._load(pickled)
        kept = self._kept.get(pickled)
        if kept and kept[2] == _main.generation:
            return kept[0]
        if kept:
            function, updates, _ = kept
            for update in updates:
                update.apply()
        else:
            _main.updates.clear()
            function, updates = self._load(pickled), list(_main.updates)
            if len(self._kept) >= _KEPT_FUNCTIONS:
                del self._kept[next(iter(self._kept))]
        self._kept[pickled] = (function, updates, _main.generation)
        return function

    def _load(self, pickled: bytes | memoryview) -> Any:
        try:
            return pickle.loads(pickled)
        except ModuleNotFoundError as missing:
            missing.add_note(
                f"The worker {self._worker} needs it to load the call. "
                "Install it there, or send it with Executor(modules=[...])."
            )
            raise

    def _failure(self, error: BaseException, count: int = 0, results: bytes = b"") -> bytes:
        """The answer of a call that has raised `error`, after any `results` of its batch."""
        from ._errors import pack_error, summarise

        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        summary = summarise(error)
        packed = pack_error(error.with_traceback(frames), self._worker, pickle_by_value)
        head = _wire.ANSWER.pack(count, len(packed), 0)
        return b"".join((bytes([len(summary)]), summary, head, packed, results))
