import json
import logging
import os
import pty
import shutil
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

import distill
from benchmarks.manual import build_wheel
from distill.cli.output import command_output
from distill.runs.places import new_folder
from tests.helpers import (
    QUICK,
    QUICK_FLAGS,
    ROOT,
    Counter,
    assert_same_run,
    assert_same_weights,
    spawn,
)

SHORT = ["--steps", 512, *QUICK_FLAGS]
RUN_KEYS = {"run", "env", "steps", "seconds", "parameters", "return_mean", "return_std"}


@pytest.mark.slow
def test_teacher_then_student_then_a_look_at_both(cli):
    assert cli("student", *SHORT).out.startswith("Teacher: pretrained:Reacher-v5")
    teacher = cli("train-teacher", "--env", "Pendulum-v1", *SHORT, "--json").json
    assert teacher.keys() >= RUN_KEYS and teacher["run"].startswith("teachers/Pendulum-v1")
    result = cli("student", "--kl", "reverse", "--hidden", 0, *SHORT, "--json")
    student = result.json
    assert result.err.startswith(f"Teacher: {teacher['run']}")
    assert student.keys() >= RUN_KEYS | {"teacher_return_mean", "teacher_parameters", "score"}
    assert (student["env"], student["kl"], student["parameters"]) == ("Pendulum-v1", "st", 4)
    assert student["teacher_return_mean"] == teacher["return_mean"]
    run = distill.Run(Path(student["run"]))
    assert run.summary == student
    assert run.metrics.keys() >= {"kl_ts", "kl_st", "sigma_teacher", "sigma_student", "return_mean"}
    evaluation = cli("evaluate", run.path, "--episodes", 4, "--json").json
    assert evaluation["return_mean"] == student["return_mean"] and len(evaluation["returns"]) == 4
    assert cli("evaluate", run.path, "--episodes", 4, "--stochastic", "--json").json != evaluation
    facts = cli("inspect", run.policy_path, "--json").json
    assert (facts["format"], facts["env"], facts["parameters"]) == ("distill", "Pendulum-v1", 4)
    assert "3 → 64 → 64 → 1" in cli("inspect", teacher["run"]).out
    assert cli("student", "--env", "Reacher-v5", *SHORT).out.startswith("Teacher: pretrained:")


def test_the_table_has_teacher_and_student_side_by_side(cli):
    out = cli("student", *SHORT, "--quiet").out
    assert "steps/s" not in out and "score (95% interval)" in out
    rows = {line.split()[0]: line.split() for line in out.splitlines() if line.strip()}
    assert (rows["teacher"][-1], rows["student"][-1]) == ("4,994", "1,474")


