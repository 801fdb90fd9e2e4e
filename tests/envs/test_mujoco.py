from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

from distill.envs.make import make_envs
from distill.envs.mujoco.tasks import TASKS
from distill.envs.source import EnvSource
from distill.evaluation.play import play
from distill.settings.schema import RandomizeSettings
from tests.helpers import needs_mujoco_batch

IDS = list(TASKS)


def random_actions(envs, rng):
    space = envs.action_space
    return rng.uniform(space.low, space.high, (envs.count, *space.shape)).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", IDS)
@needs_mujoco_batch
def test_matches_gymnasium_step_for_step_through_resets(env_id):
    source, rng, seeds = EnvSource(env_id), np.random.default_rng(0), [7, 123]
    envs, copies = make_envs(source, 2, threads=2), [source.make() for _ in seeds]
    assert envs.backend == "batched MuJoCo"
    first = [env.reset(seed=seed)[0] for env, seed in zip(copies, seeds, strict=True)]
    np.testing.assert_array_equal(envs.reset(seeds), np.float32(first))
    resets = 0
    for _ in range(1050):
        actions = random_actions(envs, rng)
        step = envs.step(actions)
        for i, env in enumerate(copies):
            observation, reward, terminated, truncated, _ = env.step(actions[i])
            assert (step.terminated[i], step.truncated[i]) == (terminated, truncated)
            assert step.rewards[i] == pytest.approx(reward, abs=1e-6)
            assert np.array_equal(step.reached[i], np.float32(observation))
            if terminated or truncated:
                observation, resets = env.reset()[0], resets + 1
            assert np.array_equal(step.observations[i], np.float32(observation))
    assert resets >= 2


PHYSICS = {
    "random masses": {"randomize": RandomizeSettings(mass=0.3)},
    "random friction": {"randomize": RandomizeSettings(friction=0.5)},
}


@pytest.mark.parametrize("physics", PHYSICS)
@pytest.mark.parametrize("env_id", IDS)
@needs_mujoco_batch
def test_matches_gymnasium_under_other_physics_through_resets_and_a_restore(env_id, physics):
    source, rng, seeds = EnvSource(env_id, **PHYSICS[physics]), np.random.default_rng(0), [7, 123]
    envs, heir = make_envs(source, 2), make_envs(source, 2)
    assert envs.backend == "batched MuJoCo"
    envs.time_limit = heir.time_limit = 40
    copies = [gymnasium.wrappers.TimeLimit(source.make(), 40) for _ in seeds]
    first = [env.reset(seed=seed)[0] for env, seed in zip(copies, seeds, strict=True)]
    np.testing.assert_array_equal(envs.reset(seeds), np.float32(first))
    model, usual = copies[0].unwrapped.model, EnvSource(env_id).make().unwrapped.model
    assert (model.body_mass != usual.body_mass).any() == (physics != "random friction")
    assert (model.geom_friction != usual.geom_friction).any() == (physics != "random masses")
    for number in range(100):
        if number == 55:
            heir.reset([0, 1]), heir.restore(envs.snapshot())
            envs = heir
        actions = random_actions(envs, rng)
        step = envs.step(actions)
        for i, env in enumerate(copies):
            observation, reward, terminated, truncated, _ = env.step(actions[i])
            assert (step.terminated[i], step.truncated[i]) == (terminated, truncated)
            assert step.rewards[i] == pytest.approx(reward, abs=1e-6)
            assert np.array_equal(step.reached[i], np.float32(observation))
            if terminated or truncated:
                observation = env.reset()[0]
            assert np.array_equal(step.observations[i], np.float32(observation))


CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", IDS + CLASSIC)
def test_a_snapshot_continues_with_the_same_bits(env_id):
    original, copy = (make_envs(EnvSource(env_id), 3, threads) for threads in (1, 2))
    original.reset([1, 2, 3]), copy.reset([4, 5, 6])
    batch = gymnasium.vector.utils.batch_space(original.action_space, 3)
    batch.seed(0)
    for _ in range(37):
        original.step(batch.sample())
    copy.restore(original.snapshot())
    for _ in range(200):
        actions = batch.sample()
        np.testing.assert_equal(tuple(copy.step(actions)), tuple(original.step(actions)))


@needs_mujoco_batch
def test_a_diverged_simulation_ends_its_episode():
    envs = make_envs(EnvSource("Swimmer-v5"), 2)
    envs.reset([0, 1])
    envs.task.qvel[1] = 1e12
    actions = np.zeros((2, 2), np.float32)
    step = envs.step(actions)
    assert step.terminated.tolist() == [False, True] and step.rewards[1] == 0
    assert not envs.step(actions).terminated.any()


@needs_mujoco_batch
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_an_evaluation_stops_finished_copies_and_the_others_play_as_they_would_alone(env_id):
    envs, env = make_envs(EnvSource(env_id), 4), gymnasium.make(env_id)
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, *env.action_space.shape)).astype("f4")

    def player(seeds):
        steps = iter(actions)
        return lambda *_: np.tile(next(steps), (4, 1))

    envs.time_limit, played = 60, []
    for _ in range(2):  # the second shows that a reset starts them all again
        played.append(play(envs, player, 4, seed=0, max_steps=60).returns)
        assert not envs.task.sim.time.any()
    expected, lengths = np.zeros(4), set()
    for seed in range(4):
        env.reset(seed=seed)
        for length, action in enumerate(actions[:60], 1):
            _, reward, terminated, *_ = env.step(action)
            expected[seed] += reward
            if terminated or length == 60:
                lengths.add(length)
                break
    assert len(lengths) > 1
    np.testing.assert_allclose(played, [expected, expected], atol=1e-4)


@needs_mujoco_batch
def test_only_the_copies_that_are_kept_are_simulated():
    envs = make_envs(EnvSource("Hopper-v5"), 3)
    envs.reset(range(3))
    envs.keep_only(np.array([True, False, True]))
    envs.step(np.zeros((3, 3), "f4"))
    np.testing.assert_allclose(envs.task.sim.time.ravel(), [0.008, 0, 0.008])


def test_a_task_with_other_arguments_goes_through_gymnasium(monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Hopper-v5"), "kwargs", {"healthy_reward": 5.0})
    assert make_envs(EnvSource("Hopper-v5"), 1).backend == "Gymnasium"


def test_making_half_cheetah_prints_and_writes_nothing(capfd, tmp_path, recwarn):
    make_envs(EnvSource("HalfCheetah-v4"), 4).reset(range(4))
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir()) and not recwarn


@pytest.mark.slow
def test_environments_can_be_made_in_several_threads_at_once(capfd):
    def work(_):
        envs = make_envs(EnvSource("HalfCheetah-v4"), 2)
        envs.reset([0, 1])
        return envs.step(np.zeros((2, 6), np.float32)).rewards.tolist()

    with ThreadPoolExecutor(4) as threads:
        rewards = list(threads.map(work, range(200)))
    assert rewards == [rewards[0]] * 200 and capfd.readouterr() == ("", "")
