"""Runs a part of Dask's own array and dataframe tests, with `spadger.dask.get` as every scheduler.

Any arguments take the place of `FILES`. The other files are left out to save time, or because they
compute nothing, or need CuPy, sparse, xarray or Dask's own cluster.
"""

import os
import sys
from pathlib import Path
from typing import Any

import dask
import dask.base
import pytest

import spadger.dask

FILES = [
    "array/tests/test_array_core.py",
    "array/tests/test_linalg.py",
    "array/tests/test_overlap.py",
    "array/tests/test_rechunk.py",
    "array/tests/test_slicing.py",
    "dataframe/dask_expr/tests/test_groupby.py",
    "dataframe/dask_expr/tests/test_merge.py",
    "dataframe/dask_expr/tests/test_shuffle.py",
    "dataframe/tests/test_indexing.py",
]

# Each reason, with the tests that are left out for it.
LEFT_OUT = {
    "Its tasks must change an object of the caller's, which only threads can": [
        "test_from_array_getitem",
        "test_memmap",
        "test_store",
        "test_store_compute_false",
        "test_store_delayed_target",
        "test_store_regions",
    ],
    "Its tasks must share a thread's lock with the caller": [
        "test_from_array_with_lock",
        "test_store_locks_count_calls",
    ],
    "It counts the tasks of a shuffle through the disk": ["test_merge_combine_similar"],
    "It computes nothing, and needs pytest-mock": ["test_binary_operator_delegation"],
}


class Plugin:
    def __init__(self) -> None:
        self.graphs = 0

    def get(self, *args: Any, **kwargs: Any) -> Any:
        self.graphs += 1
        return spadger.dask.get(*args, **kwargs)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        names = {name for group in LEFT_OUT.values() for name in group}
        items[:] = [item for item in items if item.originalname not in names]


def main() -> int:
    plugin = Plugin()
    # The tests' comparisons ask for the scheduler "sync" by name.
    dask.base.named_schedulers.update(dict.fromkeys(["sync", "synchronous"], plugin.get))
    dask.config.set(scheduler=plugin.get)
    os.chdir(Path(dask.__file__).parent)
    flags = [
        "--color=no",
        "--quiet",
        "-p",
        "no:cacheprovider",
        "--timeout=120",
        "--disable-warnings",
    ]
    status = pytest.main([*flags, "-m", "not slow", *(sys.argv[1:] or FILES)], [plugin])
    print(f"Spadger has computed {plugin.graphs} graphs")
    return int(status or not plugin.graphs)


if __name__ == "__main__":
    sys.exit(main())
