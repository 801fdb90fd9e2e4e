"""Schedules, limits, the critic's options, and what a run keeps on the way."""

from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distill
from distill.maths.schedules import SCHEDULES
from distill.methods.critic import ValueLoss
from distill.policies.file import save_policy
from tests.constructed import prepared
from tests.helpers import QUICK, QUICK_FLAGS, Counter, assert_same_run, assert_same_weights


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.8, 0.6, 0.2]),
        ("middle_drop", [1, 0.8, 0.075, 0.075]),
        ("double_linear_con", [1, 0.6, 0.2, 0.125]),
        ("double_middle_drop", [1, 0.8, 0.075, 0.125]),
    ],
)
def test_the_schedules_scale_the_step_size_and_the_clip_range(name, expected):
    with prepared(Counter, {"optim.schedule": name, "ppo.clip_schedule": name}) as method:
        for remaining, factor in zip([1, 0.8, 0.6, 0.2], expected, strict=True):
            assert SCHEDULES[name](remaining) == pytest.approx(factor)
            assert method.begin(0, remaining) == pytest.approx(3e-4 * factor)
            assert method.loss(method, method.experience).clip == pytest.approx(0.2 * factor)


@pytest.mark.parametrize(
    ("ending", "expected"), [("terminated", [1.75, 1.5, 1, 3]), ("truncated", [2.25, 2.5, 3, 3])]
)
def test_plain_returns_bootstrap_only_past_a_time_limit_or_the_rollout(ending, expected):
    chosen = {
        "ppo.returns": "plain",
        "ppo.gamma": 0.5,
        "ppo.scale_rewards": False,
        "rollout.steps": 4,
    }
    with prepared(lambda: Counter(3, ending), chosen) as method:
        weights = method.critic.optimiser.weights
        weights[:], weights[-1] = 0, 4  # every state is worth 4
        returns = sum(method.critic.estimate(method.experience.critic_inputs))
    assert returns.reshape(4, 4)[:, 0].tolist() == expected


def test_a_clipped_value_gains_nothing_past_its_range():
    batch = {"return": torch.full((3,), 3.0), "old_value": torch.zeros(3)}
    _, metrics = ValueLoss(1, clip=0.5)(torch.tensor([[0.25], [2.0], [-1.0]]), batch)
    assert metrics["loss_value"].tolist() == [2.75**2, 2.5**2, 16]


def test_the_critic_can_have_its_own_step_size_and_epochs():
    chosen = {
        "optim.lr": 3e-4,
        "ppo.critic_lr": 0.03,
        "ppo.critic_epochs": 3,
        "optim.epochs": 1,
        "optim.minibatch": 1024,
    }
    with prepared("Reacher-v5", chosen) as method:
        learners, epochs = (method.actor, method.critic.optimiser), list(method.epochs())
        before = [optimiser.weights.clone() for optimiser in learners]
        method.engine.optimise(epochs[0], method.begin(0, remaining=0.5))
    assert list(map(len, epochs)) == [2, 1, 1]
    moved = [
        float((optimiser.weights - old).abs().max())
        for optimiser, old in zip(learners, before, strict=True)
    ]
    assert moved == pytest.approx([1.5e-4, 0.015], rel=1e-2)  # Adam's first step is its step size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "iterations"), [("iterations=3", 3), ("episodes=30", 2), ("seconds=1e-6", 1)]
)
def test_a_run_stops_at_its_nearest_limit_and_its_schedule_follows(limit, iterations, cli):
    cli(
        "train-teacher",
        "--out",
        "run",
        "--set",
        f"stop.{limit}",
        "--set",
        "rollout.envs=16",
        "--set",
        "rollout.steps=50",
    )
    run = distill.Run(Path("run"))
    second = {3: 2 / 3, 2: 14 / 30, 1: 1}[iterations]
    assert len(run.metrics["lr"]) == iterations and run.metrics["lr"][:2][-1] == pytest.approx(
        run.settings.optim.lr * second
    )
    assert "is finished" in cli("resume", "run").out
    more = cli("resume", "run", "--set", f"stop.{limit.split('=')[0]}=0", "--steps", 4000, "--json")
    assert more.json["steps"] == 4000


