"""A drop-in `concurrent.futures.Executor` that scales from a laptop to a fleet.

with spadger.Executor() as pool:
    squares = list(pool.map(lambda x: x * x, range(1_000_000)))
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._errors import CallError
    from ._executor import Executor
    from ._future import Future
    from ._pack import Shared
else:
    # Workers' processes and the `spadger` command import this package too, and start sooner
    # without these.
    _HOMES = {
        "CallError": "._errors",
        "Executor": "._executor",
        "Future": "._future",
        "Shared": "._pack",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = ["CallError", "Executor", "Future", "Shared"]
