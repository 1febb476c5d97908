"""Capturing the globals of `__main__` that a pickle needs, as the entries that `_main` takes."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from . import _main, _wire
from ._main import DATA, DEFINITION, UNSET, VALUE
from ._native import Blob
from ._pack import Packer, Parcel, pickle_call
from ._pickler import NAMED, name_in
from ._watch import Watch

_REMEMBERED = 256
# What a notebook keeps among the globals.
_NOTEBOOKS_OWN = {"In", "Out", "exit", "get_ipython", "open", "quit"}


@dataclass(slots=True)
class Entry:
    """A global, or an attribute of a class or a function that is one, as in `Config.rate`."""

    key: str
    value: object
    kind: int
    # Its pickle, unless that failed with `error`.
    parcel: Parcel | None
    error: str | None
    version: bytes
    # Whether the script's top level made it, or else the module and the name that it is imported by.
    origin: bool | tuple[str, str]
    # There is none if only pickling it again would show a change.
    watch: Watch | None


@dataclass(slots=True)
class Captured:
    """Some globals, as a pickle of a `_main.Update`."""

    parcel: Parcel
    versions: list[bytes]
    watch: Watch | None


class Globals:
    def __init__(
        self, main: dict[str, Any], packer: Packer, replayed: frozenset[str] | None
    ) -> None:
        """Workers have the `replayed` names already, if they run the script's top level."""
        self.main = main
        self._packer = packer
        self._replayed = replayed
        self._entries: dict[str, Entry] = {}
        self._captured: dict[frozenset[str], Captured] = {}

    def capture(self, names: frozenset[str], send: Callable[[Parcel], Parcel]) -> Captured:
        """These globals and all that they need, as they are now. `send` prepares a new pickle."""
        known = self._captured.get(names)
        if known and known.watch and known.watch.holds():
            return known
        watch = Watch()
        entries = self._gather(names, watch)
        versions = [part for entry in entries for part in (entry.key.encode(), entry.version)]
        is_same = known and known.versions == versions
        parcel = known.parcel if known and is_same else send(self._pickle(entries))
        for entry in entries:
            watch.extend(entry.watch or Watch())
        if len(self._captured) >= _REMEMBERED:
            self._captured.clear()
        is_watched = all(entry.watch for entry in entries)
        self._captured[names] = known = Captured(parcel, versions, watch if is_watched else None)
        return known

    def _gather(self, names: Iterable[str], watch: Watch) -> list[Entry]:
        entries: dict[str, Entry] = {}
        seen, unseen = set[str](), sorted(names)
        while unseen or (unseen := self._implied(seen, entries, watch)):
            name = unseen.pop()
            if name in seen:
                continue
            seen.add(name)
            if (value := watch.add_key(self.main, name)) is UNSET:
                continue
            found = [self._entry(name, value)]
            if found[0].kind == DEFINITION:
                parts = _attributes(value, watch)
                found += [self._entry(f"{name}.{part}", its) for part, its in parts]
            for entry in found:
                entries[entry.key] = entry
                unseen += sorted(entry.parcel.names) if entry.parcel else []
        return list(entries.values())

    def _implied(self, seen: set[str], entries: dict[str, Entry], watch: Watch) -> list[str]:
        """The globals that code can reach without naming them."""
        if not seen & {"*", "__subclasses__"}:
            return []
        watch.add_size(self.main)
        classes = tuple(it.value for it in entries.values() if isinstance(it.value, type))
        implied = []
        for name, value in list(self.main.items()):
            if name in seen or name.startswith("_") or name in _NOTEBOOKS_OWN:
                continue
            if isinstance(value, type) and any(base in classes for base in value.__mro__[:-1]):
                implied.append(name)
            elif "*" in seen and name not in (self._replayed or ()):
                is_small = Watch().add_value(value, self.main)
                is_wanted = is_small or self._replayed is None
                implied += [name] if is_wanted and self._entry(name, value).parcel else []
        return implied

    def _entry(self, key: str, value: Any) -> Entry:
        known = self._entries.get(key)
        if known and known.value is value and known.watch and known.watch.holds():
            return known
        is_replayed = key.partition(".")[0] in (self._replayed or ())
        is_defined = isinstance(value, NAMED) and name_in(self.main, value) == key
        watch = Watch()
        is_frozen = watch.add_value(value, self.main, is_defined=is_defined)
        origin: bool | tuple[str, str] = is_replayed
        if known and known.value is value:
            origin = known.origin
        elif (not is_frozen or type(value) is object) and not is_defined and "." not in key:
            origin = _find_import(key, value) or is_replayed

        # A function that workers have already keeps its own state there, and so does a method of
        # an object in another module, such as `random.random`.
        is_theirs = (
            bool(origin) and callable(value) and hasattr(value, "__name__") and "." not in key
        )
        kind = DEFINITION if is_defined or is_theirs else VALUE if is_frozen else DATA
        is_watched = is_frozen
        if isinstance(value, type) and is_defined:
            watch, is_watched = Watch(), True
            for name, part in list(vars(value).items()):
                if isinstance(part, (FunctionType, classmethod, staticmethod, property)):
                    watch.add_key(vars(value), name)
        elif is_theirs:
            watch, is_watched = Watch(), True
        elif not is_frozen:
            watch = Watch()
            is_watched = watch.add_value(value, self.main, is_defined=is_defined, is_data=True)

        parcel, error = None, None
        try:
            defining = key if is_defined or type(value) is object else None
            parcel = self._packer.pack_state(value, defining)
        except Exception as cause:
            error = f"the call needs the global `{key}`, which cannot be pickled: {cause}"
            is_watched = True
        for name in parcel.names if parcel else ():
            watch.add_key(self.main, name)
        version = _version(parcel.data) if parcel else b""
        if kind == DEFINITION and known and known.value is value and is_theirs:
            version = known.version
        entry = Entry(
            key, value, kind, parcel, error, version, origin, watch if is_watched else None
        )
        # An unchanged copy of large data is not worth its memory.
        if kind == DATA and parcel:
            entry.parcel = Parcel(b"", names=parcel.names)
        self._entries[key] = entry
        return entry

    def _pickle(self, entries: list[Entry]) -> Parcel:
        data = {it.key: it.value for it in entries if it.kind == DATA and it.parcel}
        parcels = [it.parcel for it in entries if it.parcel]
        parcels.append(self._packer.pack_state(data, None))
        versions = {entry.key: entry.version for entry in entries}
        fields = [
            (
                entry.key,
                # An attribute is set again whenever its class is.
                (versions[entry.key.partition(".")[0]], entry.version),
                entry.kind,
                entry.parcel.data if entry.parcel else b"",
                entry.origin,
                entry.error,
            )
            for entry in entries
        ]
        blobs = tuple(blob for parcel in parcels for blob in parcel.blobs)
        return Parcel(pickle_call(_main.Update, fields, parcels[-1].data), blobs)


