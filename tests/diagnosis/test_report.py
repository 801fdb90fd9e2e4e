import base64
import io
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import distill
from distill import outputs
from distill.commands.record import record
from distill.diagnosis.advice import Advice
from distill.diagnosis.experiment import Experiment, Remedy
from distill.diagnosis.replay import ActionTrace
from distill.envs.source import EnvSource
from distill.evaluation.case import Case
from distill.evaluation.conditions import Condition
from distill.evaluation.evaluator import Evaluator
from distill.problem.problem import Problem
from distill.settings.schema import RobustSettings, Settings
from distill.training.engine import open_engine
from tests.helpers import BRIEF, BRIEF_FLAGS, QUICK, RANDOM_FLOOR, ROOT

FEW = {"eval.episodes": 8}
LEDGE = ROOT / "tests/jobs/ledge.py"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_page_is_self_contained_and_gates(cli):
    run = distill.train_student(steps=12_000, out="<script>x", settings=FEW)
    settings = BRIEF | {"robust.delay": 2, "report.episodes": 8}
    quick = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    findings = cli("report", run.path, "--min-score", 0.9, *quick, "--json").json
    assert findings["score"] == run.summary["score"] and findings["diagnosis"] is None
    page = Page(run.path / "report.html")
    assert len(page.addresses) == 5 and all(each.startswith("data:") for each in page.addresses)
    assert "script" not in page.tags and "<script>x" in page.text
    order = ["meets 0.9", "Under disturbances", "Actions over time", "Returns in ", "Error in"]
    assert sorted(order, key=page.text.index) == order
    returns = {row["description"]: row["return_mean"] for row in findings["conditions"]}
    assert returns["actions 2 steps late"] < returns["calm"] == findings["return_mean"]
    assert "worst_condition" not in findings and findings["robustness_episodes"] == 8
    assert len(findings["action_errors"]) == 2 and 0 < findings["student"]["c_microseconds"] < 100
    missed = cli("report", run.path, "--min-score", 1.5, "--episodes", 2, *quick, "--out", "r.html")
    assert missed.status == 1 and "misses 1.5" in Page("r.html").text
    for path in (Path("r.html"), run.path / "report.html"):
        outputs.check_output(path, outputs.REPORT, run)  # a later report may renew it
    with pytest.raises(distill.InputError, match="is a file of the run"):
        outputs.check_output(path, outputs.REPORT, "another run", overwrite=True)


@pytest.mark.slow
def test_a_robots_page_has_joint_names_a_film_and_no_folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("my secret")
    for file in ("quadruped.toml", "quadruped.xml"):
        (home / file).write_text((ROOT / "distill/robots" / file).read_text())
    settings = QUICK | {"env_kwargs.episode_seconds": 1, "eval.episodes": 2}
    teacher = ROOT / "teachers/pretrained/quadruped"
    run = distill.train_student(
        teacher, home / "quadruped.toml", steps=256, out=home / "run", settings=settings
    )
    brief = BRIEF | {"report.film_seconds": 0.1, "report.trial_steps": 1}
    findings = distill.report(run, settings=brief)
    page = Page(run.path / "report.html")
    images = {each[11:14]: [] for each in page.addresses if each.startswith("data:")}
    for address in filter(lambda each: each.startswith("data:"), page.addresses):
        images[address[11:14]].append(base64.b64decode(address.partition(",")[2]))
    drawn = b"".join(images["svg"]).decode()
    assert drawn.count(f">{distill.load_policy(run).action_space.element_names[-1]}<") == 2
    assert "distill " in page.text and "quadruped.toml" in page.text
    fastest = {who: findings[who]["commands"][3] for who in ("teacher", "student")}
    assert (
        fastest["teacher"]["reached"]
        == pytest.approx(1.2, abs=0.1)
        != fastest["student"]["reached"]
    )
    assert "x +1.2 m/s" in page.text and f"{fastest['teacher']['reached']:+.2f} m/s" in page.text
    assert not any(folder in page.text + drawn for folder in ("secret", str(ROOT)))
    if "web" not in images:
        pytest.skip(page.text.partition("There is no film")[2][:100])
    film = Image.open(io.BytesIO(images["web"][0]))
    assert film.n_frames == 2 and np.asarray(film)[30:].std() > 10


def test_a_trace_is_of_the_episode_that_was_scored():
    policy, source = distill.load_policy("pretrained:Pendulum-v1"), EnvSource("Pendulum-v1")
    noisy = Condition.of(RobustSettings(sensor_sigma=(1,)), "sensor_noise", 0.1)
    with open_engine(1) as engine, Evaluator(source, engine, Settings(), 12) as calm:
        played = (evaluator := calm.under(noisy.disturbances)).play_policy(policy)
        trace, exact = (ActionTrace.of(each, policy, policy, 8) for each in (evaluator, calm))
    assert np.square(np.diff(trace.student, axis=0)).sum() == pytest.approx(
        played.action_changes[8]
    )
    np.testing.assert_allclose(exact.teacher, exact.student, atol=1e-5)
    assert np.abs(trace.teacher - trace.student).mean() > 0.05


