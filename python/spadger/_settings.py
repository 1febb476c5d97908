"""An executor's settings, as the extension module takes them."""

from __future__ import annotations

import datetime
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from ._native import Hosts

Module = ModuleType | str | os.PathLike[str]
# A number, or text with a unit such as "4GiB".
Amount = float | str
Supply = Amount | Sequence[int | str]


class Local(NamedTuple):
    """A fleet in this process, with one worker."""

    slots: int
    command: str
    resources: list[str]


class Remote(NamedTuple):
    """A running fleet."""

    addresses: str
    key: str | None
    name: str


class Started(NamedTuple):
    """A fleet that the executor has started on other hosts."""

    hosts: Hosts
    name: str


class Terms(NamedTuple):
    """What holds for all of an executor's calls."""

    handler: str
    retries: int
    timeout: datetime.timedelta | None
    priority: int
    slots_per_task: int
    require: dict[str, str]
    exclude: list[tuple[str, str]]
    prefer: dict[str, str]
    needs: list[str]
    # What is in the scratch folder of its processes, beside the setup: see `module_paths`.
    paths: list[tuple[str, str]]


def as_flags(amounts: Mapping[str, Amount] | Mapping[str, Supply] | None) -> list[str]:
    """Each as `--need` and `--resource` take it."""
    flags = []
    for name, value in (amounts or {}).items():
        if isinstance(value, (list, tuple, range)):
            value = f"[{','.join(map(str, value))}]"
        flags.append(f"{name}={value}")
    return flags


def module_paths(modules: Iterable[Module]) -> list[tuple[str, str]]:
    """The files and folders of `modules`, each with its name in the scratch folder."""
    if isinstance(modules, (ModuleType, str, os.PathLike)):
        raise TypeError("modules takes a list")
    paths = {os.path.abspath(path): None for module in modules for path in _paths(module)}
    return [(path, os.path.basename(path)) for path in paths]


def _paths(module: Module) -> list[str]:
    if not isinstance(module, ModuleType):
        return [os.fspath(module)]
    top = sys.modules.get(module.__name__.partition(".")[0], module)
    if hasattr(top, "__path__"):
        return list(top.__path__)
    file = getattr(top, "__file__", None)
    if file is None:
        raise ValueError(f"the module {module.__name__} has no file to send")
    return [file]
