"""Finding the top level of a script that has a main guard, for workers to run.

Under the standard pool, a call sees whatever the script has done before its guard: it is inherited by
`fork`, and done again by `spawn`. That can be anything, such as a setting of some library.
"""

from __future__ import annotations

import ast
import marshal
import os
import sys
import threading
import tokenize
from collections.abc import Iterator
from typing import Any, NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Script(NamedTuple):
    # Each is its code, whether it is an import and, if it is only a call, the name that that starts with.
    statements: list[tuple[bytes, bool, str | None]]
    # The globals that those make, and that the rest of the script does not assign to.
    names: frozenset[str]


def read() -> tuple[Script | None, list[tuple[str, list[str]]]]:
    """The statements before the guard that the script is in now, if it is in one.

    Otherwise it gives the attributes that the script or the notebook has assigned to, as a global and a path.
    """
    main = vars(sys.modules["__main__"])
    line, path = _present_line(main), main.get("__file__")
    if path is None and isinstance(cells := main.get("_ih"), list):
        return None, [found for cell in cells for found in _assigned_in_cell(cell)]
    if line is None or not isinstance(path, str) or _is_launcher(path):
        return None, []
    try:
        with tokenize.open(path) as file:
            source = file.read()
        tree = ast.parse(source, path)
    except (OSError, SyntaxError, ValueError):
        return None, []
    place = sum((statement.end_lineno or 0) < line for statement in tree.body)
    before, rest = tree.body[:place], tree.body[place:]
    if not rest or not any(map(_is_guard, _walk(rest[0]))):
        return None, [found for it in tree.body[: place + 1] for found in _assigned_attributes(it)]

    guarded = [node for it in before for node in _walk(it) if _is_guarded(node)]
    later = {name for statement in [*rest, *guarded] for name in _assigned(statement)}
    later.update(name for it in ast.walk(tree) if isinstance(it, ast.Global) for name in it.names)
    names = frozenset(name for statement in before for name in _assigned(statement)) - later
    futures = [it for it in before if getattr(it, "module", None) == "__future__"]
    statements = []
    for statement in before:
        module = ast.Module([*futures, _OutsideGuard().visit(statement)], [])
        code = compile(ast.fix_missing_locations(module), path, "exec", dont_inherit=True)
        is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
        statements.append((marshal.dumps(code), is_import, _called(statement)))
    return Script(statements, names), []


def _present_line(main: dict[str, Any]) -> int | None:
    """Where the main thread is in the script's top level."""
    frame, line = sys._current_frames().get(threading.main_thread().ident or 0), None
    while frame is not None:
        if frame.f_globals is main and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _is_launcher(path: str) -> bool:
    """Whether it only starts an installed program, such as pytest."""
    is_installed = os.path.dirname(os.path.abspath(path)) == os.path.dirname(sys.executable)
    return os.path.basename(path) == "__main__.py" or (is_installed and not path.endswith(".py"))


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but only through what runs in the module's own scope."""
    yield node
    if not isinstance(node, (*_SCOPES, *_COMPREHENSIONS)):
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _is_guard(node: ast.AST) -> bool:
    """Whether it compares `__name__` with "__main__"."""
    return isinstance(node, ast.Compare) and {"__name__", "__main__"} <= {
        part.id if isinstance(part, ast.Name) else getattr(part, "value", None)
        for part in ast.walk(node)
        if isinstance(part, (ast.Name, ast.Constant))
    }


def _is_guarded(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(map(_is_guard, ast.walk(node.test)))


class _OutsideGuard(ast.NodeTransformer):
    """Workers keep the name `__main__`, which classes take theirs from, and yet enter no guard."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not _is_guard(node):
            return node
        for part in ast.walk(node):
            if isinstance(part, ast.Constant) and part.value == "__main__":
                part.value = "(not a worker)"
        return node


def _assigned(statement: ast.AST) -> Iterator[str]:
    for node in _walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def _assigned_attributes(statement: ast.AST) -> Iterator[tuple[str, list[str]]]:
    for node in _walk(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            first, *path = ast.unparse(node).split(".")
            if all(part.isidentifier() for part in (first, *path)):
                yield first, path


def _assigned_in_cell(source: str) -> list[tuple[str, list[str]]]:
    try:
        return list(_assigned_attributes(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def _called(statement: ast.stmt) -> str | None:
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return None
    names = (node.id for node in ast.walk(statement.value.func) if isinstance(node, ast.Name))
    return next(names, "")
