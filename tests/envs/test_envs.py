import io
import os
import threading
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from distill import InputError, RunError
from distill.cpus import available_cpus
from distill.envs.make import make_envs
from distill.envs.processes import WorkerError
from distill.envs.source import EnvSource
from distill.envs.spaces import describe, flatten, rebuild
from tests.helpers import Counter

STILL = np.zeros((2, 1), np.float32)


class Slow(Counter):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["serial", "processes"])
def test_no_transition_spans_two_episodes_and_reused_arrays_are_copied(backend):
    with make_envs(EnvSource.of(Counter), 2, 2, backend) as envs:
        envs.reset([0, 1])
        steps = [envs.step(STILL) for _ in range(4)]
    assert [step.reached[1, 0] for step in steps] == [1, 2, 3, 1]
    assert [step.observations[1, 0] for step in steps] == [1, 2, 0, 1]
    assert [step.rewards[1] for step in steps] == [1, 1, 1, 1]


class StartsFromOptions(Counter):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options is not None:
            self.count[:] = options["start"]
        return self.count, {}


def own_vector(kind):
    vector = kind([StartsFromOptions] * 2, autoreset_mode=AutoresetMode.DISABLED)
    return gymnasium.wrappers.vector.TransformReward(vector, np.negative)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "backend"),
    [
        (StartsFromOptions, "serial"),
        (StartsFromOptions, "processes"),
        (lambda: own_vector(SyncVectorEnv), "auto"),
        (lambda: own_vector(AsyncVectorEnv), "auto"),
    ],
)
def test_an_automatic_reset_gives_no_options(make, backend):
    with make_envs(EnvSource.of(make), 2, 2, backend) as envs:
        envs.reset([0, 1])
        assert [envs.step(STILL).observations[1, 0] for _ in range(7)] == [1, 2, 0, 1, 2, 0, 1]


@pytest.mark.slow
def test_workers_give_what_one_process_gives_and_take_its_snapshot():
    source, actions = EnvSource("CartPole-v1"), np.ones(5, np.int64)
    with (
        make_envs(source, 5, backend="serial") as serial,
        make_envs(source, 5, 2, "processes") as spread,
    ):
        np.testing.assert_equal(spread.reset(range(5)), serial.reset(range(5)))
        serial.step(actions)
        spread.restore(serial.snapshot())
        for _ in range(30):
            np.testing.assert_equal(tuple(spread.step(actions)), tuple(serial.step(actions)))
        np.testing.assert_equal(spread.snapshot(), serial.snapshot())
    assert [process.returncode for process in spread.processes] == [0, 0]


@pytest.mark.slow
def test_a_slow_environment_gets_workers_unless_it_cannot_travel():
    with make_envs(EnvSource.of(Slow), 2, threads=2) as envs:
        assert "2 worker processes" in envs.backend
    lock = threading.Lock()
    with make_envs(EnvSource.of(lambda: lock and Slow()), 2, threads=2) as envs:
        assert envs.backend == "Gymnasium"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [(lambda: 1 / 0, WorkerError, "ZeroDivisionError"), (lambda: os._exit(3), RunError, "died")],
)
def test_a_fault_in_a_worker_is_reported(fault, error, words):
    def make():
        return gymnasium.wrappers.TransformReward(Counter(), lambda _: fault())

    with make_envs(EnvSource.of(make), 2, 2, "processes") as envs:
        envs.reset([0, 1])
        with pytest.raises(error, match=words):
            envs.step(STILL)


NESTED = spaces.Dict(
    [
        ("z", spaces.Box(-1, 1, (2, 2), np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
        ("m", spaces.MultiDiscrete([2, 3], start=[5, 0])),
    ]
)


def test_flattening_is_gymnasiums_in_key_order_and_survives_a_description():
    batch = gymnasium.vector.utils.batch_space(NESTED, 4)
    batch.seed(0)
    values = batch.sample()
    in_key_order = spaces.Dict(sorted(NESTED.spaces.items()))
    expected = [
        spaces.flatten(in_key_order, v) for v in gymnasium.vector.utils.iterate(batch, values)
    ]
    assert rebuild(describe(NESTED)) == in_key_order
    for space in (NESTED, rebuild(describe(NESTED))):
        np.testing.assert_allclose(flatten(space, values), expected, rtol=1e-6)


def test_a_discrete_observation_outside_its_space_is_refused():
    with pytest.raises(InputError, match="outside its space"):
        flatten(spaces.Discrete(3), [-1])


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "100000 100000\n"}, 1),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_threads_follow_the_containers_quota(monkeypatch, files, limit):
    cgroup = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    with monkeypatch.context() as patch:
        patch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
        patch.setattr(os, "cpu_count", lambda: 8)
        patch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
        patch.setattr(os.path, "exists", cgroup.__contains__)
        patch.setattr("builtins.open", lambda name: io.StringIO(cgroup[name]))
        count = available_cpus()
    assert count == (limit or 6)
