"""Making a worker's process like its caller's, from the setup that `_setup` has written."""

from __future__ import annotations

import io
import os
import pickle
import sys

from . import _logs, _main, _unpack, _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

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
# The statements that it has run of the caller's script, for any executor of its own to run too.
statements: list[tuple[bytes, bool, str | None]] = []


def take_number(folder: str) -> int:
    """A number that no other process of the executor has had at this worker."""
    with open(os.path.join(folder, "processes"), "ab", buffering=0) as tally:
        tally.write(b".")
        return tally.tell()


def read_setup(folder: str, worker: str) -> dict[str, Any]:
    with open(os.path.join(folder, _wire.SETUP), "rb") as file:
        setup: dict[str, Any] = pickle.load(file)
    if setup["format"] != _wire.FORMAT:
        sys.exit(
            f"the spadger package of the worker {worker} reads calls of format {_wire.FORMAT}, "
            f"and the caller's writes format {setup['format']}: install one release on both"
        )
    return setup


def restart_with_options(setup: dict[str, Any]) -> None:
    """Starts the interpreter again, if the caller's has options that this has not."""
    command, seed = sys.orig_argv.index("-c"), setup["hash_seed"]
    if seed is None:
        seed = os.environ.get("PYTHONHASHSEED")
    if (sys.orig_argv[1:command], os.environ.get("PYTHONHASHSEED")) != (setup["options"], seed):
        os.environ.update({} if seed is None else {"PYTHONHASHSEED": seed})
        os.execv(sys.executable, [sys.executable, *setup["options"], *sys.orig_argv[command:]])


def prepare(
    setup: dict[str, Any],
    folder: str,
    threads: int,
    worker: str,
    number: int,
    note: Callable[[bytes], bool],
) -> None:
    global host
    host = (worker, threads)
    # Whatever the script says, the process has the GPUs that it was given.
    has_gpus = "SPADGER_RESOURCE_GPUS" in os.environ
    masks = {name: it for name, it in os.environ.items() if has_gpus and "VISIBLE_DEVICES" in name}
    os.environ.update(setup["variables"] | masks)
    for variable in _THREAD_COUNTS:
        if setup["threads"] or variable not in os.environ:
            os.environ[variable] = str(setup["threads"] or threads)
    sys.path[:] = [os.getcwd(), *(setup["path"] if setup["is_local"] else sys.path)]
    shared = os.environ.get("SPADGER_SHARED_FOLDER", "")
    is_shared = not setup["is_local"] and setup["folder"] == shared
    if setup["is_local"] or is_shared:
        os.chdir(setup["folder"])
    if setup["requirements"] is not None:
        from . import _environment

        _environment.enter(setup["requirements"], folder, worker)
    if is_shared:
        sys.path[1:1] = setup["path"]
    sys.argv = setup["argv"]
    _main.namespace().update(setup["main"])
    _join_multiprocessing(
        number if setup["is_local"] else _first_number(worker) + number, setup["authkey"]
    )
    if setup["tracker"] is not None:
        _join_tracker(setup["tracker"])

    if setup["statements"]:
        from . import _replay

        statements[:] = setup["statements"]
        _replay.run(statements)
        _main.note_entangled()
        os.environ.update(masks)
    _unpack.paths.update({it: os.fsencode(os.path.join(folder, it)) for it in os.listdir(folder)})
    for pickled in setup["settings"]:
        try:
            function, args = pickle.loads(pickled)
        except ImportError:
            # No call can use what the setting is for.
            continue
        function(*args)
    _logs.forward(note)
    if setup["initializer"] is not None:
        _main.initialize(pickle.loads(setup["initializer"]))
    _unpack.paths.clear()


def _first_number(worker: str) -> int:
    """Keeps workers' numbers apart. They fit a seed of 32 bits, and their remainders take turns."""
    import zlib

    return zlib.crc32(worker.encode()) % 500_000 * 8400


def _join_multiprocessing(number: int, authkey: bytes | None) -> None:
    from multiprocessing import process

    current: Any = process.current_process()
    current.name, current._identity = f"SpadgerProcess-{number}", (number,)
    if authkey is not None:
        current.authkey = authkey
    # The calls' pipe would not do as a sentinel, since it has more to read than its end.
    sentinel, _ = os.pipe()
    process._parent_process = process._ParentProcess("MainProcess", os.getppid(), sentinel)  # type: ignore[attr-defined]


def _join_tracker(pipe: str) -> None:
    """With a tracker of its own, its exit would remove the shared memory that it has opened."""
    from multiprocessing import resource_tracker

    resource_tracker._resource_tracker._fd = os.open(pipe, os.O_WRONLY)  # type: ignore[attr-defined]


class Streams:
    """Makes standard output and error write whole lines, and give `note` a copy for the caller."""

    def __init__(self, note: Callable[[bytes], bool] | None) -> None:
        self._files = [_File(kind, note) for kind in (_wire.STDOUT, _wire.STDERR)]
        encoding = "utf-8" if note else sys.stdout.encoding
        self._stdout, self._stderr = sys.stdout, sys.stderr = [
            io.TextIOWrapper(
                io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True
            )
            for file in self._files
        ]

    def flush(self) -> None:
        for stream in (self._stdout, self._stderr):
            if not stream.closed:
                stream.flush()


class _File(io.FileIO):
    def __init__(self, descriptor: int, note: Callable[[bytes], bool] | None) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._kind, self._note, self._process = bytes([descriptor]), note, os.getpid()

    def write(self, data: Any) -> int:
        written = super().write(memoryview(data)[: _wire.NOTE_BYTES])
        # A fork of the process has no call.
        if self._note and os.getpid() == self._process:
            self._note(self._kind + data[:written])
        return written
