"""Real processes whose output has a narrow encoding, or no reader."""

import json
import os
from pathlib import Path

import pytest

import distill
from distill.cli.main import app
from tests.helpers import QUICK_FLAGS, spawn

TALKATIVE = """
import gymnasium

def make():
    def say(reward):
        print("reward \\u2192", reward, flush=True)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), say)
"""


def run_in(encoding, *arguments):
    process = spawn(*arguments, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    out, err = process.communicate()
    return process.returncode, out, err


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_curves_lose_only_the_characters_that_the_encoding_lacks(encoding, student_runs):
    path = student_runs["ts", 0].path
    expected = run_in("utf-8", "curves", path)[1]
    assert "‖" in expected
    expected = expected.encode(encoding, "replace").decode(encoding)
    assert run_in(encoding, "curves", path) == (0, expected, "")
    status, out, err = run_in(encoding, "curves", path, "--json")
    assert (status, json.loads(out)["x"], err) == (0, "steps", expected)


@pytest.mark.slow
def test_a_run_its_help_and_its_errors_in_latin_1():
    flags = ["--steps", 256, "--out", "é→", *QUICK_FLAGS]
    status, out, err = run_in("latin-1", "student", *flags)
    assert status == 0 and "Run: é?" in out, err
    assert distill.Run(Path("é→")).summary["run"] == "é→"
    status, _, err = run_in("latin-1", "curves", "é←")
    assert status == 2 and "é? does not exist" in err
    status, out, _ = run_in("ascii", "--help")
    assert status == 0 and out.count("\n  ") > len(app.commands)


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["--json", "--set", "rollout.backend=processes"]])
def test_a_run_finishes_after_its_reader_has_gone(more):
    Path("talkative.py").write_text(TALKATIVE)
    reader, writer = os.pipe()
    os.close(reader)
    flags = ["--env", "talkative.py:make", "--steps", 512, "--out", "run", *QUICK_FLAGS, *more]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = spawn("train-teacher", *flags, stdout=writer, stderr=writer, env=environment)
    refused = spawn("curves", "nowhere", stdout=writer, stderr=writer)
    os.close(writer)
    assert (process.wait(), refused.wait()) == (0, 2)
    assert distill.Run(Path("run")).summary["steps"] == 512
