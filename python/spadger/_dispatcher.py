"""The thread that sends an executor's calls, and gives their futures the answers.

A future can be cancelled only until it is running, and it counts as running once it is sent. So
calls wait here, and only a *window* of them is in flight: two slow ones for each slot, or as many
quick ones as take the same few milliseconds.

A call is *waiting* (for the futures among its arguments), then *queued*, then *sent*. Other threads
only add calls and errands to deques, and wake this one, so a finalizer or a KeyboardInterrupt
cannot leave anything half done. But when nothing is in flight, the submitting thread sends its call
itself, which saves a wake-up.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from . import _native, _wire
from ._call import Call, Listener, read_answer, settle
from ._capture import Capturer
from ._errors import CallError
from ._fleet import Workers
from ._inputs import Inputs, cancel, fail
from ._parking import Parking

# What a slow call costs of the window. A quick one costs less, in proportion, and at least 1.
_FULL_COST = 1024
_SLOW_SECONDS = 0.01
# A call that takes this long gains nothing from waiting behind another in a process's pipe.
_PREFETCH_BELOW = _FULL_COST // 5
# How often the fleet's slots are counted, and the library's warnings logged.
_LOOK_SECONDS = 1.0
# The longest that a map's item waits to be sent, while the input waits for its next.
_POLL_SECONDS = 0.01
# `submit` waits while unfinished calls of over `_LARGE_CALL` bytes hold this much.
_MOST_HELD = 1 << 30
_LARGE_CALL = 64 << 10
# How long calls that are stopped get to run their `finally` blocks, and their processes to exit.
_STOP_SECONDS = 3.0

_OF_MAP = _wire.BATCH | _wire.SALVAGE

Poller = Callable[[], Callable[[], bool] | None]

_log = logging.getLogger("spadger")


class Dispatcher:
    def __init__(
        self,
        connection: _native.Connection,
        capturer: Capturer,
        retries: int,
        limit: int | None,
        exit_seconds: float,
    ) -> None:
        """No more than `limit` calls run at once, however many slots the fleet has.

        At the end, it waits up to `exit_seconds` for the processes to exit.
        """
        self.retries = retries
        self.capturer = capturer
        self._connection = connection
        self._exit_seconds = exit_seconds
        self._limit = limit
        self._refusal = "cannot schedule new futures after shutdown"
        self._count_slots()

        self._errands: deque[Callable[[], object]] = deque()
        self.inputs = Inputs(capturer, connection.wake, self._is_own_thread, self._queue_first)
        self._parking = Parking(connection, self.post, self._is_own_thread)
        self._queued: deque[Call] = deque()
        self._sent: dict[int, Call] = {}
        self._in_flight = 0
        # The maps that may send more, for whose sake it stays open after `close`.
        self._maps = 0
        # Those of the maps whose inputs may be being read.
        self._pollers: list[Poller] = []

        # This guards the next three, and sending.
        self._lock = threading.RLock()
        self._gate = threading.Condition(self._lock)
        self._held = 0
        self._is_closing = False
        self._failure: BaseException | None = None

        self._has_ended = False
        self._settled = threading.Event()
        self._thread = threading.Thread(target=self._run, name="spadger", daemon=True)
        self._thread.start()

    def submit(self, call: Call, *, is_of_map: bool = False) -> None:
        with self._lock:
            # A map has bounds of its own, and this thread cannot wait for itself.
            if call.size > _LARGE_CALL and not is_of_map and not self._is_own_thread():
                self._gate.wait_for(lambda: self._held < _MOST_HELD or self._failure)
            if self._is_closing and not is_of_map:
                raise RuntimeError(self._refusal)
            if self._failure:
                raise BrokenExecutor(str(self._failure)) from self._failure
            call.future._owner = self.inputs
            if call.arguments.futures:
                self.inputs.add(call)
                return
            if call.size > _LARGE_CALL:
                self._held += call.size
            if self._sent or self._queued:
                self._queued.append(call)
                if self._in_flight < self._window:
                    self._connection.wake()
            else:
                call.future.set_running_or_notify_cancel()
                self._send(call)

    def post(self, errand: Callable[..., object], *args: object) -> None:
        """Has this thread call `errand`. It takes no lock, so a finalizer may use it."""
        self._errands.append(functools.partial(errand, *args))
        self._connection.wake()

    @property
    def is_broken(self) -> bool:
        return self._failure is not None

    def open_map(self, poller: Poller) -> None:
        """`poller` is called now and then, until it returns false."""
        with self._gate:
            if self._is_closing:
                raise RuntimeError(self._refusal)
            self.post(self._count_maps, 1)
            self.post(self._pollers.append, poller)

    def close_map(self) -> None:
        self.post(self._count_maps, -1)

    def stop(self, futures: Collection[Future[Any]]) -> None:
        """Cancels these calls, and ends those of them that are running."""
        for future in futures:
            future.cancel()
        self.post(self._stop_sent, set(futures))

    def close(self, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and ends once those that it has are over."""
        with self._gate:
            self._is_closing = True
        self.post(self._cancel_unsent if cancel_futures else lambda: None)

    def wait(self) -> None:
        """After `close`, waits until no call is left."""
        if self._is_own_thread():
            raise RuntimeError("a future's callback cannot wait for its own executor")
        self._settled.wait()
        if self._failure:
            self._thread.join()

    def abort(self) -> None:
        """Ends every call at once, and waits until their processes are gone."""
        with self._gate:
            self._is_closing = True
            self._failure = self._failure or CallError("the executor was stopped")
        self._connection.wake()
        self._thread.join()

    def disown(self) -> None:
        """In a fork, which has none of its threads, and where any lock may be held for ever."""
        self._lock = threading.RLock()
        self._gate = threading.Condition(self._lock)
        self._held = 0
        self._is_closing = True
        self._refusal = "an executor cannot be used in a fork of its process"

    def _is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread.ident and not self._has_ended

    def _run(self) -> None:
        failure: BaseException = CallError("the executor was shut down")
        try:
            self._serve()
        except ConnectionError as error:
            failure = BrokenExecutor(str(error))
        except BaseException as error:
            failure = BrokenExecutor(f"the executor has failed: {error!r}")
            failure.__cause__ = error
        with self._gate:
            self._failure = self._failure or failure
            self._gate.notify_all()
        try:
            self._stop_all()
            self._connection.close()
            self._run_errands()
            for call in self._sent.values():
                call.future.set_exception(self._failure)
            self._parking.abandon(self._failure)
            for call in [*self.inputs.take_all(), *self._queued]:
                fail(call.future, self._failure)
            self._sent.clear()
            self._queued.clear()
            self.inputs.advance()
            self.capturer.packer.folder = None
        finally:
            self._has_ended = True
            self._settled.set()

    def _serve(self) -> None:
        look_at = time.monotonic() + _LOOK_SECONDS
        poll_at = 0.0
        while not self._failure:
            self._turn(_POLL_SECONDS if self._pollers else _LOOK_SECONDS)
            if self._pollers and time.monotonic() > poll_at:
                self._pollers[:] = filter(_poll, self._pollers)
                poll_at = time.monotonic() + _POLL_SECONDS
            if self._is_closing and self._is_idle():
                self._parking.bring_all()
            if self._is_closing and self._is_idle():
                if not self._maps or not self._settled.is_set():
                    self._end_processes(self._exit_seconds)
                if not self._maps:
                    return
                self._settled.set()
            if time.monotonic() > look_at:
                look_at = time.monotonic() + _LOOK_SECONDS
                self._count_slots()
                log_warnings()

    def _end_processes(self, seconds: float) -> None:
        """Has them exit, so that their files are whole by the time that `shutdown` returns."""
        with self._lock:
            awaited = set(self._connection.end_processes())
        until = time.monotonic() + seconds
        was_stopping = self._failure is not None
        while awaited and time.monotonic() < until and was_stopping == (self._failure is not None):
            awaited -= self._turn(min(_LOOK_SECONDS, max(0, until - time.monotonic())))

    def _stop_all(self) -> None:
        """Interrupts the calls that are running, and gives them a moment to end."""
        self._window = 0
        until = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(ConnectionError):
            for index in self._sent.copy():
                self._connection.cancel(index)
            while self._sent and time.monotonic() < until:
                self._turn(0.1)
            self._end_processes(_STOP_SECONDS)

    def _is_idle(self) -> bool:
        with self._lock:
            is_busy = self._errands or self._queued or self._sent or self._parking.is_fetching()
            return not is_busy and self.inputs.is_empty()

    def _turn(self, seconds: float) -> set[int]:
        """Returns the tasks that have ended and are no calls."""
        others = self._take_news(0 if self.inputs.has_news() else seconds)
        self._run_errands()
        self._send_queued()
        return others

    def _take_news(self, seconds: float) -> set[int]:
        notes, endings, fetched = self._connection.take(seconds)
        for index, note in notes:
            with self._lock:
                noted = self._sent.get(index)
            if noted:
                noted.listener = noted.listener or Listener()
                noted.listener.take(note)
        with self._lock:
            # A KeyboardInterrupt can come between sending a call and noting it.
            calls = [self._sent.pop(ending[0], None) for ending in endings]
            self._in_flight -= sum([call.cost for call in calls if call])
            if not self._sent:
                self._in_flight = 0
        # Slots get more to do before futures' callbacks have their time.
        if not (
            self._errands
            or self.inputs.has_news()
            or any(call and call.future._is_watched for call in calls)
        ):
            self._send_queued()
        others, now = set(), time.monotonic()
        for call, (index, status, data, ran, worker) in zip(calls, endings, strict=True):
            if call:
                future = call.future
                future.worker, future.run_time = worker, ran
                future.wait_time = max(0.0, now - call.submitted - ran)
                self._conclude(call, index, status, data, ran, worker)
            else:
                others.add(index)
        for index in fetched:
            self._parking.note_fetched(index)
        return others

    def _run_errands(self) -> None:
        self.inputs.advance()
        while self._errands:
            self._errands.popleft()()
            self.inputs.advance()

    def _send_queued(self) -> None:
        with self._lock:
            while self._queued and (
                self._in_flight < self._window or self._may_pass(self._queued[0])
            ):
                call = self._queued.popleft()
                if call.future.set_running_or_notify_cancel():
                    self._send(call)
                else:
                    self._let_go(call)

    def _may_pass(self, call: Call) -> bool:
        """Whether it may go beyond the window, which producers that wait for room may be filling."""
        return (
            not self._is_limited
            and self._in_flight < 2 * self._window
            and any(isinstance(it, _native.Value) for it in call.inputs.blobs)
        )

    def _send(self, call: Call) -> None:
        seconds = call.function.usage.seconds
        if (
            seconds is None
            or seconds > _SLOW_SECONDS
            or self._is_limited
            or call.function.flags & _OF_MAP
        ):
            call.cost = _FULL_COST
        else:
            call.cost = int(seconds / _SLOW_SECONDS * _FULL_COST) or 1
        retries = None if call.retries == self.retries else call.retries
        prefetch = call.cost < _PREFETCH_BELOW
        try:
            is_bound = bool(call.function.flags & _wire.SALVAGE)
            index = self._connection.send(
                call.payload(), call.blobs(), retries, prefetch, call.avoided, is_bound
            )
        except ConnectionError as error:
            self.post(call.future.set_exception, BrokenExecutor(str(error)))
            return
        self._sent[index] = call
        self._in_flight += call.cost

    def _conclude(
        self, call: Call, index: int, status: str, data: Any, seconds: float, worker: str | None
    ) -> None:
        is_batch = call.flags & _OF_MAP
        call.function.usage.record(seconds)
        self._let_go(call)
        if not is_batch and status in ("returned", "stowed"):
            settle(call.future, status, data, seconds, worker)
            return
        names = call.listener.names if call.listener else frozenset()
        if status == "kept":
            self._parking.park(call.future, index, data, names)
            return

        answer = read_answer(status, data, seconds, worker, self.capturer.packer.folder)
        if status == "unplaced" and not call.flags & _wire.SALVAGE:
            answer = answer._replace(error=CallError(self._lack or str(answer.error)))
        elif status == "cancelled" and self._failure:
            answer = answer._replace(error=self._failure)
        if is_batch:
            call.future.set_result(answer)
        elif answer.file:
            self._parking.park(call.future, index, answer.file, names)
        else:
            call.future.set_exception(answer.error)

    def _queue_first(self, call: Call) -> None:
        """It has its inputs. By going first, it has a tree's results used up as they come."""
        with self._lock:
            if call.size > _LARGE_CALL:
                self._held += call.size
            self._queued.appendleft(call)

    def _cancel_unsent(self) -> None:
        # Whether a call that has a free slot runs should not turn on which thread was quicker.
        self._send_queued()
        cancel(self.inputs.take_all())
        for call in self._queued.copy():
            call.future.cancel()

    def _stop_sent(self, futures: set[Future[Any]]) -> None:
        for index, call in self._sent.copy().items():
            if call.future in futures:
                self._connection.cancel(index)

    def _count_maps(self, change: int) -> None:
        self._maps += change

    def _let_go(self, call: Call) -> None:
        if call.size > _LARGE_CALL:
            with self._gate:
                self._held -= call.size
                self._gate.notify_all()

    def _count_slots(self) -> None:
        workers = Workers(self._connection)
        slots, self._lack = max(1, workers.slots), workers.lack_of_python()
        self.slots = min(slots, self._limit or slots)
        self._is_limited = self.slots < slots
        self._window = _FULL_COST * (self.slots if self._is_limited else 2 * self.slots)


def log_warnings() -> None:
    for warning in _native.take_warnings():
        _log.warning("spadger: %s", warning)


def _poll(reference: Poller) -> bool:
    poll = reference()
    return poll is not None and poll()
