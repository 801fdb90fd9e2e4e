"""A search's use of the reward, with one teacher and with several."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.evaluation.behaviour import falls_are_failures
from distill.evaluation.episodes import Episodes
from distill.reports.search import outcome_lines
from distill.search.training import _horizon
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings
from distill.training.collector import Collector
from distill.training.rollout import Rollout
from tests.helpers import BRIEF, Counter
from tests.jobs.slider import Slider

SETTINGS = {"shrink.efforts": 1, "eval.episodes": 150, "shrink.episodes": 16, "optim.epochs": 20}
SETTINGS |= {"shrink.budget": 400_000, "threads": 1}
OPTIONS = {"keep": 1.05, "steps": 2048, "hidden": 0, "settings": SETTINGS}


def timid(sign):
    return lambda x: -0.4 * sign * x


@pytest.mark.slow
def test_the_reward_reaches_a_score_that_distillation_does_not_and_the_result_says_so():
    teacher = timid(1)
    alone = distill.shrink(teacher, Slider, finetune=0, seconds=0.01, **OPTIONS)
    tuned = distill.shrink(teacher, Slider, finetune=50_000, **OPTIONS)
    assert not alone.summary["passed"] and "reward" not in " ".join(outcome_lines(alone.summary))
    assert tuned.summary["passed"] and tuned.summary["finetuned"]
    distill.report(tuned, "r.html", teacher=teacher, env=Slider, min_score=0, settings=BRIEF)
    for text in (" ".join(outcome_lines(tuned.summary)), Path("r.html").read_text()):
        assert "fine-tuned on the reward" in text


def test_a_fall_is_penalised_only_where_the_teachers_rewards_come_from_lasting():
    def teacher(returns, early):
        flags = np.array(early, bool)
        return Episodes(0, np.array(returns, float), np.full(2, 10), flags, flags, np.zeros(2))

    assert falls_are_failures(teacher([9, 9], [0, 0])) and falls_are_failures(
        teacher([9, 2], [0, 1])
    )
    for successes in (([-9, -2], [0, 1]), ([0, 1], [0, 1]), ([1, 1], [1, 1])):
        assert not falls_are_failures(teacher(*successes))


def test_the_discount_rises_once_a_candidate_has_fallen_unless_the_user_chose_one():
    def discounts(chosen):
        settings = resolve(ShrinkSettings, {"env": "my.py:Walker"} | chosen)
        return [_horizon(settings, may_fall).gamma for may_fall in (False, True)]

    assert discounts({}) == [0.98, 0.993]
    assert discounts({"ppo.gamma": 0.9}) == [0.9, 0.9]


@pytest.mark.slow
@pytest.mark.parametrize("is_told", [False, True])
def test_a_search_beats_each_of_two_weak_teachers_by_the_reward(is_told):
    """A student that is told its case can steer with a motor that is wired either way."""
    gains = [1, -1 if is_told else 0.8]
    envs = [partial(Slider, gain) for gain in gains]
    teachers = [timid(np.sign(gain)) for gain in gains]
    options = OPTIONS | {"settings": SETTINGS | {"student.case_input": is_told}}
    summary = distill.shrink(teachers, envs, finetune=50_000, **options).summary
    assert summary["passed"] and summary["finetuned"]
    assert all(each["score_interval"][0] >= 1.05 for each in summary["teachers"])


def test_rollouts_side_by_side_keep_what_each_episode_reached():
    def rollout(length):
        policy = distill.load_policy(lambda _: 0.0, Counter)
        with make_envs(EnvSource.of(lambda: Counter(length)), 2) as envs:
            collector = Collector(envs, policy, policy.forward, np.random.default_rng(0), 1)
            return collector.collect(6, sample=False)

    reached = Rollout.side_by_side([rollout(3), rollout(2)]).reached()[..., 0]
    assert reached.T.tolist() == [[1, 2, 3, 1, 2, 3]] * 2 + [[1, 2, 1, 2, 1, 2]] * 2
