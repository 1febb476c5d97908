import itertools
import os
import sqlite3
import threading
import time
from concurrent.futures import CancelledError

import pytest
from conftest import note, until, wait_for_file

import spadger


def test_results_keep_their_order(pool):
    assert list(pool.map(lambda x: x + 1, range(200_000))) == list(range(1, 200_001))
    assert list(pool.map(divmod, [7, 8, 9], itertools.count(2))) == [(3, 1), (2, 2), (2, 1)]
    assert list(pool.map(abs, [])) == []


def test_endless_input_is_read_as_its_results_are_taken(pool):
    numbers = itertools.count()
    results = pool.map(lambda x: -x, numbers, buffersize=1000)
    assert list(itertools.islice(results, 5)) == [0, -1, -2, -3, -4]
    pool.shutdown()
    assert sum(itertools.islice(results, 100_000)) == -sum(range(5, 100_005))
    assert next(numbers) <= 101_005


def test_an_input_that_takes_long_brings_a_hint(pool, monkeypatch, caplog):
    monkeypatch.setattr("spadger._map._HINT_AFTER_SECONDS", 0)

    def numbers():
        yield -1
        until(lambda: "give buffersize" in caplog.text)

    assert list(pool.map(abs, numbers())) == [1]


def test_more_than_fits_in_memory_is_spooled(pool, monkeypatch):
    monkeypatch.setattr("spadger._items._IN_MEMORY", 1000)
    results = pool.map(str, (number for number in range(300_000)))
    pool.shutdown()
    assert list(results) == list(map(str, range(300_000)))


def test_buffersize_bounds_what_is_read_ahead(pool):
    numbers = itertools.count()
    assert next(pool.map(abs, numbers, buffersize=3)) == 0
    assert next(numbers) <= 4


def test_results_can_be_taken_after_shutdown_even_from_a_cursor(pool):
    query = "with n(i) as (select 1 union select i + 1 from n where i < 5000) select i from n"
    results = pool.map(sum, sqlite3.connect(":memory:").execute(query))
    pool.shutdown()
    assert list(results) == list(range(1, 5001))


@pytest.mark.parametrize("kind", [list, iter])
def test_every_call_is_made_once_although_no_result_is_taken(pool, tmp_path, kind):
    def work(number):
        with open(tmp_path / "calls", "a") as file:
            print(number, file=file)
        return 1 / (number % 100)

    pool.map(work, kind(range(3000)))
    pool.shutdown()
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(3000))


def test_a_map_that_is_dropped_reads_its_file_before_that_is_closed(pool, tmp_path):
    (tmp_path / "lines").write_text("x\n" * 2000)

    def work(line):
        with open(tmp_path / "calls", "a") as file:
            file.write(line)
        return threading.Lock()

    with open(tmp_path / "lines") as lines:
        pool.map(work, lines)
    pool.shutdown()
    assert (tmp_path / "calls").read_text() == "x\n" * 2000


def test_an_exception_does_not_wait_for_an_endless_map(executor):
    with pytest.raises(KeyError), executor() as pool:
        results = pool.map(abs, itertools.count(), buffersize=10)
        raise KeyError
    assert next(results) == 0


def test_a_list_may_be_changed_once_map_has_returned(pool):
    numbers = list(range(1000))
    results = pool.map(abs, numbers)
    numbers.clear()
    assert len(list(results)) == 1000


def lock_at(number, at):
    return threading.Lock() if number == at else number


@pytest.mark.parametrize(
    "function, items, kind",
    [
        (lambda x: x + 0 // (x - 5000), lambda: range(9999), ZeroDivisionError),
        (lambda x: os._exit(1) if x == 5000 else x, lambda: range(9999), spadger.CallError),
        (lambda x: lock_at(x, 5000), lambda: range(9999), TypeError),
        (abs, lambda: [lock_at(x, 5000) for x in range(9999)], TypeError),
    ],
    ids=["raises", "crashes", "result", "argument"],
)
def test_a_failure_comes_exactly_in_its_turn(pool, function, items, kind):
    taken = []
    with pytest.raises(kind):
        taken.extend(pool.map(function, items()))
    assert taken == list(range(5000))


@pytest.mark.parametrize("ending", ["crashes", "times out"])
def test_no_item_runs_twice_when_one_ends_its_process(executor, tmp_path, ending):
    def work(number):
        with open(tmp_path / "calls", "a") as file:
            print(number, file=file)
        if number == 2500:
            os._exit(1) if ending == "crashes" else time.sleep(600)

    with executor(timeout=None if ending == "crashes" else 3) as pool:
        pool.map(work, range(5000))
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(5000))


def test_slow_items_after_quick_ones_get_a_slot_each(tmp_path):
    def work(number):
        if number >= 1000:
            note(tmp_path / "slow")
            until(lambda: (tmp_path / "slow").read_text() == "x\n" * 8)
        return number

    with spadger.Executor(8) as pool:
        assert list(pool.map(work, range(1008))) == list(range(1008))


def test_an_item_is_retried_by_itself(executor, tmp_path):
    def flaky(number):
        if number == 3000 and note(tmp_path / "attempts") < 3:
            raise OSError
        return number

    with executor(retries=2) as pool:
        assert list(pool.map(flaky, range(6000))) == list(range(6000))


def test_other_items_pass_one_that_is_stuck(pool, tmp_path):
    def work(number):
        if number == 10_000:
            wait_for_file(tmp_path / "last")
        if number == 399_999:
            note(tmp_path / "last")
        return number

    assert list(pool.map(work, range(400_000))) == list(range(400_000))


def test_cancel_futures_ends_a_map(pool):
    results = pool.map(abs, itertools.count(), buffersize=10)
    pool.shutdown(cancel_futures=True)
    with pytest.raises(CancelledError):
        list(results)
