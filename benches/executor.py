"""The Python package beside the standard pool, loky and joblib: two workers, and `x + 1`.

Run it with an interpreter that has the package, loky, joblib and NumPy. Each measurement has a
process of its own, and the contenders take turns. Names as arguments choose among the benchmarks.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROUNDS = 5
WORKERS = 2

FIRST_RESULT = """
import time
began = time.perf_counter()
{}
assert pool.submit(lambda x: x + 1, 1).result() == 2
print(1000 * (time.perf_counter() - began))
"""
STARTS = {
    "spadger": "import spadger; pool = spadger.Executor(2)",
    "loky": "import loky; pool = loky.get_reusable_executor(2)",
}


def increment(x: int) -> int:
    return x + 1


def look_up(array: Any, index: int) -> float:
    return float(array[index])


def warm_pool(contender: str) -> Any:
    pool: Any
    if contender.startswith("standard"):
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(WORKERS)
    else:
        import spadger

        is_local = contender == "spadger"
        pool = (
            spadger.Executor(WORKERS) if is_local else spadger.Executor(None, os.environ["FLEET"])
        )
    for future in [pool.submit(time.sleep, 0.1) for _ in range(WORKERS)]:
        future.result()
    return pool


def warm_joblib() -> Any:
    import joblib

    joblib.Parallel(WORKERS)(joblib.delayed(time.sleep)(0.1) for _ in range(WORKERS))
    return joblib


def rate(count: int, work: Callable[[], float]) -> float:
    """Calls a second. `work` gives the sum of the results, which are 1 to `count`."""
    began = time.perf_counter()
    total = work()
    seconds = time.perf_counter() - began
    assert total == count * (count + 1) // 2
    return count / seconds


def bulk(contender: str) -> float:
    pool, count = warm_pool(contender), 20_000

    def work() -> float:
        futures = [pool.submit(increment, x) for x in range(count)]
        return float(sum(future.result() for future in futures))

    return rate(count, work)


def singly(contender: str) -> float:
    pool, count = warm_pool(contender), 3000
    return rate(count, lambda: sum(pool.submit(increment, x).result() for x in range(count)))


def mapping(contender: str) -> float:
    count = 1_000_000
    if contender == "joblib":
        joblib = warm_joblib()
        calls = (joblib.delayed(increment)(x) for x in range(count))
        return rate(count, lambda: sum(joblib.Parallel(WORKERS)(calls)))
    pool = warm_pool(contender)
    chunks = {"chunksize": int(contender.split()[1])} if " " in contender else {}
    return rate(count, lambda: sum(pool.map(increment, range(count), **chunks)))


def shared(contender: str) -> float:
    """Milliseconds, with the time that sharing the array takes."""
    import numpy

    count = 2000
    array = numpy.arange(1.0, 6_250_001.0)
    # No cache has seen it, and every process has loaded NumPy.
    array[-1] = time.time()
    small = numpy.arange(1.0, count + 1)
    if contender == "joblib":
        joblib = warm_joblib()

        def work(array: Any) -> float:
            calls = (joblib.delayed(look_up)(array, index) for index in range(count))
            return float(sum(joblib.Parallel(WORKERS)(calls)))
    else:
        pool = warm_pool(contender)

        def work(array: Any) -> float:
            table = pool.share(array)
            futures = [pool.submit(look_up, table, index) for index in range(count)]
            return float(sum(future.result() for future in futures))

    work(small)
    return 1000 * count / rate(count, lambda: work(array))


def start(contender: str) -> float:
    """Milliseconds from the import to the first result."""
    program = FIRST_RESULT.format(STARTS[contender])
    return float(subprocess.check_output([sys.executable, "-c", program]))


def memory(contender: str) -> float:
    """Megabytes at their peak, in this process and the workers' together."""
    pool, count = warm_pool(contender), 10_000_000
    rate(count, lambda: sum(pool.map(increment, (x for x in range(count)))))

    def peak(pause: float = 0) -> float:
        time.sleep(pause)
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    return peak() + sum(future.result() for future in [pool.submit(peak, 0.2) for _ in "ab"])


CHUNKED = [f"standard {size}" for size in (1000, 4000, 16_000, 64_000)]
BENCHMARKS: dict[str, tuple[Callable[[str], float], str, list[str]]] = {
    "bulk": (bulk, "calls/s", ["spadger", "connected", "standard"]),
    "singly": (singly, "calls/s", ["spadger", "connected", "standard"]),
    "map": (mapping, "calls/s", ["spadger", "connected", "joblib", *CHUNKED]),
    "shared": (shared, "ms", ["spadger", "connected", "joblib"]),
    "start": (start, "ms", ["spadger", "loky"]),
    "memory": (memory, "MB", ["spadger"]),
}


@contextmanager
def fleet() -> Iterator[None]:
    """`spadger up`, with a one-slot process for each worker."""
    command = str(Path(sys.executable).with_name("spadger"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPADGER_KEY"] = key = f"{folder}/fleet.key"
        subprocess.run([command, "keygen", key], check=True, capture_output=True)
        flags = ["--python", f"--workers={WORKERS}", "--slots=1", "--listen=127.0.0.1:0"]
        with subprocess.Popen([command, "up", *flags], stdout=subprocess.PIPE, text=True) as up:
            try:
                assert up.stdout
                found = (re.search(r"--connect (\S+)", line) for line in up.stdout)
                os.environ["FLEET"] = next(filter(None, found))[1]
                yield
            finally:
                up.terminate()


def compare(name: str) -> None:
    _, unit, contenders = BENCHMARKS[name]
    samples: dict[str, list[float]] = {contender: [] for contender in contenders}
    for _ in range(ROUNDS):
        for contender in contenders:
            command = [sys.executable, "-P", __file__, "--measure", name, contender]
            samples[contender].append(float(subprocess.check_output(command)))
    print(f"\n== {name}")
    ours = statistics.median(samples["spadger"])
    for contender, figures in samples.items():
        median = statistics.median(figures)
        spread = f"({min(figures):,.0f} to {max(figures):,.0f})"
        print(f"{contender:16}{median:12,.0f} {unit} {spread:26} spadger/this {ours / median:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(BENCHMARKS[sys.argv[2]][0](sys.argv[3]))
    else:
        with fleet():
            for name in sys.argv[1:] or BENCHMARKS:
                compare(name)
