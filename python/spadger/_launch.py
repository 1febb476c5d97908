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

# It leaves no name in `__main__`.
_BOOT = (
    "(lambda sys: (sys.path.__setitem__(slice(None), sys.argv[3:]), __import__('spadger._handler')"
    "._handler.main(int(sys.argv[1]), sys.argv[2])))(__import__('sys'))"
)


def command(slots: int, cores: int, worker: str) -> str:
    """The shell command that starts one process, with this interpreter, its options and its path."""
    threads = str(max(1, cores // slots))
    return shlex.join(["exec", sys.executable, *options(), "-c", _BOOT, threads, worker, *path()])


def options() -> list[str]:
    """This interpreter's. With -u, what C code prints is not left in a buffer if it is killed."""
    flags = ["-u", *["-O"] * sys.flags.optimize, *["-b"] * sys.flags.bytes_warning]
    flags += ["-B"] * sys.flags.dont_write_bytecode
    flags += [f"-W{option}" for option in sys.warnoptions]
    chosen = {"utf8": str(sys.flags.utf8_mode)} | sys._xoptions
    return flags + [f"-X{name}" if it is True else f"-X{name}={it}" for name, it in chosen.items()]


def path() -> list[str]:
    """`sys.path`, from any folder. An entry that is no file may be a hook's, and stays as it is."""
    return [os.path.abspath(it) if os.path.exists(it or ".") else it for it in map(str, sys.path)]


if __name__ == "__main__":
    fields = ["", HANDLER, command(int(sys.argv[1]), _native.cores(), sys.argv[2])]
    sys.stdout.flush()
    sys.stdout.buffer.write(os.fsencode("\0".join(fields)))
