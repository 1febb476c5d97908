"""The one `__main__` of a worker's process, and how calls keep it up to date.

Pickles name the functions and classes of `__main__`, as they do under the standard pool. With each
come *entries*: the globals that it needs, each with a version. The process takes only those whose
versions it has not seen, so whatever its calls have done to the others lasts.

If it has run the script's top level, it has many of them already. It then keeps its own, unless the
caller's differ, since other objects may refer to them.
"""

from __future__ import annotations

import importlib
import itertools
import pickle
import sys
from types import CellType, CodeType, FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # The fields of `_globals.Entry` that travel: key, version, kind, payload, origin and error.
    Entry = tuple[str, tuple[bytes, bytes], int, bytes, bool | tuple[str, str], str | None]

# An entry is immutable, or a function or a class, or else data that may change in place.
VALUE, DEFINITION, DATA = range(3)
UNSET = object()
# How many parts of each global are searched for one that another has too.
_MOST_SEARCHED = 1000

# How often any global has been given a new version.
generation = 0
# The updates that the pickles of the present call have made.
updates: list[Update] = []

_versions: dict[str, tuple[bytes, bytes]] = {}
# What the initializer has set or changed, which no entry replaces.
_pinned: set[str] = set()
# The versions that the top level gave the globals which calls can change through others.
_first_versions: dict[str, bytes | None] = {}
_pending: dict[str, tuple[Entry, Update]] = {}


class Update:
    """Some entries. Those that are data share one pickle, so that they can refer to each other."""

    def __init__(self, entries: list[Entry], data: bytes) -> None:
        self._entries = entries
        self._pickled_data = data
        self._data: dict[str, object] | None = None
        # The generation at which the process was last found to have all of them.
        self._checked_at = -1

    def apply(self) -> None:
        global generation
        if self._checked_at == generation:
            return
        stale = [
            entry
            for entry in self._entries
            if _versions.get(entry[0]) != entry[1] and entry[0] not in _pinned
        ]
        if not stale:
            self._checked_at = generation
            return
        generation += 1
        _pending.update({entry[0]: (entry, self) for entry in stale})
        try:
            for entry in stale:
                _settle(entry[0])
        finally:
            self._data = None
            for entry in stale:
                _pending.pop(entry[0], None)

    def data(self, key: str) -> object:
        if self._data is None:
            self._data = pickle.loads(self._pickled_data)
        return self._data[key]


def namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def after(update: Update, pickled: bytes) -> object:
    """The value in a pickle that needs these globals."""
    update.apply()
    updates.append(update)
    return pickle.loads(pickled)


def attribute(name: str) -> Any:
    """What a dotted name stands for in `__main__`."""
    first, *rest = name.split(".")
    _settle(first)
    found = getattr(sys.modules["__main__"], first)
    for part in rest:
        found = getattr(found, part)
    return found


def define(name: str, make: Callable[..., object], args: tuple[object, ...]) -> object:
    """Names a function or a class before it is filled in, since its parts may name it in turn."""
    namespace()[name] = made = make(*args)
    return made


def new_function(code: CodeType, cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, namespace(), None, None, cells)


def fill_function(
    function: FunctionType, parts: tuple[dict[str, object], list[tuple[object, ...]], object]
) -> None:
    """The last of the `parts` has modules, which loading it has imported."""
    attributes, closure, _ = parts
    for name, value in attributes.items():
        setattr(function, name, value)
    for cell, contents in zip(function.__closure__ or (), closure, strict=True):
        if contents:
            (cell.cell_contents,) = contents


def imported(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def note_entangled() -> None:
    """Notes the versions of the globals that share a part. Otherwise, a call's change to one would
    later make the other look older than the caller's."""
    holders: dict[int, str] = {}
    for name, value in list(namespace().items()):
        for part in [] if name.startswith("__") else _mutable_parts(value):
            if (other := holders.setdefault(id(part), name)) != name:
                for key in {name, other} - _first_versions.keys():
                    _first_versions[key] = _version_of(_get(key))


def _mutable_parts(value: object) -> list[object]:
    """Its lists, dicts and sets and its objects of the script's classes, nearest first."""
    parts: list[Any] = [value]
    found = []
    for part in parts:
        is_scripts = type(part).__module__ == "__main__" and hasattr(part, "__dict__")
        table = vars(part) if is_scripts else part
        if isinstance(table, (list, dict, set, tuple)):
            found += [] if type(part) is tuple else [part]
            inner = table.values() if isinstance(table, dict) else table
            parts += itertools.islice(inner, max(0, _MOST_SEARCHED - len(parts)))
    return found


def initialize(initializer: Callable[[], object]) -> None:
    """Calls an initializer, and pins the globals that it sets or changes."""
    before = {key: (_get(key), _version_of(_get(key))) for key in _versions}
    before.update({key: (value, None) for key, value in namespace().items() if key not in before})
    initializer()
    for key in {*before, *namespace()}:
        value, version = before.get(key, (UNSET, None))
        if _get(key) is not value or (version is not None and version != _version_of(value)):
            _pinned.add(key)


def _settle(key: str) -> None:
    if key not in _pending:
        return
    entry, update = _pending.pop(key)
    _, version, kind, payload, origin, error = entry
    if "." in key:
        _settle(key.rpartition(".")[0])
    own = UNSET if key in _versions else _find_own(key, origin)
    if own is not UNSET and (kind == DEFINITION or error is not None):
        _set(key, own)
    elif error is not None:
        if _get(key) is UNSET:
            raise pickle.PicklingError(error)
    elif kind != DATA:
        is_sentinel = type(own) is object and own is not UNSET
        _set(key, own if is_sentinel else pickle.loads(payload))
    elif own is not UNSET and (_first_versions.get(key) or _version_of(own)) == version[1]:
        _set(key, own)
    else:
        _set(key, _overwrite(own, update.data(key)))
    _versions[key] = version


def _find_own(key: str, origin: bool | tuple[str, str]) -> object:
    """This process's own counterpart of the caller's object, if it has one."""
    if origin and (own := _get(key)) is not UNSET:
        return own
    try:
        return imported(*origin) if isinstance(origin, tuple) else UNSET
    except (ImportError, AttributeError):
        return UNSET


def _overwrite(own: Any, new: Any) -> object:
    """Gives `own` the contents of `new` if it can, and otherwise returns `new`."""
    if type(own) is not type(new) or own is new:
        return new
    if type(own) is list:
        own[:] = new
    elif type(own) in (dict, set):
        own.clear()
        own.update(new)
    elif type(own).__basicsize__ == Update.__basicsize__ and hasattr(own, "__dict__"):
        vars(own).update(vars(new))
    else:
        return new
    return own


def _version_of(value: object) -> bytes | None:
    if isinstance(value, (type, ModuleType, FunctionType, int, float, str, type(None))):
        return None
    from ._globals import version_of_data

    return version_of_data(value)


def _get(key: str) -> object:
    name, _, part = key.partition(".")
    found = namespace().get(name, UNSET)
    return getattr(found, "__dict__", {}).get(part, UNSET) if part else found


def _set(key: str, value: object) -> None:
    name, _, part = key.partition(".")
    if not part:
        namespace()[name] = value
    elif _get(key) is not value:
        setattr(namespace()[name], part, value)
