"""Loading what a worker has pickled, without harm to the caller's own classes.

A class of `__main__` travels by value, and cloudpickle knows it again when it comes back. But it
then overwrites the class with the copy, whose methods have copies of the globals.
"""

from __future__ import annotations

import io
import pickle
import weakref
from collections.abc import Callable
from typing import Any

from . import _stowed, _wire

# The classes that this process has sent by value.
sent_classes: weakref.WeakSet[type] = weakref.WeakSet()


def loads(pickled: bytes) -> Any:
    if _wire.CLASS_SETTER_BYTES not in pickled:
        return pickle.loads(pickled)
    return _Unpickler(io.BytesIO(pickled)).load()


def load_stowed(view: memoryview) -> Any:
    pickled, buffers, has_classes = _stowed.unstow(view)
    if not has_classes:
        return pickle.loads(pickled, buffers=buffers)
    return _Unpickler(io.BytesIO(pickled), buffers=buffers).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found: Callable[[type, object], object] = super().find_class(module, name)
        if name != _wire.CLASS_SETTER or not module.startswith("cloudpickle"):
            return found
        return lambda kind, state: kind in sent_classes or found(kind, state)
