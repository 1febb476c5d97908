"""Whole programs: `__main__`, printing, and every way of ending."""

import os
import signal

import pytest
from conftest import is_gone, until

import spadger


def test_main_needs_no_guard_and_its_globals_are_current(output_of):
    text = """
        class Point:
            def __init__(self, x): self.x = x
        def scaled(point): return Point(point.x * SCALE)
        pool = spadger.Executor(2)
        for SCALE in (2, 3):
            point = pool.submit(scaled, Point(5)).result()
            print(type(point) is Point, point.x)
    """
    assert output_of(text) == "True 10\nTrue 15\n"


def test_calls_see_what_an_initializer_leaves_in_main(output_of):
    text = """
        MODEL, STATE = None, {}
        def load(name):
            global MODEL
            MODEL = name
            STATE["pid"] = os.getpid()
        def use(_): return MODEL, STATE["pid"] == os.getpid()
        with spadger.Executor(2, initializer=load, initargs=["m"]) as pool:
            print(pool.submit(use, 0).result(), set(pool.map(use, range(50))))
    """
    assert output_of(text) == "('m', True) {('m', True)}\n"


def test_only_what_an_initializer_changes_is_kept_and_arguments_see_it_too(output_of):
    text = """
        SCALE = 1
        def load():
            global MODEL
            MODEL = 10 * SCALE
        class User:
            def use(self): return MODEL, SCALE
        with spadger.Executor(1, initializer=load) as pool:
            pool.submit(int).result()
            SCALE = 5
            print(pool.submit(lambda user: user.use(), User()).result())
    """
    assert output_of(text) == "(10, 5)\n"


def test_a_class_is_unharmed_by_coming_back_and_calls_see_its_current_state(output_of):
    text = """
        RATE = 1
        class Thing(Exception):
            size = 0
            def rate(self): return RATE
        def fail(): raise Thing
        def size(): return Thing.size
        pool = spadger.Executor(1)
        pool.submit(Thing).result(), pool.submit(fail).exception(), list(pool.map(Thing, "ab"))
        RATE = 2
        print(Thing().rate())
        for Thing.size in (1, 2, 1, 2):
            print(pool.submit(size).result(), end="")
    """
    assert output_of(text) == "2\n1212"


def test_a_cached_function_the_arguments_and_a_closed_stream_are_as_in_the_standard_pool(output_of):
    text = """
        import functools
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        with spadger.Executor(1) as pool:
            print(pool.submit(fib, 80).result(), pool.submit(lambda: sys.argv[1:]).result())
            pool.submit(lambda: sys.stdout.close()).result()
    """
    assert output_of(text, "word") == "23416728348467685 ['word']\n"


def test_the_callers_path_and_folder_apply(output_of, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helper.py").write_text("def read(): return open('data').read()")
    (tmp_path / "data").write_text("found")
    text = """
        sys.path.append("lib")
        import helper
        print(spadger.Executor(1).submit(helper.read).result())
    """
    assert output_of(text) == "found\n"


def test_what_local_calls_print_goes_to_the_same_streams(script):
    text = """
        def work():
            print("python", end=" ")
            print("complaint", file=sys.stderr)
        with spadger.Executor(1) as pool:
            pool.submit(work)
            pool.submit(os.system, "echo child")
    """
    assert script(text).communicate() == ("python child\n", "complaint\n")


def test_calls_are_finished_at_exit(output_of):
    text = """
        pool = spadger.Executor(1)
        pool.submit(print, pool.submit(time.sleep, 0.2))
        pool.map(print, (number for number in range(20)), chunksize=1)
    """
    assert sorted(output_of(text).split()) == sorted(["None", *map(str, range(20))])


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("waits_in", ["result", "shutdown", "exit"])
def test_a_signal_leaves_no_process_behind(script, sent, waits_in):
    text = """
        import signal
        # A shell has its background jobs ignore it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work():
            print(os.getpid())
            time.sleep(600)
        pool = spadger.Executor(2)
        futures = [pool.submit(work) for _ in range(10)]
        if sys.argv[1] != "exit":
            with pool:
                if sys.argv[1] == "result":
                    futures[0].result()
    """
    process = script(text, waits_in)
    pids = [int(process.stdout.readline()) for _ in range(2)]
    process.send_signal(sent)
    process.communicate(timeout=60)
    until(lambda: all(map(is_gone, pids)))


def test_shutdown_has_reaped_the_processes():
    for _ in range(5):
        with spadger.Executor(1) as pool:
            pid = pool.submit(os.getpid).result()
        assert not os.path.exists(f"/proc/{pid}")


def test_an_executor_that_is_dropped_ends():
    pid = spadger.Executor(1).submit(os.getpid).result()
    until(lambda: is_gone(pid))


def test_numeric_libraries_get_a_share_of_the_cores_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with spadger.Executor(os.cpu_count()) as pool:
        assert list(pool.map(os.getenv, ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])) == ["1", "7"]


