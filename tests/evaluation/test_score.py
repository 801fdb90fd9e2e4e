"""The score, its interval, and the figures that stand beside it."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import stats

import distill
from distill.evaluation.score import episodes_to_show, expected_margin, forecast, score
from tests.helpers import BRIEF, QUICK, QUICK_FLAGS, ROOT, Counter

RATES = (0.005, 0.01, 0.02, 0.05, 0.1)


def failing(failures, episodes):
    return np.where(np.arange(episodes) < failures, 0.0, 1.0)


def covers(result, truth):
    return result.interval[0] <= truth <= result.interval[1]


def test_score_is_the_share_of_the_teachers_lead():
    random = np.array([-10.0, -12, -8, -10])
    assert score(random + 6, random + 8, random).value == 0.75


@pytest.mark.parametrize(("failures", "episodes"), [(0, 2), (0, 50), (1, 50), (9, 200)])
def test_on_outright_failures_the_lower_end_is_clopper_and_pearsons(failures, episodes):
    low = score(failing(failures, episodes), np.ones(episodes), np.zeros(episodes)).interval[0]
    exact = stats.binomtest(episodes - failures, episodes).proportion_ci().low
    assert 1 - low == pytest.approx(1 - exact, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [2, 3, 5, 10, 20, 50, 100, 200, 500, 1000])
def test_the_interval_covers_the_truth_when_failures_are_rare(episodes):
    rng, ones, zeros = np.random.default_rng(episodes), np.ones(episodes), np.zeros(episodes)
    counts = {rate: rng.binomial(episodes, rate, 4000) for rate in RATES}
    results = {k: score(failing(k, episodes), ones, zeros) for k in np.unique([*counts.values()])}
    for rate, failures in counts.items():
        assert np.mean([covers(results[k], 1 - rate) for k in failures]) >= 0.94, rate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("episodes", "ours", "theirs"),
    [(2, 0.1, 0), (10, 0.05, 0.02), (50, 0.01, 0), (50, 0, 0.02), (50, 0.1, 0.1), (200, 0.005, 0)],
)
def test_it_does_so_on_noisy_returns_and_where_the_teacher_fails_too(episodes, ours, theirs):
    rng, hits = np.random.default_rng(0), []
    for _ in range(200):
        start = rng.normal(0, 5, episodes)  # which all three share
        student, teacher, random = (
            start + rng.normal(0, 5, episodes) + mean * (rng.random(episodes) >= rate)
            for mean, rate in ((95, ours), (100, theirs), (0, 0))
        )
        if result := score(student, teacher, random):
            hits.append(covers(result, 0.95 * (1 - ours) / (1 - theirs)))
    assert len(hits) > 180 and np.mean(hits) >= 0.94


def test_on_smooth_returns_200_episodes_can_show_a_keep_of_095():
    rng = np.random.default_rng(0)
    for _ in range(40):
        student, teacher, random = (rng.normal(mean, 3, 200) for mean in (98.5, 100, 0))
        result = score(student, teacher, random)
        assert result.interval[0] >= 0.95
        margin = expected_margin((student - teacher).std() / 100, 200)
        assert result.value - result.interval[0] == pytest.approx(margin, rel=0.1)


def test_a_failure_below_the_floor_widens_the_interval():
    ones, zeros = np.ones(50), np.zeros(50)
    usual, deep = (1 - score(ones, ones, zeros, *more).interval[0] for more in ((), (-3.0,)))
    assert deep == pytest.approx(4 * usual)


def test_episodes_to_show_a_bar():
    assert 0.99 ** episodes_to_show(0.99) <= 0.025 < 0.99 ** (episodes_to_show(0.99) - 1)


def test_no_score_when_the_teachers_lead_is_noise():
    assert score(np.ones(4), np.array([5.0, -4, 3, -3]), np.zeros(4)) is None


def test_a_forecast_pairs_only_as_far_as_the_starts_matter():
    teacher, random = (
        np.array([8.0, 12, 8, 12, 5, 15, 0, 20]) + np.repeat([2.0, -2], 4),
        np.zeros(8),
    )
    assert forecast(teacher[:4] - 1, teacher, random) == (0.9, 0, 0)
    assert forecast(np.full(4, 9.0), teacher, random).value == 0.9


def in_gymnasium(env_id, act, seeds):
    """Mean return, early ends and action rate."""
    env, returns, ends, changes = gymnasium.make(env_id), [], 0, []
    for seed in seeds:
        (observation, _), actions, total, ended = env.reset(seed=seed), [], 0.0, [False]
        while not any(ended):
            actions.append(act(observation))
            observation, reward, *ended, _ = env.step(actions[-1])
            total += reward
        returns.append(total)
        ends += ended == [True, False]
        changes += np.diff(actions, axis=0).ravel().tolist()
    return np.mean(returns), ends, np.sqrt(np.mean(np.square(changes)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "constants"), [("Reacher-v5", [np.zeros(2, np.float32)]), ("CartPole-v1", [0, 1])]
)
def test_a_summary_has_gymnasiums_own_figures(env, constants, cli):
    out = cli("student", "--env", env, "--steps", 256, *QUICK_FLAGS, "--out", "run").out
    summary = distill.Run(Path("run")).summary
    for who, name in (("", "run"), ("teacher_", f"pretrained:{env}")):
        policy = distill.load_policy(name)
        expected = in_gymnasium(env, lambda x, p=policy: p.predict(x)[0], range(4))
        keys = [who + key for key in ("return_mean", "early_ends", "action_rate")]
        assert [summary[key] for key in keys] == pytest.approx(expected, rel=1e-3)
        played = cli("evaluate", name, "--episodes", 4, "--json").json
        assert [played["early_ends"], played["action_rate"]] == [summary[key] for key in keys[1:]]
    idle = max(in_gymnasium(env, lambda _, a=a: a, range(4))[0] for a in constants)
    assert summary["idle_return_mean"] == pytest.approx(idle)
    assert json.loads(Path("run/baseline.json").read_text())["idle_return_mean"] == pytest.approx(
        idle
    )
    floor = {"Reacher-v5": "doing nothing", "CartPole-v1": "random actions"}[env]
    assert f"A score of 0 is the return of {floor}." in out and "eval.floor" not in out
    assert summary["early_ends"] == (4 if env == "CartPole-v1" else 0)


@pytest.mark.slow
def test_the_score_can_be_measured_from_doing_nothing():
    runs = {
        floor: distill.train_student(steps=256, settings=QUICK | {"eval.floor": floor})
        for floor in ("random", "idle")
    }
    for floor, run in runs.items():
        s = run.summary
        zero = s[f"{floor}_return_mean"]
        assert s["floor"] == floor and s[f"{floor}_score"] == 0
        assert s["score"] == pytest.approx(
            (s["return_mean"] - zero) / (s["teacher_return_mean"] - zero)
        )
    findings = distill.report(runs["idle"], min_score=-100, settings=BRIEF)
    assert findings["score"] == runs["idle"].summary["score"]
    assert "0 is the return of doing nothing" in Path(findings["file"]).read_text()
    keys = ("floor", "idle_return_mean", "early_ends", "teacher_early_ends", "teacher_action_rate")
    exported = distill.export_policy(runs["idle"], "p.onnx", episodes=4, min_score=0)
    assert all(findings[key] == exported[key] == runs["idle"].summary[key] for key in keys)


@pytest.mark.parametrize(
    ("space", "best"),
    [(Box(1, 3, (2,)), 2), (Discrete(9, start=-3), 5), (MultiDiscrete([3, 4]), 5)],
)
def test_idling_is_zero_clipped_to_the_box_or_the_best_constant(space, best):
    class Paid(Counter):
        action_space = space

        def step(self, action):
            assert space.contains(action)
            return self.count, float(np.sum(action)), True, False, {}

    action = space.high if isinstance(space, Box) else space.start
    summary = distill.train_student(lambda _: action, Paid, steps=256, settings=QUICK).summary
    assert summary["idle_return_mean"] == best and summary["action_rate"] is None


def test_an_end_on_the_time_limit_is_not_early():
    def ends(limit):
        def make():
            return gymnasium.wrappers.TimeLimit(Counter(3), limit)

        return distill.evaluate(lambda _: 0.0, make, episodes=2).early_ends

    assert (ends(2), ends(3), ends(4)) == (0, 0, 2)


def test_a_recording_keeps_its_teachers_figures(cli):
    cli("record", "pretrained:Pendulum-v1", "--episodes", 2, "--out", "r.npz")
    new, old = (
        distill.train_student(dataset=file, steps=256, settings=QUICK).summary
        for file in ("r.npz", ROOT / "tests/released/v1/recording.npz")
    )
    played = distill.evaluate("pretrained:Pendulum-v1", episodes=4)
    assert new["teacher_action_rate"] == pytest.approx(played.action_rate, rel=1e-3)
    assert (new["teacher_early_ends"], old["teacher_early_ends"]) == (0, None)


@pytest.mark.slow
def test_the_pretrained_reacher_teachers_stated_return_is_that_of_many_episodes():
    stated = distill.Run(ROOT / "teachers/pretrained/Reacher-v5").summary
    played = distill.evaluate("pretrained:Reacher-v5", episodes=2000, seed=10**6)
    assert stated["return_mean"] == pytest.approx(played.return_mean, abs=0.07)  # 2σ of this mean
