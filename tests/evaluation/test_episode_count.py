"""How many episodes a score takes, and how many of them count."""

import gymnasium
import numpy as np
import pytest
import torch

import distill
from distill.envs.source import EnvSource
from distill.evaluation.case import Case
from distill.evaluation.episode_count import with_episode_count
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.evaluation.score import score
from distill.reports.score_notes import unpaired_note
from distill.settings.resolve import resolve
from distill.settings.schema import StudentSettings
from distill.training.engine import open_engine
from tests.constructed import figures_of
from tests.envs.stand_in import Drift
from tests.helpers import Counter


def episodes_for(envs, training_steps, chosen=None, teacher=lambda _: 0.0, is_gate=False):
    settings = resolve(StudentSettings, {"threads": 1} | (chosen or {}))
    cases = [Case(EnvSource.of(env), distill.load_policy(teacher, env)) for env in envs]
    return with_episode_count(settings, cases, training_steps, is_gate).eval.episodes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("envs", "expected"),
    [
        (["Pendulum-v1"], 500),
        (["CartPole-v1"], 200),
        (["Pendulum-v1", "CartPole-v1"], 200),
        (["Pendulum-v1"] * 16, 250),
    ],
)
def test_a_gate_takes_100k_steps_of_a_batched_task(envs, expected):
    assert episodes_for(envs, 256, is_gate=True) == expected


@pytest.mark.slow
def test_a_student_is_scored_on_those_episodes():
    run = distill.train_student("pretrained:Pendulum-v1", steps=48_000, threads=1)
    assert run.summary["episodes"] == 48_000 / (4 * 200)


def test_a_batched_task_keeps_at_least_the_usual_number():
    assert episodes_for(["CartPole-v1"], 256, {"eval.episodes": 300}) == 300


@pytest.mark.parametrize("states_limit", [True, False])
@pytest.mark.parametrize(
    ("training_steps", "expected"), [(256, 10), (2400, 30), (8000, 100), (10**6, 5000)]
)
def test_scoring_in_a_users_environment_takes_no_more_steps_than_training(
    states_limit, training_steps, expected
):
    def make():
        env = Counter(20)
        return gymnasium.wrappers.TimeLimit(env, 20) if states_limit else env

    assert episodes_for([make], training_steps) == expected


def test_episodes_that_never_end_get_the_fewest():
    assert episodes_for([lambda: Counter(np.inf)], 4000) == 10


def test_episodes_that_end_long_before_their_time_limit_are_not_long():
    assert episodes_for([lambda: gymnasium.wrappers.TimeLimit(Counter(20), 5000)], 8000) == 50


@pytest.mark.parametrize(("length", "expected"), [(1000, 50), (1001, 24)])
def test_a_gate_takes_fewer_episodes_only_of_unusually_long_ones(length, expected):
    assert episodes_for([lambda: Counter(length)], 4000, is_gate=True) == expected


class Replays(Drift):
    """Its reset() always uses the same random key."""

    def reset(self):
        self.generator.manual_seed(0)
        super().reset()


class HiddenReplays(Replays):
    """Its copies all start at one place, and differ only in a wind that no group shows."""

    def reset(self):
        super().reset()
        self.x = torch.ones_like(self.x)

    def get_observations(self):
        return {"actor": self.x}


class FreshFromOnePlace(HiddenReplays):
    def reset(self):
        Drift.reset(self)
        self.x = torch.ones_like(self.x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "counted"),
    [(Replays, 16), (HiddenReplays, 16), (Drift, 400), (FreshFromOnePlace, 400)],
)
def test_episodes_that_a_simulator_replays_count_once(kind, counted):
    def steering(gain):
        return lambda seeds: lambda observations, starts: -gain * observations[:, :1]

    source = EnvSource.of(kind(16))
    with open_engine(1) as engine, Evaluator(source, engine, StudentSettings(), 400) as evaluator:
        baseline = baseline_of(evaluator, evaluator.play(steering(3)))
        returns = evaluator.play(steering(2)).returns
    assert len(set(returns)) == counted
    first = (each[:counted] for each in (returns, baseline.teacher.returns, baseline.floor))
    figures = figures_of(returns, baseline)
    assert figures["score_interval"] == score(*first, baseline.failure).interval
    assert ("counts 16 episodes" in unpaired_note(figures)) == (counted == 16)


@pytest.mark.slow
def test_a_search_is_refused_where_no_episode_is_fresh():
    with pytest.raises(distill.InputError, match="replays the same starts"):
        distill.shrink(lambda groups: -3 * groups["actor"], Replays(16), threads=1)
