import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from distill.envs.disturbances import Disturbances, DisturbedEnvs
from distill.envs.interventions import push_dofs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.names import names_of, spans
from distill.settings.schema import RandomizeSettings
from tests.helpers import needs_mujoco_batch

ALL = {"push": 0.5, "mass": 0.2, "friction": 0.3, "delay": 1.5, "action_noise": 0.1}


def disturbed(env, count=1, backend="auto", source=(), sigma=(), share=1.0, seconds=2, **sizes):
    disturbances = Disturbances(sizes, seconds, sigma, share)
    named = {"name": env} if isinstance(env, str) else {"name": "own", "given": env}
    source = EnvSource(**named, **dict(source), disturbances=disturbances)
    (envs := make_envs(source, count, 2 if backend == "processes" else 1, backend)).reset(
        range(count)
    )
    return envs


class Echo(gymnasium.Env):
    """Observes the action that it was given."""

    def __init__(self, space=None, length=10**9):
        self.observation_space = self.action_space = space or Box(-100, 100, (1,))
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.action_space.seed(0)
        return self.action_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return action, 0.0, self.time == self.length, False, {}


def echoes(envs, actions):
    return np.array(
        [envs.step(np.full((envs.count, 1), a, np.float32)).reached[:, 0] for a in actions]
    )


def test_actions_arrive_late_and_none_crosses_into_the_next_episode():
    envs = disturbed(lambda: Echo(length=5), delay=2)
    assert echoes(envs, range(10))[:, 0].tolist() == [0, 0, 0, 1, 2, 5, 5, 5, 6, 7]


def test_a_step_that_is_spent_on_a_reset_is_in_no_episode():
    vector = SyncVectorEnv([lambda: Echo(length=3)], autoreset_mode=AutoresetMode.NEXT_STEP)
    heard = echoes(disturbed(vector, delay=1), range(7))[:, 0]
    assert heard[[0, 1, 2, 4, 5, 6]].tolist() == [0, 0, 1, 4, 4, 5]


def test_a_fraction_of_a_step_is_the_chance_of_one_more():
    lateness = (np.arange(100)[:, None] - echoes(disturbed(Echo, 16, delay=1.25), range(100)))[2:]
    assert set(lateness.ravel()) == {1, 2} and lateness.mean() == pytest.approx(1.25, abs=0.03)


def test_action_noise_is_in_half_widths_of_the_box_and_stays_in_it():
    envs = disturbed(Echo, 16, action_noise=0.1)
    assert echoes(envs, [0] * 100).std() == pytest.approx(10, rel=0.05)
    assert echoes(envs, [100] * 5).max() == 100


@pytest.mark.parametrize(
    ("space", "changed"),
    [
        (Discrete(4, start=-1), 0.3 * 3 / 4),
        (MultiDiscrete([4, 4], start=[5, -2]), 0.3 * 3 / 4),
        (MultiBinary(2), 0.3 / 2),
        (Box(0, 4, (1,), np.int64), 0.405),  # that a normal with σ = 0.6 passes ±0.5
    ],
)
def test_whole_actions_stay_whole_and_change_as_often_as_stated(space, changed):
    envs, seen = disturbed(lambda: Echo(space), 16, action_noise=0.3), []
    inner, step = envs.envs, envs.envs._step
    inner._step = lambda actions: seen.append(actions) or step(actions)
    usual = np.full(
        (16, *space.shape), getattr(space, "start", 2 * isinstance(space, Box)), space.dtype
    )
    for _ in range(100):
        envs.step(usual)
    assert (np.array(seen) != usual).mean() == pytest.approx(changed, abs=0.03)


def test_sensor_noise_leaves_categories_and_the_labels_observations_alone():
    class Mixed(gymnasium.Env):
        action_space = Discrete(2)
        observation_space = Dict(a=Box(-9, 9, (2,)), b=Discrete(2), c=Box(0, 255, (1,), np.uint8))

        def reset(self, *, seed=None, options=None):
            return {"a": np.zeros(2, np.float32), "b": 1, "c": np.ones(1, np.uint8)}, {}

        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

    envs = disturbed(Mixed, 16, sigma=(1, 3, 1, 1, 4), sensor_noise=0.5)
    exact = [envs.step(np.zeros(16, int)).observations for _ in range(2)][-1]
    assert (exact == [0, 0, 0, 1, 1]).all()
    sensed = np.vstack([envs.sensed(envs.step(np.zeros(16, int)).observations) for _ in range(100)])
    assert sensed.std(0)[:4] == pytest.approx([0.5, 1.5, 0, 0], rel=0.06)
    assert set(sensed[:, 4]) <= set(range(12)) and sensed[:, 4].max() > 3


