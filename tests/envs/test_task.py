"""A user's own `Task`: what it gets from distill, and how its mistakes are named."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env

import distill
from distill.envs.interventions import Intervention
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.settings.schema import RandomizeSettings
from tests.helpers import QUICK, ROOT, assert_same_run, crash_at, play_in_gymnasium, spawn

QUADROTOR = f"{ROOT}/examples/quadrotor.py:Quadrotor"


class Point(distill.Task):
    """Moves to a goal, which a gust now and then displaces."""

    action_space, time_limit = Box(-1, 1, (2,)), 20
    episode_arrays = {"position": 2, "goal": 2, "travelled": ()}  # noqa: RUF012

    def __init__(self, speed=0.2):
        self.speed = speed

    def start(self, ids, rng):
        self.goal[ids] = rng.uniform(-1, 1, 2)

    def step(self, actions):
        self.position = self.position + self.speed * actions
        self.travelled += np.abs(actions).sum(1)
        is_due = self.elapsed % 7 == 0
        self.goal[is_due] += self.rng[is_due].normal(0, 0.01, 2)

    def observe(self):
        return {"offset": self.goal - self.position, "travelled": self.travelled}

    def reward(self, actions):
        return 1 - np.linalg.norm(self.goal - self.position, axis=1) / 2

    def terminated(self):
        return np.abs(self.position).max(1) > 1.5

    def info(self):
        return {"travelled": self.travelled}

    def render(self):
        return np.full((8, 8, 3), 10 * self.elapsed[0], np.uint8)


class Block(distill.MujocoTask):
    """Its controller reads a derived field from before the step, which lags the state."""

    xml = """<mujoco><worldbody><geom type="plane" size="9 9 1"/>
        <body name="block" pos="0 0 0.1"><joint name="x" type="slide" axis="1 0 0"/>
        <joint type="slide" axis="0 0 1"/><geom type="box" size=".1 .1 .1" mass="1"/></body>
        </worldbody><actuator><motor name="push" joint="x" gear="30" ctrlrange="-2 3"/></actuator>
        </mujoco>"""
    substeps, time_limit = 5, 30

    def start(self, ids, rng):
        self.sim.qpos[ids, 0] = rng.normal()

    def step(self, actions):
        super().step(actions - self.sim.body("block").xpos[:, :1])

    def observe(self):
        return self.sim.qpos[:, 0]

    def reward(self, actions):
        return self.sim.cvel[:, 1, 3]


class Damped(Block):
    def start(self, ids, rng):
        self.sim.expand("dof_damping")[ids] = rng.uniform(0, 9, 2)
        self.sim.expand("body_mass")[ids, 1] = rng.uniform(0.5, 2)
        self.sim.set_const(ids)


def test_a_step_is_what_the_task_says():
    envs = make_envs(EnvSource.of(Point, {"env_kwargs": {"speed": 1}}), 2)
    goals = np.array([np.random.default_rng(seed).uniform(-1, 1, 2) for seed in (5, 9)])
    np.testing.assert_allclose(envs.reset([5, 9]), np.c_[goals, [0, 0]], 1e-6)
    actions = np.float32([[1, 0], [0, 0.5]])
    envs.step(actions)
    step = envs.step(actions)
    assert (envs.backend, step.terminated.tolist()) == ("batched task", [True, False])
    np.testing.assert_allclose(step.reached, np.c_[goals - 2 * actions, [2, 1]], 1e-6)
    np.testing.assert_allclose(step.rewards, 1 - np.hypot(*(goals - 2 * actions).T) / 2)
    assert step.observations[:, 2].tolist() == [0, 1]  # the first has begun anew


@pytest.mark.slow
@pytest.mark.parametrize("env", [Point, Point(), lambda: Point(), f"{__file__}:Point"])
def test_it_is_learnt_in_every_form(env):
    options = {"ppo.gamma": 0.8, "optim.lr": 3e-3, "rollout.envs": 32}
    run = distill.train_teacher(env, steps="15k", settings=options)
    assert run.summary["return_mean"] > 18 > run.metrics["return_mean"][0] + 3
    assert distill.train_student(run, env, steps="4k").summary["score"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("task", [Point, Block])
def test_an_episode_depends_on_its_seed_alone(task):
    def controller(observation):
        return np.tanh(observation[: task().action_space.shape[0] if task is Point else 1])

    together = distill.evaluate(controller, task, episodes=5, seed=3).returns
    policy = distill.load_policy(controller, task)
    in_turn = play_in_gymnasium(policy, distill.gymnasium_env(task), range(3, 8))
    np.testing.assert_allclose(together, in_turn, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (Point, {}),
        (Point, {"rollout.backend": "serial"}),
        (Block, {}),
        (Damped, {}),
        (Block, {"randomize.mass": 0.3, "randomize.friction": 0.3}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(task, settings, caplog):
    options = {"steps": 1024, "settings": QUICK | settings | {"log.checkpoint_seconds": 0}}
    with pytest.raises(ZeroDivisionError):
        distill.train_teacher(task, out="broken", callback=crash_at(3), **options)
    assert_same_run(distill.resume("broken", env=task), distill.train_teacher(task, **options))
    assert "afresh" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("env", [QUADROTOR, "quadruped"])
def test_it_trains_on_ranks(env):
    summary = distill.train_teacher(env, steps=512, workers=2, settings=QUICK).summary
    assert (summary["ranks"], summary["backend"]) == (2, "batched MuJoCo")


@pytest.mark.parametrize("physics", [{}, {"mass": 1.5, "friction": 0.5}])
def test_a_mujoco_task_is_plain_mujoco(physics):
    envs = make_envs(EnvSource("block", given=Block), 3, threads=2)
    assert envs.action_space == Box(-2, 3, (1,)) and envs.task.dt == pytest.approx(0.01)
    model = mujoco.MjModel.from_xml_string(
        Block.xml.replace('mass="1"', 'mass="1.5"' if physics else 'mass="1"')
    )
    model.geom_friction[:, 0] *= physics.get("friction", 1)
    data = mujoco.MjData(model)
    data.qpos[0] = np.random.default_rng(2).normal()
    mujoco.mj_forward(model, data)
    envs.reset([1, 2, 3])
    factors = np.array([[1, 1], list(physics.values()) or [1, 1], [2, 1]])
    envs.intervene(Intervention(np.zeros((3, 1)), np.zeros((3, 1)), factors))
    for _ in range(20):
        data.ctrl[0] = 2 - data.xpos[1, 0]
        mujoco.mj_step(model, data, 5)
        step = envs.step(np.full((3, 1), 2, np.float32))
        assert step.reached[1, 0] == pytest.approx(data.qpos[0], 1e-5)
        assert step.rewards[1] == pytest.approx(data.cvel[1, 3], 1e-5)
    # A field that is first read now is filled at once, and the others still lag.
    assert envs.task.sim.xipos[1, 1, 0] == pytest.approx(data.qpos[0], 1e-5)
    assert envs.task.sim.xpos[1, 1, 0] == pytest.approx(data.xpos[1, 0], 1e-5) != data.qpos[0]


def test_each_episode_has_masses_of_its_own():
    source = EnvSource("block", given=Block, randomize=RandomizeSettings(mass=0.3))
    (envs := make_envs(source, 3)).reset([1, 2, 1])
    first, second, again = envs.task.sim.expanded("body_mass")[:, 1]
    assert first == again != second and 0.7 < first < 1.3
    with pytest.raises(distill.InputError, match="no MuJoCo model"):
        distill.train_teacher(Point, settings={"randomize.mass": 0.1})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("task", [Point, Block, QUADROTOR, "quadruped"])
def test_gymnasium_accepts_its_view(task):
    env = distill.gymnasium_env(task)
    check_env(env, skip_render_check=True)
    vector = distill.gymnasium_env(task, 3)
    copies = [lambda: distill.gymnasium_env(task)] * 3
    theirs = gymnasium.vector.SyncVectorEnv(copies, autoreset_mode="SameStep")
    np.testing.assert_equal(vector.reset(seed=4)[0], theirs.reset(seed=4)[0])
    vector.action_space.seed(0)
    for _ in range(40):
        actions = vector.action_space.sample()
        (*ours, info), (*expected, their_info) = vector.step(actions), theirs.step(actions)
        np.testing.assert_allclose(np.column_stack(ours), np.column_stack(expected))
        np.testing.assert_equal(info.get("_final_obs"), their_info.get("_final_obs"))
        for ours, expected in (
            (info, their_info),
            *[(x.get("final_info", {}) for x in (info, their_info))],
        ):
            if (mask := expected.get("_travelled")) is not None:
                np.testing.assert_equal(
                    ours["travelled"][ours["_travelled"]], expected["travelled"][mask]
                )
    with pytest.raises(distill.InputError, match="takes an action of the shape"):
        env.step(0.5)


def test_wrappers_apply_and_the_time_limit_is_known():
    wrappers = {"env_wrappers": [{"name": "FrameStackObservation", "stack_size": 2}]}
    envs = make_envs(EnvSource.of(Point, wrappers), 2)
    assert (envs.backend, envs.time_limit, envs.reset([0, 1]).shape) == ("Gymnasium", 20, (2, 6))


def test_other_spaces_and_a_model_beside_its_class():
    class Choose(Point):
        action_space = Discrete(3, start=-1)
        observation_space = Dict(offset=Box(-9, 9, (2,)), travelled=Box(0, 99, ()))

        def step(self, actions):
            super().step(np.column_stack([actions, 0 * actions]))

    run = distill.train_teacher(Choose, steps=256, settings=QUICK)
    assert distill.load_policy(run).predict({"offset": [0, 0], "travelled": 0})[0] in (-1, 0, 1)
    Path("there").mkdir()
    Path("there/block.xml").write_text(Block.xml)
    code = "from tests.envs.test_task import Block\nclass Mine(Block):\n    xml = 'block.xml'"
    Path("there/mine.py").write_text(code)
    assert distill.gymnasium_env("there/mine.py:Mine").observation_space.shape == (1,)


def test_its_terms_name_what_a_student_observes():
    run = distill.train_student(
        lambda x: x[:2], Point, observe="offset.1,offset.0", steps=256, settings=QUICK
    )
    assert distill.load_policy(run).view(np.arange(3)).tolist() == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "size"), [(Point, (8, 8)), (Block, (640, 480))])
def test_it_is_filmed(task, size, cli):
    import imageio_ffmpeg

    name = f"{__file__}:{task.__name__}"
    run = distill.train_teacher(name, steps=256, settings=QUICK)
    process = spawn("evaluate", run.path, "--env", name, "--episodes", 1, "--video", "v.mp4")
    if "libosmesa6" in (err := process.communicate()[1]):
        pytest.skip("needs EGL or OSMesa")
    assert process.returncode == 0, err
    frames = imageio_ffmpeg.read_frames("v.mp4")
    assert next(frames)["size"] == size and len(set(frames)) > 5


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"action_space": None}, "has no action_space"),
        ({"reward": lambda self, actions: 0.0}, r"reward\(\) .* shape \(\).* shape \(1,\)"),
        ({"terminated": lambda self: self.goal > 0}, r"terminated\(\) .* shape \(1, 2\)"),
        ({"observe": lambda self: {"goal": self.goal[0]}}, r"observe\(\)\['goal'\]"),
        ({"observation_space": Box(-1, 1, (5,))}, r"observes 3 numbers.*Box\(5\)"),
        ({"episode_arrays": {"step": 1}}, "names 'step', which the task already has"),
        ({"episode_arrays": ["goal"]}, "give each name its shape"),
        ({"reward": distill.Task.reward}, "lacks the methods reward"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(distill.InputError, match=words):
        distill.gymnasium_env(type("Wrong", (Point,), changes))


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"substeps": 0}, "substeps must"), ({"action_space": Box(-1, 1, (3,))}, "and 1 controls")],
)
def test_a_mistake_in_a_mujoco_task_is_named(changes, words):
    with pytest.raises(distill.InputError, match=words):
        distill.gymnasium_env(type("Wrong", (Block,), changes))


def test_the_example_is_short():
    assert len((ROOT / "examples/quadrotor.py").read_text().splitlines()) < 60
