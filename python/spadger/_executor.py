"""The `Executor`: its settings and its methods."""

from __future__ import annotations

import concurrent.futures
import datetime
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _launch, _native, _process, _replay, _setup, _shutdown
from ._call import Call
from ._dispatcher import Dispatcher, log_warnings
from ._fleet import Workers
from ._future import Future
from ._map import start_map
from ._pack import Shared
from ._settings import (
    Amount,
    Local,
    Module,
    Remote,
    Started,
    Supply,
    Terms,
    as_flags,
    module_paths,
)

if TYPE_CHECKING:
    from ._requirements import Given, Requirements

_T = TypeVar("_T")

_MOST_SLOTS = 1 << 16
# How long `shutdown` waits for processes to exit. On a fleet, asking them to takes a free slot.
_LOCAL_EXIT_SECONDS = 3600.0
_FLEET_EXIT_SECONDS = 5.0


class Executor(concurrent.futures.Executor):
    """Runs calls in other processes: on this machine, on `hosts`, or on the fleet at `connect`.

    Args:
        max_workers: How many calls run at once. By default there is one for each core, or with
            `connect` as many as the fleet has slots for.
        connect: The `host:port` of any of a fleet's schedulers, or several with commas. By
            default it is `$SPADGER_CONNECT`, unless `hosts` or `resources` is given. With no
            address, or with "", calls run on this machine.
        key: The path of the fleet's key. By default it is `$SPADGER_KEY`, or else
            `~/.config/spadger/fleet.key`.
        hosts: Hosts to start workers on over ssh, each as `[SLOTS/][USER@]HOST[:PORT]`, or ":"
            for this machine. They need only this minor version of Python.
        ssh: The command that logs in to them. By default it is `$SPADGER_SSH`, or else `ssh`.
        requirements: What each worker installs, once: a requirements file, or its lines.
        retries: Further attempts for a call that raises, crashes, times out or loses its worker.
        timeout: The seconds that one attempt may run, before its process is killed.
        initializer: What each process calls with `initargs`, before its first call.
        max_tasks_per_child: How many calls a process makes, before a new one takes its place.
        slots_per_task: How many of a worker's slots each call takes, and so how many threads the
            numeric libraries use.
        mp_context: Ignored, so that a call of `ProcessPoolExecutor` can stay as it is.
        modules: Modules, or the paths of files and packages, that the workers are sent.
        name: What `spadger jobs` calls its work. By default it is the name of the script.
        priority: Higher runs first on a shared fleet.
        require: Labels, all of which a worker must have.
        exclude: Labels, none of which it may have. A key may be given a list of values.
        prefer: Labels, any of which has a worker tried first.
        need: What each call takes of a worker's resources, as in `{"mem": "4GiB", "gpus": 1}`.
        resources: Without `connect`, what this machine or each host has, as in
            `{"gpus": [0, 1]}`. By default it has the memory and the GPUs that are found.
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
        hosts: Iterable[str] | None = None,
        ssh: str | None = None,
        requirements: Given | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        max_tasks_per_child: int | None = None,
        slots_per_task: int = 1,
        mp_context: object = None,
        modules: Iterable[Module] = (),
        name: str | None = None,
        priority: int = 0,
        require: Mapping[str, str] | None = None,
        exclude: Mapping[str, str | Iterable[str]] | None = None,
        prefer: Mapping[str, str] | None = None,
        need: Mapping[str, Amount] | None = None,
        resources: Mapping[str, Supply] | None = None,
    ) -> None:
        if _replay.is_running:
            raise _replay.Skipped
        if max_tasks_per_child is not None:
            _check_range("max_tasks_per_child", max_tasks_per_child, 1, sys.maxsize)
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        _check_range("retries", retries, 0, 255)
        _check_range("slots_per_task", slots_per_task, 1, _MOST_SLOTS)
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
        if hosts is not None and connect:
            raise ValueError("hosts starts a fleet of its own: leave out connect")
        if hosts is not None and key is not None:
            raise ValueError("hosts starts a fleet with a key of its own: leave out key")
        if hosts is None and ssh is not None:
            raise ValueError("ssh is for logging in to hosts: give those too")
        if connect is None and hosts is None and not resources:
            connect = os.environ.get("SPADGER_CONNECT")
        connect = connect or None
        if connect is None and hosts is None and require:
            raise ValueError("require needs connect or hosts: this machine has no labels")
        if connect is not None and resources:
            raise ValueError("resources is for this machine: a fleet's workers declare their own")

        self._recipe = _setup.Recipe(
            initializer and functools.partial(initializer, *initargs),
            max_tasks_per_child,
            _read_requirements(requirements),
            has_own_hosts=hosts is not None,
        )
        terms = Terms(
            handler=_launch.HANDLER,
            retries=retries,
            timeout=None if timeout is None else datetime.timedelta(seconds=timeout),
            priority=priority,
            slots_per_task=slots_per_task,
            require=dict(require or {}),
            exclude=[
                (key, value)
                for key, values in (exclude or {}).items()
                for value in ([values] if isinstance(values, str) else values)
            ],
            prefer=dict(prefer or {}),
            needs=as_flags(need),
            paths=module_paths(modules),
        )
        self._terms, self._limit = terms, max_workers
        self._is_local = connect is None and hosts is None
        remote: Remote | Started | None = None if connect is None else _remote(connect, key, name)
        self._hosts = None
        if hosts is not None:
            # A call that only some hosts can run must not be given up on while those are starting.
            is_choosy = bool(require or exclude or need) or slots_per_task > 1
            self._hosts = _start_hosts(hosts, ssh, as_flags(resources), is_choosy)
            remote = Started(self._hosts, name or _script_name())
        self._connect = functools.partial(_connect, remote, terms, max_workers, as_flags(resources))
        # Until the first call, which starts a dispatcher on it.
        self._unused: tuple[_native.Connection, bool] | None = self._connect()
        # The last takes new calls. The others ended, or are ending, when a module was reloaded.
        self._dispatchers: list[Dispatcher] = []
        self._reloads = -1
        self._is_shut_down = False
        self._lock = threading.RLock()

    # A future or a shared value may stand for any argument, so their types are not checked.
    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """Calls `fn(*args, **kwargs)`, with the arguments as they are now.

        A future among them, at any depth, is awaited and replaced by its result. If it fails or is
        cancelled, so is this call. What cannot be pickled fails the future.
        """
        is_current = self._reloads == _setup.reloads
        dispatcher = self._dispatchers[-1] if is_current else self._start()
        try:
            capturer = dispatcher.capturer
            function = capturer.for_call(fn)
            arguments, flags = capturer.arguments(args, kwargs)
            call = Call(function, arguments, dispatcher.retries, flags)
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
        """As the built-in `map`, in parallel. It reads all of its input before it returns.

        Args:
            timeout: The seconds from now after which waiting for a result raises `TimeoutError`.
            chunksize: How many items share one copy of `fn`, and fail together. Plain data is
                as fast without it. It is ignored if the executor has a timeout or retries.
            buffersize: The most items, or chunks, that are read ahead of the results that have been
                taken. With this, the input may be endless.
        """
        for name, size in (("chunksize", chunksize), ("buffersize", buffersize)):
            if size is not None:
                _check_range(name, size, 1, sys.maxsize)
        deadline = None if timeout is None else time.monotonic() + timeout
        if self._terms.retries or self._terms.timeout:
            chunksize = None
        dispatcher = self._start()
        has_batches = self._recipe.most_calls is None
        work, results = start_map(
            dispatcher, fn, iterables, deadline, chunksize, buffersize, has_batches
        )
        _shutdown.register_map(dispatcher, work)
        return results

    def share(self, value: object) -> Shared:
        """Captures a large value, so that each worker is sent it once.

        Use what this returns in an argument, a closure or a global. Calls receive the value, and
        must not change it. NumPy arrays in it are read-only, and a host has one copy of them.
        """
        return Shared(value, vars(sys.modules["__main__"]))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and frees the processes once those that it has are over."""
        with self._lock:
            self._is_shut_down = True
            unused, self._unused = self._unused, None
        if unused:
            unused[0].close()
        for dispatcher in self._dispatchers:
            _shutdown.shutdown(dispatcher, wait=wait, cancel_futures=cancel_futures)
        if self._hosts:
            self._hosts.release()
            log_warnings()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        for dispatcher in self._dispatchers if isinstance(error, KeyboardInterrupt) else ():
            dispatcher.abort()
        self.shutdown()

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many calls in flight. It asks before it chooses how to shuffle."""
        if not self._is_local:
            shuffle_by_tasks()
        if self._hosts and not self._terms.needs and self._terms.slots_per_task == 1:
            slots = self._hosts.wait_for_all()
            return min(slots, self._limit or slots)
        return self._start().slots

    @property
    def _is_broken(self) -> bool:
        return any(it.is_broken for it in self._dispatchers[-1:])

    def _stop(self, futures: Collection[concurrent.futures.Future[Any]]) -> None:
        """Cancels these calls, and ends those of them that are running."""
        for dispatcher in self._dispatchers:
            dispatcher.stop(futures)

    def _start(self) -> Dispatcher:
        """The dispatcher for new calls. After a reload, processes that have the old code get none."""
        with self._lock:
            if self._dispatchers and (self._reloads == _setup.reloads or self._is_shut_down):
                return self._dispatchers[-1]
            if self._is_shut_down or _shutdown.is_exiting:
                raise RuntimeError("cannot schedule new futures after shutdown")
            connection, is_local = self._unused = self._unused or self._connect()
            capturer, files = _setup.capture(self._recipe, is_local=is_local)
            connection.open(files)
            exit_seconds = _LOCAL_EXIT_SECONDS if is_local else _FLEET_EXIT_SECONDS
            dispatcher = Dispatcher(
                connection, capturer, self._terms.retries, self._limit, exit_seconds
            )
            _shutdown.register(self, dispatcher)
            for earlier in self._dispatchers:
                earlier.close()
            self._dispatchers = [*(it for it in self._dispatchers if not it.is_broken), dispatcher]
            self._unused, self._reloads = None, _setup.reloads
            return dispatcher


def shuffle_by_tasks() -> None:
    """Unless Dask has been told otherwise, it would shuffle through one machine's disk."""
    config = sys.modules.get("dask.config")
    if config and config.get("dataframe.shuffle.method", None) is None:
        config.set({"dataframe.shuffle.method": "tasks"})


