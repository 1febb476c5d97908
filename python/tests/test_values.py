"""Large results: where they stay, when they go, and that they are what the standard pool gives."""

import asyncio
import concurrent.futures
import gc
import os
import pickle
import signal
import time
from pathlib import Path

import numpy
import pandas
import pyarrow
import pytest
from conftest import is_gone, note, until, wait_for_file

import spadger

LENGTH = 500_000
BYTES = 8 * LENGTH
MODULES = list(Path(__file__).parent.glob("*.py"))


def full(value, log=None):
    if log:
        note(log, str(os.getppid()))
    return numpy.full(LENGTH, value)


def same(value):
    return value


def total(array, *_):
    return int(array.sum())


class Watched:
    """A large value that notes each process which loads it."""

    def __init__(self, log, data=None):
        self.log, self.data = log, bytes(BYTES) if data is None else data
        note(log, str(os.getpid()))

    def __reduce__(self):
        return Watched, (self.log, self.data)


def frame():
    numbers = numpy.arange(LENGTH // 4)
    text = pandas.array(numbers.astype(str), dtype="string[pyarrow]")
    return pandas.DataFrame(
        {"a": numbers, "b": numbers / 3, "c": text, "d": numbers.astype("M8[s]")}
    )


def read_only():
    array = full(1)
    array.flags.writeable = False
    return array


SAMPLES = {
    "array": lambda: numpy.arange(LENGTH),
    "fortran": lambda: numpy.arange(LENGTH).reshape(500, -1).T,
    "strided": lambda: numpy.arange(2 * LENGTH)[::2],
    "read-only": read_only,
    "dates": lambda: numpy.arange(LENGTH).astype("M8[s]"),
    "records": lambda: numpy.ones(LENGTH, "i4,f8"),
    "objects": lambda: numpy.arange(LENGTH // 5).astype(object),
    "masked": lambda: numpy.ma.masked_less(numpy.arange(LENGTH), 5),
    "bytes": lambda: bytes(range(256)) * 10_000,
    "bytearray": lambda: bytearray(range(256)) * 10_000,
    "text": lambda: "é" * BYTES,
    "frame": frame,
    "table": lambda: pyarrow.Table.from_pandas(frame()),
}


def make(name):
    return SAMPLES[name]()


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, numpy.ndarray):
        assert (ours.dtype, ours.strides) == (theirs.dtype, theirs.strides)
        assert (ours.flags.writeable, ours.flags.aligned) == (theirs.flags.writeable, True)
        assert ours.tolist() == theirs.tolist()
    elif isinstance(ours, pandas.DataFrame):
        pandas.testing.assert_frame_equal(ours, theirs)
    else:
        assert ours == theirs


@pytest.fixture(scope="module")
def expected():
    """What the standard pool would give."""
    return {name: pickle.loads(pickle.dumps(make(name))) for name in SAMPLES}


def test_every_kind_of_value_arrives_as_under_the_standard_pool(pool, expected):
    for name, value in expected.items():
        assert_alike(pool.submit(make, name).result(), value)
        assert_alike(pool.submit(same, pool.submit(same, make(name))).result(), value)
    for ours, value in zip(pool.map(make, expected), expected.values(), strict=True):
        assert_alike(ours, value)


def test_each_call_and_the_caller_has_its_own_copy(pool):
    def spoil(array):
        array += 1
        return total(array)

    source = pool.submit(full, 1)
    assert [it.result() for it in [pool.submit(spoil, source) for _ in range(4)]] == [
        2 * LENGTH
    ] * 4
    assert total(source.result()) == LENGTH
    source.result()[:] = 5
    assert pool.submit(spoil, source).result() == 6 * LENGTH


def test_a_result_that_only_feeds_calls_is_not_loaded_here(pool, tmp_path):
    log = tmp_path / "log"
    gate = pool.submit(wait_for_file, tmp_path / "go")
    source = pool.submit(lambda _: Watched(log), gate)
    length = pool.submit(lambda it: len(it["nested"][0].data), {"nested": [source]})
    (tmp_path / "go").touch()
    assert length.result() == BYTES
    assert str(os.getpid()) not in log.read_text().split()
    assert source.done()
    assert len(source.result().data) == BYTES


@pytest.mark.parametrize("way", ["wait", "as_completed", "callback", "asyncio", "shutdown"])
def test_every_way_of_waiting_gets_a_result_that_was_kept(pool, way):
    source = pool.submit(full, pool.submit(lambda: time.sleep(0.1) or 3))
    assert pool.submit(total, source).result() == 3 * LENGTH
    if way == "wait":
        assert concurrent.futures.wait([source]).done == {source}
    elif way == "as_completed":
        assert list(concurrent.futures.as_completed([source])) == [source]
    elif way == "callback":
        seen = []
        source.add_done_callback(lambda it: seen.append(total(it.result())))
        until(lambda: seen == [3 * LENGTH])
    elif way == "asyncio":

        async def main():
            await asyncio.wrap_future(source)

        asyncio.run(main())
    else:
        pool.shutdown()
    assert total(source.result(timeout=0)) == 3 * LENGTH


def test_a_call_takes_more_results_than_it_can_list(pool):
    parts = [pool.submit(lambda n: numpy.full(40_000, n), n) for n in range(300)]
    assert pool.submit(lambda all: [it[-1] for it in all], parts).result() == list(range(300))


def test_a_class_of_the_script_passes_from_call_to_call(output_of, fleet):
    program = """
        class Table:
            def __init__(self): self.data = bytes(1 << 20)
            def size(self): return len(self.data)
        def make(): return time.sleep(0.1) or Table()
        for settings in ({}, {"connect": sys.argv[1], "key": sys.argv[2]}):
            with spadger.Executor(2, **settings) as pool:
                table = pool.submit(make)
                sizes = [pool.submit(lambda it: time.sleep(0.1) or it.size(), table) for _ in "abc"]
                print({it.result() for it in sizes}, type(table.result()) is Table)
    """
    assert output_of(program, fleet.address, fleet.key) == "{1048576} True\n" * 2


@pytest.fixture
def new_fleet(new_fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return new_fleet


def held(pool, tmp_path):
    """A result that is kept for a call which cannot start, that call's future, and its gate."""
    start, gate = concurrent.futures.Future(), concurrent.futures.Future()
    source = pool.submit(full, start, tmp_path / "log")
    later = pool.submit(total, source, gate)
    start.set_result(1)
    until(lambda: source.worker)
    return source, later, gate


def signal_holder(tmp_path, number):
    pid = int((tmp_path / "log").read_text())
    os.kill(pid, number)
    # Until its folder has gone, the host's other workers can find its values there.
    until(lambda: is_gone(pid) and not files_of_results(tmp_path))


@pytest.mark.parametrize("retries", [0, 1])
def test_a_dead_workers_result_is_made_again_or_fails_with_the_cause(new_fleet, tmp_path, retries):
    with (
        new_fleet("--python", "--workers=2") as fleet,
        fleet.executor(retries=retries, modules=MODULES) as pool,
    ):
        source, later, gate = held(pool, tmp_path)
        signal_holder(tmp_path, signal.SIGKILL)
        gate.set_result(None)
        if retries:
            assert later.result() == total(source.result()) == LENGTH
        else:
            for error in (later.exception(), source.exception()):
                assert isinstance(error, spadger.CallError)
                assert f"kept on the worker {source.worker}" in str(error)
    assert len((tmp_path / "log").read_text().split()) == 1 + retries


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_drain_loses_nothing_and_nor_does_a_future_that_is_done(new_fleet, tmp_path, number):
    with new_fleet("--python", "--workers=2") as fleet, fleet.executor(modules=MODULES) as pool:
        source, later, gate = held(pool, tmp_path)
        assert number == signal.SIGTERM or source.done()
        signal_holder(tmp_path, number)
        gate.set_result(None)
        assert later.result() == total(source.result()) == LENGTH


def files_of_results(folder):
    return [
        it
        for _, _, names in os.walk(folder)
        for it in names
        if it.startswith(("value-", "result-"))
    ]


def test_a_result_is_freed_once_nothing_refers_to_it(new_fleet, tmp_path):
    with new_fleet("--python", "--workers=2") as fleet, fleet.executor(modules=MODULES) as pool:
        source, later, gate = held(pool, tmp_path)
        assert files_of_results(tmp_path)
        gate.set_result(None)
        assert later.result() == LENGTH
        gc.disable()
        try:
            del source
            until(lambda: not files_of_results(tmp_path))
        finally:
            gc.enable()


def test_more_results_than_the_workers_have_room_for(new_fleet):
    flags = ["--python", "--workers=2", "--slots=1", f"--cache-size={6 * BYTES}B"]
    with new_fleet(*flags) as fleet, fleet.executor(modules=MODULES) as pool:
        parts = [pool.submit(full, number) for number in range(30)]
        totals = [pool.submit(total, part) for part in parts]
        assert [it.result() for it in totals] == [number * LENGTH for number in range(30)]
        assert [it.result()[-1] for it in parts] == list(range(30))
