"""Values whose buffers lie beside their pickles, so that arrays are used where they are mapped."""

from __future__ import annotations

import contextlib
import os
import struct

from . import _native, _wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Piece = bytes | memoryview


class Pieces(list["Piece"]):
    """A file for a pickler. That hands over large `bytes` as they are, so they are not copied."""

    write = list.append

    def size(self) -> int:
        return sum([len(it) if type(it) is bytes else memoryview(it).nbytes for it in self])


def stow(pickled: Pieces, buffers: Sequence[memoryview], *, has_classes: bool = True) -> Pieces:
    sizes = [pickled.size(), *[buffer.nbytes for buffer in buffers]]
    head = _wire.STOWED.pack(_wire.STOWED_MARK, has_classes, len(sizes))
    pieces = Pieces([head + struct.pack(f"<{len(sizes)}Q", *sizes)])
    end = len(pieces[0])
    parts: list[Sequence[Piece]] = [pickled, *[[buffer] for buffer in buffers]]
    for size, part in zip(sizes, parts, strict=True):
        padding = bytes(-end % _wire.ALIGNMENT)
        pieces += [padding, *part]
        end += len(padding) + size
    return pieces


def unstow(view: memoryview) -> tuple[memoryview, list[memoryview], bool]:
    """Its pickle, the buffers of that, and whether it may have classes that travel by value."""
    _, has_classes, count = _wire.STOWED.unpack_from(view)
    end, parts = _wire.STOWED.size + 8 * count, []
    for size in struct.unpack_from(f"<{count}Q", view, _wire.STOWED.size):
        start = end + -end % _wire.ALIGNMENT
        end = start + size
        parts.append(view[start:end])
    return parts[0], parts[1:], has_classes


def copy_to_bytes(buffer: memoryview) -> bytes:
    return _native.copy_to_bytes(buffer)


def write(path: str, pieces: Sequence[Piece]) -> bool:
    """Returns whether it could. If not, as on a full disk, the value has to be sent instead."""
    try:
        with open(path, "xb") as file:
            file.writelines(pieces)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(path)
        return False
    return True
