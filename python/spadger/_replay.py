"""Running the top level of the caller's script in a worker's process.

It has run once already, so what it prints is dropped, and a statement is skipped if it would overwrite
or remove a file, or start a pool or a program for its effect. One that fails is skipped too, as when
its file is on another host: calls then bring the globals that it would have made.
"""

from __future__ import annotations

import atexit
import marshal
import os
import stat
import sys

from . import _main

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DESTROYS = {"os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.move", "shutil.rmtree"}
_STARTS = {"os.posix_spawn", "os.system", "subprocess.Popen"}
_FORKS = {"os.exec", "os.fork", "os.forkpty"}

is_running = False
# While a statement other than an import runs: whether it is a bare call.
_is_bare_call: bool | None = None


class Skipped(BaseException):
    """Ends a statement. The script's own handlers of exceptions are not meant for this."""


def run(statements: list[tuple[bytes, bool, str | None]]) -> None:
    global is_running, _is_bare_call
    sys.addaudithook(_audit)
    saved = [os.dup(descriptor) for descriptor in (1, 2)]
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    is_running, register = True, atexit.register
    atexit.register = _unless_from_main(register)
    try:
        for code, is_import, called in statements:
            _is_bare_call = None if is_import else called is not None
            try:
                exec(marshal.loads(code), _main.namespace())  # noqa: S102
            except (Skipped, SystemExit, ImportError, NameError, FileExistsError):
                pass
            except Exception as error:
                # It may have been a setting, which no global would bring.
                if called is not None and not _is_standard(_main.namespace().get(called, print)):
                    error.add_note(
                        "Workers run the script up to its main guard, and this failed there. "
                        "If they do not need it, move it below the guard."
                    )
                    raise
    finally:
        is_running, _is_bare_call, atexit.register = False, None, register
        for stream, descriptor, copy in zip((sys.stdout, sys.stderr), (1, 2), saved, strict=True):
            stream.flush()
            os.dup2(copy, descriptor)
            os.close(copy)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if _is_bare_call is None:
        return
    destroys = event in _DESTROYS or (event == "open" and args[2] & os.O_TRUNC)
    if (
        (destroys and any(map(_is_kept, args[: 2 if event == "os.rename" else 1])))
        or (event in _STARTS and _is_bare_call)
        or event in _FORKS
    ) and not _is_importing():
        raise Skipped


def _is_kept(path: Any) -> bool:
    """Whether it is a file or a folder, and not a temporary one."""
    try:
        found = os.stat(path)
    except (OSError, TypeError, ValueError):
        return False
    is_stored = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
    return is_stored and not _comes_from("tempfile")


def _is_importing() -> bool:
    return _comes_from("importlib._bootstrap")


def _comes_from(module: str) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return frame is not None


def _unless_from_main(register: Any) -> Any:
    """What the script has left for its own end is not for each worker's."""

    def instead(function: Callable[..., object], *args: object, **kwargs: object) -> object:
        is_scripts = sys._getframe(1).f_globals is _main.namespace()
        return function if is_scripts and is_running else register(function, *args, **kwargs)

    return instead


def _is_standard(value: object) -> bool:
    module = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    return str(module).partition(".")[0] in sys.stdlib_module_names
