"""Runs each program on the standard pool and on ours, and compares all that it prints.

A program has `Pool`, which makes a pool with two workers unless it is given a number, and `CONTEXT`,
for `multiprocessing`'s locks and queues. Its function `main` is called under a main guard.
"""

import os
import subprocess
import sys
import textwrap

import pytest
from conftest import Fleet

POOLS = """
import concurrent.futures, multiprocessing, os
MODE = os.environ["MODE"]
CONTEXT = multiprocessing.get_context("spawn" if MODE == "spawn" else "fork")

def Pool(workers=2, **settings):
    if MODE in ("fork", "spawn"):
        return concurrent.futures.ProcessPoolExecutor(workers, CONTEXT, **settings)
    import spadger
    return spadger.Executor(workers, **settings)

def backend(**settings):
    import joblib
    if MODE in ("fork", "spawn"):
        return joblib.parallel_config("loky", n_jobs=2, **settings)
    import spadger.joblib
    return joblib.parallel_config("spadger", n_jobs=2, **settings)
"""
HEAD = "import os, sys, time\nfrom pools import CONTEXT, Pool, backend\n"
# IPython keeps its cells in `_ih`.
NOTEBOOK = "_ih = [open('program.py').read()]; exec(_ih[0])"
GUARD = '\nif __name__ == "__main__":\n    main()\n'


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    (folder / "pools.py").write_text(POOLS)
    return folder


@pytest.fixture(scope="session")
def differential_fleet(tmp_path_factory, shared_folder):
    """Its workers can import what the programs do, as if that were installed on their hosts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(shared_folder))
        patch.setenv("MODE", "fleet")
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), "--python", "--workers=1", "--slots=2")
    with fleet:
        yield fleet


@pytest.fixture
def same(tmp_path, shared_folder, differential_fleet):
    """Checks a program, which the standard pool must run alike under `fork` and `spawn`.

    - `modules` are the texts of modules that it imports, by name.
    - `refusal` is in the error that it gets on a fleet, if it cannot work there.
    - `leave_out` has the modes that it does not apply to. "notebook" is ours with no script's file.
    """

    def run(mode, text, options):
        folder = tmp_path / mode
        folder.mkdir()
        (folder / "program.py").write_text(text)
        variables = {"MODE": mode, "PYTHONPATH": str(shared_folder), "FOLDER": str(folder)}
        if mode == "fleet":
            fleet = differential_fleet
            variables |= {"SPADGER_CONNECT": fleet.address, "SPADGER_KEY": fleet.key}
        program = ["-c", NOTEBOOK] if mode == "notebook" else ["program.py"]
        return subprocess.run(
            [sys.executable, *options, *program],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    def check(text, *, modules=(), options=(), refusal=None, leave_out=()):
        for name, source in dict(modules).items():
            (shared_folder / f"{name}.py").write_text(textwrap.dedent(source))
        text = HEAD + textwrap.dedent(text) + GUARD
        modes = [
            it for it in ("fork", "spawn", "local", "notebook", "fleet") if it not in leave_out
        ]
        ended = {mode: run(mode, text, options) for mode in modes}
        right = ended[modes[0]]
        assert right.returncode == 0 and right.stdout, right.stderr
        if refusal:
            refused = ended.pop("fleet")
            assert refused.returncode != 0 and refusal in refused.stderr, refused.stderr
        for mode, its in ended.items():
            assert (its.returncode, its.stdout) == (0, right.stdout), f"{mode}: {its.stderr}"

    return check
