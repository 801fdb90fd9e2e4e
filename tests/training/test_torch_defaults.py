"""The caller's default device, default dtype and TF32. The device `meta` stands in for a GPU."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from tests.envs.stand_in import Drift
from tests.envs.test_rsl_rl import checkpoint
from tests.helpers import BRIEF, QUICK, Counter, assert_same_weights

PLAIN = ("cpu", torch.float32, "highest")
FOREIGN = ("meta", torch.float64, "medium")


def defaults():
    probe = torch.zeros(1)
    return probe.device.type, probe.dtype, torch.get_float32_matmul_precision()


def set_defaults(device, dtype, precision):
    torch.set_default_device(None if device == "cpu" else device)
    torch.set_default_dtype(dtype)
    torch.set_float32_matmul_precision(precision)


@pytest.fixture(autouse=True)
def plain_afterwards():
    yield
    set_defaults(*PLAIN)


def everything(name):
    """The results of each public function."""
    settings, quick = QUICK | {"eval.check_teacher": False}, {"steps": 512, "threads": 1}
    teacher = "pretrained:Pendulum-v1"
    runs = [
        distill.train_teacher("Pendulum-v1", memory="gru", settings=QUICK, **quick),
        distill.train_student(teacher, hidden=[4], settings=settings, **quick),
    ]
    distill.resume(runs[1], steps=768)
    distill.export_policy(runs[1], f"{name}.h", episodes=4, min_score=-math.inf)
    distill.report(runs[1], episodes=4, settings=BRIEF | {"report.trial_steps": 256})
    space = Box(-1, 1, (3,))
    with distill.SegmentTrainer(space, space, out=name) as trainer:
        segment = trainer.segment()
        segment.act(np.ones(3))
        segment.reward(1)
        segment.end(np.ones(3), terminated=True)
        trainer.update([segment])
    actions = [distill.load_policy(run).predict(np.ones(3))[0] for run in runs]
    return [*runs, trainer.run], actions, distill.evaluate(teacher, episodes=2).returns


@pytest.mark.slow
def test_the_callers_defaults_change_no_result_and_are_kept():
    runs, *expected = everything("plain")
    set_defaults(*FOREIGN)
    other_runs, *found = everything("foreign")
    assert defaults() == FOREIGN
    np.testing.assert_equal(found, expected)
    for one, other in zip(runs, other_runs, strict=True):
        assert_same_weights(one, other)


@pytest.mark.slow
def test_a_search_in_a_simulator_that_computes_in_float64():
    class Exact(Drift):
        def step(self, actions):
            assert actions.dtype == torch.zeros(1).dtype == torch.float64
            return super().step(actions)

    teacher = checkpoint([-3.0], "actor")
    torch.set_default_dtype(torch.float64)
    settings = {"shrink.efforts": 1, "eval.episodes": 256}
    options = {"hidden": [4], "keep": 0.8, "steps": 2048, "finetune": 0, "threads": 1}
    assert distill.shrink(teacher, Exact(128), settings=settings, **options).summary["passed"]


def test_the_users_code_finds_the_defaults_that_it_set():
    seen = set()

    class Watching(Counter):
        def __init__(self):
            super().__init__()
            set_defaults(*FOREIGN)  # as gs.init() does

        def step(self, action):
            seen.add(("step", defaults()))
            return super().step(action)

    def teacher(observation):
        seen.add(("teacher", defaults()))
        return np.zeros(1)

    def callback(iteration):
        seen.add(("callback", defaults()))

    settings = QUICK | {"eval.check_teacher": False}
    distill.train_student(
        teacher, Watching, steps=256, threads=1, settings=settings, callback=callback
    )
    assert seen == {(who, FOREIGN) for who in ("step", "teacher", "callback")}
    assert defaults() == FOREIGN


def test_a_file_may_set_defaults_as_it_is_imported():
    Path("world.py").write_text(
        "import torch\nfrom tests.helpers import Counter\ntorch.set_default_device('meta')\n"
    )
    run = distill.train_teacher("world.py:Counter", steps=256, threads=1, settings=QUICK)
    assert run.summary["return_mean"] == 3 and defaults()[0] == "meta"
