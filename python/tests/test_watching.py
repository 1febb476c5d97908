"""What the caller can see of a call: its prints, its log records, its worker and its times."""

import logging
import os
import time

import pytest
from conftest import until, wait_for_file

import spadger


def test_a_print_appears_while_its_call_runs(fleet, tmp_path, capsys):
    def work():
        print("half", end="", flush=True)
        while not (tmp_path / "go").exists():
            time.sleep(0.01)

    with fleet.executor() as pool:
        future = pool.submit(work)
        until(lambda: capsys.readouterr().out == "half")
        assert not future.done()
        (tmp_path / "go").touch()


def test_records_reach_the_callers_handlers_while_the_call_runs(executor, tmp_path, caplog):
    def work():
        log = logging.getLogger("mine")
        log.debug("unseen")
        log.info("%d%%", 50, extra={"step": 3, "unpicklable": lambda: None})
        try:
            raise KeyError("k")
        except KeyError:
            log.exception("x" * 1_000_000)
        wait_for_file(tmp_path / "go")

    caplog.set_level(logging.INFO)
    with executor() as pool:
        future = pool.submit(work)
        until(lambda: len(caplog.records) == 2)
        (tmp_path / "go").touch()
        future.result()
    first, second = caplog.records
    assert (first.name, first.getMessage(), first.step, first.funcName) == (
        "mine",
        "50%",
        3,
        "work",
    )
    assert first.process != os.getpid()
    assert len(second.getMessage()) == 1_000_000
    assert second.exc_text.endswith("KeyError: 'k'")


@pytest.mark.parametrize("guard", ["True", "__name__ == '__main__'"])
def test_a_record_is_written_once(output_of, tmp_path, guard):
    program = f"""
        import logging
        logging.basicConfig(filename="log", level="INFO", format="%(message)s")
        def work(number): logging.info("call %d", number)
        if {guard}:
            with spadger.Executor(2) as pool:
                pool.submit(work, 0).result()
                list(pool.map(work, range(1, 100)))
    """
    assert output_of(program) == ""
    lines = (tmp_path / "log").read_text().splitlines()
    assert sorted(lines) == sorted(f"call {number}" for number in range(100))


def test_a_future_tells_where_its_call_ran_and_for_how_long(fleet):
    name = [*fleet.pids][-1]
    with fleet.executor(require={"name": name}) as pool:
        first = pool.submit(time.sleep, 0.2)
        second = pool.submit(lambda _: 1 / 0, first)
        assert (second.worker, second.wait_time, second.run_time) == (None, None, None)
    assert (first.worker, second.worker) == (name, name)
    assert first.run_time >= 0.2
    assert second.wait_time >= 0.2


def test_a_call_takes_its_slots_and_has_as_many_threads(new_fleet, tmp_path, monkeypatch):
    def work(_):
        (tmp_path / "alone").mkdir()
        time.sleep(0.05)
        (tmp_path / "alone").rmdir()
        return os.environ["OMP_NUM_THREADS"]

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with spadger.Executor(1, slots_per_task=3) as pool:
        assert list(pool.map(work, range(4))) == ["3"] * 4
    with new_fleet("--python", "--workers=1", "--slots=5") as fleet:
        with fleet.executor(slots_per_task=3) as pool:
            assert [it.result() for it in [pool.submit(work, 0) for _ in range(4)]] == ["3"] * 4
        with fleet.executor(slots_per_task=6) as pool:
            assert "6 slots" in str(pool.submit(work, 0).exception())