TERMS = [
    {"term": "joint_velocities", "scale": -0.1, "noise": 2.0, "history": 2},
    {"term": "last_action", "history": 2},
]


@pytest.mark.parametrize("sigma", [(), (0.2,)])
def test_a_history_keeps_each_noisy_reading_and_the_last_action_is_exact(sigma):
    envs = disturbed(
        "quadruped", 8, source={"kwargs": {"observation": TERMS}}, sigma=sigma, sensor_noise=1.5
    )
    at, noise = spans(names_of(envs.observation_space)), []
    for _ in range(20):
        exact = envs.step(np.zeros((8, 12), np.float32)).observations
        noise.append(envs.sensed(exact) - exact)
    now, before = (np.array(noise)[..., at[f"joint_velocities.{t}"]] for t in ("t", "t-1"))
    assert now.std() == pytest.approx(1.5 * 2 * 0.1, rel=0.06)
    np.testing.assert_allclose(before[1:], now[:-1], atol=1e-6)
    assert not np.array(noise)[..., at["last_action"]].any()


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("wrappers", "factor"),
    [((), 1), (({"name": "RescaleAction", "min_action": -3.0, "max_action": 3.0},), 0.5)],
)
def test_last_action_is_the_issued_one_while_the_joints_get_the_late_one(wrappers, factor):
    source = {"kwargs": {"observation": TERMS}, "wrappers": wrappers}
    late, prompt = (disturbed("quadruped", source=source, delay=d) for d in (1, 0))
    at, actions = spans(names_of(late.observation_space)), [0.1, 0.2, 0.3]
    for issued, applied in zip(actions, [0.1, 0.1, 0.2], strict=True):
        seen = late.step(np.full((1, 12), issued, np.float32)).observations[0]
        expected = prompt.step(np.full((1, 12), applied, np.float32)).observations[0]
    assert seen[at["last_action"]] == pytest.approx(factor * np.repeat([0.2, 0.3], 12), abs=1e-6)
    assert (seen[at["joint_velocities"]] == expected[at["joint_velocities"]]).all()


@pytest.mark.parametrize(
    ("env", "joints"),
    [
        ("Hopper-v5", ["rootx"]),
        ("HalfCheetah-v5", ["rootx"]),
        ("InvertedDoublePendulum-v5", ["slider"]),
        ("Swimmer-v5", ["slider1", "slider2"]),
        ("Ant-v5", ["root", "root"]),
        ("Reacher-v5", []),  # its target slides, and is no base
        ("Pusher-v5", []),
    ],
)
def test_pushes_go_to_the_base(env, joints):
    model = EnvSource(env).make().unwrapped.model
    assert [model.joint(model.dof_jntid[dof]).name for dof in push_dofs(model)] == joints


@needs_mujoco_batch
def test_a_push_changes_the_velocity_by_its_size_at_its_period():
    """A swimmer at rest stays so in plain MuJoCo, but for the pushes that it is given here."""
    envs = disturbed("Swimmer-v5", push=0.7, seconds=0.4)
    task, pushed = envs.envs.task, []
    for t in range(30):
        before = task.sim.qpos[0].copy(), task.sim.qvel[0].copy()
        envs.step(np.zeros((1, 2), np.float32))
        data = mujoco.MjData(task.model)
        data.qpos, data.qvel = before
        if t % 10 == envs.first_push[0]:
            direction = envs.normals[0, t, 1:3]
            data.qvel[:2] += 0.7 * direction / np.linalg.norm(direction)
            pushed.append(tuple(direction))
        mujoco.mj_step(task.model, data, 4)
        np.testing.assert_allclose(task.sim.qvel[0], data.qvel, atol=1e-5)
    assert len(set(pushed)) == 3