def test_a_call_can_open_its_own_executor():
    def outer(count):
        with spadger.Executor() as inner:
            return sum(inner.map(abs, range(count)))

    with spadger.Executor(1) as pool:
        assert list(pool.map(outer, [3, 4])) == [3, 6]


def test_a_fork_is_told_that_it_cannot(output_of):
    text = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        pool, unused = spadger.Executor(1), spadger.Executor(1)
        pool.submit(int)
        if os.fork() == 0:
            for attempt in (lambda: pool.submit(int), lambda: unused.submit(int), spadger.Executor):
                try: attempt()
                except RuntimeError as error: print("fork" in str(error))
            sys.exit()
        os.wait()
        print(pool.submit(abs, -1).result())
    """
    assert output_of(text) == "True\nTrue\nTrue\n1\n"


def test_ctrl_c_runs_a_calls_finally_blocks(script, tmp_path):
    text = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work():
            try:
                print("began")
                time.sleep(600)
            finally:
                open("cleaned", "w").close()
        with spadger.Executor(1) as pool:
            pool.submit(work).result()
    """
    process = script(text)
    assert process.stdout.readline() == "began\n"
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (tmp_path / "cleaned").exists()


def test_an_interrupted_map_stops_its_calls(output_of):
    text = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work(caller):
            if caller:
                time.sleep(0.2)
                os.kill(caller, signal.SIGINT)
            time.sleep(600)
        pool = spadger.Executor(2)
        try: list(pool.map(work, [os.getpid(), 0, 0, 0, 0, 0]))
        except KeyboardInterrupt: print(pool.submit(abs, -1).result())
    """
    assert output_of(text) == "1\n"


def test_variables_may_change_while_processes_start(output_of):
    text = """
        with spadger.Executor(2, max_tasks_per_child=1) as pool:
            futures = [pool.submit(int) for _ in range(20)]
            while not all(future.done() for future in futures):
                os.environ.update({f"NAME_{number}": "x" for number in range(500)})
                for number in range(500): del os.environ[f"NAME_{number}"]
        print({future.result() for future in futures})
    """
    assert output_of(text) == "{0}\n"


def test_calls_run_a_modules_new_code_once_it_is_reloaded(output_of):
    text = """
        import importlib, pathlib
        pool = spadger.Executor(1)
        pathlib.Path("edited.py").write_text("def read(): return 'old'")
        import edited
        print(pool.submit(edited.read).result())
        pathlib.Path("edited.py").write_text("def read(): return 'newer'")
        importlib.reload(edited)
        print(pool.submit(edited.read).result(), *pool.map(lambda _: edited.read(), [0]))
    """
    assert output_of(text) == "old\nnewer newer\n"


def test_an_entry_of_the_path_that_is_a_hooks_stays_as_it_is(output_of):
    text = """
        sys.path.append("__editable__.space.finder.__path_hook__")
        print(spadger.Executor(1).submit(lambda: sys.path[-1]).result())
    """
    assert output_of(text) == "__editable__.space.finder.__path_hook__\n"


def test_workers_repeat_no_output_and_destroy_no_file_of_the_top_level(output_of, tmp_path):
    text = """
        import atexit, shutil
        print("top")
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        LOG = open("out/log", "w")
        os.system("echo once >> out/command")
        atexit.register(print, "end")
        def write(name): open(f"out/{name}", "w").close()
        if __name__ == "__main__":
            print("kept", file=LOG, flush=True)
            with spadger.Executor(2, max_tasks_per_child=1) as pool:
                list(pool.map(write, "abc"))
    """
    assert output_of(text) == "top\nend\n"
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert files == {"log": "kept\n", "command": "once\n", "a": "", "b": "", "c": ""}


def test_what_the_guarded_part_does_to_a_global_is_seen(output_of):
    text = """
        RATE, NAMES = 1, []
        def read(): return RATE, NAMES
        if __name__ == "__main__":
            with spadger.Executor(1) as pool:
                for RATE in (2, 3):
                    NAMES.append(RATE)
                    print(pool.submit(read).result())
    """
    assert output_of(text) == "(2, [2])\n(3, [2, 3])\n"


def test_every_change_within_a_global_is_seen(output_of):
    text = """
        import argparse
        DATA = {"list": [1, (2, [3])], "set": {4}, "object": argparse.Namespace(a=5)}
        def read(): return repr(DATA)
        changes = [
            "DATA['list'][0] = 1.0", "DATA['list'][0] = True", "DATA['list'][1][1].append(0)",
            "DATA['list'].reverse()", "DATA['set'].add(5)", "DATA['object'].a = 6",
            "DATA['object'].__dict__ = {}", "DATA['list'] = DATA.pop('list')",
            "DATA['bytes'] = bytearray(1)", "DATA['bytes'][0] = 1", "DATA.clear()",
        ]
        with spadger.Executor(1) as pool:
            for change in changes:
                exec(change)
                print(change) if {pool.submit(read).result() for _ in range(12)} != {read()} else None
        print("done")
    """
    assert output_of(text) == "done\n"
