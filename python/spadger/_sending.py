"""This package, as it is sent to a host that has only an interpreter.

`spadger up -S --python` runs this module, and reads what `pack` gives from its output.
"""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import cloudpickle

from . import _launch

# It makes the unpacked folder a program.
_MAIN = "import sys\nfrom spadger._command import main\nsys.exit(main())\n"


def pack() -> bytes:
    """This interpreter's path, its version and a zip file, each after a NUL."""
    folders = [Path(__file__).parent, Path(cloudpickle.__file__).parent]
    archive = zip_of(folders, {"__main__.py": _MAIN})
    return b"\0".join([b"", os.fsencode(sys.executable), _launch.VERSION.encode(), archive])


def zip_of(folders: list[Path], texts: Mapping[str, str]) -> bytes:
    """The same files give the same bytes, whenever they were written."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text)
        for folder in folders:
            for path in sorted(folder.rglob("*")):
                name = str(path.relative_to(folder.parent))
                if path.is_file() and "__pycache__" not in name:
                    archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return buffer.getvalue()


if __name__ == "__main__":
    sys.stdout.flush()
    sys.stdout.buffer.write(pack())
