import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import joblib
import pytest
from conftest import is_gone, note, until, wait_for_file
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import spadger.joblib  # noqa: F401


@pytest.mark.parametrize("is_local", [True, False])
def test_a_grid_search_scores_as_a_serial_one_does(fleet, is_local):
    data, labels = make_classification(n_samples=8000, n_features=20, random_state=0)
    assert data.nbytes > 1 << 20

    def scores():
        grid = {"max_depth": [2, 4, 6], "min_samples_leaf": [1, 50]}
        search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=3)
        return search.fit(data, labels).cv_results_["mean_test_score"].tolist()

    serial = scores()
    settings = {"n_jobs": 2} if is_local else {"connect": fleet.address, "key": fleet.key}
    with joblib.parallel_config("spadger", **settings):
        assert scores() == serial
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(4))


def test_a_failure_in_joblib_ends_the_calls_that_are_running(tmp_path):
    def stay():
        note(tmp_path / "pid", os.getpid())
        note(tmp_path / "began")
        wait_for_file(tmp_path / "never")

    def fail():
        wait_for_file(tmp_path / "began")
        raise KeyError

    with pytest.raises(KeyError):
        joblib.Parallel(2, backend="spadger")([joblib.delayed(stay)(), joblib.delayed(fail)()])
    until(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_joblibs_hint_is_not_taken_for_labels():
    with joblib.parallel_config("spadger"):
        loop = joblib.Parallel(n_jobs=2, prefer="processes")
        assert loop(joblib.delayed(abs)(x) for x in (-1, -2)) == [1, 2]


def test_dask_can_compute_on_it(pool):
    squares = [dask.delayed(pow)(number, 2) for number in range(20)]
    assert dask.compute(dask.delayed(sum)(squares), scheduler=pool) == (2470,)


def test_the_keywords_of_parallel_apply_and_a_cancel_stops_only_one_loop(fleet):
    parallel = functools.partial(
        joblib.Parallel, backend="spadger", connect=fleet.address, key=fleet.key, name="loops"
    )
    with ThreadPoolExecutor() as threads:
        loop = threads.submit(parallel(), [joblib.delayed(time.sleep)(600)] * 4)
        fleet.cancel("loops")
        assert "cancelled by" in str(loop.exception())
    assert set(parallel()([joblib.delayed(os.getppid)()] * 4)) <= set(fleet.pids.values())
