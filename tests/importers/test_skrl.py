"""skrl checkpoints: their layouts, the guesses about them, and what is refused."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import distill
from tests.helpers import Match
from tests.importers.test_hostile_files import Payload
from tests.importers.test_libraries import play
from tests.importers.test_rl_games import assert_plays, copy

AGENT = Path("run/checkpoints/best_agent.pt")


def test_actions_are_clipped_to_the_box_and_not_rescaled():
    case = copy("skrl/2.1.1-shared")
    policy = distill.load_policy("run", lambda: Match(Box(-9, 9, (5,)), Box(-0.5, 3, (3,))))
    expected = np.clip(case["actions"], -0.5, 3)
    np.testing.assert_allclose(play(policy, case["observations"]), expected, atol=1e-4)


def test_without_settings_it_asks_and_warns(cli, caplog):
    case = copy("skrl/2.1.1-ddpg")
    Path("run/params/agent.yaml").unlink()
    cli("inspect", "run").refused("--assume activation=")
    distill.load_policy("run", assume={"activation": "relu"})
    assert "--assume output_activation=identity" in caplog.text
    assert_plays(case, activation="relu", output_activation="tanh", output_scale="2")


def test_the_order_of_a_written_model_is_a_guess(cli, caplog):
    copy("skrl/2.1.1-lstm")
    distill.load_policy("run", assume={"activation": "relu"})
    assert "--assume layers=lstm,net.0,mean_layer" in caplog.text
    flags = ("--assume", "activation=relu", "--assume")
    cli("inspect", "run", *flags, "layers=net.0,lstm,mean_layer").refused("another order")
    cli("inspect", "run", *flags, "layers=gru").refused("must list some of")


def test_one_of_several_agents_is_chosen_and_no_code_runs(cli):
    case = copy("skrl/1.4.3-shared")
    agent = torch.load(AGENT) | {"optimizer": Payload()}
    torch.save({"left": {"policy": agent["policy"]}, "right": agent}, AGENT)
    cli("inspect", "run").refused("--assume agent=left", "left, right")
    assert_plays(case, agent="right")
    assert not Path("ran").exists()


def test_modules_in_separate_files_find_their_statistics(cli):
    case = copy("skrl/1.4.3-shared")
    for name, module in torch.load(AGENT).items():
        torch.save(module, AGENT.with_name(f"{name}_8.pt"))
    assert_plays(case, AGENT.with_name("policy_8.pt"))
    AGENT.with_name("state_preprocessor_8.pt").unlink()
    cli("inspect", AGENT.with_name("policy_8.pt")).refused("state_preprocessor")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[6, 4]", "[6, 5]", "their layers"),
        ("activations: elu", "activations: [elu, relu]", "mixes the activations"),
        ("activations: elu", "activations: gelu", "in their activations"),
        ("input: OBSERVATIONS", "input: OBSERVATIONS * 2", "the input OBSERVATIONS * 2"),
        ("output: ACTIONS", "output: open('ran', 'w')", "the output open"),
        ("RunningStandardScaler", "Mine", "state_preprocessor Mine"),
        ("RunningStandardScaler", "null", "observation_preprocessor"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(cli, old, new, words):
    copy("skrl/2.1.1-shared", old, new)
    cli("inspect", "run").refused(words)


def test_an_activation_that_skrl_left_out_is_mentioned():
    copy("skrl/2.1.1-separate")
    assert any("skrl has no gelu" in note for note in distill.load_policy("run").assumed)


def test_old_settings_must_say_how_the_model_ends(cli):
    copy("skrl/1.1.0-shared", "    output_activation: tanh\n", "")
    cli("inspect", "run").refused("no output_activation")
