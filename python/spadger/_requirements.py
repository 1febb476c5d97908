"""`requirements=`: the files that a worker is sent, from which `_environment` builds."""

from __future__ import annotations

import codecs
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from . import _environment, _sending
from ._native import Blob

Given = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

# A line that names another list, and one that names an archive, with no URL.
_NESTED = re.compile(
    rb"^([ \t]*(?:-r|-c|--requirement|--constraint)[ \t=]*)([^\s:]+)(?!\S)", re.MULTILINE
)
_ARCHIVE = re.compile(rb"^[ \t]*([^\r\n#:@=]+\.(?:whl|tar\.gz))(?![^\s\[;])", re.MULTILINE)


class Requirements(NamedTuple):
    # What tells them from any others.
    digest: str
    # By their names in the setup's folder.
    files: dict[str, Blob]


def read(given: Given) -> Requirements | None:
    """Takes the lines of a file of requirements, or its path."""
    if isinstance(given, (str, os.PathLike)):
        if not os.path.isfile(given):
            raise ValueError(f"requirements takes a list, or a file, and {given!r} is neither")
        text, folder = Path(given).read_bytes(), Path(given).parent
    else:
        text, folder = b"\n".join(sorted({os.fsencode(it).strip() for it in given})), Path()
    if not text.strip():
        return None
    files: dict[str, bytes] = {}
    files[_environment.LIST] = _with_files(text, folder, files, {})
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(os.fsencode(f"{name} {len(content)} ") + content)
    return Requirements(digest.hexdigest(), {it: Blob([files[it]]) for it in files} | _pip())


def _with_files(
    text: bytes, folder: Path, files: dict[str, bytes], names: dict[Path, str]
) -> bytes:
    """Adds to `files` those that a list in `folder` names, and returns it with their new `names`."""

    def take_archive(line: re.Match[bytes]) -> bytes:
        # As pip does, it looks in the current folder.
        path = Path(os.fsdecode(line[1]))
        files[path.name] = _read(path)
        return os.fsencode(f"./{path.name}")

    def take_list(line: re.Match[bytes]) -> bytes:
        path = (folder / os.fsdecode(line[2])).resolve()
        if path not in names:
            names[path] = f"requirements-{len(names)}.txt"
            files[names[path]] = _with_files(_read(path), path.parent, files, names)
        return line[1] + names[path].encode()

    # PowerShell saves the output of `pip freeze` in UTF-16.
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16").encode()
    return _NESTED.sub(take_list, _ARCHIVE.sub(take_archive, text.removeprefix(codecs.BOM_UTF8)))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"the requirements name {path}, which cannot be read: {error}") from None


def _pip() -> dict[str, Blob]:
    """This interpreter's own installer, for workers that have none."""
    if (found := _folder_of("ensurepip")) and (wheels := sorted(found.glob("_bundled/pip-*.whl"))):
        return {_environment.PIP: Blob([wheels[-1].read_bytes()])}
    if found := _folder_of("pip"):
        return {_environment.PIP: Blob([_sending.zip_of([found], {})])}
    return {}


def _folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None
