"""What an executor's processes start from. It is captured at the first call, as `fork` would."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import site
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _inherited, _launch, _process, _script, _wire
from ._capture import Capturer
from ._local import LocalFolder
from ._native import Blob
from ._pack import Packer, Parcel
from ._pickler import reduce_registered

if TYPE_CHECKING:
    from ._requirements import Requirements

# How often any module has been reloaded.
reloads = 0


class Recipe(NamedTuple):
    """An executor's settings for its processes."""

    initializer: Callable[[], object] | None
    most_calls: int | None
    requirements: Requirements | None = None
    # Whether processes start in the caller's folder on any worker that shares it.
    has_own_hosts: bool = False
    # Whether calls share a `__main__`, and inherit its settings. Under joblib's own backend they do not.
    has_main: bool = True
    threads: int | None = None
    # Pickles values in a way of its own. It is told whether the processes are local.
    reducer: Callable[[bool, object], object] | None = None


def capture(recipe: Recipe, *, is_local: bool) -> tuple[Capturer, dict[str, Blob]]:
    """What makes the calls, and what each process reads as it starts, by its path."""
    if _ReloadCounter not in sys.meta_path:
        sys.meta_path.insert(0, _ReloadCounter)
    main = vars(sys.modules["__main__"])
    script, attributes = _script.read() if recipe.has_main else (None, [])
    reducer = functools.partial(_reduce, recipe.reducer, is_local)
    packer = Packer(main if recipe.has_main else None, reducer, is_local=is_local)
    # With no such folder, large values go through pipes.
    with contextlib.suppress(OSError):
        packer.folder = LocalFolder() if is_local else None
    capturer = Capturer(packer, script.names if script else None)

    settings: list[Parcel] = []
    for setting in _inherited.capture(attributes, is_local=is_local) if recipe.has_main else ():
        with contextlib.suppress(pickle.PicklingError, TypeError):
            settings.append(capturer.complete(packer.pack(setting)))
    initializer = (
        None if recipe.initializer is None else _pack_initializer(recipe, capturer, is_local)
    )
    setup = {
        "format": _wire.FORMAT,
        "is_local": is_local,
        "shared": packer.folder.path if packer.folder else None,
        "folder": os.getcwd() if is_local or recipe.has_own_hosts else None,
        "path": _launch.path() if is_local else _own_folders() if recipe.has_own_hosts else None,
        "requirements": recipe.requirements.digest if recipe.requirements else None,
        "variables": {} if is_local else _inherited.changed_variables(),
        "options": _launch.options(),
        "hash_seed": os.environ.get("PYTHONHASHSEED"),
        "tracker": _tracker() if is_local else None,
        "threads": recipe.threads,
        "argv": list(sys.argv),
        "authkey": _authkey() if is_local else None,
        "main": {name: main.get(name) for name in ["__package__", *["__file__"] * bool(script)]},
        "statements": script.statements if script else _process.statements,
        "settings": [parcel.data for parcel in settings],
        "initializer": initializer.data if initializer else None,
        "most_calls": recipe.most_calls,
    }
    parcels = [*settings, initializer] if initializer else settings
    blobs = {
        blob.name: blob for parcel in parcels for blob in parcel.blobs if isinstance(blob, Blob)
    }
    blobs |= recipe.requirements.files if recipe.requirements else {}
    blobs[_wire.SETUP] = Blob([pickle.dumps(setup, _wire.PICKLE_PROTOCOL)])
    return capturer, {f"{_wire.SETUP_FOLDER}/{name}": blob for name, blob in blobs.items()}


def _own_folders() -> list[str]:
    """The entries of `sys.path` that are within the current folder, but for installed packages."""
    inside = [it for it in _launch.path() if Path(it).is_relative_to(os.getcwd())]
    prefixes = (sys.prefix, sys.base_prefix, site.getuserbase())
    return [it for it in inside if not any(map(Path(it).is_relative_to, prefixes))]


def _pack_initializer(recipe: Recipe, capturer: Capturer, is_local: bool) -> Parcel:
    inheriting: Any = contextlib.nullcontext
    if is_local and "multiprocessing.reduction" in sys.modules:
        from ._primitives import inheriting
    with inheriting():
        parcel = capturer.packer.pack(recipe.initializer)
    return capturer.complete(parcel)


def _reduce(own: Callable[[bool, object], object] | None, is_local: bool, value: object) -> object:
    if own and (reduced := own(is_local, value)) is not NotImplemented:
        return reduced
    # Shared memory has the types of `ctypes`, and a manager's proxies may have any module.
    kind = type(value)
    if kind.__module__ == "partd.file" and not is_local:
        # Each host would see only its own part of the data, and say nothing.
        raise TypeError('Dask\'s "disk" shuffle needs one machine: on a fleet, choose "tasks"')
    is_special = hasattr(kind, "_b_base_") or hasattr(kind, "_callmethod")
    if not (is_special or kind.__module__.startswith(("multiprocessing", "socket", "torch"))):
        return reduce_registered(value)
    from . import _primitives

    return _primitives.reduce(value, is_local=is_local)


def _authkey() -> bytes:
    """What a `Manager` knows this program's processes by."""
    from multiprocessing import current_process

    return bytes(current_process().authkey)


def _tracker() -> str | None:
    """The pipe to the process that removes this program's shared memory, if that is running."""
    module = sys.modules.get("multiprocessing.resource_tracker")
    descriptor = module and module._resource_tracker._fd
    return None if descriptor is None else f"/proc/{os.getpid()}/fd/{descriptor}"


class _ReloadCounter:
    """A finder that finds nothing. Only `importlib.reload` gives it a `target`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None, /) -> None:
        global reloads
        reloads += target is not None
