"""Telling quickly that a value would pickle just as it did before."""

from __future__ import annotations

import copyreg
import functools
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

import cloudpickle

from . import _native, _wire
from ._main import UNSET
from ._pack import Shared
from ._pickler import NAMED, contents_of, is_importable, name_in, names_in

# Whatever pickles as no more than what it is now.
_IMMUTABLE = {*_wire.SCALARS, object, range, type(...), CodeType, MethodDescriptorType, Shared}


class _Plain:
    pass


class Watch:
    """Places, each with the object that it had. It holds while they all still have those."""

    __slots__ = ("_contents", "_places", "_sizes")

    def __init__(self) -> None:
        self._places: list[tuple[Callable[[str, object], object], str, object]] = []
        self._sizes: list[tuple[Any, int]] = []
        self._contents: list[tuple[object, tuple[object, ...]]] = []

    def holds(self) -> bool:
        for get, name, value in self._places:
            if get(name, UNSET) is not value:
                return False
        if self._contents and not _native.have_same_parts(self._contents):
            return False
        return not self._sizes or all(len(table) == size for table, size in self._sizes)

    def extend(self, other: Watch) -> None:
        self._places += other._places
        self._sizes += other._sizes
        self._contents += other._contents

    def add_key(self, table: Any, name: str) -> Any:
        """Watches one key of a mapping, and returns its value."""
        value = table.get(name, UNSET)
        self._places.append((table.get, name, value))
        return value

    def add_size(self, table: Any) -> None:
        self._sizes.append((table, len(table)))

    def add_table(self, table: Any) -> list[object]:
        self.add_size(table)
        return [self.add_key(table, name) for name in list(table)]

    def add_value(
        self,
        value: object,
        main: dict[str, Any] | None,
        *,
        is_defined: bool = False,
        is_data: bool = False,
    ) -> bool:
        """Watches all that goes into its pickle. It is false if any of that can change in place.

        With `is_defined`, the value itself does not travel by name. With `is_data`, it also watches
        the contents of lists, dicts, sets and plain objects.
        """
        if cloudpickle.list_registry_pickle_by_value():
            return False
        unseen: list[Any] = [value]
        seen = set()
        while unseen:
            part = unseen.pop()
            kind = type(part)
            if kind in _IMMUTABLE or id(part) in seen:
                continue
            seen.add(id(part))
            is_named = isinstance(part, (*NAMED, ModuleType))
            if kind is tuple or kind is frozenset:
                unseen += part
            elif kind is functools.partial:
                unseen += [part.func, part.args, *self.add_table(part.keywords)]
            elif kind is BuiltinFunctionType:
                unseen.append(part.__self__)
            elif is_named and (
                is_importable(part)
                or (main and name_in(main, part) and not (is_defined and part is value))
            ):
                continue
            elif kind is FunctionType:
                unseen += self._add_function(part)
                # Those of `__main__` travel apart.
                if part.__globals__ is not main:
                    read = names_in(part.__code__)[0]
                    unseen += [self.add_key(part.__globals__, name) for name in read]
            elif is_data and kind in (list, dict, set):
                parts = (*part, *part.values()) if kind is dict else tuple(part)
                self._contents.append((part, parts))
                unseen += () if _IMMUTABLE.issuperset(map(type, parts)) else parts
            elif is_data and _is_only_attributes(kind):
                unseen += [self._add_attribute(part, name) for name in ("__class__", "__dict__")]
            else:
                return False
        return True

    def _add_attribute(self, owner: object, name: str) -> object:
        value = getattr(owner, name)
        self._places.append((functools.partial(getattr, owner), name, value))
        return value

    def _add_function(self, function: FunctionType) -> list[object]:
        parts = [self._add_attribute(function, name) for name in ("__code__", "__defaults__")]
        for cell in function.__closure__ or ():
            parts.append(_get_contents(cell, "", UNSET))
            self._places.append((functools.partial(_get_contents, cell), "", parts[-1]))
        for table in (function.__kwdefaults__, function.__dict__):
            parts += self.add_table(table) if table is not None else []
        return parts


def _is_only_attributes(kind: type) -> bool:
    """Whether its objects pickle as no more than their class and their `__dict__`."""
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
    return (
        (kind.__basicsize__, kind.__dictoffset__) == (_Plain.__basicsize__, _Plain.__dictoffset__)
        and all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
        and kind not in copyreg.dispatch_table
    )


def _get_contents(cell: Any, _: str, default: object) -> object:
    return (*contents_of(cell), default)[0]
