import asyncio
import concurrent.futures
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, CancelledError, Future
from operator import add, truediv

import pytest
from conftest import note, until, wait_for_file

import spadger


def test_a_call_gives_a_real_future(pool):
    future = pool.submit(int, "ff", base=16)
    assert isinstance(pool, concurrent.futures.Executor)
    assert isinstance(future, Future)
    assert future.result() == 255


def test_a_future_starts_as_the_standard_librarys_does():
    future, own = spadger.Future(), {"_condition": None}
    assert vars(future) | own == vars(Future()) | own
    with pytest.raises(TimeoutError):
        future.result(0.01)


def test_many_calls_each_get_their_own_result(pool):
    futures = [pool.submit(lambda x: x + 1, x) for x in range(5000)]
    assert [future.result() for future in futures] == list(range(1, 5001))


def test_an_argument_is_captured_when_it_is_submitted(pool):
    items, futures = [], []
    for item in range(50):
        items.append(item)
        futures.append(pool.submit(len, items))
    assert [future.result() for future in futures] == list(range(1, 51))


def test_a_call_sees_the_closure_that_its_function_had(pool):
    number, items = 0, []

    def by_rebinding():
        return number

    def in_place():
        return len(items)

    futures = []
    for number in range(3):
        items[:] = [0] * number
        futures += [pool.submit(function) for function in [by_rebinding, in_place] * 20]
    assert [future.result() for future in futures] == [0] * 40 + [1] * 40 + [2] * 40


class CountsLoads:
    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        note(self.path)


@pytest.mark.parametrize("size", [1000, 3_000_000])
def test_a_function_is_loaded_once_in_each_process(pool, tmp_path, size):
    counter, ballast = CountsLoads(tmp_path / "loads"), bytes(size)

    def function():
        return counter and len(ballast)

    assert {future.result() for future in [pool.submit(function) for _ in range(100)]} == {size}
    assert len(counter.path.read_text().split()) <= 4


def test_each_call_of_a_method_has_its_own_object(pool):
    items = list(range(10_000))
    assert {pool.submit(items.pop).result() for _ in range(12)} == {9999}


def test_an_exception_comes_back_as_itself_with_its_traceback(pool):
    def divide_here():
        return 1 / 0

    error = pool.submit(divide_here).exception()
    assert type(error) is ZeroDivisionError
    assert "in divide_here" in str(error.__cause__)
    assert "_handler" not in str(error.__cause__)


class Refused(Exception):
    def __init__(self, code, *, lock=None):
        super().__init__(f"refused with {code}")
        self.code, self.lock = code, lock


@pytest.mark.parametrize("has_lock", [False, True])
def test_so_does_one_that_pickle_would_spoil(pool, has_lock):
    def refuse():
        raise Refused(7, lock=threading.Lock() if has_lock else None)

    error = pool.submit(refuse).exception()
    assert (type(error), str(error), error.code) == (Refused, "refused with 7", 7)


class Unloadable:
    def __reduce__(self):
        return truediv, (1, 0)


@pytest.mark.parametrize(
    "call, kind, text",
    [
        ((os._exit, 3), spadger.CallError, "exited with status 3"),
        ((signal.raise_signal, signal.SIGSEGV), spadger.CallError, "signal 11"),
        ((exit, 4), SystemExit, "4"),
        ((id, threading.Lock()), TypeError, "cannot pickle"),
        ((threading.Lock,), TypeError, "cannot pickle"),
        ((id, Unloadable()), ZeroDivisionError, "division"),
        ((Unloadable,), ZeroDivisionError, "division"),
    ],
)
def test_a_bad_call_fails_alone(pool, call, kind, text):
    before = [pool.submit(abs, -number) for number in range(300)]
    bad = pool.submit(*call)
    after = [pool.submit(abs, -number) for number in range(300)]
    assert type(bad.exception()) is kind
    assert text in str(bad.exception())
    assert [future.result() for future in before + after] == [*range(300)] * 2


