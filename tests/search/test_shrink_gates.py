"""What a search's winner must show beside its score, and what a failed search leaves."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import distill
from distill.evaluation.score import episodes_to_show, expected_margin
from distill.reports.search import outcome_lines, why_it_failed
from tests.constructed import baseline_of_returns

TINY = {"steps": 2048, "optim.epochs": 30, "finetune.steps": 0, "shrink.efforts": 1, "threads": 1}
TINY |= {"policy.hidden": [4], "shrink.seconds": 0.01}


class Step(distill.Task):
    """It pays for an action near 0.5. One episode in 20 has a step near its end, which takes a
    negative action to climb. To trip there costs only a tenth of the return."""

    action_space, time_limit, episode_arrays = Box(-1, 1, (1,)), 20, {"t": 1, "at": 1, "tripped": 1}

    def start(self, ids, rng):
        self.t[ids], self.tripped[ids] = 0, 0
        self.at[ids] = np.where(rng.random(1) < 0.05, 17, -1)

    def step(self, actions):
        self.tripped[:] = (self.t == self.at) & (actions > 0)
        self.t += 1

    def observe(self):
        return np.hstack([self.t / 20, self.t == self.at])

    def reward(self, actions):
        return 1 - np.abs(actions[:, 0] - 0.5)

    def terminated(self):
        return self.tripped[:, 0] > 0


def climber(observation):
    return np.float32([-0.1 if observation[1] else 0.5])


@pytest.mark.slow
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_student_that_falls_where_its_teacher_never_does_fails_whatever_its_score(is_checked):
    settings = TINY | {"shrink.check_early_ends": is_checked, "eval.episodes": 400}
    run = distill.shrink(climber, Step, keep=0.9, observe="0", integer=True, settings=settings)
    summary = run.summary
    assert summary["score_interval"][0] > 0.9
    assert summary["early_ends"] > 4 and summary["teacher_early_ends"] == 0
    assert summary["passed"] == (run.path / "policy.h").exists() == (not is_checked)
    assert ("episodes end early" in " ".join(outcome_lines(summary))) == is_checked


@pytest.mark.slow
def test_a_resumed_search_that_fails_keeps_no_earlier_header(monkeypatch):
    settings = TINY | {"shrink.check_early_ends": False, "eval.episodes": 200}
    run = distill.shrink(climber, Step, keep=0.9, observe="0", integer=True, settings=settings)
    assert (run.path / "policy.h").exists()
    monkeypatch.setattr("distill.search.verdicts.Bar.is_cleared", lambda *_, **__: False)
    distill.resume(run, teacher=climber, env=Step, settings={"eval.episodes": 300})
    assert not run.summary["passed"] and not (run.path / "policy.h").exists()


class Ramp(Step):
    """The best action rises slowly, and small errors cost almost nothing."""

    def reward(self, actions):
        return 1 - (actions[:, 0] - self.t[:, 0] / 20) ** 2

    def terminated(self):
        return np.zeros(len(self.t), bool)


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "passes"), [(2, False), (0, True)])
def test_a_student_that_chatters_fails_whatever_its_score(ratio, passes):
    settings = TINY | {"sensors.noise": 0.15, "shrink.action_rate": ratio, "eval.episodes": 200}
    run = distill.shrink(lambda x: x[:1], Ramp, keep=0.8, observe="0", settings=settings)
    summary = run.summary
    assert summary["score_interval"][0] > 0.8 and summary["passed"] == passes
    assert summary["action_rate"] > 2 * summary["teacher_action_rate"] == pytest.approx(0.1)
    assert ("its action rate is" in summary.get("shortfall", "")) == (not passes)


def test_a_perfect_student_can_pass_where_a_failure_scores_far_below_0():
    """As on Reacher, where random actions are four times the teacher's lead below the floor."""
    count = episodes_to_show(0.95, 0.4, 5)
    baseline = baseline_of_returns(np.ones(count), np.full(count, -4), np.zeros(count), "best")
    low = baseline.score(baseline.teacher.returns).interval[0]
    assert baseline.failure_cost == 5 and low == pytest.approx(0.98, abs=0.002)
    assert 1 - low == pytest.approx(expected_margin(0, count, 5), rel=0.1)


@pytest.mark.parametrize(
    ("score", "ending", "words"),
    [
        (0.99, "sizes", "confirmed: it chatters"),
        (0.2, "sizes", "No size is left to try, so search anew with a lower --keep, or more"),
        (0.2, "seconds", "Search on with `distill resume run --seconds 20`, or anew"),
    ],
)
def test_a_failed_search_blames_chatter_only_where_the_score_would_do(score, ending, words):
    summary = {"run": "run", "seconds": 10, "keep": 0.95, "budgets": {"instructions": 150}}
    summary |= {"candidates": [{"score": score}], "winner": 0, "shortfall": "it chatters"}
    assert words in why_it_failed(summary | {"ended_by": ending})
