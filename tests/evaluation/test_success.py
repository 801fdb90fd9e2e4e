"""The success rate, from `is_success` or `success` in a step's info."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import distill
from tests.helpers import BRIEF, QUICK


class Lottery(gymnasium.Env):
    """An episode of three steps reaches its goal in the second alone, if its seed divides by 4."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, key="success", step=2):
        self.key, self.at = key, step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.wins = 0, seed is not None and seed % 4 == 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {self.key: self.wins and self.time == self.at}
        return np.zeros(1, np.float32), float(action[0]), False, self.time == 3, info


def teacher(observation):
    return [0.9]


@pytest.mark.parametrize(
    ("key", "step", "due"),
    [("success", 2, 0.25), ("is_success", 2, 0), ("is_success", 3, 0.25), ("other", 3, None)],
)
def test_is_success_counts_at_the_end_and_success_at_any_step(key, step, due):
    played = distill.evaluate(teacher, lambda: Lottery(key, step), episodes=8, seed=0)
    assert played.success_rate == due


@pytest.mark.slow
def test_it_is_in_tables_curves_and_gates(cli):
    env, settings = "tests.evaluation.test_success:Lottery", QUICK | {"eval.episodes": 8}
    run = distill.train_student(teacher, env, steps=2048, out="run", settings=settings)
    assert run.summary["success_rate"] == run.summary["teacher_success_rate"] == 0.25
    assert np.isfinite(run.metrics["success_rate"]).all()
    assert "success rate" in [axes.get_ylabel() for axes in distill.curves(run).axes]
    assert "25.0%" in cli("compare", "run").out
    check = {"env": env, "teacher": teacher, "episodes": 8, "min_score": -9}
    assert distill.export_policy(run, "a.onnx", min_success=0.2, **check)
    with pytest.raises(distill.GateMissed, match=r"succeeds in 25.0% of 8 episodes, below 90%"):
        distill.export_policy(run, "b.onnx", min_success=0.9, **check)
    findings = distill.report(run, min_success=0.9, settings=BRIEF, **check)
    assert findings["score_passed"] and not findings["passed"]
    assert "It misses --min-success" in (run.path / "report.html").read_text()


def test_a_bar_needs_an_environment_that_reports_success():
    with pytest.raises(distill.InputError, match="reported neither"):
        distill.shrink("pretrained:CartPole-v1", min_success=0.9, settings={"eval.episodes": 4})
