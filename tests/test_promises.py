"""What a release has stored or offered, every later one must keep."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.storage import FORMAT_VERSION
from tests.helpers import BRIEF, QUICK
from tests.pictures import Blink
from tests.released.make import HERE, SIMULATOR, actions, play_a_segment, stored_policy

VERSIONS = [HERE / f"v{number}" for number in range(1, FORMAT_VERSION + 1)]
RUNS = [
    (file.parent, name)
    for file in sorted(HERE.glob("v*/actions.json"))
    for name in json.loads(file.read_text())
]


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), RUNS, ids=lambda each: Path(each).name)
def test_a_stored_run_acts_as_it_did_and_trains_on(version, name, cli):
    shutil.copytree(version, ".", dirs_exist_ok=True)
    observations, expected = json.loads(Path("actions.json").read_text())[name]
    np.testing.assert_allclose(actions(stored_policy(name), observations), expected, atol=1e-5)
    if Path(name).is_file():  # a policy without a run
        return
    run = distill.Run(Path(name))
    summary, metrics, is_search = run.summary, run.metrics, name.startswith("shrink")
    assert cli("curves", name).status == 0
    if name == "segments":
        with distill.SegmentTrainer.resume(name) as trainer:
            play_a_segment(trainer)
    elif is_search:
        more = {"shrink.budget": summary["steps"] + 40_000}
        distill.resume(name, seconds=run.settings.shrink.seconds + 1, settings=more)
    else:
        from_python = {"v2-simulator": SIMULATOR(), "v2-image": Blink, "v3-stacked-frames": Blink}
        distill.resume(name, steps=192, env=from_python.get(version.name))
    assert run.summary.keys() >= summary.keys()
    assert is_search or run.summary["steps"] > summary["steps"]
    for column, values in metrics.items():
        np.testing.assert_array_equal(run.metrics[column][: len(values)], values)


def test_a_stored_sweep_is_compared(cli):
    table = cli("compare", HERE / "v3-experiments/sweep").out
    assert "forward KL" in table and "reverse KL" in table


@pytest.mark.parametrize("version", VERSIONS, ids=lambda each: each.name)
def test_a_stored_recording_teaches(version):
    run = distill.train_student(dataset=version / "recording.npz", steps=256, settings=QUICK)
    assert run.summary["env"] == "Pendulum-v1" and run.summary["teacher_parameters"] == 4481


def test_a_student_that_began_with_onnx_runtime_trains_on_as_its_release_would():
    """Version 1 kept no copy of an ONNX teacher, and never read one as a network of its own."""
    shutil.copytree(HERE / "v1-onnx-teacher", ".", dirs_exist_ok=True)
    by_the_release = [2.4303632, 1.8955164, 2.2927847, 2.4173503]
    run = distill.resume("student", steps=128)
    np.testing.assert_allclose(run.metrics["kl_ts"], by_the_release, 1e-4)


def test_an_image_student_trains_on_as_its_release_would():
    """Version 2 had no mean frame, and kept whole rows of floats in its buffer."""
    shutil.copytree(HERE / "v2-image", ".", dirs_exist_ok=True)
    by_the_release = [1.6166825e-07, 4.4332373e-05, 1.729143e-05, 9.233363e-07, 9.5302221e-07]
    run = distill.resume("student", steps=160, env=Blink)
    np.testing.assert_allclose(run.metrics["loss"], by_the_release, atol=2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["v2-absolute-paths", "v3-project"])
def test_every_command_finds_the_task_file_of_a_renamed_project(stored):
    """Version 2 holds absolute paths, here into a folder that does not exist."""
    shutil.copytree(HERE / stored, "renamed")
    task, few = str(Path("renamed/quadruped.toml").resolve()), {"threads": 1}
    few |= {"eval.episodes": 2, "eval.check_teacher": False}
    for run in ("renamed/teacher", "renamed/student"):
        assert distill.evaluate(run, settings=few).env == task
    exported = distill.export_policy(run, "dog.h", min_score=-math.inf, settings=few)
    brief = few | BRIEF | {"report.trial_steps": 1}
    assert exported["env"] == distill.report(run, min_score=-1e9, settings=brief)["env"] == task
    assert distill.resume(run, steps=128, threads=1).settings.env == task
    assert 'env = "../quadruped.toml"' in Path(run, "config.toml").read_text()


def test_a_robots_stored_run_keeps_the_conditions_that_it_had():
    calm, robust = (
        distill.Run(HERE / folder / "student").settings.robust
        for folder in ("v2-robot", "v2-robust-robot")
    )
    assert not calm.enabled and robust.enabled and robust.push == 0.1
    assert robust.stairs_up == robust.standing == 0


@pytest.mark.slow
def test_a_robots_run_keeps_its_unit_of_action_where_a_new_one_ignores_the_safety_clip():
    shutil.copytree(HERE / "v2-robust-robot", ".", dirs_exist_ok=True)
    for name in ("teacher", "student"):
        assert (distill.load_policy(distill.resume(name, steps=128)).actions.scale == 3).all()
    new = distill.train_teacher(config="teacher/config.toml")
    assert (distill.load_policy(new).actions.scale == 1).all()


@pytest.mark.slow
def test_a_stored_search_exports_reports_and_searches_on_from_its_best():
    run = distill.Run(shutil.copytree(HERE / "v2-search/shrink", Path("run")))
    before = run.summary
    assert distill.export_policy(run, "p.onnx", episodes=20, min_score=0.8)["passed"]
    assert distill.report(run, episodes=20, min_score=0.8, settings=BRIEF)["passed"]
    more, count = {"shrink.budget": before["steps"] + 60_000}, len(before["candidates"])
    after = distill.resume(run, seconds=10**6, settings=more).summary
    for earlier, now in zip(before["candidates"], after["candidates"], strict=False):
        assert (earlier["hidden"], earlier["finetuned"]) == (now["hidden"], now["finetuned"])
    assert after["passed"] and after["candidates"][before["winner"]]["verdict"] == "confirmed"
    assert all(each["inputs"] == 10 for each in after["candidates"])
    later = [each["parameters"] for each in after["candidates"][count:]]
    assert later and max(later) < before["parameters"] >= after["parameters"]
