"""A scheduler for Dask, whose large intermediate results stay where they are made.

    import spadger.dask

    dask.compute(total, scheduler=spadger.dask.get)  # on this machine, or at $SPADGER_CONNECT
    dask.compute(total, scheduler=spadger.dask.get, executor=pool)

Importing this makes "tasks" Dask's default method of shuffling. Its own default needs one disk.
"""

from __future__ import annotations

import concurrent.futures
import weakref
from collections.abc import Callable, Hashable, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

import dask.config
from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph, cull
from dask.core import flatten
from dask.local import nested_get
from dask.order import order

from ._executor import Executor, shuffle_by_tasks
from ._future import Future
from ._warm import Warm
from ._wire import SCALARS

__all__ = ["get"]

shuffle_by_tasks()

_FUNCTIONS = (FunctionType, BuiltinFunctionType)
_PLAIN_ARGUMENTS = {*SCALARS, Alias, TaskRef}

_warm = Warm()


def get(
    graph: Any,
    keys: Any,
    executor: Executor | None = None,
    num_workers: int | None = None,
    **_: object,
) -> Any:
    """Computes `keys`, which may be lists within lists, and returns their results in that form.

    Args:
        executor: Where tasks run. By default it is Dask's setting `pool`, if that is a
            `spadger.Executor`, and otherwise one with default arguments.
        num_workers: The `max_workers` of that default one.
    """
    if executor is None and isinstance(dask.config.get("pool", None), Executor):
        executor = dask.config.get("pool")
    executor = executor or _default_executor(num_workers or dask.config.get("num_workers", None))
    if not isinstance(executor, Executor):
        raise TypeError(f"executor must be a spadger.Executor, not {type(executor).__name__}")
    wanted = set(flatten([keys]))
    nodes = convert_legacy_graph(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    if missing := wanted - nodes.keys():
        raise KeyError(f"{missing.pop()} is not a key in the graph")

    submitted: list[weakref.ref[Future[Any]]] = []
    try:
        results = _submit(executor, cull(nodes, wanted), wanted, submitted)
        futures = {it for it in results.values() if isinstance(it, Future)}
        for ended in concurrent.futures.wait(futures, return_when="FIRST_EXCEPTION").done:
            ended.result()
    except BaseException:
        executor._stop([future for it in submitted if (future := it())])
        raise
    values = {key: it.result() if isinstance(it, Future) else it for key, it in results.items()}
    return nested_get(keys, values)


def _submit(
    executor: Executor,
    nodes: dict[Hashable, Any],
    wanted: set[Hashable],
    submitted: list[weakref.ref[Future[Any]]],
) -> dict[Hashable, object]:
    """Returns a future or a value for each wanted key. It holds no other for longer than it must."""
    users = dict.fromkeys(nodes, 0) | dict.fromkeys(wanted, 1)
    for key, node in nodes.items():
        for dependency in node.dependencies:
            if dependency not in nodes:
                raise ValueError(f"Missing dependency {dependency} for dependents {{{key!r}}}")
            users[dependency] += 1
    dispatcher = executor._start()
    results: dict[Hashable, object] = {}
    # This order has each task after its dependencies, and keeps few results alive.
    for key in sorted(nodes, key=order(nodes).__getitem__):
        node = nodes[key]
        if isinstance(node, DataNode):
            results[key] = node.value
        elif isinstance(node, Alias):
            results[key] = results[node.target]
        else:
            results[key] = future = executor.submit(*_as_call(node, results))
            submitted.append(weakref.ref(future))
            dispatcher.inputs.claim(future)
        for dependency in node.dependencies:
            users[dependency] -= 1
            if not users[dependency]:
                del results[dependency]
    return {key: results[key] for key in wanted}


def _as_call(node: Any, results: dict[Hashable, object]) -> list[Any]:
    """A function and its arguments. A plain call is several times as quick to send as its node."""
    is_plain = type(node) is Task and not node.kwargs and type(node.func) in _FUNCTIONS
    if is_plain and all(type(it) in _PLAIN_ARGUMENTS for it in node.args):
        return [node.func, *[_argument(it, results) for it in node.args]]
    return [_run, node, {it: results[it] for it in node.dependencies}]


def _argument(value: Any, results: dict[Hashable, object]) -> object:
    if type(value) in SCALARS:
        return value
    return results[value.target if type(value) is Alias else value.key]


def _run(
    node: Callable[[dict[Hashable, object]], object], inputs: dict[Hashable, object]
) -> object:
    return node(inputs)


def _default_executor(max_workers: int | None) -> Executor:
    return _warm.get(max_workers, lambda: Executor(max_workers))
