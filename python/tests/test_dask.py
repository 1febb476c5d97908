"""`spadger.dask.get`. CI also runs Dask's own tests on it."""

import time

import dask
import dask.array
import dask.bag
import dask.dataframe
import numpy
import pandas
import pytest
from conftest import note, wait_for_file

import spadger.dask


def test_collections_get_the_answers_of_one_thread(pool):
    array = dask.array.random.default_rng(1).random((2000, 1000), chunks=500)
    rows = pandas.DataFrame({"key": numpy.arange(200_000) % 7, "value": numpy.arange(200_000)})
    frame = dask.dataframe.from_pandas(rows, npartitions=4).shuffle("key")
    work = (
        (array - array.mean(0)).T @ array,
        frame.groupby("key").value.sum(),
        dask.delayed(abs)(-1),
    )
    product, sums, one = [it.compute(scheduler=spadger.dask.get, executor=pool) for it in work]
    expected = [it.compute(scheduler="sync") for it in work]
    numpy.testing.assert_allclose(product, expected[0], atol=1e-9)
    pandas.testing.assert_series_equal(sums, expected[1])
    assert one == 1


def test_keys_come_back_in_their_own_form():
    graph = {"a": 1, "b": (abs, -2), "c": (sum, ["a", "b"]), "d": "c", "unused": (int, "x")}
    assert spadger.dask.get(graph, "d") == 3
    assert spadger.dask.get(graph, [["a"], ["c", "b"]]) == dask.get(graph, [["a"], ["c", "b"]])
    with pytest.raises(KeyError, match="e is not a key"):
        spadger.dask.get(graph, "e")


def test_an_error_is_raised_and_stops_the_rest(pool, tmp_path):
    def slow():
        try:
            note(tmp_path / "started")
            time.sleep(600)
        finally:
            note(tmp_path / "stopped")

    def fail():
        wait_for_file(tmp_path / "started")
        raise KeyError("k")

    both = dask.delayed(max)(dask.delayed(slow)(), dask.delayed(fail)())
    with pytest.raises(KeyError, match="k"):
        both.compute(scheduler=spadger.dask.get, executor=pool)
    wait_for_file(tmp_path / "stopped")


def test_a_shuffle_through_one_disk_is_refused_on_a_fleet(fleet):
    frame = dask.dataframe.from_pandas(pandas.DataFrame({"key": range(100)}), npartitions=4)
    on_disk = frame.shuffle("key", shuffle_method="disk")
    assert on_disk.compute(scheduler=spadger.dask.get).key.sum() == 4950
    with fleet.executor() as pool:
        with pytest.raises(TypeError, match='"tasks"'):
            on_disk.compute(scheduler=spadger.dask.get, executor=pool)
        assert frame.shuffle("key").compute(scheduler=pool).key.sum() == 4950
        groups = dask.bag.from_sequence(range(10), npartitions=3).groupby(lambda n: n % 2)
        found = groups.compute(scheduler=spadger.dask.get, executor=pool)
        assert {key: sum(values) for key, values in found} == {0: 20, 1: 25}