def test_physics_is_scaled_both_ways_for_one_episode_at_a_time():
    envs = disturbed("Hopper-v5", 8, "serial", mass=0.2, friction=0.5)
    nominal, factors = EnvSource("Hopper-v5").make().unwrapped.model, set()
    for _ in range(60):  # several falls each
        step = envs.step(np.ones((8, 3), np.float32))
        for env, is_over in zip(envs.envs.vector.envs, step.terminated, strict=True):
            model = env.unwrapped.model
            mass = model.body_subtreemass[0] / nominal.body_subtreemass[0]
            pair = (
                round(mass, 9),
                round(model.geom_friction[-1, 0] / nominal.geom_friction[-1, 0], 9),
            )
            assert (pair == (1, 1)) == is_over
            factors.add(pair)
    assert factors == {(1, 1), (0.8, 0.5), (0.8, 1.5), (1.2, 0.5), (1.2, 1.5)}


def trajectory(envs, steps, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(steps):
        action = rng.uniform(-1, 1, envs.action_space.shape).astype(np.float32)
        rows.append(envs.sensed(envs.step(np.tile(action, (envs.count, 1))).observations))
    return np.array(rows)


@pytest.mark.parametrize(
    ("env", "backend"),
    [
        *(
            (env, "serial")
            for env in ("Hopper-v5", "Ant-v5", "InvertedDoublePendulum-v4", "quadruped")
        ),
        pytest.param("Hopper-v5", "processes", marks=pytest.mark.slow),
    ],
)
@needs_mujoco_batch
def test_each_back_end_gives_the_same_through_resets_and_a_restore(env, backend):
    options = {
        "source": {"randomize": RandomizeSettings(mass=0.1)},
        "sigma": (0.1,),
        "seconds": 0.1,
    }
    options |= ALL | {"sensor_noise": 1, "share": 0.7}
    batched, heir = (disturbed(env, 3, **options) for _ in range(2))
    first = trajectory(batched, 37)
    heir.reset([7, 8, 9]), heir.restore(batched.snapshot())
    with disturbed(env, 3, backend, **options) as other:
        np.testing.assert_array_equal(first, trajectory(other, 37))
        np.testing.assert_array_equal(trajectory(heir, 40, 1), trajectory(other, 40, 1))


def test_an_episodes_disturbances_follow_from_its_seed_alone():
    options = ALL | {"sensor_noise": 1, "sigma": (0.1,), "seconds": 0.1}
    three, one = (disturbed("HalfCheetah-v5", count, **options) for count in (3, 1))
    trajectory(one, 5), one.reset([2])
    np.testing.assert_array_equal(trajectory(three, 80)[:, 2], trajectory(one, 80)[:, 0])


@pytest.mark.parametrize("backend", ["auto", "serial"])
def test_environments_are_as_before_once_they_are_no_longer_disturbed(backend):
    (envs := make_envs(EnvSource("HalfCheetah-v5"), 2, 1, backend)).reset([0, 1])
    before, wrapped = trajectory(envs, 20), DisturbedEnvs(envs, Disturbances(ALL, 0.1))
    wrapped.reset([0, 1])
    assert np.abs(trajectory(wrapped, 20) - before).max() > 0.1
    envs.reset([0, 1])
    np.testing.assert_array_equal(trajectory(envs, 20), before)


def test_a_mixture_draws_each_disturbance_by_itself_and_around_its_size():
    spreads = {"mass": 0.5, "action_noise": 0.5}
    mixture = Disturbances({"mass": 0.9, "delay": 1, "action_noise": 0.2}, 2, (), 0.4, spreads)
    (envs := DisturbedEnvs(make_envs(EnvSource("own", given=Echo), 600), mixture)).reset(range(600))
    mass, delay, noise = np.abs(envs.amounts[:, [1, 3, 4]]).T
    assert (delay > 0).mean() == pytest.approx(0.4, abs=0.06) and set(delay) == {0, 1}
    assert (delay * noise > 0).mean() == pytest.approx(0.16, abs=0.05)
    assert np.percentile(noise[noise > 0], [0, 100]) == pytest.approx([0.1, 0.3], abs=0.01)
    assert 0.9 < mass.max() < 1


def test_a_robots_safety_clip_does_not_scale_its_action_noise():
    source = {"kwargs": {"action": {"limit": 100}}}
    envs = disturbed("quadruped", 50, source=source, action_noise=0.1)
    envs.step(np.zeros((50, 12), np.float32))
    offsets = envs.envs.task.ctrl - envs.envs.task.file.joint_control.offset
    assert offsets.std() == pytest.approx(0.1 * 0.5, rel=0.1)  # the action's scale is 0.5
