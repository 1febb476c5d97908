import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import spadger

COMMAND = Path(sys.executable).with_name("spadger")


class Fleet:
    """`spadger up`, on loopback."""

    def __init__(self, folder, *flags):
        self.key = str(folder / "fleet.key")
        subprocess.run([COMMAND, "keygen", self.key], check=True, capture_output=True)
        command = [COMMAND, "up", "--listen=127.0.0.1:0", f"--key={self.key}", *flags]
        own_cache = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=folder, env=own_cache
        )
        self.pids = {}
        for line in self.process.stdout:
            if found := re.match(r"(.*?) +pid (\d+)", line):
                self.pids[found[1].strip()] = int(found[2])
            if found := re.search(r"--connect (\S+)", line):
                self.address = found[1]
                return
        pytest.fail("the fleet did not start")

    def executor(self, **settings):
        return spadger.Executor(connect=self.address, key=self.key, **settings)

    def cancel(self, name):
        """Waits until the job of this name is running, and cancels it."""
        flags = ["--connect", self.address, "--key", self.key]

        def running():
            listed = json.loads(subprocess.check_output([COMMAND, "jobs", "--json", *flags]))
            return [job["id"] for job in listed["jobs"] if job["name"] == name and job["running"]]

        until(running)
        subprocess.run([COMMAND, "cancel", *running(), *flags], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate()


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    flags = ["--python", "--schedulers=2", "--workers=2", "--slots=1"]
    with Fleet(tmp_path_factory.mktemp("fleet"), *flags) as fleet:
        yield fleet


@pytest.fixture
def new_fleet(tmp_path):
    return lambda *flags: Fleet(tmp_path, *flags)


@pytest.fixture(params=["local", "fleet"])
def executor(request):
    """Makes executors with two slots, whose workers can import the tests."""
    if request.param == "local":
        return lambda **settings: spadger.Executor(2, **settings)
    fleet = request.getfixturevalue("fleet")
    tests = list(Path(__file__).parent.glob("*.py"))
    return lambda **settings: fleet.executor(modules=tests, **settings)


@pytest.fixture
def pool(executor):
    with executor() as pool:
        yield pool


@pytest.fixture
def script(tmp_path):
    """Starts a program, so that its functions are in `__main__`."""

    def start(text, *args):
        path = tmp_path / "program.py"
        path.write_text("import os, sys, time, spadger\n" + textwrap.dedent(text))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, path, *args], text=True, cwd=tmp_path, **pipes)

    return start


@pytest.fixture
def output_of(script):
    def run(text, *args):
        process = script(text, *args)
        stdout, stderr = process.communicate(timeout=120)
        assert (process.returncode, stderr) == (0, "")
        return stdout

    return run


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def note(path, text="x"):
    """Appends a line, and returns how many the file has."""
    with open(path, "a") as file:
        print(text, file=file)
    return len(Path(path).read_text().splitlines())


def wait_for_file(path):
    until(lambda: os.path.exists(path))
