"""Users' own environments, and watching them."""

import ctypes.util
import shlex
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.policies.actions import actions_for
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import PolicySettings
from distill.training.collector import Collector
from tests.helpers import QUICK, QUICK_FLAGS, ROOT, Counter, spawn

SHORT = ["--steps", 256, *QUICK_FLAGS]
WORLD = """
import gymnasium
from tests.helpers import Counter

print("loading the world")
gymnasium.register("World-v0", Counter)

def make(length=3):
    return Counter(length)

class Double(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

class Faulty(Counter):
    def step(self, action):
        assert self.count < 100, "my own fault"
        return super().step(action)
"""


@pytest.fixture
def world():
    Path("world.py").write_text(WORLD)
    yield
    gymnasium.registry.pop("World-v0", None)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "processes"])
@pytest.mark.parametrize("env", ["world.py:World-v0", "world.py:make"])
def test_names_arguments_and_wrappers(world, cli, env, backend):
    wrappers = 'env_wrappers=["world.py:Double", {name = "TimeLimit", max_episode_steps = 5}]'
    flags = [
        "--set",
        "env_kwargs.length=7",
        "--set",
        wrappers,
        "--set",
        f"rollout.backend={backend}",
    ]
    summary = cli("train-teacher", "--env", env, *flags, *SHORT, "--json").json
    assert summary["return_mean"] == 10
    refusal = cli("evaluate", summary["run"])
    refusal.refused()
    advice = shlex.split(refusal.err.partition("pass:")[2])
    assert cli("evaluate", summary["run"], *advice, "--json").json["return_mean"] == 10
    bare = cli("evaluate", summary["run"], "--env", env, "--set", "env_wrappers=[]", "--json")
    assert bare.json["return_mean"] == 7


@pytest.mark.slow
def test_a_module_in_the_working_folder_whose_prints_stay_out_of_the_json(world):
    process = spawn("train-teacher", "--env", "world:World-v0", *SHORT, "--json")
    out, err = process.communicate()
    assert out.startswith('{"run"') and "loading the world" in err


@pytest.mark.slow
def test_a_student_inherits_its_teachers_arguments_and_harmless_wrappers():
    stack = {"name": "FrameStackObservation", "stack_size": 2}
    settings = QUICK | {"env_kwargs": {"g": 1.0}, "env_wrappers": [stack]}
    teacher = distill.train_teacher("Pendulum-v1", steps=256, settings=settings)
    student = distill.train_student(teacher, steps=256, settings=QUICK)
    assert student.summary["teacher_return_mean"] == teacher.summary["return_mean"]
    assert distill.resume(student, steps=512).settings.env_kwargs == {"g": 1.0}


def test_bad_names_and_arguments(world, cli):
    for arguments, words in (
        ("--env world.py:mak", "Did you mean make?"),
        ("--env world.py", "world.py:make_env"),
        ("--env none.py:make", "none.py does not exist"),
        ("--env nothing:World-v0", "no module nothing"),
        ("--env world.py:make --set env_kwargs.size=1", "unexpected keyword argument 'size'"),
        ("--env Pendulum-v1 --set env_kwargs.gravity=1", "takes no argument gravity"),
        ("--set env_wrappers=ClipActions", "Did you mean ClipAction?"),
        ("--set env_wrappers=TimeLimit", "max_episode_steps"),
        ("--env builtins:object", "must return a gymnasium.Env"),
    ):
        cli("train-teacher", *arguments.split()).refused(words)
    only = Counter()
    with pytest.raises(distill.InputError, match="same object twice"):
        distill.train_teacher(lambda: only)


