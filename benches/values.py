"""Large values and graphs, beside the standard pool and Dask's cluster: two workers with one slot each.

Run it through `benches/values.sh`, which gives it a network of its own. It needs the package, NumPy,
pandas and `dask[distributed]`. Each measurement has a process of its own, and the contenders take
turns. Names as arguments choose among the benchmarks, and `NAME=SCALE` multiplies one's size.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy
from executor import WORKERS, fleet

ROUNDS = int(os.environ.get("ROUNDS", "5"))
MB = 1_000_000


def open_pool(contender: str) -> Any:
    """Each has `submit`, and all its processes have loaded NumPy."""
    pool: Any
    if contender == "standard":
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(WORKERS)
    elif contender == "dask":
        from distributed import Client

        settings: dict[str, Any] = {"threads_per_worker": 1, "dashboard_address": None}
        pool = Client(n_workers=WORKERS, host="127.0.0.1", silence_logs=50, **settings)
    else:
        import spadger

        is_local = contender == "spadger"
        pool = spadger.Executor(
            WORKERS if is_local else None, "" if is_local else os.environ["FLEET"]
        )
    for future in [pool.submit(warm_up, number) for number in range(2 * WORKERS)]:
        future.result()
    return pool


def warm_up(number: int) -> float:
    time.sleep(0.2)
    return float(numpy.ones(10).sum() + number)


def make(number: int, size: int) -> Any:
    return numpy.full(size // 8, float(number))


def make_bytes(number: int, size: int) -> bytes:
    return bytes([number]) * size


def last(value: Any) -> float:
    """It reads every page."""
    return float(numpy.frombuffer(value, "u1")[::4096].sum() * 0 + value[-1])


def add(first: Any, second: Any) -> Any:
    return first + second


def spin(seconds: float) -> int:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return 1


def timed(work: Callable[[], float], expected: float) -> float:
    began = time.perf_counter()
    assert work() == expected
    return time.perf_counter() - began


def arguments(contender: str, scale: float, maker: Callable[[int, int], Any] = make) -> float:
    pool, size, count = open_pool(contender), int(MB * scale), min(250, int(250 / scale))
    values = [maker(number, size) for number in range(count)]

    def work() -> float:
        return float(sum(it.result() for it in [pool.submit(last, value) for value in values]))

    return count * size / MB / timed(work, sum(range(count)))


def results(contender: str, scale: float, maker: Callable[[int, int], Any] = make) -> float:
    pool, size, count = open_pool(contender), int(32 * MB * scale), 12

    def work() -> float:
        futures = [pool.submit(maker, number, size) for number in range(count)]
        return sum(last(future.result()) for future in futures)

    return count * size / MB / timed(work, sum(range(count)))


def mapped(contender: str, scale: float) -> float:
    """Arrays go both ways."""
    pool, size, count = open_pool(contender), int(4 * MB * scale), 100
    values = [make(number, size) for number in range(count)]
    seconds = timed(lambda: sum(map(last, pool.map(numpy.negative, values))), -sum(range(count)))
    return count * size / MB / seconds


def load_frame(number: int, size: int) -> Any:
    import pandas

    random = numpy.random.default_rng(number)
    columns = {name: random.random(size // 32) for name in "abc"}
    return pandas.DataFrame({"key": random.integers(0, 100, size // 32), **columns})


def frames(contender: str, scale: float) -> str:
    """Loads twelve frames, derives one from each and sums that up, on a host whose link is `eth0`."""

    def link_bytes() -> int:
        counts = Path("/sys/class/net/eth0/statistics")
        return sum(int((counts / name).read_text()) for name in ("rx_bytes", "tx_bytes"))

    size, began, before = int(32 * MB * scale), time.perf_counter(), link_bytes()
    with open_pool(contender) as pool:
        loaded = [pool.submit(load_frame, number, size) for number in range(12)]
        derived = [pool.submit(lambda it: it.assign(c=it.a * it.b), frame) for frame in loaded]
        counts = [pool.submit(lambda it: it.groupby("key").c.count(), frame) for frame in derived]
        assert sum(count.result().sum() for count in counts) == 12 * (size // 32)
        del loaded, derived
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    link, seconds = link_bytes() - before, time.perf_counter() - began
    return f"{seconds:.2f} s, {memory / MB:.0f} MB of memory, {link / MB:.2f} MB on the link"


def reduce(pool: Any, level: list[Any], *, takes_futures: bool = True) -> Future[Any]:
    while len(level) > 1:
        level = level if takes_futures else [future.result() for future in level]
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [pool.submit(add, *pair) for pair in pairs] + level[len(level) // 2 * 2 :]
    future: Future[Any] = level[0]
    return future


def tree(contender: str, scale: float) -> float:
    """Milliseconds."""
    pool, size, count = open_pool(contender), int(16 * MB * scale), 32

    def work() -> float:
        leaves = (pool.submit(make, number, size) for number in range(count))
        return last(reduce(pool, list(leaves), takes_futures=contender != "standard").result())

    return 1000 * timed(work, sum(range(count)))


def graph(contender: str, scale: float) -> float:
    """Calls a second, in a tree that adds numbers."""
    pool, leaves = open_pool(contender), int(50_000 * scale)
    if contender == "dask":
        # It is at its best when it is given the whole graph at once.
        tasks, root = tree_of_tasks(leaves)
        return 2 * leaves / timed(lambda: pool.get(tasks, root), sum(range(leaves)))

    def work() -> float:
        return float(reduce(pool, [pool.submit(add, it, 0) for it in range(leaves)]).result())

    return 2 * leaves / timed(work, sum(range(leaves)))


def through_dask(contender: str, scale: float) -> float:
    """The same tree, as a graph of Dask's."""
    import spadger.dask

    pool, leaves = open_pool(contender), int(50_000 * scale)
    tasks, root = tree_of_tasks(leaves)
    return 2 * leaves / timed(lambda: spadger.dask.get(tasks, root, pool), sum(range(leaves)))


