"""A project's files do not say where it lies, and are found again once it has moved."""

import base64
import re
import shutil
from pathlib import Path

import pytest

import distill
from distill.commands.record import record
from distill.datasets.recording import read_recording
from distill.problem.arguments import expanded
from distill.sharing import WITHHELD
from distill.stored_paths import from_stored, to_stored
from tests.helpers import BRIEF, QUICK, QUICK_FLAGS, crash_at

CART = """
import gymnasium

def make(token="", length=20):
    return gymnasium.make("Pendulum-v1", max_episode_steps=length)

def pd_controller(x):
    return [-2 * x[1] - 0.5 * x[2]]
"""
TOKEN = "hunter2-token"
UNCHECKED = {"eval.check_teacher": False, "threads": 1}
TINY = QUICK | UNCHECKED


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home/annika"))
    (folder := tmp_path / "home/annika/top secret").mkdir(parents=True)
    (folder / "cart.py").write_text(CART)
    monkeypatch.chdir(folder)
    return folder


def teach(out, **settings):
    env = f"{Path.cwd()}/cart.py:make"
    return distill.train_teacher(env, steps=256, out=out, settings=TINY | settings)


def assert_lacks(path, *words):
    content = Path(path).read_bytes()
    images = re.findall(rb"svg\+xml;base64,([\w+/=]+)", content)
    content += b"".join(map(base64.b64decode, images))
    for word in words:
        for encoding in ("utf-8", "utf-32-le"):  # the latter is NumPy's
            assert word.encode(encoding) not in content, f"{path} holds {word}"


@pytest.mark.slow
def test_no_file_says_where_the_project_lies(project, cli):
    teacher = teach(project / "teachers/a", **{"env_kwargs.token": TOKEN, "eval.every": 256})
    run = distill.train_student(
        teacher, teacher.settings.env, steps=256, out="runs/a", settings=TINY
    )
    for file in filter(Path.is_file, project.rglob("*")):
        if file.suffix != ".pyc":
            assert_lacks(file, "annika", "top secret")
    assert run.settings.env == distill.load_policy(run).env == f"{project}/cart.py:make"
    assert run.summary["teacher"] == str(project / "teachers/a")

    few = {"eval.max_steps": 20}
    record(run, "demo.npz", "cart.py:make", episodes=1, threads=1, settings=few)
    assert read_recording(Path("demo.npz")).source.kwargs == {"token": WITHHELD}
    given = BRIEF | {"env_kwargs.token": TOKEN, "report.trial_steps": 64}
    distill.report(project / "runs/a", env="cart.py:make", min_score=-9, settings=given)
    for name in ("a.png", "a.svg", "a.csv"):
        assert cli("curves", project / "runs/a", teacher.path, "--out", name).status == 0
    shared = ["demo.npz", "runs/a/report.html", "runs/a/summary.json", "a.png", "a.svg", "a.csv"]
    for name in shared:
        assert_lacks(name, "annika", "top secret", TOKEN)
    assert "cart.py:make" in Path("runs/a/report.html").read_text()


def test_a_run_outside_the_project_shares_no_way_to_it(project, tmp_path, monkeypatch):
    run = teach(tmp_path / "scratch/a")
    for name in ("policy.safetensors", "summary.json"):
        assert_lacks(run.path / name, "annika", "top secret", "scratch")
    monkeypatch.chdir(tmp_path)
    assert distill.load_policy(run).env == run.summary["env"] == f"{project}/cart.py:make"
    assert distill.resume(run, steps=512).summary["steps"] == 512


def test_what_is_copied_without_the_project_finds_it_from_there(project):
    run, env = teach("teachers/a"), f"{project}/cart.py:make"
    assert distill.load_policy(shutil.copy(run.policy_path, "best.safetensors")).env == env
    again = distill.train_teacher(config=shutil.copy(run.path / "config.toml", "mine.toml"))
    assert again.settings == run.settings
    shutil.move(run.path, "old/2024/june/a")
    assert distill.resume("old/2024/june/a", steps=512).settings.env == env


def test_a_runs_config_serves_from_any_folder(project, tmp_path, monkeypatch):
    run = teach(project / "teachers/a")
    monkeypatch.chdir(tmp_path)
    assert distill.train_teacher(config=run.path / "config.toml").settings == run.settings


def test_a_users_own_config_starts_from_the_working_directory(project):
    Path("configs").mkdir()
    Path("configs/cart.py").write_text("raise SystemExit")
    Path("configs/a.toml").write_text('env = "./cart.py:make"')
    run = distill.train_teacher(config="configs/a.toml", steps=256, settings=TINY)
    assert run.settings.env == f"{project}/cart.py:make"


def test_arguments_that_only_look_like_paths_come_back_as_they_were(project):
    arguments = {"port": "/dev/ttyUSB0", "topic": "/cmd_vel", "own": "../a.xml", "dot": "./"}
    tree = {"env_kwargs": arguments | {"model": str(project / "cart.py")}}
    stored = to_stored(tree, project / "runs/a")
    assert stored["env_kwargs"]["model"] == "../../cart.py"
    assert from_stored(stored, project / "runs/a") == tree
    assert from_stored(stored, project / "deeper/runs/a") == tree


def test_a_recording_keeps_the_numbers_that_its_environment_needs(project):
    settings = {"env_kwargs.g": 3, "env_wrappers": [{"name": "TimeLimit", "max_episode_steps": 5}]}
    record("pretrained:Pendulum-v1", "demo.npz", episodes=1, threads=1, settings=settings)
    source = read_recording(Path("demo.npz")).source
    assert (source.kwargs, source.wrappers[0]["max_episode_steps"]) == ({"g": 3}, 5)


@pytest.mark.slow
def test_a_teacher_in_a_folder_with_brackets_runs(cli):
    Path("work [old]").mkdir()
    Path("work [old]/cart.py").write_text(CART)
    flags = ["--env", "work [old]/cart.py:make", "--steps", 256, *QUICK_FLAGS, "--json"]
    summary = cli("student", "--teacher", "work [old]/cart.py:pd_controller", *flags).json
    assert summary["teacher"] == f"{Path.cwd()}/work [old]/cart.py:pd_controller"


def test_a_pattern_may_lie_in_a_folder_with_brackets():
    for name in ("a-10", "a-2"):
        Path("work [old]", name).mkdir(parents=True)
    assert expanded("work [old]/a-*") == ["work [old]/a-2", "work [old]/a-10"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["mine/a", "runs/a", "../outside"])
def test_bare_commands_take_the_run_wherever_out_put_it(place, project, cli):
    distill.train_teacher("Pendulum-v1", steps=256, settings=TINY)
    teacher = distill.train_teacher("CartPole-v1", steps=256, out=place, settings=TINY)
    for out in ("mine/first", "mine/second"):  # a student is no teacher
        student = distill.train_student(steps=256, out=out, settings=TINY)
        assert student.summary["teacher"] == str(teacher.path.resolve())
    assert cli("curves", "--json").json["curves"][0]["runs"] == ["mine/second"]
    shutil.rmtree(place)
    assert distill.train_student(steps=256, settings=TINY).summary["env"] == "Pendulum-v1"


def test_an_unfinished_teacher_does_not_give_way_to_a_pretrained_one(cli):
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher("CartPole-v1", out="my run", settings=TINY, callback=crash_at(1))
    cli("student").refused("is unfinished", "distill resume 'my run'", "--teacher 'my run'")
