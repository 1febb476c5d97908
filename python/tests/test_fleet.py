import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy
import pytest
from conftest import COMMAND, until

import spadger


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("")
    (tmp_path / "mine/maths.py").write_text("def double(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("mine.maths").maths
    del sys.modules["mine"], sys.modules["mine.maths"]


def test_a_cancel_fails_its_calls_and_says_by_whom(fleet):
    with fleet.executor(name="naps") as pool:
        futures = [pool.submit(time.sleep, 600) for _ in range(10)]
        fleet.cancel("naps")
        assert all("cancelled by" in str(future.exception()) for future in futures)


def test_modules_can_be_sent_and_a_missing_one_is_named(fleet, package):
    with fleet.executor(modules=[package]) as pool:
        assert pool.submit(package.double, 4).result() == 8
    with fleet.executor() as pool:
        error = pool.submit(package.double, 4).exception()
    assert (type(error), error.name) == (ModuleNotFoundError, "mine")
    assert "modules=" in error.__notes__[0]


def test_executors_share_no_process(fleet):
    with fleet.executor() as first, fleet.executor() as second:
        pids = [set(pool.map(lambda _: os.getpid(), range(100))) for pool in (first, second)]
    assert not pids[0] & pids[1]
    until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids[0] | pids[1]))


def test_what_calls_print_comes_back(fleet, capsys):
    with fleet.executor() as pool:
        pool.submit(print, "é", end="").result()
        pool.submit(lambda: print("complaint", file=sys.stderr)).result()
    assert capsys.readouterr() == ("é", "complaint\n")


def test_a_label_keeps_calls_on_its_worker(fleet):
    name, pid = [*fleet.pids.items()][-1]
    with fleet.executor(require={"name": name}, priority=3) as pool:
        assert set(pool.map(lambda _: os.getppid(), range(50))) == {pid}


def test_calls_that_fill_a_fleet_can_connect_to_it(fleet):
    address, key = fleet.address, fleet.key

    def outer(count):
        with spadger.Executor(connect=address, key=key) as inner:
            return sum(inner.map(abs, range(count)))

    with fleet.executor() as pool:
        assert list(pool.map(outer, [3, 4, 5])) == [3, 6, 10]


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("--allow-commands", "--python"),
        ("--framed-handler=python-3.99=cat <&3", "only Python 3.99"),
    ],
)
def test_a_fleet_without_this_python_is_explained(new_fleet, flag, cause):
    with new_fleet("--workers=1", flag) as fleet, fleet.executor() as pool:
        futures = [pool.submit(abs, number) for number in range(100)]
        with pytest.raises(spadger.CallError, match=cause):
            list(pool.map(abs, range(1000)))
        assert all(cause in str(future.exception()) for future in futures)


def test_a_worker_refuses_an_interpreter_without_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    command = [COMMAND, "worker", "--python", tmp_path / "bin/python"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 2
    assert "No module named 'spadger'" in ended.stderr


def test_a_schedulers_death_costs_no_call(new_fleet):
    with new_fleet("--python", "--schedulers=2", "--workers=2") as fleet, fleet.executor() as pool:
        futures = [pool.submit(lambda x: x, number) for number in range(5000)]
        futures[500].result()
        os.kill(next(iter(fleet.pids.values())), signal.SIGKILL)
        assert [future.result() for future in futures] == list(range(5000))


def test_a_worker_that_raises_what_others_do_not_is_left_out(new_fleet):
    with new_fleet("--python", "--workers=3", "--slots=1") as fleet:
        with fleet.executor(require={"name": "worker-1"}) as pool:
            sick = pool.submit(os.getppid).result()

        def work(number):
            if os.getppid() == sick:
                raise ImportError("no module named numpy")
            time.sleep(0.05)
            return number

        with fleet.executor() as pool:
            futures = [pool.submit(work, number) for number in range(60)]
            assert sum(future.exception() is not None for future in futures) <= 8
        with fleet.executor(retries=1) as pool:
            futures = [pool.submit(work, number) for number in range(30)]
            assert [future.result() for future in futures] == list(range(30))
        with fleet.executor(retries=1) as pool:
            assert list(pool.map(work, range(30))) == list(range(30))
        with fleet.executor(exclude={"name": ["worker-1", "worker-2"]}) as pool:
            assert list(pool.map(work, range(10))) == list(range(10))


def test_a_shared_value_is_fetched_again_if_its_file_is_deleted(new_fleet, tmp_path):
    flags = ["--python", "--workers=1", "--slots=1", f"--cache-dir={tmp_path}/cache"]
    with new_fleet(*flags) as fleet, fleet.executor() as pool:
        value = bytes(4 << 20)
        for _ in range(3):
            assert pool.submit(len, value).result() == len(value)
            [path] = [
                path
                for path in tmp_path.glob("cache/**/blobs/*")
                if path.stat().st_size >= len(value)
            ]
            path.unlink()


def test_the_variable_names_the_fleet_unless_connect_is_empty(fleet, monkeypatch):
    monkeypatch.setenv("SPADGER_CONNECT", fleet.address)
    monkeypatch.setenv("SPADGER_KEY", fleet.key)
    with spadger.Executor() as remote, spadger.Executor(connect="") as local:
        assert remote.submit(os.getppid).result() in fleet.pids.values()
        assert local.submit(os.getppid).result() == os.getpid()


def test_what_a_call_prints_before_its_timeout_is_shown(executor, capfd):
    def work():
        print("a line")
        time.sleep(600)

    with executor(timeout=1) as pool:
        assert isinstance(pool.submit(work).exception(), TimeoutError)
    assert capfd.readouterr().out == "a line\n"


def test_a_worker_does_not_keep_shared_values_that_are_dropped(new_fleet, tmp_path):
    def mapped():
        return Path("/proc/self/maps").read_text().count(str(tmp_path))

    flags = ["--python", "--workers=1", "--slots=1", f"--cache-dir={tmp_path}/cache"]
    with new_fleet(*flags) as fleet, fleet.executor() as pool:
        for step in range(30):
            assert pool.submit(numpy.max, pool.share(numpy.full(200_000, step))).result() == step
        until(lambda: sum(it.stat().st_size > 1 << 20 for it in tmp_path.glob("**/blobs/*")) <= 3)
        assert pool.submit(mapped).result() <= 3
