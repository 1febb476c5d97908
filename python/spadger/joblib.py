"""Importing this registers the joblib backend "spadger".

    import spadger.joblib

    with joblib.parallel_config("spadger", connect="sched.example.com:7400"):
        search.fit(X, y)

Further keywords of `parallel_config` are those of `spadger.Executor`, but for `prefer` and `require`,
which are joblib's own.
"""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from . import _mapped, _native
from ._executor import Executor
from ._warm import Warm

__all__: list[str] = []

# joblib has a `prefer` and a `require` of its own, which choose among backends.
_ARGUMENTS = frozenset(inspect.signature(Executor).parameters) - {"prefer", "require"}

_lock = threading.Lock()
_warm = Warm()


class _Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_inner_max_num_threads = True
    supports_retrieve_callback = True

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._settings = settings
        self._more: dict[str, Any] = {}
        self._executor: Executor | None = None
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.nesting_level, self.inner_max_num_threads, self._settings)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        if n_jobs > 0:
            return n_jobs
        if not self._address():
            return max(1, _native.cores() + 1 + n_jobs)
        # With 1, joblib would make the calls in this process.
        return max(2, self._executor_for(n_jobs)._max_workers + 1 + n_jobs)

    def configure(self, n_jobs: int | None = 1, parallel: object = None, **more: Any) -> int:
        self.parallel = parallel
        # Those of `Parallel`, among others for joblib's own backends.
        self._more = {name: value for name, value in more.items() if name in _ARGUMENTS}
        effective = self.effective_n_jobs(n_jobs)
        if n_jobs is None or effective == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        self._executor = self._executor_for(n_jobs)
        return effective

    def submit(
        self, func: Callable[[], object], callback: Callable[[Future[Any]], object] | None = None
    ) -> Future[Any]:
        assert self._executor is not None, "joblib configures a backend before it submits"
        future: Future[Any] = self._executor.submit(_run, func)
        with _lock:
            self._futures.add(future)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> object:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with _lock:
            futures = list(self._futures)
        if self._executor:
            self._executor._stop(futures)

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _address(self) -> object:
        settings = self._settings | self._more
        connect = settings.get("hosts") or settings.get("connect")
        return os.getenv("SPADGER_CONNECT") if connect is None else connect

    def _executor_for(self, n_jobs: int) -> Executor:
        is_whole_fleet = n_jobs < 0 and bool(self._address())
        max_workers = None if is_whole_fleet else self.effective_n_jobs(n_jobs)
        settings = {"max_workers": max_workers, **self._settings, **self._more}
        threads = [self.inner_max_num_threads, *map(os.getenv, self.MAX_NUM_THREADS_VARS)]

        def start() -> Executor:
            executor = Executor(**settings)
            executor._recipe = executor._recipe._replace(
                has_main=settings.get("initializer") is not None,
                threads=self.inner_max_num_threads,
                reducer=_mapped.reduce_argument,
            )
            return executor

        return _warm.get([settings, threads], start)


def _run(batch: Callable[[], object]) -> object:
    """Loading this imports the module, so a call can name the backend too."""
    return batch()


def _restore(nesting_level: int | None, threads: int | None, settings: dict[str, Any]) -> _Backend:
    return _Backend(nesting_level, threads, **settings)


joblib.register_parallel_backend("spadger", _Backend)
