"""Motion priors, and the discriminator that they share with graph generation."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy.spatial.distance import cdist

import distill
from distill.methods.discriminator import Discriminator
from distill.methods.motion import MotionSettings
from distill.methods.motion.reference import read_motion
from distill.methods.motion.rewards import NearestFrame
from distill.policies.heads import Head
from distill.policies.networks import Network, Normaliser
from distill.storage import load_tree
from distill.training.engine import open_engine
from tests.constructed import prepared
from tests.helpers import QUICK, QUICK_FLAGS, Counter, weights

SMALL = {"motion.hidden": "16,16", "rollout.envs": 8, "rollout.backend": "serial"}


class Slider(gymnasium.Env):
    """Goes where it is told, and is paid for being at 0.6. Its motion is ten times its place."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.time += 1
        observation = np.float32([action[0], self.time / 5])
        return (
            observation,
            -abs(float(action[0]) - 0.6),
            False,
            self.time == 5,
            {"motion": 10 * action},
        )


@pytest.fixture
def demos():
    np.savetxt("motion.dat", np.random.default_rng(0).normal(0.6, 0.1, (200, 1)))
    return "motion.dat"


def discriminators(run):
    return load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"][
        "discriminator"
    ]["network"]


@pytest.mark.slow
@pytest.mark.parametrize("chosen", [{}, {"motion.blend": True}, {"motion.bonus": "distance"}])
def test_a_teacher_learns_from_motion_alone_and_teaches(chosen, demos, cli):
    chosen |= SMALL | {
        "motion.task_weight": 0,
        "motion.features": "0",
        "motion.lr": 3e-3,
        "optim.lr": 1e-3,
        "ppo.gamma": 0.5,
    }
    run = distill.train_teacher(Slider, demos=demos, steps=6000, settings=chosen)
    assert run.summary["return_mean"] > -0.75  # −3 at first
    assert distill.train_student(run, Slider, steps=4096).summary["score"] >= 0.95
    drawn = cli("curves", run.path, "--json").json["metrics"]
    assert drawn == ["return_mean", "bonus"] + ["discriminator_accuracy"] * (
        "motion.bonus" not in chosen
    )


@pytest.mark.parametrize("features", [2, 12])
def test_the_distance_bonus_is_of_the_nearest_standardised_frame(features):
    reference, frames = np.random.default_rng(0).normal(5, 3, (2, 300, features)).astype(np.float32)
    squares = cdist(frames, reference, "seuclidean", V=reference.var(0).astype(float)).min(1) ** 2
    bonus = NearestFrame(reference, None, MotionSettings()).bonuses(frames)[0]
    np.testing.assert_allclose(bonus, np.exp(-squares / features), rtol=1e-4)


def test_the_reward_weighs_the_task_and_the_bonus_of_the_state_that_was_reached():
    np.save("motion.npy", [[1.0], [3.0]])  # σ is 1
    chosen = {
        "demos": "motion.npy",
        "motion.bonus": "distance",
        "motion.task_weight": 0.5,
        "motion.scale": 2,
    }
    with prepared(
        lambda: Counter(4), chosen | {"ppo.scale_rewards": False, "rollout.steps": 5}
    ) as method:
        np.testing.assert_allclose(
            method.experience.critic_inputs.rewards[:, 0],
            0.5 + 2 * np.exp([0, -1, 0, -1, 0]),
            rtol=1e-6,
        )
        assert method.finish()["bonus"] == pytest.approx((3 + 2 / np.e) / 5)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_features_can_come_from_info_in_any_autoreset_mode(mode, demos):
    env = Slider if mode is None else lambda: SyncVectorEnv([Slider] * 4, autoreset_mode=mode)
    with prepared(
        env, {"demos": demos, "motion.features": "info", "motion.bonus": "distance"}
    ) as method:
        rollout = method.experience.rollout
    np.testing.assert_allclose(
        rollout.rows(rollout.info["motion"]), 10 * rollout.rows(rollout.actions).clip(-1, 1)
    )
    with pytest.raises(distill.InputError, match="gave no info"):
        distill.train_teacher(Counter, demos=demos, settings={"motion.features": "info"})