def _remote(addresses: str, key: str | os.PathLike[str] | None, name: str | None) -> Remote:
    key = os.environ.get("SPADGER_KEY") if key is None else os.path.expanduser(key)
    return Remote(addresses, key or None, name or _script_name())


def _read_requirements(given: Given | None) -> Requirements | None:
    if given is None:
        return None
    from . import _requirements

    return _requirements.read(given)


def _start_hosts(
    hosts: Iterable[str], ssh: str | None, resources: list[str], waits_for_all: bool
) -> _native.Hosts:
    from . import _sending

    if isinstance(hosts, str):
        raise TypeError("hosts takes a list")
    if not (hosts := list(hosts)):
        raise ValueError("the list of hosts is empty")
    ssh = ssh or os.environ.get("SPADGER_SSH") or "ssh"
    started = _native.Hosts(hosts, ssh, _sending.pack(), resources)
    try:
        started.wait_for_all() if waits_for_all else started.wait_for_first()
    except BaseException:
        started.release()
        # The exception has each host's cause.
        _native.take_warnings()
        raise
    log_warnings()
    return started


def _connect(
    remote: Remote | Started | None, terms: Terms, max_workers: int | None, resources: list[str]
) -> tuple[_native.Connection, bool]:
    """A connection, and whether its processes are local."""
    if remote is not None:
        connection = _native.Connection(remote, terms)
        # Calls on this very fleet could fill every slot, and wait for ever for calls of their own.
        is_within = _process.host and _process.host[0] in Workers(connection).names
        if isinstance(remote, Started) or not is_within:
            return connection, False
        connection.close()
    return _start_local(
        max_workers, resources, terms._replace(require={}, exclude=[], prefer={})
    ), True


def _script_name() -> str:
    path = getattr(sys.modules.get("__main__"), "__file__", None) or "python"
    return os.fsencode(os.path.basename(path)).decode(errors="ignore")


def _start_local(max_workers: int | None, resources: list[str], terms: Terms) -> _native.Connection:
    cores = _process.host[1] if _process.host else _native.cores()
    calls = max_workers or max(1, cores // terms.slots_per_task)
    _check_range("max_workers", calls, 1, _MOST_SLOTS // terms.slots_per_task)
    slots = calls * terms.slots_per_task
    command = _launch.command(slots, cores, os.uname().nodename)
    return _native.Connection(Local(slots, command, resources), terms)


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}")
