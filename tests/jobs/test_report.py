import shlex
from html.parser import HTMLParser
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.evaluation.disturbances import disturbed
from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy
from tests.helpers import QUICK, ROOT

FEW = {"eval.episodes": 8}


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
    findings = cli("report", run.path, "--min-score", 0.9, "--json").json
    assert findings["score"] == run.summary["score"] and findings["diagnosis"] is None
    page = Page(run.path / "report.html")
    assert len(page.addresses) == 3 and all(
        address.startswith("data:") for address in page.addresses
    )
    assert "script" not in page.tags and "<script>x" in page.text
    order = [
        "meets 0.9",
        "Learning",
        "Paired returns",
        "Error per action",
        "Size and latency",
        "Robustness",
    ]
    assert sorted(order, key=page.text.index) == order
    returns = {row["condition"]: row["student_return_mean"] for row in findings["robustness"]}
    assert returns["as trained"] == findings["return_mean"] != returns["mass × 1.2"]
    assert (
        returns["actions 2 steps late"] < returns["as trained"] > returns["observation noise 0.1 σ"]
    )
    assert len(findings["action_errors"]) == 2 and 0 < findings["student"]["c_microseconds"] < 100
    missed = cli("report", run.path, "--min-score", 1.5, "--episodes", 2, "--out", "r.html")
    assert missed.status == 1 and "misses 1.5" in Page("r.html").text


@pytest.mark.slow
def test_discrete_actions_and_early_terminations():
    run = distill.train_student(env="CartPole-v1", steps=1, settings=QUICK | {"optim.lr": 1e-9})
    findings = distill.report(run)
    assert findings["student"]["terminated"] == [True] * 4 and not any(
        findings["teacher"]["terminated"]
    )
    assert findings["action_errors"][0]["disagreement"] > 0.1 and len(findings["robustness"]) == 6


def test_refusals(cli, teacher_run, student_runs):
    cli("report", teacher_run.path).refused("teacher's run")
    cli("report", student_runs["ts", 0].path, "--out", "r.pdf").refused(".html")


def test_actions_arrive_late():
    act = disturbed(lambda _: lambda observations: observations, np.zeros(1), delay=2)([0])
    assert [act(np.float32([[t]])).item() for t in range(5)] == [0, 0, 0, 1, 2]


def test_changed_physics_is_the_same_on_both_back_ends_and_differs_from_the_usual():
    def slide(source, backend):
        envs = make_envs(source, 1, 1, backend)
        envs.reset([0])
        return [envs.step(np.ones((1, 6), np.float32)).observations for _ in range(40)][-1]

    for change in ({"mass": 1.2}, {"friction": 0.5}):
        changed = EnvSource("HalfCheetah-v5", **change)
        assert (slide(changed, "auto") == slide(changed, "serial")).all()
        assert (
            np.abs(slide(changed, "auto") - slide(EnvSource("HalfCheetah-v5"), "auto")).max() > 0.01
        )


def cause_of(run, **options):
    return distill.report(run, **options)["diagnosis"]["cause"]


@pytest.mark.slow
def test_too_small_and_its_advice_mends_it(cli):
    run = distill.train_student(env="Pendulum-v1", hidden=0, steps=20_000, settings=FEW)
    diagnosis = distill.report(run)["diagnosis"]
    assert (
        diagnosis["cause"] == "too small"
        and diagnosis["command"] in Page(run.path / "report.html").text
    )
    assert cli(*shlex.split(diagnosis["command"])[1:], "--json").json["score"] > 0.95


@pytest.mark.slow
def test_undertrained():
    assert (
        cause_of(distill.train_student(env="Pendulum-v1", steps=512, settings=QUICK))
        == "undertrained"
    )


@pytest.mark.slow
def test_drifting():
    teacher = distill.load_policy("pretrained:Hopper-v5")

    class TeacherDrives(gymnasium.Wrapper):
        """The student trains on the teacher's states alone."""

        def step(self, action):
            return super().step(teacher.predict(self.unwrapped._get_obs())[0])

    settings = FEW | {
        "rollout.envs": 2,
        "rollout.steps": 1000,
        "optim.epochs": 60,
        "eval.episodes": 1,
    }
    run = distill.train_student(
        teacher,
        lambda: TeacherDrives(gymnasium.make("Hopper-v5")),
        steps=2000,
        hidden=[16],
        settings=settings,
    )
    assert cause_of(run, env="Hopper-v5", episodes=6) == "drifting"


class Clock(gymnasium.Env):
    """Pays for an action that follows the time, which the observation does not show."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2), {}

    def step(self, action):
        miss, self.time = abs(action[0] - (1 - self.time / 10)), self.time + 1
        return self.np_random.uniform(-1, 1, 2), -float(miss), False, self.time == 20, {}


@pytest.mark.slow
def test_cannot_see_enough():
    architecture = Architecture((), "tanh", inputs=Inputs(time_limit=20))
    teacher = NetworkPolicy(
        Clock.observation_space, actions_for(Clock.action_space), None, architecture
    )
    teacher.network.flat_weights()[:] = torch.tensor([0, 0, 2, -1, -2])
    run = distill.train_student(teacher, Clock, steps=8000, settings=FEW)
    assert run.summary["teacher_return_mean"] == pytest.approx(0, abs=1e-4)
    assert cause_of(run, env=Clock) == "cannot see enough"


@pytest.mark.slow
def test_a_run_folder_causes_no_import(cli):
    code = ROOT / "examples/cart.py"
    run = distill.train_student(f"{code}:pd_controller", f"{code}:Cart", steps=256, settings=QUICK)
    cli("report", run.path).refused(f"--env {code}:Cart")
    flags = ["report", run.path, "--env", f"{code}:Cart", "--min-score", -99]
    cli(*flags).refused(f"--teacher {code}:pd_controller")
    assert cli(*flags, "--teacher", f"{code}:pd_controller").status == 0
