import gymnasium
import numpy as np
import pytest

from distill.envs.classic_control import TASKS
from distill.envs.make import make_envs
from distill.envs.source import EnvSource

SEEDS = [7, 123, 5]


def actions_for(envs, observations, rng):
    """Copy 0 pushes along its last velocity, so that it reaches goals, walls and top speeds."""
    space, push = envs.action_space, np.sign(observations[0, -1])
    if isinstance(space, gymnasium.spaces.Box):
        actions = rng.uniform(1.2 * space.low, 1.2 * space.high, (envs.count, 1)).astype("f4")
        actions[0] = push * space.high
    else:
        actions = rng.integers(space.n, size=envs.count)
        actions[0] = (space.n - 1) * (push >= 0)
    return actions


@pytest.mark.parametrize("env_id", TASKS)
def test_matches_gymnasium_step_for_step_through_resets(env_id):
    envs, copies = make_envs(EnvSource(env_id), 3), [gymnasium.make(env_id) for _ in SEEDS]
    assert envs.backend == "batched task"
    first = [env.reset(seed=seed)[0] for env, seed in zip(copies, SEEDS, strict=True)]
    np.testing.assert_array_equal(observations := envs.reset(SEEDS), first)
    rng, ends = np.random.default_rng(0), np.zeros(2, int)
    tolerance = 0 if env_id in ("CartPole-v1", "Pendulum-v1") else 2e-6
    for _ in range(1010):
        if tolerance:  # the last bits differ, and Acrobot is chaotic
            for env, state in zip(copies, envs.task.state, strict=True):
                env.unwrapped.state = state.copy()
        step = envs.step(actions := actions_for(envs, observations, rng))
        observations = step.observations
        for i, env in enumerate(copies):
            observation, reward, *flags, _ = env.step(actions[i])
            assert [step.terminated[i], step.truncated[i]] == flags
            assert step.rewards[i] == pytest.approx(reward, abs=1e-9)
            assert np.abs(step.reached[i] - observation).max() <= tolerance
            if any(flags):
                np.testing.assert_array_equal(observations[i], env.reset()[0])
            ends += flags
    assert (ends > 0).tolist() == [env_id != "Pendulum-v1", env_id != "CartPole-v1"]


@pytest.mark.parametrize("env_id", TASKS)
def test_a_checkpoint_of_gymnasiums_own_environments_carries_on(env_id):
    before, after = (make_envs(EnvSource(env_id), 3, backend=b) for b in ("serial", "auto"))
    rng, observations = np.random.default_rng(0), before.reset(SEEDS)
    for _ in range(195):
        observations = before.step(actions_for(before, observations, rng)).observations
    after.reset([0, 1, 2])
    assert after.restore(before.snapshot())
    for _ in range(10):
        actions = actions_for(before, observations, rng)
        observations = before.step(actions).observations
        np.testing.assert_allclose(after.step(actions).observations, observations, atol=1e-5)


def test_arguments_go_through_gymnasium():
    assert (
        make_envs(EnvSource.of("Pendulum-v1", {"env_kwargs": {"g": 5}}), 1).backend == "Gymnasium"
    )
