"""Histories and recurrent cells, in students and in teachers."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import distill
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.cells import Memory
from distill.policies.history import History
from distill.policies.network_policy import NetworkPolicy
from distill.training.collector import Collector
from distill.training.engine import open_engine
from distill.training.sequences import sequence_spans, windows
from tests.helpers import BRIEF, QUICK, QUICK_FLAGS, Counter, Recall, assert_same_weights


def scrambled(env, **architecture):
    actions = actions_for(env.action_space)
    policy = NetworkPolicy(
        env.observation_space, actions, None, Architecture((5,), "tanh", **architecture)
    )
    weights = policy.network.flat_weights()
    weights[:] = torch.tensor(np.random.default_rng(0).normal(0, 0.5, len(weights)))
    return policy


def test_a_history_holds_changes_and_actions_newest_first():
    history = History(steps=2, observed=1, acted=1)
    state, rows = np.zeros((1, history.state_size), np.float32), []
    for observation, action in [(5, -1), (6, -2), (9, -3), (19, -4)]:
        inputs, state = history(np.float32([[observation]]), state)
        history.remember(state, np.float32([[action]]))
        rows.append(inputs[0].tolist())
    assert rows == [[5, 0, 0, 0, 0], [6, 1, 0, -1, 0], [9, 3, 1, -2, -1], [19, 10, 3, -3, -2]]


def test_sequences_are_cut_at_episodes_and_at_their_length():
    spans = sequence_spans(np.bool_([1, 0, 0, 0, 1, 1, 0]), length=3)
    assert spans.tolist() == [3, 0, 0, 1, 1, 2, 0]
    assert windows(np.array([5, 0]), np.array([2, 3]), 10 + np.arange(7)).tolist() == [
        [15, 16, -1],
        [10, 11, 12],
    ]


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_training_sequences_give_what_acting_step_by_step_gave(cell):
    policy = scrambled(Counter(), history=2, memory=Memory(cell, 3, layers=2))
    assert policy.parameters == len(policy.network.flat_weights()) - 1  # all but σ
    envs = make_envs(EnvSource.of(lambda: Counter(7)), 2)
    collector = Collector(envs, policy, policy.forward, np.random.default_rng(0), 1)
    rollout = [collector.collect(12, sample=True) for _ in range(2)][1]
    numbers, begins = rollout.by_episode()
    spans = sequence_spans(begins, 4)
    picks = windows(np.flatnonzero(spans), spans[spans > 0], numbers)
    assert sorted(picks[picks >= 0]) == list(range(24))
    unrolled = policy.network.infer(rollout.inputs(policy)[picks])[picks >= 0]
    np.testing.assert_allclose(
        unrolled, rollout.rows(rollout.distributions)[picks[picks >= 0]], atol=1e-6
    )


@pytest.mark.parametrize("beta", [0, 0.5])
def test_a_teacher_labels_with_its_state_carried_along_the_students_steps(beta):
    teacher, student = (
        scrambled(Counter(), history=1, memory=Memory("lstm", 3)),
        scrambled(Counter()),
    )
    envs, rng = make_envs(EnvSource.of(lambda: Counter(5)), 1), np.random.default_rng(0)
    collector = Collector(envs, student, student.forward, rng, 1)
    with open_engine(1, fused=False) as engine:
        label, state = Labeller(teacher, engine, 1, clip_mean=False), None
    for _ in range(3):
        forcing = BetaMixing(label, beta, rng, samples=True) if beta else None
        rollout = collector.collect(4, True, forcing)
        for t, labels in enumerate(label(rollout, forcing)):
            state = teacher.initial_state(1) if rollout.starts[t] else state
            expected, state = teacher.forward(rollout.observations[t], state)
            state[0, 2] = rollout.actions[t].clip(-1, 1).item()
            np.testing.assert_array_equal(labels, expected[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "update"),
    [
        ({"policy.history": 1}, "fused"),
        ({"policy.memory": "lstm", "optim.epochs": 40}, "torch (cpu)"),
    ],
)
def test_memory_makes_up_for_missing_velocities(settings, update):
    settings |= {"eval.episodes": 10, "rollout.steps": 50, "optim.sequence": 8}
    run = distill.train_student(env="Pendulum-v1", observe="0:2", steps=16_000, settings=settings)
    assert run.summary["score"] > 0.9 and run.summary["update"] == update
    envs = make_vec_env("Pendulum-v1", 3, seed=0)
    assert evaluate_policy(distill.load_policy(run), envs, 9)[0] > -400
    for name in ("p.h", "p.onnx"):
        assert distill.export_policy(run, name, episodes=10)["score"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_recurrent_teacher_solves_a_task_that_needs_memory_and_teaches_it(cell):
    settings = {
        "rollout.envs": 16,
        "rollout.steps": 20,
        "optim.lr": 5e-3,
        "optim.minibatch": 160,
        "optim.epochs": 4,
    }
    teacher = distill.train_teacher(Recall, memory=cell, hidden=[16], steps=8000, settings=settings)
    assert teacher.summary["return_mean"] == 1
    for memory, is_solved in (("gru", True), ("none", False)):
        student = distill.train_student(
            teacher, Recall, memory=memory, hidden=[8], steps=5000, settings=settings
        )
        assert (student.summary["score"] >= 0.95) == is_solved


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"n_lstm_layers": 2},
        {"shared_lstm": True, "enable_critic_lstm": False},
        {"enable_critic_lstm": False, "net_arch": []},
    ],
)
def test_recurrent_ppo_acts_as_it_does_at_home_and_teaches(options):
    model = RecurrentPPO(
        "MlpLstmPolicy", "Pendulum-v1", policy_kwargs={"lstm_hidden_size": 6} | options, seed=0
    )
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.save("model")
    policy, rng = distill.load_policy("model.zip"), np.random.default_rng(0)
    ours = theirs = None
    for _ in range(20):
        observations, starts = rng.normal(size=(4, 3)), rng.random(4) < 0.2
        expected, theirs = model.predict(observations, theirs, starts, deterministic=True)
        actions, ours = policy.predict(observations, ours, starts)
        np.testing.assert_allclose(actions, expected, atol=1e-5)
    run = distill.train_student(
        "model.zip", "Pendulum-v1", normalizer="none", steps=512, settings=QUICK
    )
    assert distill.load_policy(run.path / "teacher.safetensors").state_size == policy.state_size


def test_a_recurrent_rsl_rl_actor_follows_torchs_own_modules():
    torch.manual_seed(0)
    rnn, actor = (
        torch.nn.GRU(3, 4),
        torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.ELU(), torch.nn.Linear(5, 2)),
    )
    weights = rnn.state_dict(prefix="memory_a.rnn.") | actor.state_dict(prefix="actor.")
    torch.save({"model_state_dict": dict(weights, std=torch.ones(2))}, "model.pt")
    policy, state, observations = distill.load_policy("model.pt"), None, torch.randn(6, 3)
    for observation, expected in zip(
        observations, actor(rnn(observations)[0]).detach(), strict=True
    ):
        action, state = policy.predict(observation.numpy(), state)
        np.testing.assert_allclose(action, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--memory", "gru"), ("--set", "policy.history=2")])
def test_shrink_and_report_work_with_memory(flags, cli):
    search = [
        "--keep",
        0.01,
        "--steps",
        512,
        "--set",
        "shrink.efforts=1",
        "--finetune",
        256,
        "--set",
        "shrink.episodes=4",
        "--seconds",
        4,
    ]
    cli("shrink", "--observe", "0:6", "--hidden", 4, "--out", "s", *flags, *search, *QUICK_FLAGS)
    policy, summary = distill.load_policy("s"), distill.Run(Path("s")).summary
    assert policy.state_size and policy.observed == 6
    assert summary["candidates"][summary["winner"]]["parameters"] == policy.parameters
    assert (
        distill.report("s", min_score=-9, settings=BRIEF)["return_mean"] == summary["return_mean"]
    )


def move_to_a_new_buffer(rnn):
    """What flatten_parameters does with cuDNN. On a CPU it does nothing."""
    parameters = list(rnn.parameters())
    torch.nn.utils.vector_to_parameters(
        torch.nn.utils.parameters_to_vector(parameters).detach(), parameters
    )


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_cell_keeps_learning_when_torch_moves_its_weights(cell, monkeypatch):
    options = {"memory": cell, "steps": 512, "finetune": 512, "settings": QUICK}
    unmoved = distill.train_student("pretrained:Pendulum-v1", **options)
    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", move_to_a_new_buffer)
    assert_same_weights(distill.train_student("pretrained:Pendulum-v1", **options), unmoved)

    network = distill.load_policy(unmoved).network
    flat, twin = network.flat_weights(), copy.deepcopy(network)
    before = flat.clone()
    network.to("cpu")
    flat += 1
    assert torch.equal(torch.nn.utils.parameters_to_vector(network.parameters()), before + 1)
    move_to_a_new_buffer(network.cell.rnn)
    assert network.flat_weights() is flat
    flat.zero_()
    assert not any(parameter.any() for parameter in network.parameters())
    assert torch.equal(twin.flat_weights(), before)
