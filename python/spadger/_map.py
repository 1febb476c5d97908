"""`Executor.map`: cutting items into batches of a few milliseconds, and giving results in order.

Batches are only for speed, so each item behaves as a call of its own. Every item that has been read is
in one place: `_unsent`, a batch in `_flying`, or `_done`. No item runs twice without a retry:

- A batch gives back the items that it has not begun, if one fails or turns out to be slow.
- If its process is killed, a *salvage* asks another process of that worker for the batch's journal.
  That has the results so far, so only the next item fails, and the rest are unsent again.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import logging
import os
import pickle
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _native, _results, _unpack, _wire
from ._call import Answer, Call, Listener
from ._capture import Function, Usage, joined
from ._dispatcher import Dispatcher
from ._items import Kept, Needs, Read, Reader, Spool
from ._local import LocalFile
from ._pack import Parcel

# What a batch aims at. Longer spends less on each; shorter shares the last of the work better.
_BATCH_SECONDS = 0.008
_BATCH_BYTES = 512 << 10
_BATCH_ITEMS = 1 << 15
# A few quick items say little about the next, so batches grow by steps.
_GROWTH = 8
_BATCHES_PER_SLOT = 2
_HINT_AFTER_SECONDS = 5.0

_SALVAGE = Function(Parcel(b""), _wire.SALVAGE, Usage())

_log = logging.getLogger("spadger")


class _Span(NamedTuple):
    """Items that follow each other in the input. Spans never overlap, so they sort by `start`."""

    start: int
    length: int
    records: Kept
    needs: Needs
    retries: int
    # The worker at which it has failed, if any.
    avoided: str | None = None


@dataclass(slots=True)
class _Batch:
    """A span that has been sent. Its records are in memory."""

    span: _Span
    # What its journal is known by. One item needs none.
    token: bytes | None
    # How it ended, if its journal is being asked for.
    killed: Answer | None = None


class _Done(NamedTuple):
    """Some results, or else the exception of so many items."""

    length: int
    results: Kept | LocalFile = b""
    error: BaseException | None = None


def start_map(
    dispatcher: Dispatcher,
    function: Callable[..., Any],
    iterables: tuple[Iterable[Any], ...],
    deadline: float | None,
    chunksize: int | None,
    buffersize: int | None,
    has_batches: bool,
) -> tuple[Map, Iterator[Any]]:
    is_star = len(iterables) != 1
    items = zip(*iterables, strict=False) if is_star else iter(iterables[0])
    chunk = chunksize or 1
    if chunk > 1:
        function = functools.partial(_unpack.call_each, function, is_star)
        items, is_star = iter(functools.partial(_take_chunk, items, chunk), []), False
    work = Map(dispatcher, items, buffersize, _BATCH_ITEMS if has_batches else 1)
    work.start(function, is_star)
    return work, work.results(deadline, is_chunked=chunk > 1)


def _take_chunk(items: Iterator[Any], size: int) -> list[Any]:
    return list(itertools.islice(items, size))


class Map:
    def __init__(
        self, dispatcher: Dispatcher, items: Iterator[Any], buffersize: int | None, largest: int
    ) -> None:
        self._dispatcher = dispatcher
        self._buffersize = buffersize
        self._largest = largest
        # Only the thread that starts the map, and then the one that takes its results, reads.
        self._reader = Reader(items, dispatcher.capturer)
        self._hint_at = None if buffersize else time.monotonic() + _HINT_AFTER_SECONDS

        self._ended: deque[Future[Answer]] = deque()
        self._news = threading.Event()
        self._is_cancelled = False

        # This guards the rest.
        self._lock = threading.RLock()
        self._is_advancing = False
        self._is_open = False
        self._is_all_read = False
        # Why no more items can be sent, if they cannot.
        self._failure: BaseException | None = None
        self._size = 1
        self._read = 0
        self._taken = 0
        self._spool = Spool()
        self._unsent: list[_Span] = []
        self._flying: dict[Future[Answer], _Batch] = {}
        self._done: dict[int, _Done] = {}

    def start(self, function: Callable[..., Any], is_star: bool) -> None:
        """Reads the input, or as much as `buffersize` allows. Calls begin meanwhile."""
        self._dispatcher.open_map(weakref.WeakMethod(self._poll))
        self._is_open = True
        try:
            named = self._dispatcher.capturer.for_map(function)
            self._function = Function(named.parcel, named.flags | _wire.STAR * is_star, named.usage)
        except Exception as error:
            self._failure = error
        try:
            self._read_input()
        except BaseException as error:
            # As under the standard pool, the calls before an error in the input are still made.
            self._end_input()
            if not isinstance(error, Exception):
                self._cancel(stops_calls=True)
            raise

    def results(self, deadline: float | None, *, is_chunked: bool) -> Iterator[Any]:
        """The results in order. To stop taking them cancels the rest."""
        is_interrupted = False
        try:
            while (done := self._take(deadline)) is not None:
                if isinstance(done, BaseException):
                    raise done
                results, error = _load(done)
                del done
                if is_chunked:
                    results = list(itertools.chain.from_iterable(results))
                # Each is let go of as it is given.
                results.reverse()
                while results:
                    yield results.pop()
                if error is not None:
                    raise error
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            # This may be a finalizer, in a thread that holds any lock.
            self._is_cancelled = True
            self._dispatcher.post(functools.partial(self._cancel, stops_calls=is_interrupted))

    def stop(self) -> None:
        """Sends no more. After the results of what has begun, its reader gets `CancelledError`."""
        with self._lock:
            self._failure = self._failure or CancelledError()
        self._advance()

    def __del__(self) -> None:
        self._close()

    def _read_input(self) -> None:
        while not self._reader.is_over():
            room = _BATCH_ITEMS
            if self._buffersize is not None:
                room = min(room, self._taken + self._buffersize - self._read)
            if room <= 0:
                return
            try:
                self._reader.read(room)
            finally:
                self._add(self._reader.take)
        self._end_input()

    def _poll(self) -> bool:
        """Sends what has been read while the input waits. Returns whether more may come."""
        if self._reader.is_over():
            return False
        self._add(self._reader.take_meanwhile)
        if self._hint_at is not None and time.monotonic() > self._hint_at:
            self._hint_at = None
            _log.warning(
                "spadger: map reads all of its input before it returns, and has been at that "
                "for %.0f s; if the input is endless, give buffersize",
                _HINT_AFTER_SECONDS,
            )
        return True

    def _add(self, take: Callable[[], list[Read]]) -> None:
        with self._lock:
            for length, records, needs, error in take():
                if error is None:
                    self._put_back(
                        _Span(self._read, length, records, needs, self._dispatcher.retries)
                    )
                else:
                    self._done[self._read] = _Done(1, error=error)
                self._read += length
        self._advance()

    def _end_input(self) -> None:
        self._reader.stop()
        self._is_all_read = True
        self._advance()

    def _cancel(self, *, stops_calls: bool) -> None:
        self._is_cancelled = True
        with self._lock:
            self._unsent.clear()
            self._done.clear()
            flying = list(self._flying)
            for future in flying:
                future.cancel()
            if stops_calls:
                self._dispatcher.stop(flying)
            self._close()

    def _take(self, deadline: float | None) -> bytes | LocalFile | BaseException | None:
        while True:
            self._news.clear()
            self._read_input()
            with self._lock:
                if done := self._done.pop(self._taken, None):
                    self._taken += done.length
                    if isinstance(done.results, LocalFile):
                        return done.results
                    return self._spool.take(done.results) if done.error is None else done.error
                if not self._is_open:
                    return None
            if not self._news.wait(None if deadline is None else deadline - time.monotonic()):
                raise TimeoutError

    def _on_done(self, future: Future[Answer]) -> None:
        self._ended.append(future)
        self._advance()
        self._news.set()

    def _on_slow(self, future: Future[Answer], count: int, results: bytes) -> None:
        """The batch has `count` results, and will end with the item after them."""
        with self._lock:
            batch = self._flying[future]
            rest = self._finish(batch.span, count, results)
            batch.span, unbegun = _split(rest, 1)
            self._put_back(unbegun)
            self._size = max(1, min(self._size, count) // _GROWTH)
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
            if self._is_all_read and not self._unsent and not self._flying:
                self._close()

    def _feed(self) -> None:
        most = _BATCHES_PER_SLOT * self._dispatcher.slots + 1
        while True:
            while self._ended:
                self._conclude(self._ended.popleft())
            if not self._unsent or (len(self._flying) >= most and self._failure is None):
                return
            span = heapq.heappop(self._unsent)
            span = span._replace(records=self._spool.take(span.records))
            if self._failure is not None:
                self._done[span.start] = _Done(span.length, error=self._failure)
                continue
            span, rest = _split(span, self._size)
            self._put_back(rest, is_next=True)
            self._send(_Batch(span, os.urandom(8) if span.length > 1 else None))

    def _send(self, batch: _Batch) -> None:
        span, (update, blobs, futures) = batch.span, batch.span.needs
        if batch.killed:
            arguments = Parcel(pickle.dumps((batch.token, b"")))
            call = Call(_SALVAGE, arguments, 0, avoided=batch.killed.worker)
        else:
            arguments = Parcel(pickle.dumps((batch.token, span.records)), blobs, futures)
            call = Call(self._function, joined(update, arguments), 0, avoided=span.avoided)
            call.listener = Listener(functools.partial(self._on_slow, call.future))
        self._flying[call.future] = batch
        try:
            self._dispatcher.submit(call, is_of_map=True)
        except RuntimeError as error:
            self._failure = error
            call.future.set_exception(error)
        call.future.add_done_callback(self._on_done)

    def _conclude(self, future: Future[Answer]) -> None:
        batch = self._flying.pop(future)
        span = batch.span
        try:
            answer = future.result()
        except BaseException as error:
            # It was cancelled, or is one item whose future has failed.
            self._done[span.start] = _Done(span.length, error=error)
            return

        if answer.is_killed and answer.worker and span.length > 1 and not batch.killed:
            self._send(_Batch(span, batch.token, answer))
            return
        # Without word from its process, any of its items may have run.
        failed = 1 if answer.is_answered else span.length
        if batch.killed:
            failed = 1 if answer.error is None else span.length
            answer = batch.killed._replace(results=answer.results, result=answer.result)
        elif answer.is_answered:
            self._resize(span, answer)
        rest = self._finish(span, answer.results, answer.result)
        if answer.file:
            if not self._is_cancelled:
                self._done[rest.start] = _Done(1, answer.file)
            rest = _split(rest, 1)[1]
        if answer.error is not None and rest.length:
            lost, rest = _split(rest, failed)
            if lost.retries > 0:
                self._put_back(lost._replace(retries=lost.retries - 1, avoided=answer.worker))
            else:
                self._done[lost.start] = _Done(lost.length, error=answer.error)
            if isinstance(answer.error, BrokenExecutor):
                self._failure = answer.error
        self._put_back(rest._replace(avoided=None))

    def _resize(self, span: _Span, answer: Answer) -> None:
        count = max(answer.results, 1)
        by_time = _BATCH_SECONDS * count / max(answer.seconds, 1e-6)
        by_bytes = _BATCH_BYTES / max(len(span.records) / span.length, len(answer.result) / count)
        by_step = max(self._size, _GROWTH * count)
        # A large result ends its batch.
        self._size = (
            1 if answer.file else max(1, int(min(by_time, by_bytes, by_step, self._largest)))
        )

    def _finish(self, span: _Span, count: int, results: bytes) -> _Span:
        """Keeps the results of a span's first items, and returns the rest of it."""
        if count and not self._is_cancelled:
            self._done[span.start] = _Done(count, self._spool.keep(results))
        return _split(span, count)[1]

    def _put_back(self, span: _Span, *, is_next: bool = False) -> None:
        if span.length and not self._is_cancelled:
            assert isinstance(span.records, bytes), "it has been taken out of the spool"
            heapq.heappush(
                self._unsent, span._replace(records=self._spool.keep(span.records, is_next))
            )

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._dispatcher.close_map()
            self._news.set()


def _load(results: bytes | LocalFile) -> tuple[list[Any], BaseException | None]:
    """The results, as far as any that cannot be loaded, and then the exception of that."""
    if isinstance(results, LocalFile):
        return [_results.load_stowed(results.view())], None
    return _native.load_records(results, _results.loads)


def _split(span: _Span, count: int) -> tuple[_Span, _Span]:
    """Its first `count` items, and the rest."""
    assert isinstance(span.records, bytes), "it has been taken out of the spool"
    if count >= span.length:
        return span, span._replace(start=span.start + span.length, length=0, records=b"")
    first, rest = _native.split_records(span.records, count)
    later = span._replace(start=span.start + count, length=span.length - count, records=rest)
    return span._replace(length=count, records=first), later
