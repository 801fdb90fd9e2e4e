"""Gymnasium environments that open only once, keep running statistics, or state too little."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation, vector

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from tests.helpers import BRIEF_FLAGS, Counter

STILL = np.zeros((1, 1), np.float32)


class OnAPort(Counter):
    is_taken = False

    def __init__(self):
        if OnAPort.is_taken:
            raise OSError("the port is busy")
        super().__init__(length=5)
        OnAPort.is_taken = True

    def close(self):
        OnAPort.is_taken = False


def one_vector():
    return SyncVectorEnv([OnAPort], autoreset_mode=AutoresetMode.DISABLED)


@pytest.mark.parametrize(("make", "count"), [(OnAPort, 1), (OnAPort, 8), (one_vector, 8)])
def test_batches_take_turns_in_the_only_copy_and_the_last_closes_it(make, count):
    training = make_envs(EnvSource.of(make), count)
    training.reset([0])
    with make_envs(EnvSource.of(make), count) as evaluation:
        assert training.count == evaluation.count == 1 and not training.was_used_elsewhere
        evaluation.reset([0])
        assert training.was_used_elsewhere
        training.close()
        assert OnAPort.is_taken and evaluation.step(STILL).observations == 1
    assert not OnAPort.is_taken


def test_an_environment_that_opens_twice_is_not_shared():
    source = EnvSource.of(Counter)
    with make_envs(source, 1) as training, make_envs(source, 1) as evaluation:
        training.reset([0])
        evaluation.reset([0])
        assert not training.was_used_elsewhere


def test_an_iteration_in_the_only_copy_keeps_its_size_and_the_run_resumes():
    settings = {"rollout.envs": 4, "rollout.steps": 16, "eval.every": 64, "eval.episodes": 2}
    run = distill.train_teacher(OnAPort, steps=128, hidden=[4], settings=settings)
    assert (run.settings.rollout.envs, run.settings.rollout.steps) == (1, 64)
    run = distill.resume(run, steps=192, env=OnAPort)
    assert run.metrics["steps"].tolist() == [64, 128, 192]
    assert set(run.metrics["return_mean"]) == {5} and not OnAPort.is_taken


@pytest.mark.slow
def test_a_student_of_a_robot_on_a_serial_port(shared, cli):
    shutil.copy(shared / "inputs/cases/rig.py", ".")  # it writes its lock beside itself
    rig = ["--env", "rig.py:Rig", "--threads", 1]
    flags = ["--teacher", "rig.py:teacher", *rig, "--steps", "10k", "--out", "run", "--json"]
    summary = cli("student", *flags).json
    assert summary["score"] == pytest.approx(1, abs=0.02)
    env = EnvSource.of("rig.py:Rig").make()
    returns = np.zeros(summary["episodes"])
    for seed in range(len(returns)):
        x = env.reset(seed=seed)[0]
        for _ in range(30):
            x, reward, *_ = env.step(np.clip(-5 * x, -1, 1))
            returns[seed] += reward
    env.close()
    assert summary["teacher_return_mean"] == pytest.approx(returns.mean(), abs=1e-4)
    teacher = ["--teacher", "rig.py:teacher", "--episodes", 10]
    assert cli("export", "run", *rig, *teacher, "--out", "p.h", "--json").json["score"] > 0.95
    assert cli("report", "run", *rig[:2], *teacher, *BRIEF_FLAGS).status == 0


def pendulum():
    return gymnasium.make("Pendulum-v1")


class Subclassed(NormalizeObservation):
    pass


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: NormalizeObservation(pendulum()), "NormalizeObservation"),
        (lambda: gymnasium.wrappers.ClipAction(Subclassed(pendulum())), "NormalizeObservation"),
        (lambda: NormalizeReward(pendulum()), "NormalizeReward"),
        (lambda: vector.NormalizeObservation(SyncVectorEnv([pendulum])), "NormalizeObservation"),
        (lambda: vector.NormalizeReward(SyncVectorEnv([pendulum])), "NormalizeReward"),
        (lambda: SyncVectorEnv([lambda: Subclassed(pendulum())]), "NormalizeObservation"),
        (lambda: AsyncVectorEnv([lambda: Subclassed(pendulum())]), "NormalizeObservation"),
    ],
)
def test_running_statistics_are_refused(make, words):
    with pytest.raises(distill.InputError, match=words):
        distill.train_teacher(make, out="run")
    assert not Path("run").exists()


def test_normalize_observation_in_the_settings_is_refused(cli):
    flags = ["--env", "Pendulum-v1", "--set", "env_wrappers=NormalizeObservation"]
    cli("train-teacher", *flags).refused("NormalizeObservation", "env_wrappers")


def test_frozen_statistics_are_part_of_the_environment():
    def make():
        env = NormalizeObservation(Counter())
        env.obs_rms.var[:], env.update_running_mean = 4, False
        return env

    with make_envs(EnvSource.of(make), 1) as envs:
        envs.reset([0])
        assert envs.step(STILL).observations == pytest.approx(0.5)


class Silent(VectorEnv):
    """Two counters in a mode that it does not state."""

    def __init__(self, mode, reward=1.0, final_obs=True):
        copies = [lambda n=n: TransformObservation(Counter(n), np.copy, None) for n in (3, 4)]
        self.inner = SyncVectorEnv(copies, autoreset_mode=mode)
        self.reward, self.final_obs, self.num_envs, self.metadata = reward, final_obs, 2, {}
        for name in ("observation_space", "action_space"):
            setattr(self, name, getattr(self.inner, name))
            setattr(self, f"single_{name}", getattr(self.inner, f"single_{name}"))

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed, options=options)

    def step(self, actions):
        observations, rewards, *ends, info = self.inner.step(actions)
        return observations, self.reward * rewards, *ends, info if self.final_obs else {}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_autoreset_mode_that_is_not_stated_is_found(mode):
    with make_envs(EnvSource.of(Silent(mode)), 2) as envs:
        envs.reset([0, 1])
        rewards = [envs.step(np.zeros((2, 1), "f4")).rewards[0] for _ in range(5)]
    assert envs.mode == mode
    assert rewards == [1, 1, 1, mode == AutoresetMode.SAME_STEP, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [Silent(AutoresetMode.SAME_STEP, final_obs=False), Silent(AutoresetMode.NEXT_STEP, reward=0)],
)
def test_an_autoreset_mode_that_does_not_show_is_refused(env):
    with pytest.raises(distill.InputError, match=r"metadata = \{'autoreset_mode'"):
        make_envs(EnvSource.of(env), 2)


def test_an_unknown_id_gets_a_near_one_only_for_a_typo(cli):
    result = cli("train-teacher", "--env", "FetchReach-v4")
    result.refused("--env package:FetchReach-v4")
    assert "Reacher" not in result.err
    for typo, meant in (("Reachr-v5", "Reacher-v5"), ("hopper", "Hopper-v5")):
        cli("train-teacher", "--env", typo).refused(f"Did you mean {meant}?", "package:")


class Camera(distill.Task):
    action_space = Box(-1, 1, (1,))

    def __init__(self, named):
        self.named = named

    def start(self, ids, rng):
        pass

    def step(self, actions):
        pass

    def observe(self):
        pixels = np.zeros((self.count, 2**22 + 1), np.uint8)
        return {"pixels": pixels} if self.named else pixels

    def reward(self, actions):
        return np.zeros(self.count)


class Wide(Counter):
    def __init__(self):
        self.observation_space = Box(0, 255, (2**22 + 1,), np.uint8)


@pytest.mark.parametrize("env", [Camera(named=True), Camera(named=False), Wide])
def test_an_observation_past_the_limit_is_refused(env):
    with pytest.raises(distill.InputError, match=r"4,194,305 numbers\. The limit is 4,194,304"):
        distill.train_teacher(env)
