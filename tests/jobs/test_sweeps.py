"""Sweeps: each run is an ordinary one, and the folder resumes."""

import signal
import time
from pathlib import Path

import pytest

import distill
from distill.errors import InputError
from distill.sweeps.grid import Grid
from tests.helpers import QUICK, QUICK_FLAGS, assert_same_run, spawn

TEACHER = "pretrained:CartPole-v1"
TWO_AT_ONCE = QUICK | {"threads": 2}


def test_runs_are_named_by_what_differs():
    flags = {"student.kl": "ts,st", "policy.hidden": ["4", "32,32"], "seed": 1}
    names = list(Grid.of(flags, {"optim.lr": "[1e-3]"}).combinations())
    assert names == [
        f"kl={kl}_hidden={hidden}_lr=0.001" for kl in ("ts", "st") for hidden in ("4", "32x32")
    ]
    assert not Grid.of({"policy.hidden": [32, 32], "seed": "1"}, None).values


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seed": "1,1"}, "would be the same run"),
        ({"kl": "ts,sideways"}, "sideways"),
        ({"seed": range(2000)}, "the limit is 1 to 1,024"),
        ({"sweep": {"optim.lrr": [1, 2]}}, "optim.lr"),
        ({"sweep": {"seed": [1, 2]}, "seed": 3}, "also set"),
        ({"sweep": {"optim.lr": 0.1}}, "takes a list"),
    ],
)
def test_a_bad_sweep_writes_nothing(options, words):
    with pytest.raises(InputError, match=words):
        distill.train_student(TEACHER, out="out", settings=QUICK | {"threads": 1}, **options)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_run_has_the_weights_that_it_would_have_alone(capfd):
    options = {"steps": 512, "settings": TWO_AT_ONCE}
    sweep = distill.train_student(TEACHER, kl="ts,st", seed=[1, 2], out="sweep", **options)
    assert [run.path.name for run in sweep] == [
        *("kl=ts_seed=1", "kl=ts_seed=2", "kl=st_seed=1", "kl=st_seed=2")
    ]
    alone = distill.train_student(TEACHER, kl="st", seed=2, **options)
    assert_same_run(sweep.runs[-1], alone)
    assert sweep.runs[-1].summary["score"] == alone.summary["score"]
    assert "Traceback" not in capfd.readouterr().err
    assert len(distill.compare()["runs"]) == 5


@pytest.mark.slow
def test_teachers_are_swept_too():
    options = {"steps": 512, "settings": QUICK | {"threads": 1}}
    sweep = distill.train_teacher("CartPole-v1", seed="1,2", **options)
    assert_same_run(sweep.runs[1], distill.train_teacher("CartPole-v1", seed=2, **options))


@pytest.mark.slow
def test_a_failure_stops_no_other_run_and_resume_finishes_the_folder():
    Path("flaky.py").write_text(
        "import pathlib, torch\n"
        "def loss(student, teacher):\n"
        "    if len(student.logits) > 9 and pathlib.Path('broken').exists():\n"
        "        raise OSError('the disk is on fire')\n"
        "    return torch.distributions.kl_divergence(teacher, student)\n"
    )
    Path("broken").touch()
    losses = {"student.loss": ["flaky.py:loss", "kl"]}
    with pytest.raises(distill.SweepFailed, match=r"(?s)1 of 2 runs failed.*on fire") as failed:
        distill.train_student(TEACHER, sweep=losses, steps=512, out="out", settings=TWO_AT_ONCE)
    broken, sound = failed.value.sweep.summary["runs"]
    assert "error" in broken and sound["steps"] == 512
    Path("broken").unlink()
    assert [each["steps"] for each in distill.resume("out").summary["runs"]] == [512, 512]


@pytest.mark.slow
def test_an_interrupted_sweep_resumes():
    flags = ["--teacher", TEACHER, "--seed", "1,2,3", "--threads", 2, "--out", "out", *QUICK_FLAGS]
    process = spawn("student", *flags, "--steps", "100M")
    while not list(Path().glob("out/*/metrics.csv")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    try:
        _, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 130 and "distill resume out" in errors
    assert "Traceback" not in errors
    assert not Path("out/seed=3/metrics.csv").exists()
    last = distill.resume("out/seed=3", steps=512)  # which had not begun
    assert_same_run(last, distill.train_student(TEACHER, seed=3, steps=512, settings=QUICK))
