"""Taking the log records of calls from their processes to the caller's handlers.

A process's handlers are *inherited* if it has them before its initializer runs. They stand for the
caller's, so a record that would reach one is sent instead. Any other handler is the process's own.
"""

from __future__ import annotations

import logging
import os
import pickle
import threading

from . import _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


def forward(note: Callable[[bytes], bool]) -> None:
    """Has this process's records sent from now on, while it has a call."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    inherited = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    process, lock, call_handlers = os.getpid(), threading.RLock(), logging.Logger.callHandlers

    def send(start: logging.Logger, record: logging.LogRecord, has_handlers: bool) -> bool:
        try:
            data = pickle.dumps((start.name, has_handlers, _fields_of(record)))
        except Exception:
            # The handlers here say what is wrong with it, as they do for any record.
            return False
        *first, last = [
            data[at : at + _wire.NOTE_BYTES] for at in range(0, len(data), _wire.NOTE_BYTES)
        ]
        notes = [*(bytes([_wire.LOG_START]) + it for it in first), bytes([_wire.LOG]) + last]
        with lock:
            return all(map(note, notes))

    def call_or_send(self: logging.Logger, record: logging.LogRecord) -> None:
        chain = list(_chain_from(self))
        handlers = [handler for logger in chain for handler in logger.handlers]
        own = [it for it in handlers if it not in inherited and type(it) is not logging.NullHandler]
        # A library's handler that is this process's own may well be the caller's too.
        start = next((it for it in chain if not own or inherited & set(it.handlers)), None)
        if start is None or os.getpid() != process or not send(start, record, bool(handlers)):
            call_handlers(self, record)
            return
        for handler in own:
            if record.levelno >= handler.level:
                handler.handle(record)

    logging.Logger.callHandlers = call_or_send  # type: ignore[method-assign]


def handle(data: bytes, loads: Callable[[bytes], object]) -> None:
    """Gives the caller's handlers a record that a process has sent."""
    name, has_handlers, (fields, objects) = pickle.loads(data)
    for field, (pickled, shown) in objects.items():
        try:
            fields[field] = loads(pickled)
        except Exception:
            fields[field] = shown
    logger = logging.getLogger(name)
    # Python's last resort is only for a record that has met no handler at all.
    if logger.hasHandlers() or not has_handlers:
        logger.callHandlers(logging.makeLogRecord(fields))


def _chain_from(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    while logger:
        yield logger
        logger = logger.parent if logger.propagate else None


def _fields_of(record: logging.LogRecord) -> tuple[dict[str, object], dict[str, tuple[bytes, str]]]:
    """Its plain fields, and each of the others as a pickle and as text."""
    fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    objects = {}
    for name in [name for name, value in fields.items() if type(value) not in _wire.SCALARS]:
        value = fields.pop(name)
        try:
            objects[name] = (pickle.dumps(value), repr(value))
        except Exception:
            fields[name] = repr(value)
    return fields, objects
