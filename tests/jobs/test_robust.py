import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from distill.envs.disturbance_kinds import KINDS
from distill.evaluation.comparison import CaseComparison, Comparison
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.methods.imitation.labels import ahead
from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.training.rollout import Rollout
from tests.constructed import baseline_of_returns
from tests.helpers import QUICK, QUICK_FLAGS, RANDOM_FLOOR
from tests.jobs.ledge import Ledge, steady


def only(**sizes):
    """When calm, the ledge's teacher does no better than doing nothing."""
    return RANDOM_FLOOR | {f"robust.{kind}": sizes.get(kind, 0) for kind in KINDS}


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


@pytest.mark.slow
def test_a_robust_student_recovers_where_a_plain_one_falls():
    options = {"steps": 6000, "hidden": 8, "settings": only(action_noise=0.2)}
    robust = distill.train_student(steady, Ledge, robust=True, **options).summary
    plain = distill.train_student(steady, Ledge, **options | {"settings": RANDOM_FLOOR})
    assert plain.summary["score"] > 0.95 and "conditions" not in plain.summary
    checked = distill.evaluate(
        plain, Ledge, robust=True, teacher=steady, settings=options["settings"]
    )
    (calm, ours), theirs = robust["conditions"], checked.conditions[1]
    assert (
        ours["teacher_return_mean"] == theirs["teacher_return_mean"] < calm["teacher_return_mean"]
    )
    assert (ours["teacher_early_ends"], ours["early_ends"]) == (0, 0) and theirs["early_ends"] > 10
    assert robust["score"] == min(calm["score"], ours["score"]) > 0.95 and checked.score < 0.7


@pytest.mark.slow
def test_sizes_are_the_largest_that_the_teacher_copes_with():
    """With gain 1.5, x' = x − 1.5 x is stable; one step late, z² − z + 1.5 has |z| > 1."""
    sizes = {}
    for gain in (0.3, 1.5):
        played = distill.evaluate(
            lambda x, gain=gain: np.clip(-gain * x, -1, 1),
            Ledge,
            robust=True,
            settings=RANDOM_FLOOR,
        )
        sizes[gain] = {row["disturbance"]: row["size"] for row in played.conditions}
        assert played.score > 0.8 and played.score_against == "its own calm episodes"
        assert played.conditions[1]["teacher_return_mean"] is None
    assert sizes[0.3]["delay"] == 4 and sizes[1.5]["delay"] < 1
    # Noise of σ leaves a mean |x| of σ √(2 / π) / √(1 − (1 − gain)²), which may cost 0.2 of 0.93.
    assert (sizes[0.3]["action_noise"], sizes[1.5]["action_noise"]) == (0.1, 0.1)
    assert list(sizes[0.3]) == ["calm", "delay", "action_noise", "sensor_noise"]


def test_a_policy_no_better_than_random_actions_sizes_nothing(caplog):
    played = distill.evaluate(lambda x: np.ones(1), Ledge, robust=True, episodes=8)
    assert len(played.conditions) == 1 and played.score is None and "no disturbance" in caplog.text