@pytest.mark.slow
def test_periodic_evaluation_keeps_the_best_with_its_statistics_and_changes_no_training():
    chosen = QUICK | {"optim.lr": 0.2, "optim.schedule": "constant"}
    watched = distill.train_teacher(steps=2560, settings=chosen | {"eval.every": 500})
    np.testing.assert_equal(
        watched.metrics["entropy"],
        distill.train_teacher(steps=2560, settings=chosen).metrics["entropy"],
    )
    returns, steps = watched.metrics["eval_return"], watched.metrics["steps"]
    assert steps[np.isfinite(returns)].tolist() == [512, 1024, 1536, 2048, 2560]
    assert watched.summary["best_steps"] == steps[np.nanargmax(returns)] < 2560
    assert_same_weights(
        watched, distill.train_teacher(steps=watched.summary["best_steps"], settings=chosen)
    )


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train-teacher", "student"])
def test_a_branch_goes_on_from_a_kept_checkpoint(command, cli):
    cli(command, "--steps", 1536, "--out", "trunk", "--set", "log.keep_every=500", *QUICK_FLAGS)
    trunk = distill.Run(Path("trunk"))
    before = (trunk.path / "metrics.csv").read_bytes()
    assert cli("resume", "trunk", "--from", 500, "--out", "same").status == 0
    assert_same_run(distill.Run(Path("same")), trunk)
    cli(
        "resume",
        "trunk",
        "--from",
        1024,
        "--out",
        "other",
        "--steps",
        2048,
        "--set",
        "optim.lr=0.1",
    )
    rates = distill.Run(Path("other")).metrics["lr"]
    assert rates[:4].tolist() == trunk.metrics["lr"][:4].tolist() and rates[4] == 0.05
    assert (trunk.path / "metrics.csv").read_bytes() == before
    cli("resume", "trunk", "--from", 700, "--out", "x").refused("512, 1024, 1536")
    cli("resume", "trunk", "--from", 512, "--out", "x", "--set", "policy.hidden=3").refused(
        "policy.hidden"
    )
    cli("resume", "trunk", "--from", 512, "--out", "same").refused("already exists")
    cli("resume", "trunk", "--set", "optim.lr=0.1").refused("optim.lr")
    assert not Path("x").exists()


@pytest.mark.slow
def test_films_and_histograms_are_made_on_the_way():
    chosen = QUICK | {"log.video_every": 512, "log.histograms": 2, "eval.max_steps": 5}
    run = distill.train_teacher(
        "CartPole-v1", steps=1024, settings=chosen | {"env_kwargs.max_episode_steps": 10}
    )
    assert sorted(path.name for path in (run.path / "videos").iterdir()) == ["1024.mp4", "512.mp4"]
    events = EventAccumulator(str(run.path / "tensorboard"), {"histograms": 0}).Reload()
    assert [event.step for event in events.Histograms("layers.0.weight")] == [512, 1024]
    assert events.Histograms("advantages")[0].histogram_value.num == 256


def test_a_starting_policys_layers_and_view_replace_the_presets():
    shape = {"policy.hidden": [3], "observations.actor": "0,2"}
    first = distill.train_teacher("Pendulum-v1", steps=1, settings=QUICK | shape)
    run = distill.train_teacher(
        "Pendulum-v1", steps=1, settings=QUICK | {"start.policy": first.path}
    )
    assert (run.settings.policy.hidden, run.settings.observations.actor) == ((3,), "0,2")


def test_a_starting_policys_guess_is_refused_until_it_is_confirmed(caplog):
    first = distill.train_teacher("Pendulum-v1", steps=1, settings=QUICK)
    policy = distill.load_policy(first)
    policy.assumptions.guess("activation", "tanh", "Its file names no activation.")
    save_policy(policy, Path("guessed.safetensors"))
    start = {"start.policy": "guessed.safetensors"}
    with pytest.raises(distill.InputError, match="names no activation"):
        distill.train_teacher("Pendulum-v1", steps=1, settings=QUICK | start)
    tanh = {"activation": "tanh"}
    distill.train_teacher("Pendulum-v1", steps=1, assume=tanh, settings=QUICK | start)
    assert "names no activation" not in caplog.text
