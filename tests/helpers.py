"""Workers that step an environment import this, so it does not import torch."""

import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from safetensors.numpy import load_file

from distill.envs.disturbance_kinds import KINDS
from distill.envs.mujoco.batch import IS_THREADED

ROOT = Path(__file__).parent.parent
QUICK = {"rollout.envs": 4, "rollout.steps": 64, "optim.epochs": 2, "eval.episodes": 4}
QUICK["eval.check_teacher"] = False  # most tests' teachers have hardly been trained
RANDOM_FLOOR = {"eval.floor": "random"}
QUICK_FLAGS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
# A report with no film, and no disturbances to size.
BRIEF = {"report.film_seconds": 0, "report.episodes": 1} | {f"robust.{kind}": 0 for kind in KINDS}
BRIEF_FLAGS = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]
needs_mujoco_batch = pytest.mark.skipif(
    not IS_THREADED, reason="without mujoco.batch, Gymnasium steps its MuJoCo tasks itself"
)


def weights(run):
    return load_file(Path(run) / "policy.safetensors")


def assert_same_weights(one, other):
    np.testing.assert_equal(weights(one), weights(other))


def assert_same_run(one, other):
    assert_same_weights(one, other)
    for name, column in one.metrics.items():
        if "seconds" not in name:
            np.testing.assert_array_equal(column, other.metrics[name], name)
    assert one.summary["return_mean"] == other.summary["return_mean"]


def crash_at(number):
    def callback(iteration):
        if iteration.number == number:
            raise ZeroDivisionError

    return callback


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "distill", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and so would its children.
    hearing = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    return subprocess.Popen(command, **pipes | hearing | options)


def play_in_gymnasium(policy, env, seeds):
    returns = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        state, total, done = None, 0.0, False
        while not done:
            action, state = policy.predict(observation, state)
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return returns


class Counter(gymnasium.Env):
    """Observes its step count in one reused array, and pays 1 a step."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=3, ending="terminated"):
        self.length, self.ending = length, ending
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        over = bool(self.count[0] >= self.length)
        ended = (over and self.ending == kind for kind in ("terminated", "truncated"))
        return self.count, 1.0, *ended, {}


class Match(gymnasium.Env):
    """One step: sees one of two cues, and is paid for being near the action that it calls for."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(1), action_space.seed(1)
        self.cues, self.answers = (two_samples(s) for s in (observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.cues[self.cue], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right, wrong = np.asarray([self.answers[self.cue], self.answers[1 - self.cue]], float)
        miss = np.abs(action - right).sum() / np.abs(wrong - right).sum()
        return self.cues[self.cue], 1 - float(miss), True, False, {}


def two_samples(space):
    first = space.sample()
    while True:
        second = space.sample()
        flat = [gymnasium.spaces.flatten(space, sample) for sample in (first, second)]
        if np.abs(np.subtract(*flat, dtype=float)).max() > 0.5:
            return first, second


class Recall(gymnasium.Env):
    """Shows a cue in the first step alone, and pays in the last for naming it."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def __init__(self, length=5):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        is_last = self.time == self.length - 1
        return np.float32([0, is_last]), float(over and action == self.cue), over, False, {}
