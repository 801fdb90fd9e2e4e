"""rsl_rl's Beta, SAC and state-dependent σ: read, exported, and as teachers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box

import distill
from distill.export.building.samples import Samples
from distill.export.building.self_test import examples
from distill.export.c_header import to_c
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import compile_policy
from distill.export.runners import CRunner, find_compiler
from tests.export.test_invalid_inputs import Exports
from tests.helpers import QUICK, Match
from tests.importers.test_libraries import CASES, LIBRARIES, play


def made(name):
    """A checkpoint that rsl_rl saved, and an episode that rsl_rl played with it."""
    return LIBRARIES / "rsl_rl" / name / "model_1.pt", CASES[f"rsl_rl/{name}/model_1.pt"]


def without_settings(name):
    path, case = made(name)
    return shutil.copyfile(path, "model_1.pt"), case


def assert_plays(policy, case):
    np.testing.assert_allclose(play(policy, case["observations"]), case["actions"], atol=1e-4)


@pytest.mark.parametrize("language", ["c", "onnx"])
@pytest.mark.parametrize("name", ["v6-beta", "v6-sac", "v6-state-std", "v6-lstm"])
def test_exports_give_the_librarys_actions(name, language):
    path, case = made(name)
    policy = distill.load_policy(path)
    program = compile_policy(policy)
    if language == "c":
        header = to_c(program, "p", examples(policy, Samples.synthetic(policy)))
        runner = CRunner(find_compiler(), header, program, "p")
        assert runner.passes_self_test()
    else:
        runner = OnnxRunner(program)
    state = policy.initial_state(1)
    for observation, expected in zip(case["observations"], case["actions"], strict=True):
        action, state = runner.act(np.float32([observation]), state)
        np.testing.assert_allclose(action[0], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("in_int8", [False, True])
def test_a_beta_export_stays_in_its_range_whatever_it_observes(in_int8):
    exports = Exports(distill.load_policy(made("v6-beta")[0]), in_int8)
    assert exports.policy.action_space == Box(-1, 3, (2,))
    extremes = np.float32([np.nan, np.inf, -9e29, 9e29, 1e4, -1e4, 0])
    exports.assert_safe(exports.episodes(np.random.default_rng(0).choice(extremes, (60, 3)))[0])


class Replay(Match):
    """One step, from one of the observations of a recorded episode."""

    def __init__(self, observations):
        super().__init__(Box(-20, 20, (3,)), Box(-5, 5, (2,)))
        self.observations = np.float32(observations)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.choice(self.observations), {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v6-beta", "v6-sac"])
def test_a_student_learns_the_librarys_actions(name):
    path, case = made(name)
    observations, actions = np.float32(case["observations"]), np.float32(case["actions"])
    run = distill.train_student(
        path, lambda: Replay(observations), steps=16_000, settings=QUICK | {"optim.epochs": 8}
    )
    learnt = distill.load_policy(run.path).predict(observations)[0]
    assert np.abs(learnt - actions).max() < 0.1 * np.ptp(actions, axis=0).max()
    assert_plays(distill.load_policy(run.path / "teacher.safetensors"), case)


@pytest.mark.parametrize(
    ("name", "assume"),
    [
        ("v6-beta", {"activation": "swish", "distribution": "beta", "action_range": "-1,3"}),
        ("v6-state-std", {"activation": "mish", "distribution": "state_std"}),
        ("v3-state-log-std", {"activation": "selu", "distribution": "state_log_std"}),
        ("v6-distillation", {"activation": "tanh", "distribution": "none"}),
    ],
)
def test_without_settings_a_head_that_saves_no_tensors_must_be_named(name, assume, cli, caplog):
    path, case = without_settings(name)
    assert_plays(distill.load_policy(path, assume=assume), case)
    assert not caplog.records
    cli("inspect", path).refused("holds no σ", "--assume distribution=")


def test_without_settings_a_betas_range_is_a_warned_guess(caplog):
    path, case = without_settings("v6-beta")
    assume = {"activation": "swish", "distribution": "beta"}
    actions = play(distill.load_policy(path, assume=assume), case["observations"])
    np.testing.assert_allclose(1 + 2 * actions, case["actions"], atol=1e-4)
    assert "--assume action_range=-1,1" in caplog.text
    for text in ("3", "3,-1", "a,b", "0,inf"):
        with pytest.raises(distill.InputError, match="must be LOW,HIGH"):
            distill.load_policy(path, assume=assume | {"action_range": text})


def test_sac_needs_no_settings_but_its_activation(caplog):
    path, case = without_settings("v6-sac")
    policy = distill.load_policy(path, assume={"activation": "relu"})
    assert_plays(policy, case)
    assert policy.action_space == Box(np.float32([-2, 0]), np.float32([1, 3]))
    assert not caplog.records
    distill.load_policy(path)
    assert "--assume activation=elu" in caplog.text


def test_clip_actions_narrows_a_betas_range_that_is_written_as_a_python_tuple():
    path, case = without_settings("v6-beta")
    head = {"class_name": "rsl_rl.modules.distribution:BetaDistribution", "action_range": (-1, 3)}
    agent = {"actor": {"activation": "swish", "distribution_cfg": head}, "clip_actions": 0.9}
    Path("params").mkdir()
    Path("params/agent.yaml").write_text(yaml.dump(agent))
    assert np.min(case["actions"]) < 0.9 < np.max(case["actions"])
    assert_plays(distill.load_policy(path), case | {"actions": np.clip(case["actions"], -0.9, 0.9)})


@pytest.mark.parametrize(
    ("name", "other"), [("v6-sac", "v6-beta"), ("v6-beta", "v6-sac"), ("v6-state-std", "v6-mlp")]
)
def test_the_settings_of_another_head_are_refused(cli, name, other):
    path, _ = without_settings(name)
    shutil.copytree(made(other)[0].parent / "params", "params")
    cli("inspect", path).refused("agent.yaml", "another distribution")


def test_an_assumed_head_must_fit_the_settings_and_the_outputs(cli):
    flags = ("--assume", "distribution=state_std")
    cli("inspect", made("v6-beta")[0], *flags).refused("contradicts", "agent.yaml")
    weights = torch.nn.Linear(3, 5).state_dict(prefix="mlp.0.")
    torch.save({"actor_state_dict": weights, "iter": 0, "infos": None}, "model_1.pt")
    cli("inspect", "model_1.pt", *flags).refused("5 outputs", "two for each action")
