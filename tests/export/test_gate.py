"""Nothing is written below --min-score."""

import json
import math
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

import distill
from distill.export.building import quantising
from distill.policies.file import save_policy
from tests.export.cue import Cue, idle_on_hard_seeds, with_gain
from tests.helpers import QUICK

ENV = "tests.export.cue:Cue"


@pytest.fixture(autouse=True)
def no_training_with_rounding(monkeypatch):
    monkeypatch.setattr(quantising, "_TOLERATED_LOSS", math.inf)


def export(policy, env=Cue, **options):
    return distill.export_policy(policy, "p.onnx", env, **options)


def missed(policy, env=Cue, **options):
    with pytest.raises(distill.GateMissed) as raised:
        export(policy, env, **options)
    assert not Path("p.onnx").exists() and not raised.value.figures["passed"]
    return raised.value.figures


def follow(observation):
    return observation[:1]


def run_with(gain, score, teacher=follow, **arguments):
    """A student's run, as if it had ended with this policy and this score."""
    run = distill.train_student(
        teacher, Cue, steps=256, settings=QUICK | {"eval.check_teacher": True}, **arguments
    )
    policy = with_gain(gain)
    policy.source = distill.load_policy(run).source
    save_policy(policy, run.policy_path)
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"score": score}))
    return run


@pytest.mark.slow
def test_below_the_bar_it_exits_1_with_its_figures_and_keeps_the_earlier_file(cli):
    for name, gain in {"teacher": 1, "good": 0.9, "weak": 0.5}.items():
        save_policy(with_gain(gain), Path(name))
    flags = ["--out", "p.h", "--env", ENV, "--teacher", "teacher", "--json"]
    good, earlier = cli("export", "good", *flags).json, Path("p.h").read_bytes()
    assert (good["score"], good["min_score"]) == (pytest.approx(0.99), 0.95) and good["passed"]
    weak = cli("export", "weak", *flags)
    figures = json.loads(weak.out)
    assert (weak.status, figures["score"], figures["passed"]) == (1, 0.75, False)
    assert Path("p.h").read_bytes() == earlier and "left as it is" in weak.err
    (advised,) = re.findall(r"--min-score=0\.\d+", weak.err)
    assert cli("export", "weak", *flags, advised).json["passed"]
    assert Path("p.h").read_bytes() != earlier
    cli("export", "weak", *flags, "--min-score", "nan").refused("must be a number")


def test_a_good_student_is_not_turned_away_by_bad_luck():
    unlucky = partial(Cue, range(2))
    result = export(idle_on_hard_seeds(), unlucky, teacher=with_gain(1), episodes=10)
    assert (result["episodes"], result["score"]) == (40, pytest.approx(38 / 40))


def test_a_bad_student_does_not_pass_by_good_luck():
    hard = [0, 1, 2, 3, *range(100, 2000, 2)]
    figures = missed(idle_on_hard_seeds(), partial(Cue, hard), teacher=with_gain(1))
    assert (figures["episodes"], figures["score"]) == (200, pytest.approx(146 / 200))
    assert figures["policy_score"] == figures["score"]


@pytest.mark.slow
def test_an_open_verdict_ends_at_the_most_episodes():
    hard = range(0, 2000, 16)
    figures = missed(idle_on_hard_seeds(), partial(Cue, hard), teacher=with_gain(1))
    assert (figures["episodes"], figures["score"]) == (800, pytest.approx(15 / 16))


@pytest.mark.slow
def test_scales_that_saturate_miss_the_bar():
    """At this scale a cue of 0.5 reads as 0.25."""
    settings = {"integer.observation_scale": 2.0**-17}
    with pytest.raises(distill.GateMissed, match="passes in floats") as raised:
        distill.export_policy(with_gain(1), "p.h", Cue, integer=True, settings=settings)
    assert raised.value.figures["lost"] == pytest.approx(0.25, abs=0.01)
    assert not Path("p.h").exists()


@pytest.mark.slow
def test_a_policy_with_no_teacher_gets_the_teachers_check_and_reports_its_loss(cli):
    save_policy(with_gain(-1), Path("backwards"))
    save_policy(with_gain(1), Path("right"))
    flags = ["--out", "p.onnx", "--env", ENV]
    cli("export", "backwards", *flags).refused("doing nothing")
    assert not Path("p.onnx").exists()
    printed = cli("export", "right", *flags).out
    assert re.search(r"exporting lost +0\.0% of the policy's lead", printed)
    assert "1.000" not in printed
    assert cli("export", "backwards", *flags, "--min-score", 0).status == 0


@pytest.mark.slow
def test_a_teacher_at_the_floor_gives_no_scale():
    options = {"teacher": with_gain(0), "settings": {"eval.check_teacher": False}}
    with pytest.raises(distill.InputError, match=r"no scale.*--min-score 0"):
        export(with_gain(0), **options)
    assert export(with_gain(0), min_score=0, **options)["score"] is None


