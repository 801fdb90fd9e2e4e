"""What real simulators do within rsl_rl's interface, each shown by a stand-in."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from tests.envs.stand_in import Drift, Groups
from tests.envs.test_rsl_rl import checkpoint, constant, envs_of

TINY = {"rollout.steps": 8, "optim.epochs": 1, "eval.episodes": 16, "eval.check_teacher": False}


class Clock:
    """Pays 1 a step, until its count reaches the limit."""

    num_envs, num_actions, max_episode_length = 16, 1, 100

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=int)

    def reset(self):
        self.start(torch.ones(self.num_envs, dtype=bool))

    def start(self, copies):
        self.episode_length_buf[copies] = 0

    def get_observations(self):
        return Groups(policy=torch.zeros(self.num_envs, 1))

    def count(self):
        self.episode_length_buf += 1

    def step(self, actions):
        self.count()
        self.start(dones := self.episode_length_buf >= self.max_episode_length)
        return self.get_observations(), torch.ones(self.num_envs), dones, {"time_outs": dones}


class SpreadsItsResets(Clock):
    """As Isaac Lab's direct ANYmal does, whenever all its copies start at once."""

    def start(self, copies):
        super().start(copies)
        if copies.all():
            self.episode_length_buf = torch.randint(100, (16,), generator=self.generator)


def test_step_counts_that_a_reset_randomises_do_not_shorten_episodes():
    assert distill.evaluate(constant(0), SpreadsItsResets(), episodes=32).returns == [100] * 32
    envs = envs_of(SpreadsItsResets(), 16)
    envs.reset(range(16))
    ends = [envs.step(np.zeros((16, 1), "f4")).truncated.sum() for _ in range(200)]
    assert ends[99] == ends[199] == 16 and sum(ends) == 32


class Succeeds(Clock):
    """As Isaac Lab's Shadow Hand does: a success, here each 10 steps up to 30, zeroes the count."""

    max_episode_length = 20

    def start(self, copies):
        super().start(copies)
        self.steps = torch.where(copies, 0, getattr(self, "steps", 0))

    def count(self):
        super().count()
        self.steps += 1
        self.episode_length_buf[(self.steps % 10 == 0) & (self.steps <= 30)] = 0


def test_an_episode_that_outlasts_max_episode_length_is_played_to_its_end(caplog):
    played = distill.evaluate(constant(0), Succeeds(), episodes=16)
    assert (played.return_mean, played.cut_off) == (50, 0)
    assert "cut off" not in caplog.text


class InStep(Drift):
    """Notes whether some copies have ever started an episode without the others."""

    was_apart = False

    def __init__(self):
        super().__init__(wind=0)

    def step(self, actions):
        self.was_apart |= len(set(self.episode_length_buf.tolist())) > 1
        self.x = self.x.clamp(-1, 1)  # so that none falls
        return super().step(actions)


class FactoryEnv(InStep):
    pass


class ForgeEnv(FactoryEnv):
    pass


@pytest.mark.parametrize(
    ("kind", "stagger", "is_apart"),
    [
        (InStep, "auto", True),
        (InStep, "never", False),
        (ForgeEnv, "auto", False),
        (ForgeEnv, "always", True),
    ],
)
def test_copies_that_must_reset_together_are_not_staggered(kind, stagger, is_apart):
    settings = {"rollout.stagger": stagger, "rollout.steps": 8, "eval.episodes": 16}
    distill.train_teacher(env := kind(), steps=1024, hidden=[4], settings=settings)
    assert env.was_apart == is_apart


@pytest.mark.parametrize("random_lengths", [True, False])
def test_a_student_is_staggered_as_its_teacher_was(random_lengths):
    teacher, agent = checkpoint([-3.0], "actor"), Path("logs/params/agent.yaml")
    agent.write_text(f"{agent.read_text()}init_at_random_ep_len: {str(random_lengths).lower()}\n")
    distill.train_student(teacher, env := InStep(), steps=512, settings=TINY)
    assert env.was_apart == random_lengths


class Replays(Drift):
    """As MuJoCo Playground's torch wrapper: the same starts at each reset, and a silent clip."""

    clip_actions, limit = None, 1

    def reset(self):
        self.generator.manual_seed(0)
        super().reset()

    def step(self, actions):
        return super().step(actions.clamp(-self.limit, self.limit))


def test_a_clip_at_one_that_the_simulator_does_not_state_is_in_the_policy():
    policy = distill.load_policy(checkpoint([-3.0], "actor"), Replays())
    assert policy.predict({"actor": np.float32([[0.9], [-0.1]])})[0].tolist() == [
        [-1],
        [pytest.approx(0.3)],
    ]
    for env in (Replays(), Drift()):
        env.limit, env.clip_actions = 3, None
        assert envs_of(env).action_space == Box(-np.inf, np.inf, (1,))


class InNumpy(Clock):
    def __init__(self):
        self.episode_length_buf = np.zeros(self.num_envs, int)

    def get_observations(self):
        return {"policy": np.zeros((self.num_envs, 1))}

    def step(self, actions):
        self.episode_length_buf += 1
        self.episode_length_buf[dones := self.episode_length_buf >= 100] = 0
        return self.get_observations(), np.full(self.num_envs, 0.5), dones, None


def test_numpy_arrays_and_no_extras():
    assert distill.evaluate(constant(0), InNumpy(), episodes=4).returns == [50] * 4
    run = distill.train_teacher(InNumpy(), steps=256, hidden=[4], settings={"rollout.steps": 8})
    assert run.summary["return_mean"] == 50


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [(1, 0.5, "one reward"), (2, None, "one done"), (3, [{}], "must be a dict")],
)
def test_other_results_of_a_step_are_refused(place, value, words):
    class Odd(Clock):
        def step(self, actions):
            result = list(super().step(actions))
            result[place] = value
            return result

    with pytest.raises(distill.InputError, match=words):
        distill.evaluate(constant(0), Odd(), episodes=4)


def tracking(mode):
    return {"cfg": SimpleNamespace(commands={"motion": SimpleNamespace(sampling_mode=mode)})}


@pytest.mark.parametrize(
    ("attributes", "remedy"),
    [
        ({"curriculum_manager": SimpleNamespace(active_terms=["levels"])}, "cfg.curriculum = {}"),
        (tracking("adaptive"), 'cfg.commands["motion"].sampling_mode = "uniform"'),
        (
            {"cfg": SimpleNamespace(terrain=SimpleNamespace(curriculum=True))},
            "cfg.terrain.curriculum = False",
        ),
    ],
)
def test_only_a_teachers_training_may_have_a_curriculum(attributes, remedy):
    env, teacher = Drift(), checkpoint([-3.0], "actor")
    env.unwrapped = SimpleNamespace(**attributes)
    for refused in (
        lambda: distill.evaluate(teacher, env),
        lambda: distill.train_student(teacher, env, out="refused"),
        lambda: distill.shrink(teacher, env, out="refused"),
        lambda: distill.export_policy(teacher, "refused.h", env),
    ):
        with pytest.raises(distill.InputError, match="has a curriculum") as error:
            refused()
        assert remedy in str(error.value)
    assert not list(Path().glob("refused*"))
    assert distill.train_teacher(env, steps=256, settings={"rollout.steps": 8}).summary["steps"]


def test_uniform_sampling_is_no_curriculum():
    env = Drift(wind=0)
    env.unwrapped = SimpleNamespace(**tracking("uniform"))
    assert distill.evaluate(checkpoint([-3.0], "actor"), env).return_mean > 17