@pytest.mark.slow
def test_discrete_actions_and_a_cause_that_stays_unsure():
    run = distill.train_student(env="CartPole-v1", steps=1, settings=QUICK | {"optim.lr": 1e-9})
    findings = distill.report(
        run, min_score=0.9, settings={"report.trial_steps": 256, "report.film_seconds": 0.05}
    )
    assert findings["student"]["terminated"] == [True] * 4
    assert not any(findings["teacher"]["terminated"])
    assert findings["action_errors"][0]["disagreement"] > 0.1 and len(findings["conditions"]) > 2
    diagnosis = findings["diagnosis"]  # with that step size, no trial can learn
    assert diagnosis["cause"] == "unclear" and "unsure" in diagnosis["explanation"]
    assert len(diagnosis["trials"]) == 4
    assert diagnosis["command"].endswith(
        "--min-score 0.9 --set report.trial_steps=1024 --set report.film_seconds=0.05"
    )
    assert findings["robustness_gap"] is None  # the calm failure comes first


def test_refusals(cli, teacher_run, student_runs):
    cli("report", teacher_run.path).refused("teacher's run")
    cli("report", student_runs["ts", 0].path, "--out", "r.pdf").refused(".html")
    Path("mine.html").write_text("<!doctype html><title>Ann: student report</title>")
    cli("report", student_runs["ts", 0].path, "--out", "mine.html").refused("--overwrite")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("undertrained", {"steps": 256, "settings": FEW | {"rollout.steps": 16}}),
        ("too small", {"steps": 8192, "hidden": 0}),
        ("cannot see enough", {"steps": 8192, "observe": "0:2"}),
        ("drifting", {"steps": 8192, "dataset": "one.npz"}),
    ],
)
def test_following_a_verdicts_advice_mends_the_student(cause, options, cli):
    teacher = "pretrained:Pendulum-v1"
    record(teacher, "one.npz", episodes=1, seed=100)
    run = distill.train_student(teacher, **{"settings": FEW} | options)
    diagnosis = distill.report(run, settings=BRIEF | {"report.trial_steps": 16_000})["diagnosis"]
    assert diagnosis["cause"] == cause and run.summary["score"] < 0.9
    assert ("policy.history=2" in diagnosis["command"]) == (cause == "cannot see enough")
    assert shlex.split(diagnosis["command"])[1] in Page(run.path / "report.html").text
    assert cli(*shlex.split(diagnosis["command"])[1:], "--json").json["score"] > 0.95


def test_advice_repeats_what_changed_the_task(student_runs):
    run = student_runs["ts", 0]
    case = Case(EnvSource("Reacher-v5"), None)
    experiment = Experiment(None, Problem([case], None, None), case, None, run.settings, None, 100)

    def advised(inputs, settings):
        advice = Advice(run, run.settings, 0.95, inputs, settings, None)
        return shlex.split(advice._command(Remedy("undertrained", "", {}), experiment))[1:]

    assert advised({}, {"eval.episodes": 3, "robust.delay": 1})[0] == "resume"
    assert advised({"teacher": ["other.onnx"]}, {})[3:5] == ["--teacher", "other.onnx"]
    changed = advised({}, {"env_kwargs": {"frame_skip": 3}, "randomize.mass": 0.1})
    assert changed[3:7] == ["--set", "env_kwargs={frame_skip = 3}", "--set", "randomize.mass=0.1"]


@pytest.mark.slow
def test_following_the_advice_closes_a_gap_under_disturbances(cli):
    code = {"teacher": f"{LEDGE}:steady", "env": f"{LEDGE}:Ledge"}
    run = distill.train_student(**code, steps=6000, hidden=8, settings=FEW | RANDOM_FLOOR)
    settings = BRIEF | {
        "robust.action_noise": 0.2,
        "report.episodes": 8,
        "report.trial_steps": 6000,
    }
    calm, robust = (
        distill.report(run, robust=each, **code, settings=settings) for each in (None, True)
    )
    assert calm["passed"] and not robust["passed"] and calm["conditions"] == robust["conditions"]
    assert robust["diagnosis"]["cause"] == "not trained under disturbances"
    for advice in (calm["robustness_gap"], robust["diagnosis"]):
        mended = cli(*shlex.split(advice["command"])[1:], "--json").json
        assert mended["score"] > 0.95 and mended["conditions"][1]["size"] == 0.2


@pytest.mark.slow
def test_a_run_folder_causes_no_import(cli):
    code = ROOT / "examples/cart.py"
    run = distill.train_student(f"{code}:pd_controller", f"{code}:Cart", steps=256, settings=QUICK)
    cli("report", run.path).refused(f"--env {code}:Cart")
    flags = ["report", run.path, "--env", f"{code}:Cart", "--min-score", -99, "--episodes", 1]
    flags += BRIEF_FLAGS
    cli(*flags).refused(f"--teacher {code}:pd_controller")
    assert cli(*flags, "--teacher", f"{code}:pd_controller").status == 0
