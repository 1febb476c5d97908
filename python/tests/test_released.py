"""What release 0.2's package offered still stands."""

import inspect
import json
from pathlib import Path

import spadger

RELEASED = json.loads((Path(__file__).parents[2] / "tests/released/0.2/python.json").read_text())


def test_the_names_and_their_arguments_stand():
    assert set(RELEASED["names"]) <= set(spadger.__all__)
    for method, released in RELEASED["arguments"].items():
        parameters = inspect.signature(getattr(spadger.Executor, method)).parameters.values()
        now = [f"{parameter.name} {parameter.kind.name}" for parameter in parameters]
        assert set(released) <= set(now)
        positional = [one for one in released if "POSITIONAL" in one]
        assert now[: len(positional)] == positional
