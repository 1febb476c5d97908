"""The caller's settings that its workers' processes take on, as those of `fork` would.

These are the common ones, for notebooks and scripts whose top level workers do not run.
"""

from __future__ import annotations

import os
import sys
import warnings
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    # A function, and its arguments.
    Setting = tuple[Callable[..., object], tuple[object, ...]]

# A worker has its own idea of these.
_WORKERS_OWN = ("SPADGER_", "LD_", "PYTHON")
_HOSTS_OWN = {"HOME", "PATH", "PWD", "TMPDIR"}


def capture(attributes: list[tuple[str, list[str]]], *, is_local: bool) -> Iterator[Setting]:
    """`attributes` are those that the script has assigned to, each as a global and a path."""
    yield sys.setrecursionlimit, (sys.getrecursionlimit(),)
    yield sys.set_int_max_str_digits, (sys.get_int_max_str_digits(),)
    # To load a library's category would import the library, which is worth it only for an error.
    filters = [it for it in warnings.filters if it[0] == "error" or it[2].__module__ == "builtins"]
    for rule in reversed(filters):
        yield _add_filter, (rule,)
    if (decimal := sys.modules.get("decimal")) and hasattr(decimal, "getcontext"):
        context = decimal.getcontext().copy()
        context.clear_flags()
        if repr(context) != repr(decimal.Context()):
            yield decimal.setcontext, (context,)
    usual = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
    if (numpy := sys.modules.get("numpy")) and hasattr(numpy, "geterr") and numpy.geterr() != usual:
        yield _set_numpy_errors, (numpy.geterr(),)
    yield from _logging(is_local)
    for name, (*path, last) in attributes:
        owner: Any = vars(sys.modules["__main__"]).get(name)
        for part in path:
            owner = getattr(owner, part, None)
        is_imported = isinstance(owner, ModuleType) or (
            isinstance(owner, type) and owner.__module__ != "__main__"
        )
        if is_imported and owner is not sys and hasattr(owner, last):
            yield setattr, (owner, last, getattr(owner, last))


def changed_variables() -> dict[str, str]:
    """The variables that this program has set since it started."""
    with open("/proc/self/environ", "rb") as file:
        at_start = set(file.read().split(b"\0"))
    return {
        name: value
        for name, value in os.environ.items()
        if os.fsencode(f"{name}={value}") not in at_start
        and not (name.startswith(_WORKERS_OWN) or name in _HOSTS_OWN)
    }


def _logging(is_local: bool) -> Iterator[Setting]:
    import logging

    root, handlers = logging.getLogger(), []
    for handler in root.handlers:
        stream = getattr(handler, "stream", None)
        if type(handler) is logging.FileHandler and is_local:
            handlers.append((handler.baseFilename, handler.level, handler.formatter))
        elif type(handler) is logging.StreamHandler and stream in (sys.stdout, sys.stderr):
            handlers.append(
                ("1" if stream is sys.stdout else "2", handler.level, handler.formatter)
            )
    if handlers or root.level != logging.WARNING:
        yield _configure_logging, (root.level, handlers)
    loggers = list(root.manager.loggerDict.items())
    if levels := {
        name: it.level for name, it in loggers if isinstance(it, logging.Logger) and it.level
    }:
        yield _set_levels, (levels,)
    if root.manager.disable:
        yield logging.disable, (root.manager.disable,)


def _add_filter(rule: Any) -> None:
    filters: Any = warnings.filters
    others = [other for other in filters if other != rule]
    warnings.resetwarnings()
    filters += [rule, *others]


def _set_numpy_errors(settings: dict[str, Any]) -> None:
    __import__("numpy").seterr(**settings)


def _set_levels(levels: dict[str, int]) -> None:
    import logging

    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


def _configure_logging(level: int, handlers: list[tuple[str, int, Any]]) -> None:
    import logging

    root = logging.getLogger()
    root.setLevel(level)
    for place, least, formatter in [] if root.handlers else handlers:
        stream = {"1": sys.stdout, "2": sys.stderr}.get(place)
        handler = logging.StreamHandler(stream) if stream else logging.FileHandler(place)
        handler.setLevel(least)
        handler.setFormatter(formatter)
        root.addHandler(handler)
