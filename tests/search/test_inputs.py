"""A search's choice of what its student sees."""

import ctypes
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict

import distill
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.evaluation.case import Case
from distill.policies.actions import actions_for
from distill.policies.file import save_policy
from distill.policies.heads import Head
from distill.policies.history import History
from distill.policies.networks import Network, Normaliser
from distill.policies.pruning import prune_into
from distill.problem.problem import Problem
from distill.search.designs import Design, Designs
from distill.search.exported import CostModel
from distill.search.views import View, Views
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings
from distill.settings.task_files import QUADRUPED
from tests.constructed import problem_of
from tests.helpers import BRIEF
from tests.search.aim import Aim, aim

SMALL = {"steps": 2048, "optim.epochs": 60, "finetune.steps": 0, "shrink.efforts": 1, "threads": 1}
SMALL |= {"policy.hidden": [4], "shrink.episodes": 8, "eval.episodes": 80, "shrink.keep": 0.9}


def action_in_c(header, observation):
    name, action = header.stem, np.zeros(1, np.float32)
    flags = ["-shared", "-fPIC", f"-D{name.upper()}_API=", "-o", f"{name}.so"]
    subprocess.run(["cc", "-xc", header, *flags], check=True)
    ctypes.CDLL(f"./{name}.so")[f"{name}_act"](observation.ctypes, action.ctypes)
    return action


def views_of(env, history=0, **settings):
    source = EnvSource.of(env, settings)
    traits = traits_of(source)
    spaces = traits.observation_space, actions_for(traits.action_space)
    problem = Problem([Case(source, teacher=None)], *spaces)
    size = gymnasium.spaces.flatdim(problem.observation_space)
    return Views.of(problem, View(tuple(range(size)), history))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("inputs") / "run"
    return distill.shrink(aim, Aim, out=out, settings=SMALL | {"policy.history": 2})


@pytest.mark.slow
def test_it_keeps_the_terms_that_matter_and_names_the_others(found, cli):
    summary = found.summary
    assert summary["passed"] and summary["parameters"] == 3 and summary["history"] == [0, 2]
    assert (summary["observes"], summary["unused_sensors"]) == ("position,goal", ["wind", "hum"])
    distill.report(found, "r.html", teacher=aim, env=Aim, episodes=20, settings=BRIEF)
    assert "It does without wind, hum." in Path("r.html").read_text()


@pytest.mark.slow
def test_an_export_takes_the_whole_observation_and_ignores_what_is_not_used(found):
    options = {"teacher": aim, "env": Aim, "episodes": 20}
    x = np.float32([np.nan, 9, 9, 0.25, 0.75, 9, np.inf])
    for name in ("p.onnx", "p.pt", "p.h"):
        distill.export_policy(found, name, **options)
    in_c = action_in_c(Path("p.h"), x)
    in_onnx = onnxruntime.InferenceSession("p.onnx").run(None, {"obs": x[None]})[0]
    for action in (in_c, in_onnx, torch.jit.load("p.pt")(torch.tensor(x))):
        assert action.item() == pytest.approx(0.5, abs=0.03)
    distill.export_policy(found, "used.onnx", used_input=True, **options)
    narrow = onnxruntime.InferenceSession("used.onnx").run(None, {"obs": x[None, 3:5]})[0]
    assert narrow == in_onnx


@pytest.mark.slow
def test_it_uses_at_most_what_the_user_named_and_takes_that_in_their_order():
    scales = {"integer.observation_scale": [1, 1, 2**-12, 2**-13], "sensors.noise": [1, 1, 0, 0.01]}
    options = {"observe": "hum,goal,position", "integer": True, "settings": SMALL | scales}
    run = distill.shrink(aim, Aim, **options)
    assert run.summary["passed"] and run.summary["unused_sensors"] == ["hum"]
    assert distill.load_policy(run).sensors.noise == (0, 0, 0, 0.01, 0, 1, 1)
    action = action_in_c(run.path / "policy.h", np.float32([5, 5, 0.75, 0.25]))
    assert action[0] == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_the_choice_can_be_turned_off():
    summary = distill.shrink(aim, Aim, settings=SMALL | {"shrink.choose_inputs": False}).summary
    assert (summary["parameters"], summary["unused_sensors"]) == (8, [])


