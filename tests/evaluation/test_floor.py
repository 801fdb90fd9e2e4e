"""What scores 0."""

import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import distill
from distill.envs.source import EnvSource
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.reports.score_notes import floor_note
from distill.settings.schema import Settings, StudentSettings
from distill.training.engine import open_engine
from tests.constructed import baseline_of_returns, figures_of
from tests.helpers import ROOT


def quadruped(**values):
    """The built-in robot's task file, with other values for these keys."""
    shutil.copy(ROOT / "distill/robots/quadruped.xml", ".")
    text = (ROOT / "distill/robots/quadruped.toml").read_text()
    for key, value in values.items():
        text, count = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}" if value else "", text)
        assert count == 1
    Path("robot.toml").write_text(text)
    return EnvSource.of("robot.toml")


@pytest.mark.parametrize(
    ("setting", "random", "idle", "used", "expected"),
    [
        ("best", 0, 8, "idle", 0.5),
        ("best", 6, 2, "random", 0.75),
        ("random", 0, 8, "random", 0.9),
        ("idle", 6, 2, "idle", 0.875),
    ],
)
def test_the_floor_is_the_better_of_the_two_unless_one_is_named(
    setting, random, idle, used, expected
):
    baseline = baseline_of_returns(np.full(4, 10.0), np.full(4, random), np.full(4, idle), setting)
    figures = figures_of(np.full(4, 9.0), baseline)
    assert (figures["floor"], figures["score"]) == (used, expected)
    assert ("eval.floor=best" in floor_note(figures)) == (setting != "best")


@pytest.mark.slow
def test_a_robot_that_never_moves_scores_0_however_slow_its_commands():
    source = quadruped(episode_seconds=4, x="[-0.15, 0.15]", y="[-0.15, 0.15]", yaw="[-0.15, 0.15]")
    with open_engine(1) as engine, Evaluator(source, engine, Settings(), 16) as evaluator:
        teacher = evaluator.play_policy(distill.load_policy("pretrained:quadruped"))
        baseline = baseline_of(evaluator, teacher)
    still = distill.evaluate(lambda _: np.zeros(12), "robot.toml", episodes=16, threads=1)
    assert still.return_mean > 0.9 * teacher.returns.mean()
    assert baseline.score(np.array(still.returns)).value == pytest.approx(0, abs=1e-6)


def test_random_actions_do_not_depend_on_a_clip_that_is_never_reached():
    def returns(limit):
        source = quadruped(episode_seconds=1, limit=limit)
        with open_engine(1) as engine, Evaluator(source, engine, Settings(), 4) as evaluator:
            return evaluator.random_returns()

    np.testing.assert_array_equal(returns(100), returns(None))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_run_stays_on_the_floor_that_it_was_scored_on(version):
    run = distill.Run(Path(shutil.copytree(ROOT / "tests/released" / version / "student", "run")))
    before = run.summary
    assert "random actions" in floor_note(before | {"score": 1.0})
    after = distill.resume(run, steps=192, threads=1).summary
    assert run.settings.eval.floor == after["floor"] == "random"
    assert after["episodes"] == before["episodes"]
    assert after["random_return_mean"] == pytest.approx(-1180.744)  # as version 2's release resumes


class RarePrize(gymnasium.Env):
    """One step. Action 2 wins a prize, but only from the fifth seed on."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.has_prize = seed is not None and seed >= 4
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.has_prize and action == 2), True, False, {}


def test_constant_actions_that_tie_on_the_first_episodes_are_still_told_apart():
    source = EnvSource.of(RarePrize)
    with open_engine(1) as engine, Evaluator(source, engine, StudentSettings(), 8) as evaluator:
        baseline = baseline_of(evaluator, Episodes.of_returns(np.ones(8)))
    assert baseline.idle.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
