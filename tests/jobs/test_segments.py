import runpy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import distill
from tests.helpers import ROOT, Recall, assert_same_weights

SPACES = Box(-9, 9, (1,)), Discrete(2)


def played(trainer, rewards, after=None, **ending):
    segment = trainer.segment(after)
    for step, reward in enumerate(rewards):
        segment.act([step])
        segment.reward(reward)
    segment.end([len(rewards)], **ending)
    return segment


@pytest.mark.slow
def test_the_game_loop_example_learns(cli):
    run = runpy.run_path(str(ROOT / "examples/game_loop.py"))["play"](ticks=2000, out="run")
    returns = run.metrics["return_mean"]
    assert returns[-1] > returns[0] / 3 and run.summary["steps"] == 16_000
    assert cli("curves", "run").status == 0
    cli("resume", "run").refused("SegmentTrainer.resume")


@pytest.mark.slow
def test_a_recurrent_policy_learns_from_segments_and_teaches():
    env = Recall(3)
    with distill.SegmentTrainer(
        env.observation_space,
        env.action_space,
        memory="gru",
        hidden=[8],
        settings={"optim.epochs": 3, "optim.lr": 0.02},
    ) as trainer:
        for update in range(20):
            segments = [trainer.segment() for _ in range(12)]
            for number, segment in enumerate(segments):
                observation, over = env.reset(seed=99 * update + number)[0], False
                while not over:
                    observation, reward, over, *_ = env.step(segment.act(observation))
                    segment.reward(reward)
                segment.end(observation, terminated=True)
            trainer.update(segments)
    assert distill.evaluate(trainer.run, lambda: Recall(3)).return_mean == 1
    student = distill.train_student(trainer.run, lambda: Recall(3), memory="gru", steps=2048)
    assert student.summary["score"] >= 0.95


def test_an_epoch_steps_on_the_mean_of_the_segments_gradients():
    plain = {
        "ppo.scale_rewards": False,
        "ppo.gamma": 0.5,
        "ppo.returns": "plain",
        "policy.normalize": False,
    }
    trainer = distill.SegmentTrainer(
        *SPACES, settings=plain | {"optim.epochs": 1, "ppo.critic_hidden": 0}
    )
    critic = trainer._loop.method.critic.optimiser
    critic.weights[:] = torch.tensor([1.0, 0.0])  # V(s) = s
    first = played(trainer, [1, 1, 1])
    iteration = trainer.update([first, played(trainer, [5], first, terminated=True)])
    # Returns are 2.125, 2.25 and 2.5 for states 0, 1 and 2; then 5 for state 0.
    errors = np.array([-2.125, -1.25, -0.5])
    expected = (
        0.25 * 2 * (np.array([(errors * [0, 1, 2]).mean(), errors.mean()]) + np.array([0, -5])) / 2
    )
    np.testing.assert_allclose(critic.gradient, expected, rtol=1e-6)
    assert critic.steps == 1 and iteration.steps == 4
    assert (iteration.metrics["episodes"], iteration.metrics["return_mean"]) == (1, 8)


def test_segments_that_are_not_finite_are_dropped_and_counted():
    runs = []
    for extra in ([], [np.nan]):
        with distill.SegmentTrainer(*SPACES) as trainer:
            metrics = trainer.update(
                [played(trainer, [1, 2]), played(trainer, [3]), played(trainer, extra)]
            ).metrics
        assert metrics["dropped_segments"] == len(extra)
        runs.append(trainer.run)
    assert_same_weights(*runs)
    with distill.SegmentTrainer(
        *SPACES, settings={"ppo.scale_rewards": False, "ppo.normalize_advantages": False}
    ) as trainer:
        assert (
            trainer.update([played(trainer, [1, 2]), played(trainer, [1e30])]).metrics[
                "dropped_critic"
            ]
            == 1
        )
    assert np.isfinite(distill.load_policy(trainer.run).network.flat_weights().numpy()).all()


def test_a_resumed_trainer_equals_an_unbroken_one():
    whole, broken = (distill.SegmentTrainer(*SPACES, out=name) for name in ("whole", "broken"))
    for _ in range(2):
        for trainer in (whole, broken):
            trainer.update([played(trainer, [1, 0, 2], truncated=True)])
        broken = distill.SegmentTrainer.resume(broken.close())
    assert_same_weights(whole.close(), broken.close())
    assert broken.run.metrics["steps"].tolist() == [3, 6]


def test_misuse_is_named():
    trainer = distill.SegmentTrainer(*SPACES)
    used = played(trainer, [1])
    trainer.update([used])
    for words, misuse in {
        "earlier update": lambda: trainer.update([used]),
        "has not ended": lambda: trainer.update([trainer.segment()]),
        "needs a segment": lambda: trainer.update([]),
        "has ended": lambda: used.act([0]),
        "follows an action": lambda: trainer.segment().reward(1),
        "shape": lambda: trainer.segment().act([1, 2]),
        "in use": lambda: distill.SegmentTrainer.resume(trainer.run),
        "plain PPO": lambda: distill.SegmentTrainer(*SPACES, settings={"algo": "a2c"}),
    }.items():
        with pytest.raises(distill.InputError, match=words):
            misuse()


def test_segments_are_played_with_the_latest_weights_of_a_shared_trunk():
    trainer = distill.SegmentTrainer(*SPACES, settings={"ppo.shared_trunk": True, "optim.lr": 0.1})
    trainer.update([played(trainer, [1, 0, 2, 0])])
    observation, state, distribution, _ = played(trainer, [1]).records[0]
    assert abs(distribution - np.log(0.5)).max() > 0.05
    np.testing.assert_allclose(
        distribution, trainer.policy.forward(observation[None], state[None])[0][0], atol=1e-4
    )


def test_an_empty_segment_passes_on_its_episodes_memory_and_return():
    trainer = distill.SegmentTrainer(*SPACES, memory="gru")
    first = played(trainer, [1, 2])
    last = trainer.segment(played(trainer, [], first))
    assert first.state.any() and (last.state == first.state).all() and last.totals == (3, 2)
