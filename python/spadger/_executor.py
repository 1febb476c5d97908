"""The `Executor`: its settings and its methods."""

from __future__ import annotations

import concurrent.futures
import datetime
import functools
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from types import TracebackType
from typing import Any, TypeVar

from . import _handler, _launch, _native, _shutdown
from ._call import Call
from ._dispatcher import Dispatcher
from ._fleet import Workers
from ._functions import Functions
from ._map import Map
from ._pack import Shared, pack, pack_arguments
from ._settings import (
    Amount,
    Local,
    Module,
    Remote,
    Supply,
    Terms,
    as_flags,
    module_paths,
    setup_files,
)

_T = TypeVar("_T")

_MOST_SLOTS = 1 << 16


class Executor(concurrent.futures.Executor):
    """Runs calls in other processes: on this machine, or on the fleet at `connect`.

    Args:
        max_workers: How many calls run at once. By default there is one for each core, or with
            `connect` as many as the fleet has slots for.
        connect: The `host:port` of any of a fleet's schedulers, or several with commas.
        key: The path of the fleet's key. By default it is `$SPADGER_KEY`, or else
            `~/.config/spadger/fleet.key`.
        retries: Further attempts for a call that raises, crashes, times out or loses its worker.
        timeout: The seconds that one attempt may run, before its process is killed.
        initializer: What each process calls with `initargs`, before its first call.
        modules: Modules, or the paths of files and packages, that the workers are sent.
        name: What `spadger jobs` calls its work. By default it is the name of the script.
        priority: Higher runs first on a shared fleet.
        require: Labels, all of which a worker must have.
        exclude: Labels, none of which it may have. A key may be given a list of values.
        prefer: Labels, any of which has a worker tried first.
        need: What each call takes of a worker's resources, as in `{"mem": "4GiB", "gpus": 1}`.
        resources: Without `connect`, what this machine has, as in `{"gpus": [0, 1]}`. By default it
            has the memory and the GPUs that are found.
    """

    __module__ = "spadger"

    def __init__(
        self,
        max_workers: int | None = None,
        connect: str | None = None,
        key: str | os.PathLike[str] | None = None,
        retries: int = 0,
        timeout: float | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        modules: Iterable[Module] = (),
        name: str | None = None,
        priority: int = 0,
        require: Mapping[str, str] | None = None,
        exclude: Mapping[str, str | Iterable[str]] | None = None,
        prefer: Mapping[str, str] | None = None,
        need: Mapping[str, Amount] | None = None,
        resources: Mapping[str, Supply] | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        _check_range("retries", retries, 0, 255)
        _check_range("priority", priority, -128, 127)
        if timeout is not None and not 0 < timeout < 1e9:
            raise ValueError("timeout must be a number of seconds above 0, or None")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if connect is not None and not isinstance(connect, str):
            raise TypeError(
                f"connect must be text such as 'host:7400', not {type(connect).__name__}"
            )
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be text, not {type(name).__name__}")
        if connect is None and require:
            raise ValueError("require needs connect: this machine has no labels")
        if connect is not None and resources:
            raise ValueError("resources is for this machine: a fleet's workers declare their own")

        self._functions = Functions()
        setup = initializer and pack(functools.partial(initializer, *initargs))
        terms = Terms(
            handler=_launch.HANDLER,
            retries=retries,
            timeout=None if timeout is None else datetime.timedelta(seconds=timeout),
            priority=priority,
            require=dict(require or {}),
            exclude=[
                (key, value)
                for key, values in (exclude or {}).items()
                for value in ([values] if isinstance(values, str) else values)
            ],
            prefer=dict(prefer or {}),
            needs=as_flags(need),
            paths=module_paths(modules),
            blobs=setup_files(setup, is_local=connect is None),
        )
        connection = None if connect is None else _connect(connect, key, name, terms)
        if connection is None:
            terms = terms._replace(
                require={}, exclude=[], prefer={}, blobs=setup_files(setup, is_local=True)
            )
            connection = _start_local(max_workers, as_flags(resources), terms)
        self._dispatcher = Dispatcher(connection, terms, max_workers)
        _shutdown.register(self, self._dispatcher)

    # A future or a shared value may stand for any argument, so their types are not checked.
    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """Calls `fn(*args, **kwargs)`, with the arguments as they are now.

        A future among them, at any depth, is awaited and replaced by its result. If it fails or is
        cancelled, so is this call. What cannot be pickled fails the future.
        """
        dispatcher = self._dispatcher
        try:
            function = self._functions.for_call(fn)
            call = Call(function, pack_arguments(args, kwargs), dispatcher.retries)
        except Exception as error:
            failed: Future[_T] = Future()
            failed.set_exception(error)
            return failed
        dispatcher.submit(call)
        return call.future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
    ) -> Iterator[_T]:
        """As the built-in `map`, in parallel. The input may be endless.

        Args:
            timeout: The seconds from now after which waiting for a result raises `TimeoutError`.
            chunksize: The most items in one batch. By default their speed decides.
            buffersize: The most items that are read ahead of the results that have been taken.
        """
        for name, size in (("chunksize", chunksize), ("buffersize", buffersize)):
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        work = Map(self._dispatcher, self._functions.for_map(fn), iterables, chunksize, buffersize)
        _shutdown.register_map(self._dispatcher, work)
        results = work.results(deadline)
        weakref.finalize(results, work.forget).atexit = False
        return results

    def share(self, value: object) -> Shared:
        """Captures a large value, so that each worker is sent it once.

        Use what this returns in an argument, a closure or a global. Calls receive the value, and
        must not change it. NumPy arrays in it are read-only, and a host has one copy of them.
        """
        return Shared(value)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and frees the processes once those that it has are over."""
        _shutdown.shutdown(self._dispatcher, wait=wait, cancel_futures=cancel_futures)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._dispatcher.abort()
        elif error is not None:
            _shutdown.shutdown(self._dispatcher, wait=True, has_failed=True)
        else:
            self.shutdown()

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many calls in flight."""
        return self._dispatcher.slots


def _connect(
    addresses: str, key: str | os.PathLike[str] | None, name: str | None, terms: Terms
) -> _native.Connection | None:
    """It is `None` within a call that runs on this very fleet. Such calls could fill every slot,
    and then wait for ever for calls of their own."""
    key = os.environ.get("SPADGER_KEY") if key is None else os.path.expanduser(key)
    connection = _native.Connection(Remote(addresses, key or None, name or _script_name()), terms)
    if _handler.host and _handler.host[0] in Workers(connection).names:
        connection.close()
        return None
    return connection


def _script_name() -> str:
    path = getattr(sys.modules.get("__main__"), "__file__", None) or "python"
    return os.fsencode(os.path.basename(path)).decode(errors="ignore")


def _start_local(max_workers: int | None, resources: list[str], terms: Terms) -> _native.Connection:
    cores = _handler.host[1] if _handler.host else _native.cores()
    slots = max_workers or cores
    _check_range("max_workers", slots, 1, _MOST_SLOTS)
    command = _launch.command(slots, cores, os.uname().nodename)
    return _native.Connection(Local(slots, sys.executable, command, resources), terms)


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}")
