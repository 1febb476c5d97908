"""Calls that wait for the futures among their arguments.

An executor's own futures say when they are done, or when their results are kept. Any other is given
a callback. All of this but `add`, `claim` and `note_done` is for the dispatcher's thread.
"""

from __future__ import annotations

import concurrent.futures
from collections import deque
from collections.abc import Callable
from typing import Any

from . import _native
from ._call import Call
from ._capture import Capturer
from ._future import Future, Kept

# A call can list only so many values. Any further ones come to the caller, and are sent with it.
_MOST_VALUES = 256

AnyFuture = concurrent.futures.Future[Any]


class Inputs:
    def __init__(
        self,
        capturer: Capturer,
        wake: Callable[[], None],
        is_own_thread: Callable[[], bool],
        queue: Callable[[Call], None],
    ) -> None:
        """`queue` takes each call that has its inputs. `wake` has `advance` called soon."""
        self._capturer, self._wake, self._queue = capturer, wake, queue
        self._is_own_thread = is_own_thread
        self._waiting = _native.Dependencies()
        self._new: deque[Call] = deque()
        # In a deque, a long chain's failure passes down in a loop, and not by recursion.
        self._ended: deque[AnyFuture] = deque()

    def is_empty(self) -> bool:
        return not (self._waiting or self._new or self._ended)

    def has_news(self) -> bool:
        return bool(self._new or self._ended)

    def add(self, call: Call) -> None:
        """Takes a call, from any thread. From now on, its inputs' large results are kept for it."""
        call.future._is_watched = True
        call.kept = [self.claim(future) for future in call.arguments.futures]
        self._new.append(call)
        if len(self._new) == 1:
            self._wake()

    def claim(self, future: AnyFuture) -> Kept | None:
        """Marks a future as an input, if it is this executor's and has yet to show its result."""
        if not isinstance(future, Future) or future._owner is not self:
            return None
        with future._condition:
            future._is_watched = True
            if future._kept is None and vars(future)["_state"] in ("PENDING", "RUNNING"):
                future._kept = Kept()
            return future._kept

    def note_done(self, future: AnyFuture) -> None:
        """Hears, from any thread, that a future is done or that its result is kept."""
        self._ended.append(future)
        if not self._is_own_thread():
            self._wake()

    def advance(self) -> None:
        while self._new or self._ended:
            while self._new:
                self._hold(self._new.popleft())
            while self._ended:
                self._pass_on(self._ended.popleft())

    def take_all(self) -> list[Call]:
        self.advance()
        return self._waiting.remove(None)

    def _hold(self, call: Call) -> None:
        futures = call.arguments.futures
        self._waiting.hold(id(call.future), call, list(map(id, futures)))
        if call.future._owner is None:
            self._ended.append(call.future)
        for future, kept in zip(futures, call.kept, strict=True):
            if kept is None:
                future.add_done_callback(self.note_done)
            elif kept.value or future._owner is None:  # type: ignore[attr-defined]
                self._ended.append(future)

    def _pass_on(self, future: AnyFuture) -> None:
        """Calls may wait for `future`, or it may be that of a call which waits."""
        key, is_kept = id(future), getattr(getattr(future, "_kept", None), "value", None)
        if not is_kept and future.cancelled():
            cancel(self._waiting.remove(key) + self._waiting.fail(key))
        elif not is_kept and (error := future.exception()) is not None:
            for call in self._waiting.fail(key):
                fail(call.future, error)
        else:
            for call in self._waiting.succeed(key):
                self._complete(call)

    def _complete(self, call: Call) -> None:
        futures, kept = call.arguments.futures, call.kept
        if len(kept) > _MOST_VALUES and self._await_surplus(call):
            return
        try:
            call.inputs, call.shared = self._capturer.results_of(futures, kept)
        except Exception as error:
            fail(call.future, error)
        else:
            self._queue(call)

    def _await_surplus(self, call: Call) -> bool:
        """Has a call wait again, for the results of the values that it cannot list."""
        values = [at for at, it in enumerate(call.kept) if it and type(it.value) is _native.Value]
        surplus = [call.arguments.futures[at] for at in values[_MOST_VALUES:]]
        for at in values[_MOST_VALUES:]:
            call.kept[at] = None
        if surplus:
            self._waiting.hold(id(call.future), call, list(map(id, surplus)))
        for future in surplus:
            future.add_done_callback(self.note_done)
        return bool(surplus)


def fail(future: AnyFuture, error: BaseException) -> None:
    if future.set_running_or_notify_cancel():
        future.set_exception(error)


def cancel(calls: list[Call]) -> None:
    for call in calls:
        call.future.cancel()
        call.future.set_running_or_notify_cancel()
