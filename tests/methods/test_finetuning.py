import numpy as np
import pytest

import distill
from tests.helpers import QUICK, QUICK_FLAGS, assert_same_run, assert_same_weights


@pytest.fixture(scope="module")
def weak_teacher(tmp_path_factory):
    out = tmp_path_factory.mktemp("weak") / "run"
    return distill.train_teacher("InvertedPendulum-v5", steps=6000, out=out)


@pytest.mark.slow
def test_a_student_outgrows_a_teacher_that_was_stopped_early(weak_teacher):
    options = {"steps": 4096, "settings": {"eval.episodes": 10, "finetune.checks": 2}}
    summary = distill.train_student(weak_teacher, finetune="40k", **options).summary
    assert summary["return_mean"] > 2 * summary["teacher_return_mean"]
    assert summary["finetune"]["kept"] and summary["steps"] == 4096 + 40_960


@pytest.mark.slow
def test_the_critic_learns_first_and_the_kl_term_fades():
    settings = QUICK | {
        "finetune.critic_share": 0.25,
        "finetune.kl_weight": 1,
        "finetune.kl_share": 0.5,
    }
    metrics = distill.train_student(steps=256, finetune=1024, settings=settings).metrics
    np.testing.assert_equal(metrics["kl_weight"], [np.nan, 1, 0.5, 0, 0])
    assert np.isfinite(metrics["loss_value"]).tolist() == [0, 1, 1, 1, 1]
    assert (metrics["kl_update"] > 1e-9).tolist() == [0, 0, 1, 1, 1]
    assert np.isfinite(metrics["kl_ts"]).all() and np.isfinite(metrics["eval_return"]).all()


@pytest.mark.slow
def test_fine_tuning_that_does_harm_returns_the_student_that_it_began_with(cli):
    flags = ["--env", "Reacher-v5", "--steps", 8000, "--set", "eval.episodes=10"]
    cli("student", *flags, "--out", "plain")
    harmful = ["--finetune", 4000, "--set", "finetune.lr=0.03"]
    assert "no clear gain" in cli("student", *flags, *harmful, "--out", "tuned").out
    assert_same_weights("plain", "tuned")


@pytest.mark.slow
def test_a_new_total_lengthens_the_fine_tuning(cli):
    cli("student", "--steps", 512, "--finetune", 512, "--out", "run", *QUICK_FLAGS)
    cli("student", "--steps", 1, "--out", "plain", *QUICK_FLAGS)
    cli("resume", "plain", "--set", "finetune.steps=9").refused("from the start")
    cli("resume", "run", "--steps", 400).refused("512 steps and then fine-tunes")
    assert cli("resume", "run", "--steps", 2048, "--json").json["steps"] == 2048
    assert np.isfinite(distill.Run.at("run").metrics["loss"]).sum() == 2


@pytest.mark.slow
def test_the_cpu_under_another_name_trains_the_same_weights():
    options = {"steps": 256, "finetune": 512, "settings": QUICK | {"optim.fused": False}}
    runs = (distill.train_student(device=name, **options) for name in ("cpu", "cpu:0"))
    assert_same_run(*runs)


@pytest.mark.slow
def test_the_step_size_adapts_to_the_target_kl_and_no_update_is_far_too_large():
    def kls(**finetune):
        settings = {"finetune": {"lr": 0.03, "critic_share": 0, **finetune}, "eval.episodes": 2}
        settings |= {"rollout.steps": 50, "optim.epochs": 20}
        run = distill.train_student(steps=4000, finetune=32_000, seed=1, settings=settings)
        return run.metrics["kl_update"][-40:]

    adapted, wanted = kls(target_kl=0.02), 0.02 * np.linspace(1, 0, 41)[:-1]
    assert kls()[0] > 1 and adapted.max() < 0.2
    assert 0.5 < np.median(adapted[10:30] / wanted[10:30]) < 2
