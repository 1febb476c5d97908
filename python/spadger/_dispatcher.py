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

from . import _native, _results, _wire
from ._call import Call, Listener, read_answer
from ._capture import Capturer
from ._errors import CallError
from ._fleet import Workers
from ._pack import Parcel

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
        self._waiting = _native.Dependencies()
        # The results that calls share, until they end.
        self._shared_inputs: dict[Call, list[Parcel]] = {}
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
            if call.arguments.futures:
                self.post(self._await_inputs, call)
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
        return threading.current_thread() is self._thread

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
            for call in [*self._waiting.remove(None), *self._queued]:
                _fail(call.future, self._failure)
            for calls in (self._sent, self._queued, self._shared_inputs):
                calls.clear()
        finally:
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
            return not (self._errands or self._waiting or self._queued or self._sent)

    def _turn(self, seconds: float) -> set[int]:
        """Returns the tasks that have ended and are no calls."""
        notes, endings = self._connection.take(seconds)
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
        if not self._errands:
            self._send_queued()
        others = set()
        for call, (index, status, data, ran, worker) in zip(calls, endings, strict=True):
            if call:
                self._conclude(call, status, data, ran, worker)
            else:
                others.add(index)
        self._run_errands()
        self._send_queued()
        return others

    def _run_errands(self) -> None:
        while self._errands:
            self._errands.popleft()()

    def _send_queued(self) -> None:
        with self._lock:
            while self._queued and self._in_flight < self._window:
                call = self._queued.popleft()
                if call.future.set_running_or_notify_cancel():
                    self._send(call)
                else:
                    self._let_go(call)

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
        self, call: Call, status: str, data: bytes, seconds: float, worker: str | None
    ) -> None:
        is_batch = call.function.flags & _OF_MAP
        call.function.usage.record(seconds)
        if status == "answered" and not is_batch and data.startswith(_wire.PLAIN_ANSWER):
            self._let_go(call)
            _succeed(call.future, data[len(_wire.PLAIN_ANSWER) :])
            return

        answer = read_answer(status, data, seconds, worker)
        if status == "unplaced" and not call.function.flags & _wire.SALVAGE:
            answer = answer._replace(error=CallError(self._lack or str(answer.error)))
        elif status == "cancelled" and self._failure:
            answer = answer._replace(error=self._failure)
        self._let_go(call)
        if is_batch:
            call.future.set_result(answer)
        elif answer.error is not None:
            call.future.set_exception(answer.error)
        else:
            _succeed(call.future, answer.result)

    def _await_inputs(self, call: Call) -> None:
        self._waiting.hold(id(call.future), call, list(map(id, call.arguments.futures)))
        # As errands, a long chain's failure passes down in a loop, and not by recursion.
        notify = functools.partial(self.post, self._take_input)
        for future in (call.future, *call.arguments.futures):
            future.add_done_callback(notify)

    def _take_input(self, future: Future[Any]) -> None:
        """`future` is done. Calls may wait for it, or it may be that of a call which waits."""
        key = id(future)
        if future.cancelled():
            _cancel(self._waiting.remove(key) + self._waiting.fail(key))
        elif (error := future.exception()) is not None:
            for call in self._waiting.fail(key):
                _fail(call.future, error)
        else:
            for call in self._waiting.succeed(key):
                self._queue_with_inputs(call)

    def _queue_with_inputs(self, call: Call) -> None:
        try:
            call.inputs, self._shared_inputs[call] = self.capturer.results_of(
                call.arguments.futures
            )
        except Exception as error:
            _fail(call.future, error)
            return
        with self._lock:
            if call.size > _LARGE_CALL:
                self._held += call.size
            # It goes first, so that a tree's results are used up as they come.
            self._queued.appendleft(call)

    def _cancel_unsent(self) -> None:
        # Whether a call that has a free slot runs should not turn on which thread was quicker.
        self._send_queued()
        _cancel(self._waiting.remove(None))
        for call in self._queued.copy():
            call.future.cancel()

    def _stop_sent(self, futures: set[Future[Any]]) -> None:
        for index, call in self._sent.copy().items():
            if call.future in futures:
                self._connection.cancel(index)

    def _count_maps(self, change: int) -> None:
        self._maps += change

    def _let_go(self, call: Call) -> None:
        if call.arguments.futures:
            self._shared_inputs.pop(call, None)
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


def _succeed(future: Future[Any], pickled: bytes) -> None:
    try:
        result = _results.loads(pickled)
    except BaseException as error:
        error.add_note("The call has returned, and its result cannot be loaded here.")
        future.set_exception(error)
    else:
        future.set_result(result)


def _fail(future: Future[Any], error: BaseException) -> None:
    if future.set_running_or_notify_cancel():
        future.set_exception(error)


def _cancel(calls: list[Call]) -> None:
    for call in calls:
        call.future.cancel()
        call.future.set_running_or_notify_cancel()
