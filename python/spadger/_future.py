"""Making a real `Future` cheaply.

Most of what one costs is its `threading.Condition`: ten objects for the garbage collector, and Python
code around each use of the lock. That is over a third of a quick call. So ours has a lighter one.
"""

from __future__ import annotations

import _thread
from concurrent.futures import Future
from typing import Any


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


def new_future() -> Future[Any]:
    """The same as `Future()`. A test holds it to that, attribute by attribute."""
    future: Any = Future.__new__(Future)
    future._condition = _Condition()
    future._condition._sleepers = []
    future._state = "PENDING"
    future._result = None
    future._exception = None
    future._waiters = []
    future._done_callbacks = []
    return future  # type: ignore[no-any-return]