def version_of_data(value: object) -> bytes:
    """In a worker's process, the version that the caller would give an equal value."""
    try:
        return _version(Packer(_main.namespace()).pack_state(value, None).data)
    except Exception:
        return b""


def _version(pickled: bytes) -> bytes:
    return pickled if len(pickled) <= 32 else Blob([pickled]).name.encode()


def _attributes(owner: Any, watch: Watch) -> list[tuple[str, object]]:
    """Those of a class or a function that a program may have set since its definition."""
    if not isinstance(owner, (type, FunctionType)) or isinstance(owner, enum.EnumType):
        return []
    if (
        owner.__module__ != "__main__"
        or getattr(owner, "__globals__", {}).get("__name__") == "functools"
    ):
        return []
    table = vars(owner)
    watch.add_size(table)
    found = []
    for name, value in list(table.items()):
        if isinstance(value, FunctionType):
            is_set = isinstance(owner, type) and value.__globals__.get("__name__") == "__main__"
            is_set = is_set and not value.__qualname__.startswith(f"{owner.__qualname__}.")
        elif name.startswith("_"):
            is_set = type(value) in (*_wire.SCALARS, list, dict, set) and not name.endswith("_")
        else:
            is_set = not hasattr(type(value), "__get__") and not isinstance(value, type)
        if is_set and not name.startswith("__"):
            found.append((name, watch.add_key(table, name)))
    return found


def _find_import(name: str, value: object) -> tuple[str, str] | None:
    """A module that has this very object, under this name or, if its type is there, under any."""
    maker = type(getattr(value, "__self__", value) if callable(value) else value)
    for key, module in list(sys.modules.items()):
        if key in ("__main__", "__mp_main__") or type(module) is not type(sys):
            continue
        if vars(module).get(name) is value:
            return key, name
        if maker is object or key == maker.__module__:
            for other, its in list(vars(module).items()):
                if its is value and other != "_":
                    return key, other
    return None
