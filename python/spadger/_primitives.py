"""Giving local processes the locks, queues and shared memory of `multiprocessing`.

Those are meant to be inherited. Our processes are not this one's forks, so they borrow from a server
here: it sends them descriptors, and it works the semaphores that have no name to be opened by.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Iterator
from multiprocessing import connection, context, reduction
from typing import Any

_lent: dict[int, Any] = {}
_own = threading.local()


def reduce(value: Any, *, is_local: bool) -> object:
    """What `multiprocessing` would pickle for `value`, if that is anything special."""
    kind = type(value)
    special = reduction.ForkingPickler._extra_reducers.get(kind)  # type: ignore[attr-defined]
    # PyTorch's would move any tensor to shared memory, for one process to load once.
    if special and special.__module__.startswith("torch") and not _is_shared_tensor(value):
        return NotImplemented
    is_proxy = hasattr(kind, "_callmethod") and isinstance(value._token.address, (str, bytes))
    is_lock = kind.__module__ == "multiprocessing.synchronize" and hasattr(value, "_semlock")
    if not (special or is_proxy or is_lock):
        return NotImplemented
    if not is_local:
        raise TypeError(f"a {kind.__name__} of this machine cannot be sent to a fleet's workers")
    if is_lock and context.get_spawning_popen() is not None:
        semaphore = value._semlock
        _lent[id(semaphore)] = semaphore
        return _borrow_lock, (kind, _address(), id(semaphore), semaphore.maxvalue)
    return special(value) if special else NotImplemented


def _is_shared_tensor(value: Any) -> bool:
    value = getattr(value, "_untyped_storage", value)
    return hasattr(value, "is_shared") and value.is_shared() and not value.is_cuda


@contextlib.contextmanager
def inheriting() -> Iterator[None]:
    """Meanwhile, values pickle as they do for a process that is being started."""
    context.set_spawning_popen(_Lender())  # type: ignore[arg-type]
    try:
        yield
    finally:
        context.set_spawning_popen(None)


class _Descriptor:
    def __init__(self, descriptor: int) -> None:
        self._address, self._descriptor = _address(), descriptor

    def detach(self) -> int:
        server = _server(self._address)
        server.send((self._descriptor, None, ()))
        return int(reduction.recv_handle(server))


class _Lender:
    """As much of a `Popen` as pickling uses."""

    DupFd = _Descriptor

    def duplicate_for_child(self, descriptor: int) -> int:
        return descriptor


class _Semaphore:
    """Stands for one in the caller. Each thread has a thread there, which owns what it acquires."""

    def __init__(self, address: str, key: int, maxvalue: int) -> None:
        self._address, self._key, self.maxvalue = address, key, maxvalue

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._call, method)

    def __enter__(self) -> object:
        return self._call("acquire")

    def __exit__(self, *_: object) -> None:
        self._call("release")

    def _call(self, method: str, *args: object, **kwargs: object) -> object:
        server = _server(self._address)
        server.send((self._key, method, (args, kwargs)))
        result, error = server.recv()
        if error is not None:
            raise error
        return result


def _borrow_lock(kind: Any, address: str, key: int, maxvalue: int) -> object:
    lock = kind.__new__(kind)
    lock._semlock = _Semaphore(address, key, maxvalue)
    lock._make_methods()
    return lock


def _server(address: str) -> Any:
    """This thread's connection to the caller."""
    if getattr(_own, "process", None) != os.getpid():
        authkey = multiprocessing.current_process().authkey
        _own.process, _own.server = os.getpid(), connection.Client(address, authkey=authkey)
    return _own.server


@functools.cache
def _address() -> str:
    """Starts the server."""
    listener = connection.Listener(backlog=128, authkey=multiprocessing.current_process().authkey)
    threading.Thread(target=_accept, args=[listener], name="spadger-lender", daemon=True).start()
    return str(listener.address)


def _accept(listener: connection.Listener) -> None:
    while True:
        with contextlib.suppress(EOFError, ConnectionError, multiprocessing.AuthenticationError):
            threading.Thread(target=_serve, args=[listener.accept()], daemon=True).start()


def _serve(client: Any) -> None:
    with client, contextlib.suppress(EOFError, OSError):
        while True:
            key, method, arguments = client.recv()
            if method is None:
                reduction.send_handle(client, key, 0)
                continue
            answer: tuple[object, Exception | None]
            try:
                answer = (getattr(_lent[key], method)(*arguments[0], **arguments[1]), None)
            except Exception as error:
                answer = (None, error)
            client.send(answer)