def test_the_bonuses_and_the_gradient_penalty_by_hand():
    def blend(network, real, generated, shares):
        between = real.lerp(generated, shares[:, None]).requires_grad_()
        return [between], network(between)

    network, scores = Network(Normaliser(2), (), "tanh", Head(1)), np.float32([0, np.log(3), 99])
    network.flat_weights()[:] = torch.tensor([3.0, 4, 0])
    with open_engine() as engine:
        standard, soft, critic = (
            Discriminator("d", network, engine, 1e-9, form, 0.9, blend)
            for form in ("standard", "non_saturating", "wasserstein")
        )
        np.testing.assert_allclose(standard.bonus(scores), [np.log(2), np.log(4), 10], rtol=1e-6)
        assert soft.bonus(scores)[1] == pytest.approx(0.9 * np.log(0.75) + 0.1 * np.log(0.25))
        rows = np.float32([[1, 0]]), np.float32([[0, 1]]), 1, np.random.default_rng(0)
        assert critic.train(*rows)["loss_d"] == pytest.approx(4 - 3 + 10 * (5 - 1) ** 2)
        expected = torch.nn.functional.binary_cross_entropy_with_logits(
            torch.tensor([3.0, 4]), torch.tensor([0.9, 0])
        )
        assert standard.train(*rows)["loss_d"] == pytest.approx(float(expected))


def test_the_replay_is_fed_a_share_and_the_threshold_holds_training_back(demos):
    chosen = QUICK | SMALL | {"motion.features": "0", "motion.replay": 15}
    for threshold, later_updates in ((0, 6), (9, 0)):
        run = distill.train_teacher(
            Slider, demos=demos, steps=1536, settings=chosen | {"motion.threshold": threshold}
        )
        parts = load_tree(run.path / "checkpoint.safetensors", "checkpoint")["loop"]["parts"]
        assert parts["discriminator"]["adam"]["steps"] == 10 * 512 / 128 + later_updates
        assert parts["replay"]["added"] == 3 * 6 and len(parts["replay"]["columns"][0]) == 15


@pytest.mark.slow
def test_a_run_starts_from_anothers_policy_or_discriminator_or_both(demos):
    chosen = QUICK | SMALL | {"motion.features": "0"}
    first = distill.train_teacher(Slider, demos=demos, steps=512, settings=chosen)
    still = chosen | {"optim.lr": 1e-12, "motion.lr": 1e-12, "seed": 1}
    for parts in (["policy"], ["discriminator"], ["policy", "discriminator"]):
        start = {f"start.{part}": first.path for part in parts}
        run = distill.train_teacher(Slider, demos=demos, steps=1, settings=still | start)
        same_policy = all(
            np.allclose(array, weights(first)[name], 0.02, 0.01)
            for name, array in weights(run).items()
        )
        same_judge = np.allclose(
            *(discriminators(each)["layers.0.weight"] for each in (run, first))
        )
        assert (same_policy, same_judge) == ("policy" in parts, "discriminator" in parts)
    for words, misfit in {
        "hidden": {"policy.hidden": 3},
        "does not fit": {"motion.hidden": 3},
    }.items():
        with pytest.raises(distill.InputError, match=words):
            distill.train_teacher(Slider, demos=demos, settings=still | start | misfit)


def test_motion_reads_the_same_from_every_kind_of_file(cli):
    cli("record", "pretrained:Reacher-v5", "--episodes", 1, "--out", "a.dat")
    cli("record", "pretrained:Reacher-v5", "--episodes", 1, "--out", "a.npz")
    frames = np.loadtxt("a.dat", np.float32)
    np.save("a.npy", np.asfortranarray(frames, float))
    np.savez_compressed("b.npz", frames)
    rows = [
        ";".join(f"q{i}" for i in range(10)),
        *Path("a.dat").read_text().replace(" ", ";").replace(".", ",").split(),
    ]
    Path("a.csv").write_text("\r\n".join(rows), "utf-8-sig")
    for name in ("a.dat", "a.npz", "a.npy", "b.npz", "a.csv"):
        np.testing.assert_array_equal(read_motion(Path(name))[0], frames)
    flags = ["--demos", "a.dat", "--steps", 1, *QUICK_FLAGS, "--set", "motion.bonus=distance"]
    assert cli("train-teacher", *flags, "--set", "motion.features=0:4").status == 0
    cli("train-teacher", *flags, "--env", "Hopper-v5").refused(
        "a.dat, line 1 has 10 columns", "has 11"
    )
    for line, words in (("1 2 3", "line 51 has 3 columns"), ("nan " * 10, "line 51, column 1")):
        Path("bad.dat").write_text(Path("a.dat").read_text() + line)
        cli("train-teacher", "--demos", "bad.dat").refused(words)