def test_a_timeout_ends_only_that_call(executor):
    with executor(timeout=0.5) as pool:
        assert type(pool.submit(time.sleep, 600).exception()) is TimeoutError
        assert pool.submit(abs, -1).result() == 1


def test_exceptions_and_crashes_share_the_retries(executor, tmp_path):
    def flaky(path, succeeds_at):
        attempt = note(path)
        if attempt == succeeds_at:
            return attempt
        if attempt % 2:
            raise ValueError(attempt)
        os._exit(1)

    with executor(retries=4) as pool:
        assert pool.submit(flaky, tmp_path / "a", 5).result() == 5
        assert pool.submit(flaky, tmp_path / "b", 6).exception().args == (5,)


def test_a_call_that_is_cancelled_never_runs(pool, tmp_path):
    blockers = [pool.submit(wait_for_file, tmp_path / "go") for _ in range(4)]
    later = pool.submit(note, tmp_path / "ran")
    until(blockers[0].running)
    assert not blockers[0].cancel()
    assert later.cancel()
    note(tmp_path / "go")
    pool.shutdown()
    assert not (tmp_path / "ran").exists()


def test_futures_stand_for_arguments_at_any_depth(pool):
    leaves = [pool.submit(pow, 2, power) for power in range(8)]
    total = pool.submit(sum, leaves, start=leaves[0])
    assert pool.submit(add, total, total).result() == 512
    assert list(pool.map(str, leaves[:3])) == ["1", "2", "4"]


def test_failure_passes_down_a_long_chain(pool):
    future = first = Future()
    for _ in range(3000):
        future = pool.submit(add, future, 1)
    first.set_exception(KeyError("first"))
    assert future.exception().args == ("first",)


def test_cancellation_passes_down(pool):
    never = Future()
    first = pool.submit(abs, never)
    second = pool.submit(abs, first)
    assert first.cancel()
    concurrent.futures.wait([first, second])
    with pytest.raises(CancelledError):
        second.result()


def test_an_initializer_that_fails_fails_the_calls(executor):
    with executor(initializer=int, initargs=["x"]) as pool:
        with pytest.raises(BrokenExecutor, match="invalid literal"):
            pool.submit(abs, 1).result()
        with pytest.raises(BrokenExecutor):
            list(pool.map(abs, range(100)))


def test_asyncio_can_await_a_call(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


@pytest.mark.parametrize(
    "settings, text",
    [
        ({"max_workers": 0}, "max_workers"),
        ({"retries": -1}, "retries"),
        ({"timeout": 0}, "timeout"),
        ({"need": {"mem": "4GX"}}, "unit"),
        ({"need": {"mem": 4000}}, "needs a unit"),
        ({"priority": 500}, "priority"),
        ({"require": {"zone": "a"}}, "connect"),
        ({"modules": ["nowhere.py"]}, "nowhere.py"),
        ({"connect": "127.0.0.1:1", "key": "nowhere.key"}, "nowhere.key"),
    ],
)
def test_a_bad_setting_is_named(settings, text):
    with pytest.raises(ValueError, match=text):
        spadger.Executor(**settings)


def test_a_process_keeps_the_device_that_its_calls_need():
    def look(_):
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with spadger.Executor(4, need={"gpus": 1, "mem": "1MB"}, resources={"gpus": [3, 5]}) as pool:
        pairs = {future.result() for future in [pool.submit(look, call) for call in range(50)]}
    assert sorted(device for _, device in pairs) == ["3", "5"]


def test_a_need_that_no_worker_can_meet_says_what_there_is():
    with (
        spadger.Executor(need={"gpus": 3}, resources={"gpus": 2}) as pool,
        pytest.raises(spadger.CallError, match="the most that any has is gpus=2"),
    ):
        pool.submit(abs, 1).result()
