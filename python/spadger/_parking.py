"""Futures whose large results are still in a file, or on a worker.

A future must never lose its result once it is done, and a result that only feeds other calls must not
come here. So such a future is *parked*: it becomes done only once something looks at it, and its result
is here. A result on a worker is also fetched if no call waits for it, and when the executor shuts down,
unless its future has been dropped by then. It then stays in the library's spool until it is looked at.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._call import settle
from ._future import Future, Kept
from ._local import LocalFile

# How long `done` waits for a result that is on its way. Its call has ended, so "no" would mislead.
_DONE_WITHIN = 5.0
_LOOK_SECONDS = 1.0


class Parking:
    """All of this but `look_at` is for the dispatcher's thread."""

    def __init__(
        self,
        connection: _native.Connection,
        post: Callable[..., None],
        is_own_thread: Callable[[], bool],
    ) -> None:
        self._connection, self._post = connection, post
        self.is_own_thread = is_own_thread
        # Those that would be lost if the executor ended now, each with its task's index.
        self._parked: weakref.WeakKeyDictionary[Future[Any], int] = weakref.WeakKeyDictionary()
        self._fetching: dict[int, Future[Any]] = {}

    def is_fetching(self) -> bool:
        return bool(self._fetching)

    def park(
        self,
        future: Future[Any],
        index: int,
        value: _native.Value | LocalFile,
        names: frozenset[str],
    ) -> None:
        with future._condition:
            is_input, is_awaited = future._kept is not None, future._is_awaited()
            kept = future._kept = future._kept or Kept()
            kept.value, kept.names, future._is_watched = value, names, True
            vars(future).update(_parking=self, _is_wanted=is_awaited)
            future.__class__ = _Parked
        self._parked[future] = index
        if is_awaited:
            self._bring(future)
        elif not is_input and isinstance(value, _native.Value):
            # By then only the program can be holding it.
            self._post(self._bring_if_held, weakref.ref(future))
        if is_input and future._owner:
            future._owner.note_done(future)

    def look_at(self, future: _Parked) -> None:
        """Has a future done as soon as can be. Any thread may call this, with the future's lock held."""
        if future._is_at_hand() and not future._is_awaited():
            future._finish()
        elif not future._is_wanted:
            future._is_wanted = True
            self._post(self._bring, future)

    def note_fetched(self, index: int) -> None:
        future = self._fetching.pop(index, None)
        if future is not None:
            self._parked.pop(future, None)
            if isinstance(future, _Parked) and future._is_wanted:
                future._finish()

    def bring_all(self) -> None:
        for future in list(self._parked):
            self._bring(future)

    def abandon(self, error: BaseException) -> None:
        """Fails the futures whose results will now never come."""
        for future in [*self._parked, *self._fetching.values()]:
            if isinstance(future, _Parked):
                future._finish(None if future._is_at_hand() else error)
        self._parked.clear()
        self._fetching.clear()

    def _bring_if_held(self, reference: weakref.ref[Future[Any]]) -> None:
        if (future := reference()) is not None:
            self._bring(future)

    def _bring(self, future: Future[Any]) -> None:
        index, kept = self._parked.pop(future, None), future._kept
        if not isinstance(future, _Parked) or kept is None:
            return
        if isinstance(kept.value, _native.Value) and not kept.value.is_fetched:
            if index is not None:
                self._fetching[index] = future
                self._connection.fetch(kept.value)
        elif future._is_wanted or isinstance(kept.value, LocalFile):
            future._finish()


class _Parked(Future[Any]):
    """A future has this class only while it is parked. All that asks how it is reads `_state`."""

    _parking: Parking
    # Whether it is to be done as soon as its result is here.
    _is_wanted: bool

    @property
    def _state(self) -> str:
        with self._condition:
            if isinstance(self, _Parked):
                self._parking.look_at(self)
            state: str = vars(self)["_state"]
            return state

    @_state.setter
    def _state(self, state: str) -> None:
        vars(self)["_state"] = state

    def cancel(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def running(self) -> bool:
        return not self.done()

    def done(self) -> bool:
        with contextlib.suppress(TimeoutError):
            self.exception(_DONE_WITHIN)
        return Future.done(self)

    def result(self, timeout: float | None = None) -> Any:
        _Parked._fetch_if_dispatcher(self, timeout)
        return Future.result(self, timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        _Parked._fetch_if_dispatcher(self, timeout)
        return Future.exception(self, timeout)

    def _fetch_if_dispatcher(self, timeout: float | None) -> None:
        """A callback may ask for the result, and would wait for ever for its own thread to fetch it."""
        value = self._kept and self._kept.value
        if not self._parking.is_own_thread():
            return
        while isinstance(value, _native.Value) and not value.is_fetched:
            value.wait(_LOOK_SECONDS if timeout is None else max(timeout, 0))
            if timeout is not None and not value.is_fetched:
                return
        _Parked._finish(self)

    def _is_at_hand(self) -> bool:
        value = self._kept and self._kept.value
        return not isinstance(value, _native.Value) or value.is_fetched

    def _finish(self, error: BaseException | None = None) -> None:
        """Makes it done, with its result or with `error`, unless another thread has."""
        with self._condition:
            value = self._kept and self._kept.value
            if not isinstance(self, _Parked) or not value:
                return
            # An interrupt may come while the result is loaded, and leaves it parked.
            outcome: Future[Any] = Future()
            if error is not None:
                outcome.set_exception(error)
            elif isinstance(value, LocalFile):
                settle(outcome, "in file", value, 0.0, None)
            else:
                settle(outcome, *value.read()[1:])
            if isinstance(outcome._exception, KeyboardInterrupt) and not self._is_awaited():
                raise outcome._exception
            self.__class__ = Future  # type: ignore[assignment]
        if outcome._exception is None:
            self.set_result(outcome._result)
        else:
            self.set_exception(outcome._exception)
