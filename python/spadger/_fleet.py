"""What an executor knows of its fleet's workers."""

from __future__ import annotations

from . import _launch
from ._native import Connection


class Workers:
    """The workers that the fleet had when this was made."""

    def __init__(self, connection: Connection) -> None:
        self.names: set[str] = set()
        # How many of the executor's calls they can run at once, with those that the fleet would add.
        self.slots = connection.promised_slots()
        self._versions: set[str] = set()
        for name, handlers, slots in connection.workers():
            self.names.add(name)
            self._versions.update(
                handler.removeprefix(_launch.HANDLER_PREFIX)
                for handler in handlers
                if handler.startswith(_launch.HANDLER_PREFIX)
            )
            self.slots += slots

    def lack_of_python(self) -> str | None:
        """Why none can take a call from this interpreter, if none can."""
        if not self.names:
            return "the fleet has no workers"
        if not self._versions:
            return "no worker takes Python calls: start the workers with --python"
        if _launch.VERSION not in self._versions:
            theirs = " and ".join(sorted(self._versions))
            return f"this is Python {_launch.VERSION}, and the workers have only Python {theirs}"
        return None
