"""Telling quickly that a function would pickle just as it did before."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import _wire
from ._pack import Shared

# Stands for a global or a cell that has no value.
_UNSET = object()


@dataclass(slots=True)
class Snapshot:
    """The objects that went into a function's pickle, all of which are immutable."""

    # The function's own, unless it is pickled by name. It is not kept alive itself.
    own: list[object] | None
    # Those of each function that is pickled with it.
    others: list[tuple[FunctionType, list[object]]]

    @staticmethod
    def of(function: FunctionType) -> Snapshot | None:
        """There is none if anything that the function refers to could change in place."""
        if cloudpickle.list_registry_pickle_by_value():
            return None
        if _is_pickled_by_name(function):
            return Snapshot(None, [])
        parts = {function: _parts(function)}
        unseen: list[Any] = list(parts[function])
        while unseen:
            value = unseen.pop()
            kind = type(value)
            if kind in _wire.SCALARS or kind is CodeType or kind is Shared or value is _UNSET:
                continue
            if kind is tuple or kind is frozenset:
                unseen += value
            elif _is_pickled_by_name(value):
                continue
            elif kind is not FunctionType:
                return None
            elif value not in parts:
                parts[value] = _parts(value)
                unseen += parts[value]
        return Snapshot(parts.pop(function), list(parts.items()))

    def holds(self, function: FunctionType) -> bool:
        """Whether they are all still the very same objects."""
        if self.own is not None and not _are_same(self.own, _parts(function)):
            return False
        return not self.others or all(_are_same(its, _parts(other)) for other, its in self.others)


def _are_same(first: list[object], second: list[object]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _parts(function: FunctionType) -> list[object]:
    code = function.__code__
    parts: list[object] = [code, function.__defaults__]
    for name in _names(code):
        parts.append(function.__globals__.get(name, _UNSET))
    if function.__kwdefaults__ or function.__dict__:
        for table in (function.__kwdefaults__ or {}, function.__dict__):
            parts += [*table, *table.values()]
    for cell in function.__closure__ or ():
        try:
            parts.append(cell.cell_contents)
        except ValueError:
            parts.append(_UNSET)
    return parts


@functools.lru_cache(1024)
def _names(code: CodeType) -> tuple[str, ...]:
    """The globals that it may read, with the names of any attributes."""
    inner = [name for part in code.co_consts if type(part) is CodeType for name in _names(part)]
    return tuple(sorted({*code.co_names, *inner}))


def _is_pickled_by_name(value: object) -> bool:
    if isinstance(value, ModuleType):
        return sys.modules.get(value.__name__) is value
    if not isinstance(value, (FunctionType, BuiltinFunctionType, type)):
        return False
    home = value.__module__
    return home != "__main__" and getattr(sys.modules.get(home), value.__qualname__, None) is value