def tree_of_tasks(leaves: int) -> tuple[dict[Any, Any], Any]:
    tasks: dict[Any, Any] = {("leaf", it): (add, it, 0) for it in range(leaves)}
    level = list(tasks)
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        sums = {("sum", len(tasks) + at): (add, *pair) for at, pair in enumerate(pairs)}
        tasks |= sums
        level = [*sums, *level[len(level) // 2 * 2 :]]
    return tasks, level[0]


def efficiency(contender: str, scale: float) -> float:
    """The percentage of the cores' time that goes to calls of 100 µs."""
    pool, seconds, count = open_pool(contender), 100e-6 * scale, int(20_000 / scale)

    def work() -> float:
        return float(sum(it.result() for it in [pool.submit(spin, seconds) for _ in range(count)]))

    return 100 * count * seconds / WORKERS / timed(work, count)


ALL = ["spadger", "connected", "standard", "dask"]
BENCHMARKS: dict[str, tuple[Callable[[str, float], float], str, list[str]]] = {
    "arguments": (arguments, "MB/s", ALL),
    "bytes-arguments": (lambda who, scale: arguments(who, scale, make_bytes), "MB/s", ALL),
    "results": (results, "MB/s", ALL),
    "bytes-results": (lambda who, scale: results(who, scale, make_bytes), "MB/s", ALL),
    "map": (mapped, "MB/s", ALL[:3]),
    "tree": (tree, "ms", ALL),
    "graph": (graph, "calls/s", ["spadger", "connected", "dask"]),
    "get": (through_dask, "calls/s", ALL[:2]),
    "efficiency": (efficiency, "%", ALL[:3]),
}


def compare(name: str, scale: str) -> None:
    _, unit, contenders = BENCHMARKS[name]
    chosen = os.environ.get("CONTENDERS", " ".join(contenders)).split()
    samples: dict[str, list[float]] = {it: [] for it in contenders if it in chosen}
    for _ in range(ROUNDS):
        for contender, figures in samples.items():
            command = [sys.executable, __file__, "--measure", name, contender, scale]
            figures.append(float(subprocess.check_output(command)))
    print(f"== {name} x {scale}")
    for contender, figures in samples.items():
        spread = f"({min(figures):,.0f} to {max(figures):,.0f})"
        print(f"{contender:12}{statistics.median(figures):10,.0f} {unit} {spread}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure = frames if sys.argv[2] == "frames" else BENCHMARKS[sys.argv[2]][0]
        print(measure(sys.argv[3], float(sys.argv[4])))
    else:
        with fleet():
            for choice in sys.argv[1:] or BENCHMARKS:
                name, _, scale = choice.partition("=")
                compare(name, scale or "1")
