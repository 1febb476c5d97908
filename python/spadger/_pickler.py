"""The pickler: cloudpickle, but with names for what is in `__main__`, and for more kinds of value."""

from __future__ import annotations

import _thread
import contextvars
import dis
import functools
import pickle
import sys
import typing
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import _errors, _main, _results, _wire
from ._stowed import Pieces

CACHED_FUNCTION = type(functools.cache(id))
_TYPE_ALIAS: Any = getattr(typing, "TypeAliasType", typing.NewType)
# The kinds of value that `pickle` knows by name alone.
NAMED = (FunctionType, type, CACHED_FUNCTION, typing.NewType, _TYPE_ALIAS)
# A global of one of these kinds belongs to its process, so each process gets a new one.
_PER_PROCESS: dict[type, Callable[[Any], tuple[object, ...]]] = {
    _thread.LockType: lambda _: (_thread.allocate_lock, ()),
    _thread.RLock: lambda _: (_thread.RLock, ()),
    _thread._local: lambda local: (_thread._local, (), dict(vars(local))),
    contextvars.ContextVar: lambda variable: _reduce_context_variable(variable),
}
# Code that has these in it may read any global.
_READS_ANY = frozenset({"globals", "eval", "exec"})

Reduced = tuple[object, ...]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Without `main`, all that is in `__main__` travels by value, as under cloudpickle."""

    def __init__(
        self,
        main: dict[str, Any] | None,
        on_buffer: Callable[[pickle.PickleBuffer], object] | None = None,
    ) -> None:
        self._file = Pieces()
        self._main = main
        # The globals that the pickle needs where it is loaded. "*" stands for any of them.
        self.names: set[str] = set()
        # Whether the value is a global, or part of a function.
        self.is_state = False
        # The global whose definition is being pickled, and so cannot travel by name.
        self.defining: str | None = None
        # An empty cell for each of the closures' own, so that functions go on sharing them.
        self._cells: dict[int, tuple[CellType, CellType]] = {}
        # A `ChainMap` takes microseconds for each object.
        own, registered = cloudpickle.Pickler.dispatch_table.maps
        self.dispatch_table = registered | own
        super().__init__(self._file, _wire.PICKLE_PROTOCOL, on_buffer)

    def dumps(self, value: object) -> bytes:
        return b"".join(self.pieces_of(value))

    def pieces_of(self, value: object) -> Pieces:
        """Its pickle. Large parts of that may be the value's own, and change with it."""
        try:
            self.dump(value)
            return Pieces(self._file)
        finally:
            self._file.clear()
            self.clear_memo()
            self._cells.clear()

    def reducer_override(self, value: Any) -> object:
        kind = type(value)
        if isinstance(value, NAMED):
            return self._reduce_named(value)
        if isinstance(value, BaseException):
            return _errors.reduce(value)
        if self.is_state:
            if kind in _PER_PROCESS:
                return _PER_PROCESS[kind](value)
            if kind is object and (name := self._name_of_sentinel(value)):
                self.names.add(name)
                return _main.attribute, (name,)
            if place := _place_of_sentinel(value):
                return _main.imported, place
        is_array = kind.__name__ == "ndarray" and kind.__module__ == "numpy"
        if is_array and _wire.COPIES_ARE_WRITABLE and not value.flags.writeable:
            return value.copy("K").__reduce_ex__(_wire.PICKLE_PROTOCOL)
        return NotImplemented

    def _reduce_named(self, value: Any) -> object:
        name = None if self._main is None else name_in(self._main, value)
        if name is not None and (first := name.partition(".")[0]) != self.defining:
            self.names.add(first)
            # Only while globals are being loaded may the name have yet to be bound.
            return (_main.attribute, (name,)) if self.is_state else name
        reduced = self._reduce_by_value(value)
        if reduced is NotImplemented or name is None or "." in name:
            return reduced
        make, args, *rest = reduced
        return _main.define, (name, make, args), *rest

    def _reduce_by_value(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and value.__globals__ is self._main:
            return self._reduce_main_function(value)
        if is_importable(value):
            return super().reducer_override(value)
        if isinstance(value, CACHED_FUNCTION):
            settings = value.cache_parameters()
            return _cached, (value.__wrapped__, settings["maxsize"], settings["typed"])
        if isinstance(value, typing.NewType):
            return _in_main, (typing.NewType, value.__name__, value.__supertype__, {})
        if isinstance(value, _TYPE_ALIAS):
            more = {"type_params": value.__type_params__}
            return _in_main, (_TYPE_ALIAS, value.__name__, value.__value__, more)
        if isinstance(value, FunctionType):
            if value.__globals__ is vars(functools) and hasattr(value, "registry"):
                return _dispatching, (dict(value.registry),)
            return super().reducer_override(_with_plain_annotations(value))
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        _results.sent_classes.add(value)
        if sys.version_info >= (3, 14) and (annotations := _annotations(value)):
            reduced[2][0].pop("__annotate__", None)
            reduced[2][0]["__annotations__"] = annotations
        return reduced

    def _reduce_main_function(self, function: FunctionType) -> Reduced:
        code, main = function.__code__, function.__globals__
        read, attributes, words = names_in(code)
        self.names.update(read, words & main.keys())
        self.names.update(["*"] if read & _READS_ANY else [])
        self.names.update({"__subclasses__"} & attributes)
        state = {
            name: getattr(function, name)
            for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__")
            if not name.startswith("__annotat")
        }
        state.update(__annotations__=_annotations(function), __dict__=function.__dict__)
        modules = _submodules([main.get(name) for name in read], attributes)
        # A cell may hold the function itself, so the function is made with empty ones.
        contents = [contents_of(cell) for cell in function.__closure__ or ()]
        cells = tuple(
            self._cells.setdefault(id(it), (it, CellType()))[1] for it in function.__closure__ or ()
        )
        parts = (state, contents, modules)
        return _main.new_function, (code, cells), parts, None, None, _main.fill_function

    def _name_of_sentinel(self, value: object) -> str | None:
        names = [name for name, its in list((self._main or {}).items()) if its is value]
        return names[0] if names and names[0] != self.defining else None


class ResultPickler(Pickler):
    """For a worker's process. The caller has what is named in `__main__`, and copies of the rest."""

    def reducer_override(self, value: Any) -> object:
        if isinstance(value, NAMED) and name_in(_main.namespace(), value):
            return NotImplemented
        reduced = reduce_registered(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def reduce_registered(value: object) -> object:
    """What the program has told `multiprocessing` to pickle for a value of this type, if anything."""
    module = sys.modules.get("multiprocessing.reduction")
    reduce = module.ForkingPickler._extra_reducers.get(type(value)) if module else None
    if reduce is None or reduce.__module__.startswith(("multiprocessing", "torch")):
        return NotImplemented
    return reduce(value)


def name_in(main: dict[str, Any], value: Any) -> str | None:
    """The dotted name by which `pickle` would find `value` in `__main__`."""
    if getattr(value, "__module__", None) != "__main__":
        return None
    name: str = getattr(value, "__qualname__", None) or value.__name__
    first, *rest = name.split(".")
    found = main.get(first)
    for part in rest:
        found = getattr(found, part, None)
    return name if found is value else None


def is_importable(value: Any) -> bool:
    """Whether it is a module, a function or a class that another process can find by its name."""
    if isinstance(value, ModuleType):
        return sys.modules.get(value.__name__) is value
    home = getattr(value, "__module__", None)
    if home == "__main__" or not isinstance(home, str):
        return False
    found: object = sys.modules.get(home)
    for part in (getattr(value, "__qualname__", None) or value.__name__).split("."):
        found = getattr(found, part, None)
    return found is value


@functools.lru_cache(1024)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals that it reads, the attributes, and the words of any text that pandas evaluates."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL")
    read = {step.argval for step in dis.get_instructions(code) if step.opname in loads}
    attributes, words = set(code.co_names), set[str]()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for found, more in zip((read, attributes, words), names_in(constant), strict=True):
                found.update(more)
        elif isinstance(constant, str) and {"query", "eval"} & set(code.co_names):
            spaced = "".join(c if c.isalnum() or c in "_@" else " " for c in constant)
            words.update(word[1:] for word in spaced.replace("@", " @").split() if word[0] == "@")
    return frozenset(read), frozenset(attributes), frozenset(words)


def _place_of_sentinel(value: object) -> tuple[str, str] | None:
    """For an object with no state, a name that the module of its class has for it."""
    home = type(value).__module__
    if home == "__main__" or getattr(value, "__dict__", None) != {}:
        return None
    table = getattr(sys.modules.get(home), "__dict__", {})
    return next(((home, name) for name, its in list(table.items()) if its is value), None)


def _submodules(values: list[object], attributes: frozenset[str]) -> list[ModuleType]:
    """The modules that code reaches as attributes, as in `xml.etree`. They need importing."""
    found, unseen = [], [value for value in values if isinstance(value, ModuleType)]
    while unseen:
        package = unseen.pop().__name__
        inner = [sys.modules.get(f"{package}.{name}") for name in sorted(attributes)]
        unseen += [it for it in inner if it is not None and it.__name__.startswith(f"{package}.")]
        found += [it for it in inner if it is not None and is_importable(it)]
    return found


def _annotations(value: Any) -> dict[str, object]:
    """From Python 3.14 they are evaluated only now, and may name what a type checker alone imports."""
    try:
        return dict(value.__annotations__)
    except Exception:
        if sys.version_info < (3, 14):
            return {}
        annotationlib = __import__("annotationlib")

        return dict(annotationlib.get_annotations(value, format=annotationlib.Format.STRING))


def _with_plain_annotations(function: FunctionType) -> FunctionType:
    if getattr(function, "__annotate__", None) is None:
        return function
    parts = (function.__name__, function.__defaults__, function.__closure__)
    copy = FunctionType(function.__code__, function.__globals__, *parts)
    for name in ("__module__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = _annotations(function)
    return copy


def contents_of(cell: CellType) -> tuple[object, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _reduce_context_variable(variable: contextvars.ContextVar[object]) -> Reduced:
    try:
        return _context_variable, (variable.name, variable.get())
    except LookupError:
        return _context_variable, (variable.name,)


def _context_variable(name: str, *value: object) -> object:
    if value:
        return contextvars.ContextVar(name, default=value[0])
    return contextvars.ContextVar(name)


def _cached(function: Callable[..., object], maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(function)


def _dispatching(registry: dict[type, Callable[..., object]]) -> object:
    function = functools.singledispatch(registry[object])
    for kind, special in registry.items():
        function.register(kind, special)
    return function


def _in_main(kind: type, name: str, value: object, more: dict[str, object]) -> object:
    """These take their module from the code that makes them."""
    scope = {"kind": kind, "name": name, "value": value, "more": more}
    return eval("kind(name, value, **more)", _main.namespace(), scope)
