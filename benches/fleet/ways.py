"""Prints how many calls of `len` a pool of two processes makes a second.

Usage: ways.py (standard | local | ADDRESS) CALLS_IN_FLIGHT PAYLOAD_BYTES SECONDS
"""

import sys
import time
from collections import deque
from concurrent.futures import Executor, Future, ProcessPoolExecutor


def start(place: str) -> Executor:
    if place == "standard":
        return ProcessPoolExecutor(2)
    import spadger

    return spadger.Executor(2) if place == "local" else spadger.Executor(connect=place)


def rate(pool: Executor, in_flight: int, size: int, seconds: float) -> float:
    filler = bytes(size)[8:]
    futures: deque[Future[int]] = deque()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        # Each payload is new, so that no cache can stand in for sending it.
        futures.append(pool.submit(len, time.time_ns().to_bytes(8)[:size] + filler))
        calls += 1
        if len(futures) == in_flight and futures.popleft().result() != size:
            sys.exit("a call has given the wrong answer")
    for future in futures:
        future.result()
    return calls / (time.perf_counter() - began)


if __name__ == "__main__":
    place, in_flight, size, seconds = sys.argv[1:]
    with start(place) as pool:
        rate(pool, int(in_flight), int(size), float(seconds) / 2)
        print(rate(pool, int(in_flight), int(size), float(seconds)))
