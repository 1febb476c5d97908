"""Prints how many empty tasks a second Dask runs, on two one-thread workers on loopback."""

import time

import dask
from distributed import Client, LocalCluster

TASKS = 5_000


def echo(value: int) -> int:
    return value


def main() -> None:
    # Both of these make it faster for empty tasks.
    dask.config.set(
        {
            "distributed.scheduler.work-stealing": False,
            "distributed.scheduler.worker-saturation": float("inf"),
        }
    )
    with (
        LocalCluster(  # type: ignore[no-untyped-call,unused-ignore]
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,  # type: ignore[no-untyped-call,unused-ignore]
    ):
        client.gather(client.map(echo, range(1000), pure=False))
        began = time.perf_counter()
        client.gather(client.map(echo, range(TASKS), pure=False))
        print(TASKS / (time.perf_counter() - began))


if __name__ == "__main__":
    main()