def test_without_an_environment_no_bar_can_be_asked_for():
    assert export(with_gain(1), None)["unchecked"][0].startswith("closed loop")
    with pytest.raises(distill.InputError, match="--env"):
        export(with_gain(1), None, min_score=0.9)


@pytest.mark.slow
def test_a_student_whose_teacher_cannot_play_is_held_to_its_recorded_score():
    assert missed(run_with(0.5, 0.75))["recorded_score"] == 0.75
    run = run_with(1, 0.96)
    # These scales lose 0.02, which is little, but 0.96 × 0.98 is below the bar.
    coarse = {"integer.observation_scale": 0.43 / 32767}
    with pytest.raises(distill.GateMissed, match=r"0\.94\d against its teacher"):
        distill.export_policy(run, "p.h", Cue, integer=True, settings=coarse)
    result = export(run)
    assert (result["recorded_score"], result["lost"], result["unchecked"]) == (0.96, 0, [])

    elsewhere = partial(Cue, [1])
    with pytest.raises(distill.InputError, match=r"(?s)teacher=.*--min-score 0"):
        export(run, elsewhere)
    assert export(run, elsewhere, teacher=follow)["score"] == 1
    assert "against its teacher" in export(run, elsewhere, min_score=0)["unchecked"][0]
    (run.path / "checkpoints").mkdir(exist_ok=True)
    with pytest.raises(distill.InputError, match="cannot be scored"):
        export(shutil.copy(run.policy_path, run.kept_path(256)))


@pytest.mark.slow
def test_a_weak_students_file_is_scored_against_its_teacher_wherever_it_lies():
    save_policy(with_gain(1), Path("teacher"))
    run = distill.train_student("teacher", ENV, steps=256, settings=QUICK | {"optim.lr": 1e-9})
    assert missed(shutil.copy(run.policy_path, run.path / "policy-256.safetensors"), ENV)
    copied = shutil.copy(run.policy_path, "copied.safetensors")
    with pytest.raises(distill.InputError, match=r"outside its run.*--teacher"):
        export(copied, ENV)
    assert missed(copied, ENV, teacher="teacher")["score"] < 0.5


@pytest.mark.slow
def test_a_run_from_before_the_better_floor_is_gated_on_the_better_floor():
    """Doing nothing gets 0.75, and random actions 5/12: on that floor it scores 4/7."""
    run = run_with(0, 0, with_gain(1))
    config = (run.path / "config.toml").read_text().replace('floor = "best"', 'floor = "random"')
    (run.path / "config.toml").write_text(config)
    assert export(run, min_score=0.3)["floor"] == "random"
    Path("p.onnx").unlink()
    (run.path / "config.toml").write_text(config.replace("check_teacher = true", ""))
    assert missed(run, min_score=0.3)["score"] == 0


@pytest.mark.slow
def test_a_student_of_a_table_gets_the_teachers_check():
    Path("log.csv").write_text("obs_0,obs_1,action\n" + "0.5,0,0.5\n-0.5,0,-0.5\n" * 50)
    run = run_with(1, None, None, dataset="log.csv")
    result = export(run)
    assert result["lost"] == 0 and "data set" in result["unchecked"][0]
    with pytest.raises(distill.InputError, match="doing nothing"):
        export(run_with(-1, None, None, dataset="log.csv"))


@pytest.mark.slow
def test_an_unfinished_run_needs_a_teacher_or_a_bar(cli):
    shutil.copytree(Path(distill.load_policy("pretrained:CartPole-v1").files[0]).parent, "my run")
    Path("my run/summary.json").unlink()
    flags = ["export", "my run", "--out", "p.onnx", "--episodes", 4]
    cli(*flags).refused("distill resume '", "my run'", "--min-score 0.95")
    assert "unfinished" in cli(*flags, "--min-score", 0.95).err and Path("p.onnx").exists()


@pytest.mark.slow
def test_a_search_lends_its_keep_but_not_its_seeds():
    seen = set()
    env = partial(Cue, seen=seen)
    settings = QUICK | {"shrink.episodes": 8, "shrink.efforts": 1, "eval.episodes": 32}
    options = {"steps": 256, "hidden": 2, "finetune": 0, "seconds": 1, "settings": settings}
    run = distill.shrink(with_gain(1), env, keep=0.6, **options)
    of_the_search = seen - {0}  # which also starts each environment as it opens
    seen.clear()
    result = export(run, env, min_score=-math.inf, episodes=32)
    assert len(seen) >= result["episodes"] and not seen & of_the_search
    Path("p.onnx").unlink()
    save_policy(with_gain(0.3), run.policy_path)
    assert missed(run)["min_score"] == 0.6
    save_policy(with_gain(0.5), run.policy_path)
    assert export(run)["score"] == 0.75
    Path("p.onnx").unlink()
    summary = run.summary | {"passed": False, "shortfall": "it falls"}
    (run.path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(distill.GateMissed, match=r"it falls.*--min-score 0\.6"):
        export(run)
    assert export(run, min_score=0.6)["passed"]
