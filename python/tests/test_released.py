"""What release 0.2's package offered still stands, and today's worker answers its calls."""

import inspect
import json
import pickle
import subprocess
from pathlib import Path

import spadger
from spadger import _launch

RELEASED = json.loads((Path(__file__).parents[2] / "tests/released/0.2/python.json").read_text())


def test_the_names_and_their_arguments_stand():
    assert set(RELEASED["names"]) <= set(spadger.__all__)
    for method, released in RELEASED["arguments"].items():
        parameters = inspect.signature(getattr(spadger.Executor, method)).parameters.values()
        now = [f"{parameter.name} {parameter.kind.name}" for parameter in parameters]
        assert set(released) <= set(now)
        positional = [one for one in released if "POSITIONAL" in one]
        assert now[: len(positional)] == positional


def test_a_worker_gives_the_same_answers_to_the_same_calls(tmp_path):
    (tmp_path / ".spadger").mkdir()
    (tmp_path / ".spadger/setup").write_bytes(bytes.fromhex(RELEASED["setup"]))
    calls = [bytes.fromhex(call) for call, _ in RELEASED["calls"]]
    frames = b"".join(b"%d %d\n%b" % (n, len(call), call) for n, call in enumerate(calls))
    command = _launch.command(1, 1, "w") + " 3<&0 4>&1 >&2"
    answers = subprocess.run(
        command, shell=True, input=frames, cwd=tmp_path, stdout=subprocess.PIPE, check=True
    ).stdout

    ready, answers = answers.split(b"\n", 1)
    assert ready == b"ready blobs"
    for number, (_, released) in enumerate(RELEASED["calls"]):
        line, answers = answers.split(b"\n", 1)
        length = int(line.removeprefix(b"%d ok " % number))
        answer, answers = answers[:length], answers[length:]
        head = bytes.fromhex(released["head"])
        assert answer.startswith(head)
        assert pickle.loads(answer[len(head) :]) == released["result"]
