"""Plain state dicts, against the torch modules that they were saved from."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import distill
from tests.importers.test_hostile_files import Payload

TANH = ("--assume", "activation=tanh")
X = 2 * torch.randn(20, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(*sizes, between=(nn.Tanh,)):
    modules = [nn.Linear(*sizes[:2])]
    for inputs, outputs in pairwise(sizes[1:]):
        modules += [*(make() for make in between), nn.Linear(inputs, outputs)]
    return nn.Sequential(*modules).eval()


def weights(**modules):
    return dict(nn.ModuleDict(modules).state_dict())


def save(content):
    torch.save(content, "saved.pt")
    return "saved.pt"


def assert_acts_as(expected, path, env=None, **assume):
    """Returns the keys of what was guessed."""
    policy = distill.load_policy(path, env, assume={"activation": "tanh"} | assume)
    np.testing.assert_allclose(policy.predict(X.numpy())[0], expected.detach(), atol=1e-5)
    return set(policy.assumptions.guesses)


@pytest.mark.slow
def test_a_published_tutorial_solves_cartpole(shared, cli):
    command = "evaluate", shared / "teachers/public/plain-cartpole", "--env", "CartPole-v1"
    assert "--assume activation=tanh" in cli(*command, "--episodes", 2).err
    result = cli(*command, *TANH, "--episodes", 10, "--json")
    assert result.json["return_mean"] >= 475 and "warning" not in result.err


@pytest.mark.parametrize(
    "wrap",
    [
        lambda actor, critic: actor.state_dict(),
        lambda actor, critic: weights(critic=critic, actor=actor),
        lambda actor, critic: weights(_orig_mod=nn.ModuleDict({"pi": actor, "q1": critic})),
        lambda actor, critic: weights(policy=actor, policy_old=network(3, 5, 4, 1)),
        lambda actor, critic: {
            "epoch": 3,
            "model": weights(module=actor),
            "target": critic.state_dict(),
            "optimizer": {"state": {0: {"exp_avg": torch.ones(5, 3)}}, "param_groups": [{}]},
        },
    ],
)
def test_the_actor_is_found_among_other_networks(wrap):
    actor = network(3, 5, 4, 1)
    path = save(wrap(actor, network(3, 6, 1)))
    assert assert_acts_as(actor(X), path) == {"last_activation"}
    assert not assert_acts_as(actor(X).tanh(), path, last_activation="tanh")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_foreign_safetensors_in_the_order_of_their_numbers(dtype):
    actor = network(3, *[4] * 6, 2).to(dtype)  # its layer 10 sorts before its layer 2
    save_file(actor.state_dict(), "model.safetensors", {"format": "pt"})
    assert not assert_acts_as(actor.float()(X), "model.safetensors", last_activation="none")


def test_safetensors_keep_no_order_so_unnumbered_layers_need_one(cli):
    first, last = nn.Linear(3, 5), nn.Linear(5, 2)
    save_file(weights(trunk=first, head=last), "model.safetensors")
    cli("inspect", "model.safetensors", *TANH).refused("trunk (3 → 5)", "--assume actor=")
    assert_acts_as(last(first(X).tanh()), "model.safetensors", actor="trunk,head")


@pytest.mark.parametrize("names", ["inp,up2,up1,out", "fc1,middle,fc2,out"])
def test_an_order_that_the_numbers_and_the_file_dispute_is_a_guess(cli, names):
    actor = network(3, 4, 4, 4, 1)
    path = save(weights(**dict(zip(names.split(","), actor[::2], strict=True))))
    warning = cli("inspect", path, *TANH, "--assume", "last_activation=none").err
    assert "--assume" in warning and "actor=" in warning and names in warning
    assert not assert_acts_as(actor(X), path, last_activation="none", actor=names)


def test_a_suggested_actor_drops_no_layer(cli):
    actor = network(3, 4, 5, 6, 1)
    layers = weights(**dict(zip(["inp", "up2", "up1", "out"], actor[::2], strict=True)))
    cli("inspect", save(layers), *TANH).refused("--assume actor=inp,up2,up1,out.")
    save_file(layers, "model.safetensors")
    cli("inspect", "model.safetensors", *TANH).refused("--assume actor=FIRST,SECOND,LAST.")


def test_one_layer_contradicts_no_activation():
    layer = nn.Linear(3, 2)
    assert not assert_acts_as(layer(X), save(weights(fc=layer)), last_activation="none")


def test_of_two_unnamed_networks_the_user_chooses(cli):
    first, second = network(3, 4, 3), network(3, 4, 1)  # their sizes would also make one chain
    path = save(weights(a=first, b=second))
    cli("inspect", path, *TANH).refused("a.0 (3 → 4)", "--assume actor=FIRST,SECOND,LAST")
    cli("inspect", path, *TANH, "--assume", "actor=b,a").refused("does not name a chain")
    assert_acts_as(second(X), path, actor="b")


def test_cleanrl_ppo_keeps_its_sigma_and_warns_of_its_lost_statistics(cli):
    actor, log_sigma = network(3, 4, 2), torch.tensor([[-1.0, 0.5]])
    path = save({"actor_logstd": log_sigma} | weights(critic=network(3, 4, 1), actor_mean=actor))
    assert assert_acts_as(actor(X), path) == {"normalize_observations"}
    policy = distill.load_policy(path, assume={"activation": "tanh"})
    parameters, _ = policy.forward(X.numpy(), policy.initial_state(len(X)))
    np.testing.assert_allclose(parameters[:1, 2:], log_sigma, atol=1e-6)
    cli("inspect", path, *TANH, "--assume", "normalize_observations=true").refused("statistics")


@pytest.mark.parametrize("algorithm", ["td3", "sac"])
def test_cleanrl_actors_that_scale_their_actions(algorithm):
    fc1, fc2, last = nn.Linear(3, 5), nn.Linear(5, 5), nn.Linear(5, 1)
    actor = {"action_scale": torch.tensor([1.5]), "action_bias": torch.tensor([0.25])}
    actor |= weights(fc1=fc1, fc2=fc2, fc_mean=last)
    critic = weights(fc1=nn.Linear(4, 5), fc2=nn.Linear(5, 1))
    sac = actor | weights(fc_logstd=nn.Linear(5, 1))
    path = save((actor, critic, critic) if algorithm == "td3" else sac)
    expected = 1.5 * last(fc2(fc1(X).relu()).relu()).tanh() + 0.25
    for env in (None, "Pendulum-v1"):
        assert not assert_acts_as(expected, path, env, activation="relu")


def test_a_last_tanh_spans_the_environments_actions_with_a_warning():
    actor = network(3, 4, 1)
    path, squashed = save(actor.state_dict()), actor(X).tanh()
    assert assert_acts_as(2 * squashed, path, "Pendulum-v1", last_activation="tanh") == {"actions"}
    assert not assert_acts_as(squashed, path, "Pendulum-v1", last_activation="tanh", actions="raw")


def test_a_dueling_q_network_takes_its_best_action(caplog):
    trunk, advantage, value = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 1)
    path = save(weights(trunk=trunk, value=value, advantage=advantage))
    policy = distill.load_policy(path, "CartPole-v1", assume={"activation": "relu"})
    hidden = trunk(raw := 5 * torch.randn(50, 4)).relu()
    best = (value(hidden) + advantage(hidden)).argmax(1)
    assert policy.predict(raw.numpy())[0].tolist() == best.tolist()
    assert 0 < best.sum() < 50 and not caplog.records


def test_modules_without_weights_are_warned_of():
    actor = network(3, 4, 2, between=(nn.Tanh, nn.Dropout))
    guesses = assert_acts_as(actor(X), save(actor.state_dict()), last_activation="none")
    assert guesses == {"between_layers"}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (weights(norm=nn.LayerNorm(4)), "norm.weight"),
        (weights(conv=nn.Conv2d(1, 1, 2)), "conv.weight"),
        (weights(lstm=nn.LSTM(3, 3)), "lstm.weight_ih_l0"),
        (weights(embedding=nn.Embedding(9, 3)), "embedding.weight"),
        ({"obs_mean": torch.ones(3)}, "obs_mean"),
        ({"obs_rms": {"mean": np.ones(3), "var": np.ones(3)}}, "observation statistics"),
    ],
)
def test_anything_but_one_chain_is_refused_by_name(cli, more, words):
    path = save(weights(actor=network(3, 4, 2)) | more)
    cli("inspect", path, *TANH).refused(words, "file.py:function")


def test_a_file_that_would_run_code_runs_none():
    actor = network(3, 4, 2)
    path = save({"model": actor.state_dict(), "wrapper": Payload()})
    assert assert_acts_as(actor(X), path, last_activation="none") == {"ignore"}
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["policy", "model_state_dict", "actor_state_dict"])
def test_a_tutorials_keys_do_not_make_it_another_trainers(key):
    actor = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    torch.save({key: nn.ModuleDict({"actor": actor}).state_dict(), "optimizer": {}}, "agent.pt")
    assert distill.load_policy("agent.pt", assume={"activation": "tanh"}).format == "state dict"