def test_a_robots_view_loses_whole_terms_or_its_oldest_frames():
    terms = [{"term": "gravity", "history": 3}, {"term": "command"}]
    views = views_of(QUADRUPED, env_kwargs={"observation": terms})
    narrower = [each.elements for each in views.narrower(views.widest)]
    # Gravity's three frames come first, the oldest first, and then the command.
    assert narrower == [(9, 10, 11), tuple(range(9)), tuple(range(6, 12)), tuple(range(3, 12))]


def test_a_plain_box_loses_only_the_frames_of_a_stack():
    plain = views_of("Pendulum-v1")
    assert not list(plain.narrower(plain.widest))
    stack = {"name": "FrameStackObservation", "stack_size": 2}
    stacked = views_of("Pendulum-v1", env_wrappers=[stack])
    assert list(stacked.narrower(stacked.widest)) == [View((3, 4, 5), 0)]


def test_a_dicts_sensors_are_its_keys():
    class Keyed(gymnasium.Env):
        observation_space = Dict({"b": Box(-1, 1, (2,)), "a": Dict({"x": Box(-1, 1, (1,))})})
        action_space = Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

    assert views_of(Keyed).sensors == {"a": [0], "b": [1, 2]}


def test_a_narrower_views_inputs_are_those_that_its_own_history_gives():
    views, rng = views_of(Aim, history=3), np.random.default_rng(0)
    narrow = View((4, 0), history=2)
    observations, actions = rng.normal(size=(5, 1, 7)), rng.normal(size=(5, 1, 1))

    def last_inputs(view):
        history = History(view.history, len(view.elements), 1)
        state = np.zeros((1, history.state_size))
        for observation, action in zip(observations, actions, strict=True):
            inputs, state = history(observation[:, view.elements], state)
            history.remember(state, action)
        return inputs[0]

    picked = last_inputs(views.widest)[views.columns(narrow, views.widest)]
    np.testing.assert_array_equal(picked, last_inputs(narrow))
    assert views.columns(views.widest, narrow) is None


def test_pruning_loses_nothing_where_units_and_inputs_are_redundant():
    wide = Network(Normaliser(4), (6, 4), "tanh", Head(2))
    narrow = Network(Normaliser(3), (3, 4), "tanh", Head(2))
    wide.initialise(rng := np.random.default_rng(0), last_gain=1)
    with torch.no_grad():
        wide.linears[0].weight[:3] = -wide.linears[0].weight[3:]
    inputs, columns = rng.normal(size=(500, 4)).astype(np.float32), np.array([3, 0, 2])
    inputs[:, 1] = inputs[:, 0] - inputs[:, 3]
    prune_into(narrow, wide, inputs, columns)
    np.testing.assert_allclose(narrow.infer(inputs[:, columns]), wide.infer(inputs), atol=1e-3)


@pytest.mark.slow
def test_a_robots_controller_still_has_the_sensors_that_its_student_does_without():
    problem = problem_of(distill.load_policy("pretrained:quadruped"))
    designs = Designs(resolve(ShrinkSettings, {"env": QUADRUPED}), problem, CostModel())
    lacking = designs.views.sensors["linear_velocity"]
    view = View(tuple(i for i in designs.views.widest.elements if i not in lacking), 0)
    student = designs.untrained(Design((4,), view), np.random.default_rng(0))
    save_policy(student, Path("s.safetensors"))
    options = {"teacher": "pretrained:quadruped", "episodes": 2, "min_score": -np.inf}
    for name, used_input in (("dog.h", False), ("used.h", True)):
        distill.export_policy("s.safetensors", name, used_input=used_input, robust=False, **options)
        assert ("float linear_velocity[3];" in Path(name).read_text()) != used_input
