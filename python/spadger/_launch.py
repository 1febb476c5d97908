"""What a worker calls its Python handler, and how it starts that.

`spadger worker --python` runs this module with its slots and its name, and reads both answers.
"""

import os
import shlex
import sys

from . import _native

HANDLER_PREFIX = "python-"
# Functions travel as bytecode, which only the same minor version can run.
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
HANDLER = HANDLER_PREFIX + VERSION

_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from spadger._handler import main; main(int(sys.argv[1]), sys.argv[2])"
)


def command(slots: int, cores: int, worker: str) -> str:
    """The shell command that starts one process, with this interpreter and its `sys.path`."""
    # With -u, what C code prints is not left in a buffer when the process is ended.
    flags = ["-u", *["-O"] * sys.flags.optimize]
    threads = max(1, cores // slots)
    path = [os.path.abspath(folder) for folder in sys.path]
    return shlex.join(["exec", sys.executable, *flags, "-c", _BOOT, str(threads), worker, *path])


if __name__ == "__main__":
    fields = ["", HANDLER, command(int(sys.argv[1]), _native.cores(), sys.argv[2])]
    sys.stdout.flush()
    sys.stdout.buffer.write(os.fsencode("\0".join(fields)))
