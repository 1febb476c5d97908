"""What each release's package offered still stands."""

import inspect
import json
from pathlib import Path

import pytest

import spadger

SAMPLES = Path(__file__).parents[2] / "tests/released"


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_the_names_and_their_arguments_stand(release):
    sample = json.loads((SAMPLES / release / "python.json").read_text())
    assert set(sample["names"]) <= set(spadger.__all__)
    for method, released in sample["arguments"].items():
        parameters = inspect.signature(getattr(spadger.Executor, method)).parameters.values()
        now = [f"{parameter.name} {parameter.kind.name}" for parameter in parameters]
        assert set(released) <= set(now)
        positional = [one for one in released if "POSITIONAL" in one]
        assert now[: len(positional)] == positional
