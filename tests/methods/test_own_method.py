"""A user's method in one file outside the package, and the package without a side method."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import distill
from tests.helpers import QUICK, QUICK_FLAGS, ROOT, assert_same_run, crash_at

SHORT = {"steps": 1024, "settings": QUICK | {"log.checkpoint_seconds": 0, "awr.rollouts": 2}}


@pytest.fixture
def awr():
    shutil.copy(ROOT / "examples/awr.py", "awr.py")
    return "awr.py:Awr"


@pytest.mark.slow
def test_awr_learns_cartpole_with_its_defaults_and_teaches(awr, cli):
    assert len(Path("awr.py").read_text().splitlines()) < 100
    run = distill.train_teacher("CartPole-v1", algo=awr)
    assert run.summary["return_mean"] >= 475  # Gymnasium's threshold
    assert distill.train_student(run, steps=20_000).summary["score"] >= 0.95


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_resumes_exactly_from_any_folder(awr, workers, monkeypatch):
    options = SHORT | {"env": "Pendulum-v1", "algo": awr, "workers": workers}
    whole = distill.train_teacher(out=Path("whole").resolve(), **options)
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher(out="broken", callback=crash_at(3), **options)
    monkeypatch.chdir("broken")
    assert_same_run(distill.resume("."), whole)


def test_its_settings_are_checked_stored_and_used(awr, cli):
    command = ["train-teacher", "--algo", awr, "--env", "CartPole-v1", "--steps", 256, *QUICK_FLAGS]
    cli(*command, "--set", "awr.bta=2").refused("awr.bta", "awr.beta")
    cli(*command, "--set", "awr.beta=hot").refused("awr.beta", "hot")
    cli(*command, "--set", "awr.beta=0").refused("above 0")
    cli(*command, "--set", "trpl.mean_bound=1").refused("no effect")
    assert "nan" not in cli(*command, "--set", "awr.beta=1e9", "--out", "run").out
    stored = tomllib.loads(Path("run/config.toml").read_text())
    assert stored["awr"] == {"beta": 1e9, "max_weight": 20, "rollouts": 8}
    assert stored["optim"]["lr"] == 2e-3 and "trpl" not in stored
    assert distill.Run(Path("run")).metrics["mean_weight"] == pytest.approx([1])
    cli("resume", "run", "--steps", 512, "--set", "awr.beta=1").refused("awr.beta")
    assert cli("train-teacher", "--config", "run/config.toml").status == 0


def test_its_run_is_read_without_its_code(awr, cli):
    run = distill.train_teacher("CartPole-v1", algo=awr, **SHORT)
    Path("awr.py").write_text("raise SystemExit(7)")
    assert cli("curves", run.path, "--metric", "mean_*", "--json").json["metrics"] == [
        "mean_weight"
    ]
    for command in (["curves"], ["inspect"], ["evaluate", "--episodes", 2]):
        assert cli(*command, run.path).status == 0
    assert cli("student", "--teacher", run.path, "--steps", 256, *QUICK_FLAGS).status == 0


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("class Mine: pass", "subclass of distill.Method"),
        ("import distill\nclass Mine(distill.Method): pass", "epochs"),
        ("import distill\nclass Other(distill.Method): pass", "Mine"),
    ],
)
def test_what_is_no_method_is_refused(source, words, cli):
    Path("mine.py").write_text(source)
    cli("train-teacher", "--algo", "mine.py:Mine", "--env", "CartPole-v1").refused(words)


REPLAY, WEIGHT = "self.replay = []", '"weight": self.weights}'


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ('("actor", "critic"', '("critic"', "Add 'actor' to `saved`"),
        ('("replay",)', '("replai",)', "names 'replai'"),
        (REPLAY, f"{REPLAY}; self.twins = [self.critic]", "each item of twins"),
        (REPLAY, "self.replay = [{0: 1}]", "replay.value.0 cannot be saved"),
        (REPLAY, "self.replay = set()", "replay.value cannot be saved: it is a set"),
        ("super().__init__(setup)", "self.policy = setup.new_policy()", "super().__init__"),
        ('"actor", self.policy.network', '"actor", self.policy.network.normaliser', "no other"),
        (WEIGHT, '"weight": self.weights[:, None]}', "shape (256, 256)"),
        (WEIGHT, '"weight": self.weights[1:]}', "255 rows, for 256"),
        ("self.policy_loss, inputs,", "self.policy_loss, inputs.astype(float),", "float32"),
        ('"loss_policy": losses', '"loss_policy": losses.mean()', "shape ()"),
        (', {"loss_policy": losses}', "", "a scalar and a dict"),
        ('"mean_weight"', '"steps"', "reserved name"),
        ("float(self.weights.mean())", "self.weights", "'mean_weight', which is an array"),
        ("rollouts: int = 8", "rollouts: int = 0.5", "rollouts has a default of its own type"),
        ("beta: float = 1.0", "beta: float | None = None", "beta has a default"),
        ('"optim.lr"', '"optim.rate"', "Awr.defaults: unknown setting optim.rate"),
    ],
)
def test_a_mistake_in_a_method_is_named(right, wrong, words, awr):
    source = Path("awr.py").read_text()
    Path("awr.py").write_text(source.replace(right, wrong))
    with pytest.raises(distill.InputError, match=re.escape(words)):
        distill.train_teacher("CartPole-v1", algo=awr, **SHORT)


@pytest.mark.parametrize("name", ["Finetune", "Student", "Shrink", "Trpl", "Optim"])
def test_settings_cannot_take_a_section_that_distill_has(name, awr):
    Path("awr.py").write_text(Path("awr.py").read_text().replace("Awr", name))
    with pytest.raises(distill.InputError, match=f"Rename the class {name}"):
        distill.train_teacher("CartPole-v1", algo=f"awr.py:{name}")


def test_a_method_that_moved_is_named_again(awr, cli):
    run = distill.train_teacher("CartPole-v1", algo=awr, **SHORT)
    Path("awr.py").rename("moved.py")
    resume = ["resume", run.path, "--steps", 1280]
    cli(*resume).refused("is gone", "--set algo=")
    assert cli(*resume, "--set", "algo=moved.py:Awr", "--json").json["steps"] == 1280


@pytest.mark.slow
def test_the_rest_works_without_the_side_methods():
    package = Path(shutil.copytree(ROOT / "distill", "distill"))
    registry = package / "settings/registry.py"
    for name in ("gcpn", "motion", "options", "trpl"):
        shutil.rmtree(package / "methods" / name)
        registry.write_text(registry.read_text().replace(f'"distill.methods.{name}:Spec",', ""))
    script = f"""
import pkgutil, importlib, distill
for module in pkgutil.walk_packages(distill.__path__, "distill."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
quick = {QUICK | {"optim.fused": False}}
teacher = distill.train_teacher("Pendulum-v1", steps=256, settings=quick)
print(distill.__file__, distill.train_student(teacher, steps=256, settings=quick).summary["steps"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path.cwd())},
    )
    assert done.stdout.split() == [str(package.resolve() / "__init__.py"), "256"], done.stderr
