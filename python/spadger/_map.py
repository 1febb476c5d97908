"""`Executor.map`: cutting items into batches of a few milliseconds, and giving results in order.

Input is read only a little ahead of the results that are taken. A built-in collection is read by
whichever thread has news. Anything else may block, or belong to its thread as a database cursor
does, so the thread that takes the results reads it.

Every item that has been read is in one place: `_unsent`, a batch in `_flying`, or `_done`. A batch
may come back with some items not begun, if one was slow or failed. Those are unsent again.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, MappingView
from concurrent.futures import BrokenExecutor, CancelledError, Future
from typing import Any, NamedTuple

from . import _results, _wire
from ._call import Answer, Call
from ._dispatcher import Dispatcher
from ._errors import unpack_error
from ._functions import Function
from ._pack import pack

# What a batch aims at. Longer spends less on each; shorter shares the last of the work better.
_BATCH_SECONDS = 0.008
_BATCH_BYTES = 512 << 10
_BATCH_ITEMS = 1 << 15
# A few quick items say little about the next, so batches grow by steps.
_GROWTH = 8
_BATCHES_PER_SLOT = 3
# No more input is read while this many results, or bytes of them, wait to be taken.
_UNREAD_ITEMS = 1 << 20
_UNREAD_BYTES = 32 << 20

# So much of an iterator is read before `map` returns. Programs that were written for an executor that
# reads it all may then close their file, or change what their generator refers to.
_FIRST_ITEMS = 1024
_FIRST_SECONDS = 0.02

_UNCHANGING = (tuple, range, str, bytes, frozenset)
# The caller may change these as soon as `map` has returned, so they are copied.
_CHANGING = (list, set, dict, deque, MappingView)

_log = logging.getLogger("spadger")


class _Span(NamedTuple):
    """Items that follow each other in the input. Spans never overlap, so they sort by `start`."""

    start: int
    items: list[Any]
    retries: int
    # Whether each is to have a batch of its own, because one of them spoils any that it is in.
    singly: bool = False
    # The worker at which it has raised an exception, if any.
    avoided: str | None = None


class _Done(NamedTuple):
    """Some results, still pickled, or else the exception of one item."""

    length: int
    results: bytes = b""
    error: BaseException | None = None


class Map:
    def __init__(
        self,
        dispatcher: Dispatcher,
        function: Function,
        iterables: tuple[Iterable[Any], ...],
        chunksize: int | None,
        buffersize: int | None,
    ) -> None:
        inputs = [tuple(each) if isinstance(each, _CHANGING) else each for each in iterables]
        flags = function.flags | (0 if len(inputs) == 1 else _wire.STAR)
        self._dispatcher = dispatcher
        self._function = Function(function.parcel, flags, function.usage)
        self._input: Iterator[Any] | None
        self._input = iter(inputs[0]) if len(inputs) == 1 else zip(*inputs, strict=False)
        self._feeds_itself = all(isinstance(each, _UNCHANGING) for each in inputs)
        self._largest = min(chunksize or _BATCH_ITEMS, _BATCH_ITEMS)
        self._buffersize = buffersize

        self._ended: deque[Future[Answer]] = deque()
        self._news = threading.Event()
        # Set once nobody is going to take the results, or not until all are there.
        self._runs_to_end = False
        self._discards = False
        self._is_cancelled = False
        self.is_being_read = False

        # This guards the rest.
        self._lock = threading.RLock()
        self._is_advancing = False
        self._is_open = True
        self._size = 1
        self._seconds_to_read_one = 0.0
        self._read = 0
        self._taken = 0
        self._unsent: list[_Span] = []
        self._flying: dict[Future[Answer], tuple[_Span, int]] = {}
        self._done: dict[int, _Done] = {}
        self._unread_items = 0
        self._unread_bytes = 0

        dispatcher.open_map()
        try:
            if not self._feeds_itself:
                self._read_ahead(min(_FIRST_ITEMS, buffersize or _FIRST_ITEMS), _FIRST_SECONDS)
            self._advance()
        except BaseException:
            self._cancel()
            raise

    def results(self, deadline: float | None) -> Iterator[Any]:
        """The results in order. To stop taking them cancels the rest."""
        self.is_being_read = True
        try:
            while (done := self._take(deadline)) is not None:
                if done.error is not None:
                    raise done.error
                results = _results.loads(done.results)
                if isinstance(results, tuple):
                    yield from results[0]
                    raise unpack_error(results[1])
                # Each is let go of as it is given.
                results.reverse()
                while results:
                    yield results.pop()
        finally:
            # This may be a finalizer, in a thread that holds any lock.
            self._is_cancelled = True
            self._dispatcher.post(self._cancel)

    def run_to_end(self, *, wait: bool) -> None:
        """Makes all the calls, although their results are not being taken."""
        self._runs_to_end = True
        if not wait:
            self._feeds_itself = True
            self._dispatcher.post(self._advance)
            return
        while self._is_open:
            self._news.clear()
            self._advance()
            if self._is_open and not self._ended:
                self._news.wait()

    def forget(self) -> None:
        """Its iterator was dropped. If that was never read, the calls still run, for their effects."""
        if not self.is_being_read:
            self._discards = self._runs_to_end = True
            # This is most often just after `map` has returned, while its input is still open.
            if not self._feeds_itself:
                self._read_ahead(None, math.inf)
            self.run_to_end(wait=False)

    def may_be_endless(self) -> bool:
        return not self._feeds_itself and self._input is not None

    def stop(self) -> None:
        """Sends no more. After the results of what has begun, its reader gets `CancelledError`."""
        with self._lock:
            self._give_up(CancelledError())
        self.run_to_end(wait=False)

    def _cancel(self) -> None:
        self._is_cancelled = True
        with self._lock:
            self._input = None
            self._unsent.clear()
            for future in list(self._flying):
                future.cancel()
            self._close()

    def _take(self, deadline: float | None) -> _Done | None:
        while True:
            self._news.clear()
            self._advance()
            with self._lock:
                if done := self._done.pop(self._taken, None):
                    self._taken += done.length
                    self._unread_items -= done.length
                    self._unread_bytes -= len(done.results)
                    return done
                if not self._is_open:
                    return None
                is_idle = not self._flying
            timeout = None if deadline is None else deadline - time.monotonic()
            if not (is_idle or self._ended or self._news.wait(timeout)):
                raise TimeoutError

    def _on_done(self, future: Future[Answer]) -> None:
        self._ended.append(future)
        if self._feeds_itself:
            self._advance()
        self._news.set()

    def _advance(self) -> None:
        with self._lock:
            # A batch that has ended already calls back at once.
            if self._is_advancing or self._is_cancelled:
                return
            self._is_advancing = True
            try:
                self._feed()
            finally:
                self._is_advancing = False
            if self._input is None and not self._unsent and not self._flying:
                self._close()

    def _feed(self) -> None:
        most = _BATCHES_PER_SLOT * self._dispatcher.slots
        slow_after = time.monotonic() + _BATCH_SECONDS
        while True:
            while self._ended:
                self._conclude(self._ended.popleft())
            # Slow input must not keep results from a reader that is waiting for them.
            is_awaited = self._taken in self._done and not (self._feeds_itself or self._runs_to_end)
            if len(self._flying) >= most or (is_awaited and time.monotonic() > slow_after):
                return
            span = self._next_unsent() if self._unsent else self._read_input()
            if span is None:
                return
            self._send(span)

    def _next_unsent(self) -> _Span:
        span = heapq.heappop(self._unsent)
        size = 1 if span.singly else self._size
        self._put_back(span, size)
        return span._replace(items=span.items[:size])

    def _read_input(self) -> _Span | None:
        size = self._size
        if self._seconds_to_read_one * size > _BATCH_SECONDS:
            size = max(1, int(_BATCH_SECONDS / self._seconds_to_read_one))
        if not self._runs_to_end:
            if self._unread_items > _UNREAD_ITEMS or self._unread_bytes > _UNREAD_BYTES:
                return None
            if self._buffersize is not None:
                size = min(size, self._taken + self._buffersize - self._read)
        if size <= 0:
            return None
        began = time.monotonic()
        span = self._read_span(size)
        self._seconds_to_read_one = (time.monotonic() - began) / size
        return span if span.items else None

    def _read_ahead(self, items: int | None, seconds: float) -> None:
        until = time.monotonic() + seconds
        with self._lock:
            span = _Span(self._read, [], self._dispatcher.retries)
            while self._input is not None and len(span.items) != items and time.monotonic() < until:
                span.items.extend(self._read_span(1).items)
            for start in range(0, len(span.items), _BATCH_ITEMS):
                part = span.items[start : start + _BATCH_ITEMS]
                self._put_back(span._replace(start=span.start + start, items=part), 0)

    def _read_span(self, size: int) -> _Span:
        span = _Span(self._read, [], self._dispatcher.retries)
        try:
            span.items.extend(itertools.islice(() if self._input is None else self._input, size))
        except Exception as error:
            self._finish(span.start + len(span.items), _Done(1, error=error))
            if self._runs_to_end:
                _log.error("spadger: the input of a map has failed", exc_info=error)
        self._read += len(span.items)
        if len(span.items) < size:
            self._input = None
        return span

    def _send(self, span: _Span) -> None:
        try:
            arguments = pack(span.items, awaits_futures=True)
        except Exception as error:
            self._fail(span, error, is_of_one=True)
            return
        if arguments.futures and len(span.items) > 1:
            self._put_back(span._replace(singly=True), 0)
            return
        call = Call(self._function, arguments, span.retries, span.avoided)
        try:
            self._dispatcher.submit(call, is_of_map=True)
        except RuntimeError as error:
            self._fail(span, error, is_of_one=False)
            self._give_up(error)
            return
        self._flying[call.future] = (span, call.size)
        call.future.add_done_callback(self._on_done)

    def _conclude(self, future: Future[Answer]) -> None:
        span, size = self._flying.pop(future)
        try:
            answer = future.result()
        except BaseException as error:
            # It was cancelled, or is one item whose future has failed.
            self._fail(span, error, is_of_one=False)
            return

        span = span._replace(avoided=answer.worker)
        if answer.error is not None and not answer.result:
            # It has not got as far as its items, or has not said how far.
            self._fail(span, answer.error, is_of_one=not answer.is_fleets_fault)
            if isinstance(answer.error, BrokenExecutor):
                self._give_up(answer.error)
            return
        count = answer.results
        self._resize(max(count, 1), answer.seconds, size / len(span.items), len(answer.result))
        if count:
            self._finish(span.start, _Done(count, answer.result))
        if answer.error is not None:
            failed = _Span(span.start + count, [span.items[count]], span.retries - answer.attempts)
            if failed.retries >= 0:
                self._put_back(failed._replace(avoided=answer.worker), 0)
            else:
                self._finish(failed.start, _Done(1, error=answer.error))
            count += 1
        self._put_back(span._replace(avoided=None), count)

    def _resize(self, count: int, seconds: float, input_each: float, output: int) -> None:
        by_time = _BATCH_SECONDS * count / max(seconds, 1e-6)
        by_bytes = _BATCH_BYTES / max(input_each, output / count)
        by_step = max(self._size, _GROWTH * count)
        self._size = max(1, int(min(by_time, by_bytes, by_step, self._largest)))

    def _fail(self, span: _Span, error: BaseException, *, is_of_one: bool) -> None:
        """A batch has failed as a whole. If one of its items is the cause, that is looked for."""
        if is_of_one and len(span.items) > 1:
            self._put_back(span._replace(singly=True), 0)
        else:
            self._finish(span.start, _Done(len(span.items), error=error))

    def _give_up(self, error: BaseException) -> None:
        """Gives every item that has not been sent this error."""
        if self._input is not None:
            self._finish(self._read, _Done(1, error=error))
        self._input = None
        for later in self._unsent:
            self._finish(later.start, _Done(len(later.items), error=error))
        self._unsent.clear()

    def _put_back(self, span: _Span, skip: int) -> None:
        if skip < len(span.items):
            rest = span._replace(start=span.start + skip, items=span.items[skip:])
            heapq.heappush(self._unsent, rest)

    def _finish(self, start: int, done: _Done) -> None:
        if not self._discards:
            self._done[start] = done
            self._unread_items += done.length
            self._unread_bytes += len(done.results)

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._dispatcher.close_map()
            self._news.set()