@pytest.mark.slow
def test_an_exception_in_users_code_shows_their_traceback_and_keeps_the_checkpoint(world):
    flags = ["--set", "env_kwargs.length=999", "--set", "log.checkpoint_seconds=0", *QUICK_FLAGS]
    process = spawn("train-teacher", "--env", "world.py:Faulty", "--out", "run", *flags)
    err = process.communicate()[1]
    assert process.returncode == 1 and 'world.py", line' in err and "my own fault" in err
    assert "distill resume run" in err and distill.load_policy("run").parameters == 4353


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_transition_spans_two_episodes_in_any_autoreset_mode(mode, vector):
    copies = [
        lambda: TransformObservation(Counter(2, "truncated"), np.copy, None),
        lambda: TransformObservation(Counter(3), np.copy, None),
    ]
    with make_envs(EnvSource.of(lambda: vector(copies, autoreset_mode=mode)), 64) as envs:
        rng = np.random.default_rng(0)
        actions = actions_for(envs.action_space)
        policy = NetworkPolicy.untrained(
            envs.observation_space, actions, None, PolicySettings(), rng
        )
        collector = Collector(envs, policy, policy.forward, rng, 99)
        rollout = collector.collect(12, sample=True)
    reached = rollout.observations[1:].copy()
    reached[rollout.done] = rollout.last_observations
    assert (rollout.rows(reached) == rollout.rows(rollout.observations) + 1).all()
    assert (rollout.rows(rollout.rewards) == 1).all()
    assert (rollout.rows(rollout.starts) == (rollout.rows(rollout.observations) == 0)).all()
    assert rollout.size == (17 if mode == AutoresetMode.NEXT_STEP else 24)
    assert set(collector.episodes.rows) == {(2, 2), (3, 3)}


def test_a_last_observation_that_the_reset_overwrote_gives_way_to_the_one_before():
    vector = SyncVectorEnv(
        [lambda: Counter(3, "truncated")], autoreset_mode=AutoresetMode.SAME_STEP
    )
    envs = make_envs(EnvSource.of(vector), 1)
    envs.reset([0])
    assert [envs.step(np.zeros((1, 1))).reached[0, 0] for _ in range(4)] == [1, 2, 2, 1]


@pytest.mark.slow
def test_a_native_vector_environment_trains_a_teacher_and_a_student():
    def make(num_envs):
        return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")

    settings = {"rollout.envs": 16, "rollout.steps": 128, "ppo.normalize_advantages": True}
    teacher = distill.train_teacher(make, steps=50_000, settings=settings)
    student = distill.train_student(teacher, make(7), steps=12_000)
    assert teacher.summary["return_mean"] > 400 and student.summary["score"] > 0.9
    assert student.settings.rollout.envs == 7


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.gif", "a.webm"])
def test_video_of_a_users_environment(cli, name):
    cart = ROOT / "examples/cart.py"
    result = cli("evaluate", f"{cart}:pd_controller", "--env", f"{cart}:Cart", "--video", name)
    frames = frames_of(name)
    assert (
        result.status == 0 and frames.shape == (100, 60, 400, 3) and (frames[0] != frames[-1]).any()
    )


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", "Reacher-v5"])
def test_video_with_no_display_works_or_names_what_to_install(env, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    process = spawn("evaluate", f"pretrained:{env}", "--episodes", 1, "--video", "v.mp4")
    err = process.communicate()[1]
    if process.returncode and env == "Reacher-v5" and not ctypes.util.find_library("OSMesa"):
        assert process.returncode == 2 and "libosmesa6" in err
    else:
        assert (process.returncode, err) == (0, "")
        assert frames_of("v.mp4").std(axis=0).max() > 10


def test_video_refusals(world, cli):
    Path("act.py").write_text("def act(o): return 0")
    cli("evaluate", "act.py:act", "--env", "world.py:make", "--video", "v.mp4").refused(
        "render_mode"
    )
    cli("evaluate", "pretrained:Reacher-v5", "--video", "v.txt").refused(".mp4")


def test_tensorboard_has_the_metrics_once_across_a_resume():
    run = distill.train_teacher(steps=512, settings=QUICK | {"log.tensorboard": True})
    distill.resume(run, steps=768)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("return_mean")
    assert [event.step for event in events] == [256, 512, 768]
    np.testing.assert_allclose(
        [event.value for event in events], run.metrics["return_mean"], rtol=1e-6
    )
