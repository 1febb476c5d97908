"""Writes how many commands a second HyperQueue runs on two cores to the file `rate`.

Usage: hyperqueue_peer.py COUNT [chained]. Its server listens on every interface, so run this in a
network namespace that has only loopback.
"""

import sys
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
from hyperqueue.task.task import Task


def commands_per_second(client: Client, count: int, is_chained: bool) -> float:
    job = Job()
    tasks: list[Task] = []
    for _ in range(count):
        deps = tasks[-1:] if is_chained else []
        tasks.append(job.program(["/bin/true"], stdout=None, stderr=None, deps=deps))
    # Its client looks only once a second, so a last task records the end.
    job.program(["touch", "end"], stdout=None, stderr=None, deps=tasks)
    began = time.time()
    client.wait_for_jobs([client.submit(job)])
    return count / (Path("end").stat().st_mtime - began)


def main() -> None:
    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        client = cluster.client()
        commands_per_second(client, 10, is_chained=False)
        rate = commands_per_second(client, int(sys.argv[1]), is_chained=sys.argv[2:] == ["chained"])
    Path("rate").write_text(str(rate))


if __name__ == "__main__":
    main()
