"""The future of a call.

Most of what a plain one costs is its `threading.Condition`: ten objects for the garbage collector, and Python
code around each use of the lock. That is over a third of a quick call. So ours has a lighter one.
"""

from __future__ import annotations

import _thread
import concurrent.futures
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ._inputs import Inputs
    from ._local import LocalFile
    from ._native import Value

_T = TypeVar("_T")


class _Condition(_thread.RLock):  # type: ignore[misc]
    """As much of a condition as `Future` uses, which waits with the lock held once."""

    __slots__ = ("_sleepers",)
    _sleepers: list[_thread.LockType]

    def wait(self, timeout: float | None = None) -> None:
        sleeper = _thread.allocate_lock()
        sleeper.acquire()
        self._sleepers.append(sleeper)
        try:
            self.release()
            sleeper.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._sleepers.remove(sleeper)

    def notify_all(self) -> None:
        for sleeper in self._sleepers:
            if sleeper.locked():
                sleeper.release()


class Kept:
    """Where a large result is to be found, for its future and the calls that wait for that."""

    __slots__ = ("names", "value")

    def __init__(self) -> None:
        self.value: Value | LocalFile | None = None
        # The globals of `__main__` that loading it needs.
        self.names: frozenset[str] = frozenset()


class Future(concurrent.futures.Future[_T]):
    """What `Executor.submit` returns. These attributes are `None` until its call has ended.

    Attributes:
        worker: The name of the worker that had its last attempt.
        wait_time: The seconds from its submission until it ended, less those that it ran.
        run_time: The seconds that its last attempt ran.
    """

    __module__ = "spadger"

    worker: str | None = None
    wait_time: float | None = None
    run_time: float | None = None

    _condition: Any
    # The inputs of its executor, until it is done.
    _owner: Inputs | None = None
    # Whether those are to hear when it is: other calls wait for it, or its own call waits.
    _is_watched = False
    # Set once another call waits for it, or its result has turned out to be large.
    _kept: Kept | None = None

    def __init__(self) -> None:
        # A test holds this to the base class, attribute by attribute.
        self._condition = _Condition()
        self._condition._sleepers = []
        self._state = "PENDING"
        self._result = None
        self._exception = None
        self._waiters = []
        self._done_callbacks: list[Any] = []

    def _is_awaited(self) -> bool:
        """Whether anything is to be told when it is done. Its lock is held."""
        return bool(self._condition._sleepers or self._waiters or self._done_callbacks)

    def _invoke_callbacks(self) -> None:
        owner, self._owner = self._owner, None
        if self._is_watched:
            self._kept = None
            if owner:
                owner.note_done(self)
        if self._done_callbacks:
            super()._invoke_callbacks()  # type: ignore[misc]
