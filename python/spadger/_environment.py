"""Installing an executor's requirements on a worker, once, and putting them on a process's path."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import site
import sys
import time

# Files of the setup's folder: the requirements, the caller's pip, and the log of an install that failed.
LIST = "requirements.txt"
PIP = "pip.zip"
_FAILURE = "requirements.log"

_UNFINISHED = ".new"
_DAY_SECONDS = 24 * 3600
_KEPT_FOR_DAYS = 90
_LOG_CHARACTERS = 20_000


class InstallError(Exception):
    """The requirements could not be installed. Its message has the installer's log."""


def enter(digest: str, setup_folder: str, worker: str) -> None:
    """Puts the requirements ahead of the interpreter's own packages."""
    # Hosts that share a disk may differ in these.
    system = [sys.implementation.cache_tag, sys.abiflags, os.uname().machine, _libc()]
    name = hashlib.sha256(repr([digest, system]).encode()).hexdigest()[:24]
    roots = _roots()
    built = [path for root in roots if os.path.isdir(path := os.path.join(root, name))]
    folder = built[0] if built else _build(_writable(roots), name, setup_folder, worker)
    if os.access(folder, os.W_OK):
        os.utime(folder)

    own = list(sys.path)
    site.addsitedir(folder)
    # The first is the folder of the caller's own modules.
    sys.path[:] = [own[0], *(it for it in sys.path if it not in own), *own[1:]]
    os.environ["PATH"] = os.pathsep.join([os.path.join(folder, "bin"), *os.get_exec_path()])


def _libc() -> str | None:
    return os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else None


def _roots() -> list[str]:
    """Where environments may be kept, the best first."""
    if "SPADGER_CONFINED" in os.environ:
        # No other tenant can read this one, or change it.
        return [os.path.join(os.environ["TMPDIR"], "environments")]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    spare = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"spadger-cache-{os.geteuid()}")
    roots = [os.path.join(cache, "spadger")]
    if not os.path.lexists(spare) or os.lstat(spare).st_uid == os.geteuid():
        roots.append(spare)
    return [os.path.join(root, "environments") for root in roots]


def _writable(roots: list[str]) -> str:
    for root in roots:
        try:
            os.makedirs(os.path.dirname(root), 0o700, exist_ok=True)
            os.makedirs(root, 0o700, exist_ok=True)
        except OSError:
            continue
        if os.access(root, os.W_OK):
            return root
    raise InstallError(f"{' and '.join(roots)} cannot be written: set XDG_CACHE_HOME there")


def _build(root: str, name: str, setup_folder: str, worker: str) -> str:
    """Other processes wait meanwhile, and then find the environment or the log."""
    folder, failure = os.path.join(root, name), os.path.join(setup_folder, _FAILURE)
    with open(f"{folder}.lock", "w") as lock:
        # On a file system without locks, each process installs, and the first to finish counts.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.isdir(folder) and not os.path.exists(failure):
            _remove_unused(root)
            if log := _install(folder, setup_folder):
                with open(failure, "w") as file:
                    file.write(log)
    if not os.path.isdir(folder):
        with open(failure) as file:
            raise InstallError(
                f"the requirements could not be installed on {worker}:\n{file.read()}"
            )
    return folder


def _install(folder: str, setup_folder: str) -> str | None:
    """Returns the log if it fails. The folder appears only once it is whole."""
    import importlib.util
    import shutil
    import subprocess
    import tempfile

    if uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable, "--compile-bytecode"]
    else:
        pip = ["-m", "pip"] if importlib.util.find_spec("pip") else [f"{PIP}/pip"]
        command = [sys.executable, *pip, "install", "--disable-pip-version-check", "--no-input"]
    unfinished = tempfile.mkdtemp(_UNFINISHED, dir=os.path.dirname(folder))
    command += ["--target", unfinished, "--requirement", LIST]
    ended = subprocess.run(
        command,
        cwd=setup_folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if ended.returncode == 0:
        with contextlib.suppress(OSError):
            os.rename(unfinished, folder)
    shutil.rmtree(unfinished, ignore_errors=True)
    if os.path.isdir(folder):
        return None
    log = ended.stdout.decode(errors="replace")[-_LOG_CHARACTERS:]
    return f"{log.rstrip()}\n{command[0]} has exited with status {ended.returncode}"


def _remove_unused(root: str) -> None:
    import shutil

    for entry in os.scandir(root):
        days = 1 if entry.name.endswith(_UNFINISHED) else _KEPT_FOR_DAYS
        # Another process may be removing it too.
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < time.time() - days * _DAY_SECONDS:
                # A half-removed environment must not pass for a whole one.
                unused = f"{entry.path}.old"
                os.rename(entry.path, unused)
                shutil.rmtree(unused) if os.path.isdir(unused) else os.remove(unused)
