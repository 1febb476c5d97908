"""How an executor ends: when it is shut down, when it is dropped, and when the interpreter exits."""

from __future__ import annotations

import atexit
import os
import sys
import weakref

from ._dispatcher import Dispatcher
from ._map import Map

# A dispatcher's own thread keeps it here while it has work, even if its executor has been dropped.
_open: weakref.WeakKeyDictionary[Dispatcher, weakref.WeakSet[Map]] = weakref.WeakKeyDictionary()
is_exiting = False


def register(executor: object, dispatcher: Dispatcher) -> None:
    _open[dispatcher] = weakref.WeakSet()
    weakref.finalize(executor, _close, weakref.ref(dispatcher)).atexit = False


def _close(reference: weakref.ref[Dispatcher]) -> None:
    if dispatcher := reference():
        dispatcher.post(dispatcher.close)


def register_map(dispatcher: Dispatcher, work: Map) -> None:
    _open[dispatcher].add(work)


def shutdown(dispatcher: Dispatcher, *, wait: bool, cancel_futures: bool = False) -> None:
    if dispatcher not in _open:
        return
    try:
        for work in list(_open[dispatcher]) if cancel_futures else ():
            work.stop()
        dispatcher.close(cancel_futures=cancel_futures)
        if wait:
            dispatcher.wait()
    except KeyboardInterrupt:
        dispatcher.abort()
        raise


def _after_fork() -> None:
    for dispatcher in _open:
        dispatcher.disown()
    _open.clear()


os.register_at_fork(after_in_child=_after_fork)


@atexit.register
def _at_exit() -> None:
    global is_exiting
    # At a prompt, the latest exception is not what has ended the program.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    try:
        if not isinstance(error, KeyboardInterrupt):
            for dispatcher in list(_open):
                shutdown(dispatcher, wait=True)
    finally:
        is_exiting = True
        for dispatcher in list(_open):
            dispatcher.abort()