@pytest.fixture(scope="module")
def robust_run(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("robust") / "run", QUICK | {"robust.delay": 2}
    return distill.train_student(
        "pretrained:Reacher-v5", robust=True, steps=4096, out=out, settings=settings
    )


def sizes_in(result):
    return [(row["disturbance"], row["size"]) for row in result["conditions"]]


def test_the_run_records_its_conditions_and_scores_the_worst(robust_run):
    summary, recorded = robust_run.summary, robust_run.settings.robust
    calm, *rows = summary["conditions"]
    assert sizes_in(summary)[1:] == [
        (k, getattr(recorded, k)) for k in KINDS if getattr(recorded, k)
    ]
    assert (recorded.delay, recorded.push, len(recorded.sensor_sigma)) == (2, 0, 10)
    assert (calm["disturbance"], calm["return_mean"]) == ("calm", summary["return_mean"])
    assert len({row["teacher_return_mean"] for row in (calm, *rows)}) == 1 + len(rows)
    worst = min(calm, *rows, key=lambda row: row["score"])
    assert (summary["score"], summary["worst_condition"]) == (worst["score"], worst["disturbance"])
    floor = max(summary["random_return_mean"], summary["idle_return_mean"])
    by_hand = (worst["return_mean"] - floor) / (worst["teacher_return_mean"] - floor)
    assert summary["score"] == pytest.approx(by_hand)


def test_evaluate_repeats_them_with_the_flag_and_is_calm_without(robust_run, cli):
    played = cli("evaluate", robust_run.path, "--robust", "--episodes", 4, "--json")
    assert played.json["conditions"] == robust_run.summary["conditions"]
    assert "actions 2 steps late" in played.err and "worst condition" in played.err
    assert cli("evaluate", robust_run.path, "--episodes", 1, "--json").json["conditions"] is None


@pytest.mark.slow
def test_export_report_and_a_repeat_use_them_unasked(robust_run, cli):
    summary = robust_run.summary
    for more in (["--out", "p.h"], ["--out", "p.onnx", "--int8"]):
        result = cli(
            "export",
            robust_run.path,
            "--episodes",
            4,
            "--min-score=-inf",
            *more,
            "--json",
        ).json
        for row, own in zip(result["conditions"], summary["conditions"], strict=True):
            assert row["policy_score"] == own["score"] == pytest.approx(row["score"], abs=0.02)
        assert result["policy_score"] == summary["score"]
    bar = (summary["score"] + summary["conditions"][0]["score"]) / 2
    quick = flags({"report.film_seconds": 0, "report.trial_steps": 256})
    report = cli("report", robust_run.path, "--min-score", bar, *quick, "--json")
    assert report.status == 1 and f'"score": {summary["score"]}' in report.out
    again = cli("student", "--config", robust_run.path / "config.toml", "--json")
    assert again.json["conditions"] == summary["conditions"] and "Playing the" not in again.err
    cli("resume", robust_run.path, "--set", "robust.delay=1").refused("robust.delay")


@pytest.mark.slow
def test_int8_is_calibrated_on_disturbed_states():
    """Sensor noise takes the inputs far outside all that action noise reaches."""
    spaces = Box(-np.inf, np.inf, (1,)), actions_for(Ledge.action_space)
    policy = NetworkPolicy(*spaces, None, Architecture((), "tanh"))
    policy.network.flat_weights()[:2] = torch.tensor([-0.02, 0])
    sizes = only(sensor_noise=1) | {"robust.sensor_sigma": 3}
    options = {
        "int8": True,
        "robust": True,
        "episodes": 10,
        "min_score": -np.inf,
        "settings": sizes,
    }
    result = distill.export_policy(policy, "p.onnx", Ledge, **options)
    assert result["max_error"] < 0.005 and not result["trained_in_int8"]
    assert result["conditions"][1]["action_rate"] == pytest.approx(0.02 * 3 * 2**0.5, rel=0.1)


@pytest.mark.slow
def test_a_search_must_keep_the_score_in_every_condition():
    """A blind student does well in calm episodes."""
    settings = only(action_noise=0.2) | {"shrink.efforts": 1, "optim.epochs": 40}
    settings |= {"finetune.steps": 4096, "eval.episodes": 120}
    options = {"robust": True, "steps": 4096, "hidden": 4}
    found = distill.shrink(steady, Ledge, keep=0.9, settings=settings, **options).summary
    assert found["passed"] and len(found["conditions"]) == 2
    assert found["score_interval"][0] == min(
        row["score_interval"][0] for row in found["conditions"]
    )
    blind = settings | only(action_noise=0.2, delay=1) | {"sensors.noise": 9}
    missed = distill.shrink(steady, Ledge, seconds=0.1, settings=blind, **options).summary
    assert not missed["passed"] and missed["score"] < 0.9 and len(missed["conditions"]) == 3


@pytest.mark.slow
def test_it_combines_with_ranks_memory_and_finetuning():
    settings = QUICK | only(delay=1, mass=0.1) | {"student.smoothness": 1}
    for more in ({"workers": 2}, {"memory": "gru"}, {"finetune": 512}):
        run = distill.train_student(
            env="Reacher-v5", robust=True, steps=512, settings=settings, **more
        )
        assert sizes_in(run.summary) == [("calm", 0), ("mass", 0.1), ("delay", 1)]
        assert np.nanmin(run.metrics["loss_smoothness"]) > 0


@pytest.mark.parametrize("is_discrete", [False, True])
def test_labels_are_taken_ahead_within_an_episode(is_discrete):
    starts = np.array([[1, 0], [0, 0], [0, 1], [0, 0]], bool)  # [time, environment]
    rollout = Rollout(*[None] * 3, starts, *[None] * 5, np.ones((4, 2), bool), *[None] * 3)
    values = np.float32([[0.1, 0.5], [0.2, 0.6], [0.4, 0.9], [0.8, 0.7]]).reshape(-1, 1)
    labels = ahead(
        np.log(values) if is_discrete else values, np.tile([1.5, 0.5], 4), rollout, is_discrete
    )
    expected = [[0.3, 0.55], [0.6, 0.6], [0.8, 0.8], [0.8, 0.7]]
    np.testing.assert_allclose(
        np.exp(labels) if is_discrete else labels, np.reshape(expected, (-1, 1)), 1e-5
    )


def test_refusals(cli):
    student = ["student", "--env", "CartPole-v1", *QUICK_FLAGS]
    cli(*student, "--set", "robust.delay=1").refused("robust.delay", "without --robust")
    cli(*student, "--robust", "--set", "robust.push=1").refused("robust.push", "MuJoCo")
    cli(*student, "--robust", "--set", "robust.mass=1").refused("robust.mass")
    cli(*student, "--robust", "--set", "robust.delay=soon").refused("robust.delay")
    cli(*student, "--robust", "--set", "robust.sensor_sigma=1,2").refused("has 2 numbers", "has 4")
    cli(*student, "--robust", "--set", "student.smoothness=1").refused("discrete")
    evaluate = ["evaluate", "pretrained:Reacher-v5", "--episodes", 1]
    cli(*evaluate, "--robust", "--set", "robust.push=1").refused("no base")
    cli(*evaluate, "--set", "robust.delay=1").refused("without --robust")
    cli(*evaluate, *flags({"robust.enabled": False, "robust.delay": 1})).refused("without --robust")
    cli(*evaluate, "--teacher", "pretrained:Reacher-v5").refused("--robust")
    np.savez("log.npz", observations=np.zeros((20, 2)), actions=np.zeros((20, 1)))
    cli("student", "--dataset", "log.npz", "--robust").refused("data set")


@pytest.mark.slow
def test_the_interval_of_the_lowest_score_holds_it():
    """Each of five conditions has a true score of 0.9, and the least seen is lower by chance."""
    rng, held, count = np.random.default_rng(0), 0, 50
    conditions = [CALM, *(Condition("push", size) for size in range(1, 5))]

    baseline = baseline_of_returns(np.ones(count), np.zeros(count))
    for _ in range(40):
        played = {each: Episodes.of_returns(rng.normal(0.9, 0.5, count)) for each in conditions}
        by_condition = {each: Comparison(played[each], baseline) for each in conditions}
        low, high = CaseComparison(None, by_condition).score.interval
        held += low <= 0.9 <= high
    assert held >= 38
