"""`hosts=`, with a script in place of ssh, and `requirements=`. `.ci/ssh.sh` uses the real ssh."""

import os
import shutil
import signal
import sys
import zipfile
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
from conftest import is_gone, until

import spadger

SSH = """#!/bin/sh
[ "$1" != off ] || { echo 'ssh: connect to host off port 22: Connection refused' >&2; exit 255; }
HOST=$1 exec sh
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "spadger"


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("SPADGER_SSH", str(tmp_path / "ssh"))
    monkeypatch.chdir(tmp_path)


def wheel(folder, answer):
    path = folder / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", f"ANSWER = {answer}")
        archive.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        )
        archive.writestr(
            "tiny-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return path


def test_calls_run_on_the_hosts_with_the_package_that_was_sent(ssh, cache, caplog):
    def look():
        return os.environ["HOST"], os.getcwd(), sys.modules["spadger"].__file__, os.getppid()

    with spadger.Executor(hosts=["1/a", "off", "2/b"], require={"name": "b"}) as pool:
        host, folder, package, agent = pool.submit(look).result()
        assert list(pool.map(abs, range(-1000, 0))) == list(range(1000, 0, -1))
    assert (host, folder) == ("b", os.getcwd())
    assert Path(package).is_relative_to(cache)
    assert is_gone(agent)
    assert "cannot use off: ssh: connect to host off port 22: Connection refused" in caplog.text


def test_a_script_finds_its_modules_and_prints_once(ssh, tmp_path, output_of):
    (tmp_path / "beside.py").write_text("def shout(text): print(text.upper())")
    program = """
        import beside
        with spadger.Executor(hosts=["a"]) as pool:
            pool.submit(beside.shout, "hello").result()
    """
    assert output_of(program) == "HELLO\n"


def test_hosts_end_with_a_killed_program_even_if_it_has_forked(ssh, script):
    program = script("""
        pool = spadger.Executor(hosts=["a"])
        pids = pool.submit(lambda: (os.getpid(), os.getppid())).result()
        if fork := os.fork():
            print(fork, *pids, flush=True)
        time.sleep(100)
    """)
    fork, *pids = program.stdout.readline().split()
    program.kill()
    until(lambda: all(map(is_gone, pids)))
    os.kill(int(fork), signal.SIGKILL)


def test_bad_hosts_are_refused(ssh):
    with pytest.raises(ConnectionError, match="off: ssh: .*Connection refused"):
        spadger.Executor(hosts=["off"])
    for hosts, cause in [(["-v"], "is no host"), (["a,b"], "is no host"), ([], "is empty")]:
        with pytest.raises(ValueError, match=cause):
            spadger.Executor(hosts=hosts)
    with pytest.raises(TypeError, match="takes a list"):
        spadger.Executor(hosts="a")
    with pytest.raises(ValueError, match="leave out connect"):
        spadger.Executor(hosts=["a"], connect="b:1")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_requirements_are_installed_once_for_each_content(tmp_path, cache, monkeypatch, installer):
    uv = shutil.which("uv", path=os.path.dirname(sys.executable))
    monkeypatch.setenv("PATH", os.path.dirname(uv) if installer == "uv" else "/nowhere")

    def use(answer):
        def look(_):
            import tiny

            folder = Path(tiny.__file__).parent
            return tiny.ANSWER, folder, folder.stat().st_ino

        with spadger.Executor(3, requirements=[wheels[answer], "--no-index"]) as pool:
            (seen,) = set(pool.map(look, range(30)))
        return seen

    wheels = {}
    for answer in (1, 2):
        (tmp_path / str(answer)).mkdir()
        wheels[answer] = wheel(tmp_path / str(answer), answer)
    first, second, again = use(1), use(2), use(1)
    assert (first[0], second[0], again) == (1, 2, first)
    assert first[1].is_relative_to(cache)
    assert (first[1] / "tiny-1.0.dist-info/INSTALLER").read_text().strip() == installer


def test_a_file_of_requirements_is_read_as_windows_saves_it(tmp_path):
    text = f"# mine\r\n--no-index\r\n{wheel(tmp_path, 7)}\r\n"
    (tmp_path / "requirements.txt").write_text(text, encoding="utf-16", newline="")
    with spadger.Executor(1, requirements=tmp_path / "requirements.txt") as pool:
        assert pool.submit(lambda: __import__("tiny").ANSWER).result() == 7
    wheel(tmp_path, 9)
    with spadger.Executor(1, requirements=tmp_path / "requirements.txt") as pool:
        assert pool.submit(lambda: __import__("tiny").ANSWER).result() == 9
    with pytest.raises(ValueError, match="takes a list, or a file"):
        spadger.Executor(requirements="numpy")


def test_files_that_the_requirements_name_travel_with_them(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/all.txt").write_text("--no-index\n-r base.txt  # ours\n", "utf-8-sig")
    (tmp_path / "lists/base.txt").write_text(f"./{wheel(tmp_path, 8).name}\r\n")
    with fleet.executor(requirements="lists/all.txt") as pool:
        assert pool.submit(lambda: __import__("tiny").ANSWER).result() == 8
    with pytest.raises(ValueError, match="name missing.whl, which cannot be read"):
        spadger.Executor(requirements=["missing.whl"])


def test_a_failed_install_comes_back_with_its_log(executor):
    with executor(requirements=["--no-index", "no-such-thing"]) as pool:
        for _ in range(2):
            with pytest.raises(
                BrokenProcessPool, match="(?s)could not be installed on .*no-such-thing"
            ):
                pool.submit(abs, 1).result()


def test_a_package_is_sent_with_its_data_files(fleet, tmp_path, monkeypatch):
    (tmp_path / "lexicon/data").mkdir(parents=True)
    (tmp_path / "lexicon/data/words.txt").write_text("sparrow")
    code = "from importlib.resources import files\ndef read(): return (files(__name__) / 'data/words.txt').read_text()"
    (tmp_path / "lexicon/__init__.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    lexicon = __import__("lexicon")
    with fleet.executor(modules=[lexicon]) as pool:
        assert pool.submit(lexicon.read).result() == "sparrow"
