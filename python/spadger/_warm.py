"""Keeping the executor that was used last, for joblib's next loop or Dask's next graph."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

from ._executor import Executor


class Warm:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executor: Executor | None = None
        self._origin: list[object] = []

    def get(self, settings: object, start: Callable[[], Executor]) -> Executor:
        """The last executor, if it works and would be started in the same way now."""
        origin = [settings, os.getenv("SPADGER_CONNECT"), os.getcwd(), list(sys.path)]
        with self._lock:
            if self._executor is None or self._executor._is_broken or not self._is_from(origin):
                self._executor, self._origin = start(), origin
            return self._executor

    def _is_from(self, origin: list[object]) -> bool:
        try:
            return self._origin == origin
        except ValueError:
            # Arrays among `initargs` have no one truth value.
            return False