def test_a_teacher_no_better_than_random_gives_no_score():
    teacher = distill.train_teacher(Counter, steps=256, settings=QUICK)
    summary = distill.train_student(teacher, Counter, steps=256, settings=QUICK).summary
    assert summary["score"] is None and "no better than random" in summary["score_note"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train-teacher", "student"])
def test_a_runs_config_repeats_it(cli, command):
    cli(command, "--env", "CartPole-v1", "--seed", 3, "--hidden", "8", *SHORT, "--out", "a")
    cli(command, "--config", "a/config.toml", "--out", "b")
    assert_same_weights("a", "b")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train-teacher --env Reachr-v5", "Did you mean Reacher-v5?"),
        ("train-teacher --env hopper", "Did you mean Hopper-v5?"),
        ("student --env Reachr-v5", "Did you mean Reacher-v5?"),
        ("train-teacher --env Pusher-v4", "Pusher-v4"),
        ("train-teacher --env Hopper-v3", "Hopper-v"),
        ("train-teacher --set optim.lrr=1", "Did you mean optim.lr?"),
        ("train-teacher --set optim.lr", "KEY=VALUE"),
        ("train-teacher --steps many", "whole number"),
        ("train-teacher --device warp", "--device cpu"),
        ("train-teacher --config none.toml", "none.toml does not exist"),
        ("student --kl both", "one of"),
        ("student --env MountainCarContinuous-v0", "distill train-teacher --env MountainCarCont"),
        ("student --teacher none", "none does not exist"),
        (
            "student --teacher pretrained:Hopper-v5 --env Reacher-v5",
            "Box(11), but Reacher-v5 has Box(10)",
        ),
        ("evaluate pretrained:Hoper-v5", "Did you mean Hopper-v5?"),
        ("evaluate pretrained:Hopper-v5 --episodes 0", ">= 1"),
        ("resume .", "not a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, arguments, words):
    cli(*arguments.split()).refused(words)
    assert not list(Path().iterdir())


def test_no_run_is_overwritten(cli, teacher_run):
    before = teacher_run.policy_path.read_bytes()
    cli("train-teacher", "--out", teacher_run.path).refused("already exists", "distill resume")
    cli("train-teacher", "--out", teacher_run.policy_path / "x", *SHORT).refused("cannot create")
    assert teacher_run.policy_path.read_bytes() == before


@pytest.mark.slow
def test_help_and_curves_do_without_torch(teacher_run):
    for arguments in (["--help"], ["curves", teacher_run.path]):
        process = spawn(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.split("|")[-1].strip() for line in process.communicate()[1].splitlines()}
        assert process.returncode == 0 and "click" in imported and "torch" not in imported


@pytest.mark.slow
def test_a_terminal_gets_a_live_display_and_a_log_gets_lines(cli):
    assert "\x1b" not in (log := cli("student", *SHORT).out) and "steps/s" in log
    ours, theirs = pty.openpty()
    process = spawn("student", *SHORT, stdout=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert process.wait() == 0
    assert all(
        word in shown.decode() for word in ("━", "left", "return", "KL", "steps/s", "\x1b[2K")
    )


@pytest.mark.slow
def test_the_wheel_distils_its_own_teacher_in_an_empty_folder(tmp_path):
    with zipfile.ZipFile(build_wheel("dist")) as wheel:
        wheel.extractall("site")
        assert "distill/pretrained/Hopper-v5/config.toml" in wheel.namelist()
        robot = {
            "robots/quadruped.xml",
            "robots/quadruped.toml",
            "pretrained/quadruped/policy.safetensors",
        }
        assert {f"distill/{name}" for name in robot} <= set(wheel.namelist())
    Path("empty").mkdir()
    options = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    out, err = spawn("inspect", "pretrained:Reacher-v5", "--json", **options).communicate()
    assert json.loads(out)["files"][0].startswith(str(tmp_path / "site")), err
    # This copy compiles its kernels afresh, so it also shows that the cache changes no bits.
    for name in ("fresh", "cached"):
        flags = ["--steps", "8k", "--out", f"../{name}", *QUICK_FLAGS]
        said = "".join(spawn("train-teacher", *flags, **options).communicate())
        assert said.count("Compiling for this CPU") == (name == "fresh")
        # Nor is the time to go judged from the iteration that compiled them.
        first, *later = (line for line in said.splitlines() if " steps  " in line)
        assert "left" not in first and "left" in later[-1]
    assert_same_run(distill.Run(Path("fresh")), distill.Run(Path("cached")))
    shutil.rmtree("empty/.distill")  # which lists those two as teachers
    out, err = spawn("student", "--kl", "ts", *SHORT, "--json", **options).communicate()
    here = distill.train_student(steps=512, settings=QUICK)
    assert_same_weights(Path("empty", json.loads(out)["run"]), here)


def test_the_saved_examples_have_curves_and_are_of_the_classic_config(cli):
    saved = sorted(ROOT.glob("runs/example-*"))
    assert [distill.Run(run).summary["kl"] for run in saved] == ["st", "ts"]
    assert all(name in cli("curves", *saved).out for name in ("reverse KL", "forward KL"))
    classic = tomllib.loads((ROOT / "examples/reacher_classic.toml").read_text())
    for run in saved:
        config = tomllib.loads((run / "config.toml").read_text())
        assert config["optim"].items() >= classic["optim"].items()


def test_the_public_api():
    assert all(getattr(distill, name).__name__ == name for name in distill.__all__)


@pytest.mark.parametrize(
    ("name", "stem"),
    [("/robots/go1.toml", "go1.toml"), ("/my.py:Cart", "Cart"), ("ALE/Pong-v5", "ALE-Pong-v5")],
)
def test_a_runs_default_name_leaves_out_the_folders_of_its_environment(name, stem):
    assert new_folder(None, Path("runs"), name).name.startswith(f"{stem}-20")


@pytest.mark.parametrize(
    "flags",
    [
        ["--seed", 1, "--seed", 2],
        ["--kl", "ts", "--kl", "st"],
        ["--out", "a", "--out", "b"],
        ["--set", "optim.lr=1", "--set", "optim.lr=2"],
    ],
)
def test_of_two_values_neither_is_dropped(flags, cli):
    cli("student", *flags).refused(flags[0], "Give one")
    assert not list(Path().iterdir())


def test_a_value_may_be_repeated(cli):
    flags = ["--episodes", 1, "--set", "eval.max_steps=5", "--threads", 1] * 2
    assert len(cli("evaluate", "pretrained:Reacher-v5", *flags, "--json").json["returns"]) == 1


def test_each_command_that_plays_takes_threads_and_a_search_offers_no_workers(cli):
    for command in ("evaluate", "export", "generate", "record", "report"):
        assert "--threads" in cli(command, "--help").out
    assert "--workers" not in cli("shrink", "--help").out


def test_a_warning_is_printed_once(capsys):
    with command_output(as_json=False, quiet=True):
        for words in ("one", "two", "one"):
            logging.getLogger("distill.anything").warning(words)
    assert capsys.readouterr().err == "warning: one\nwarning: two\n"


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.csv", "a.npz", "a.dat"])
def test_a_command_renews_its_own_output_alone(name, teacher_run, cli):
    command = ["curves", teacher_run.path, "--out", name]
    if name in ("a.npz", "a.dat"):
        command = ["record", *command[1:], "--episodes", 1, "--threads", 1]
    Path(name).write_text("mine")
    cli(*command).refused(name, "--overwrite")
    assert Path(name).read_text() == "mine"
    assert cli(*command, "--overwrite").status == cli(*command).status == 0


def test_a_recording_does_not_replace_the_data_that_its_policy_learnt_from(cli):
    shutil.copytree(ROOT / "tests/released/v2", ".", dirs_exist_ok=True)
    cli("record", "cloned", "--out", "recording.npz", "--overwrite").refused("was trained with")


def test_samples_and_their_drawing_replace_only_their_like(cli):
    command = ["generate", ROOT / "tests/released/v2/gcpn", "--count", 2, "--threads", 1]
    command += ["--out", "a.csv", "--draw", "a.png"]
    assert cli(*command).status == cli(*command).status == 0
    for name in ("a.png", "a.csv"):
        Path(name).write_text("mine")
        cli(*command).refused(name, "--overwrite")


def test_an_advised_command_quotes_its_path(teacher_run, cli):
    shutil.copytree(teacher_run.path, "my run")
    cli("train-teacher", "--out", "my run").refused("distill resume 'my run'")
    Path("my run/checkpoint.safetensors").unlink()
    cli("resume", "my run").refused("--config 'my run/config.toml'")
