"""A student's ONNX file under other names, called as its teacher's was."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn

import distill
from tests.helpers import QUICK, Match
from tests.importers.graphs import Recurrent, export

NAMES = {"input_names": "obs,h_in,c_in", "output_names": ["actions", "h_out", "c_out"]}
# These networks are untrained.
UNGATED, UNGATED_FLAGS = {"episodes": 2, "min_score": -np.inf}, ["--episodes=2", "--min-score=-inf"]
SETTINGS = QUICK | {"eval.check_teacher": False}


def student(teacher="pretrained:Pendulum-v1", env="Pendulum-v1", **settings):
    settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return distill.train_student(teacher, env, steps=256, settings=SETTINGS | settings)


def shapes(file):
    return {each.name: each.shape for each in onnxruntime.InferenceSession(file).get_inputs()}


@pytest.mark.slow
def test_the_teachers_names_are_the_default_and_others_are_pointed_out(cli):
    export(Recurrent("LSTM", 3, 1), "teacher.onnx", **NAMES)
    command = "export", student("teacher.onnx").path, "--out", "a.onnx", *UNGATED_FLAGS
    result = cli(*command, "--json").json
    assert shapes("a.onnx") == shapes("teacher.onnx") and result["names_note"] is None
    assert result["output_names"] == result["teacher_output_names"] == NAMES["output_names"]
    released = "--input-names", "obs", "--output-names", "action", "--batch", "any"
    finished = cli(*command, *released, "--json")
    assert shapes("a.onnx") == {"obs": ["batch", 3]} and "obs → action" in finished.err
    flags = "--input-names obs,h_in,c_in --output-names actions,h_out,c_out"
    assert flags in finished.json["names_note"]
    assert cli(*command, *flags.split(), "--json").json["names_note"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({}, [2, "batch", 5]),
        ({"policy_memory": "lstm", "policy_memory_size": 4}, [1, "batch", 4]),
        ({"policy_memory": "gru", "policy_memory_size": 4}, [1, "batch", 4]),
        ({"policy_history": 1}, [1, "batch", 5]),  # begun, observation, action
    ],
)
def test_a_loop_written_for_the_teacher_plays_the_student(settings, first):
    export(Recurrent("LSTM", 3, 1), "teacher.onnx", **NAMES)
    run = student("teacher.onnx", **settings)
    result = distill.export_policy(run, "student.onnx", **UNGATED, **NAMES, batch="any")
    assert shapes("student.onnx")["h_in"] == first
    assert "h_in, like h_out, has the shape" in result["names_note"]
    session = onnxruntime.InferenceSession("student.onnx")
    h, c = (np.zeros([each.shape[0], 2, each.shape[2]], "f4") for each in session.get_inputs()[1:])
    policies, states = [distill.load_policy(each) for each in (run, "student.onnx")], [None, None]
    for obs in np.random.default_rng(0).normal(size=(4, 2, 3)).astype("f4"):
        actions, h, c = session.run(NAMES["output_names"], {"obs": obs, "h_in": h, "c_in": c})
        for i, policy in enumerate(policies):
            expected, states[i] = policy.predict(obs, states[i])
            np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_a_cell_of_several_layers_keeps_torchs_layout():
    export(Recurrent("LSTM", 3, 1), "teacher.onnx", batch="n", **NAMES)
    assert distill.export_policy("teacher.onnx", "copy.onnx", **NAMES)["names_note"] is None
    rng = np.random.default_rng(0)
    sizes = {"obs": (3, 3), "h_in": (2, 3, 5), "c_in": (2, 3, 5)}
    feed = {name: rng.normal(size=size).astype("f4") for name, size in sizes.items()}
    both = (
        onnxruntime.InferenceSession(each).run(None, feed) for each in ("teacher.onnx", "copy.onnx")
    )
    for theirs, ours in zip(*both, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_an_observation_is_split_and_names_may_be_like_a_graphs_own():
    run = student(policy_memory="gru")
    names = {"input_names": "c0=1, add_3=2, h0", "output_names": "c1,hn"}
    distill.export_policy(run, "a.onnx", **UNGATED, **names)
    assert list(shapes("a.onnx").items())[:2] == [("c0", ["batch", 1]), ("add_3", ["batch", 2])]
    played = (distill.evaluate(each, episodes=2).return_mean for each in (run, "a.onnx"))
    assert next(played) == pytest.approx(next(played), 1e-3)


@pytest.mark.slow
def test_another_order_of_observations_is_pointed_out():
    def env():
        return Match(
            Dict(a=Box(-1, 1, (1,)), b=Box(-1, 1, (2,))), gymnasium.spaces.Box(-1, 1, (1,))
        )

    export(Recurrent("GRU", 3, 1), "teacher.onnx", "obs,h_in", ["actions", "h_out"])
    options = {"assume": {"observes": "b,a"}, "steps": 256, "settings": SETTINGS}
    run = distill.train_student("teacher.onnx", env, **options)
    assert distill.export_policy(run, "a.onnx", env, **UNGATED)["observes"] == ["b", "a"]
    advice = " ".join(distill.export_policy(run, "a.pt", env, **UNGATED)["config_changes"])
    assert "elements a,b, and its teacher takes b,a" in advice and "--full-input" in advice


def pos_and_vel():
    return Match(Dict(pos=Box(-1, 1, (2,)), vel=Box(-1, 1, (1,))), Box(-1, 1, (1,)))


class Joined(nn.Module):
    def __init__(self, *shapes, dtype=torch.float32, outputs=1, then=torch.clone):
        super().__init__()
        self.layer, self.then = nn.Linear(3, outputs, dtype=dtype), then
        self.example = tuple(torch.zeros(shape, dtype=dtype) for shape in shapes)

    def forward(self, *inputs):
        return self.then(self.layer(torch.cat(inputs, -1)))


POS, VEL = np.float32([[0.6, 0.8], [0.1, -0.3]]), np.float32([[-0.9], [0.4]])


@pytest.mark.slow
@pytest.mark.parametrize("observe", ["pos,vel", "vel,pos", "vel,pos[1]"])
@pytest.mark.parametrize(
    ("names", "flag", "feed"),
    [
        ("vel,pos", "vel=1,pos=2", {"vel": VEL, "pos": POS}),
        ("x,y", "pos,vel", {"vel": VEL, "pos": POS}),
        ("x,y", "x=1,y=2", {"x": VEL, "y": POS}),
        ("x,y", "y=2,x=1", {"x": VEL, "y": POS}),
        ("x,y", "other=1,pos=2", {"other": VEL, "pos": POS}),
    ],
)
def test_an_input_takes_the_elements_of_its_name(observe, names, flag, feed):
    export(Joined((1, 1), (1, 2)), "teacher.onnx", names)
    options = {
        "assume": {"observes": "vel,pos"},
        "settings": SETTINGS | {"sensors.observe": observe},
    }
    run = distill.train_student("teacher.onnx", pos_and_vel, steps=256, **options)
    distill.export_policy(run, "a.onnx", pos_and_vel, **UNGATED, input_names=flag, batch="any")
    ours, again = (
        distill.load_policy(each, pos_and_vel).predict({"pos": POS, "vel": VEL})[0]
        for each in (run, "a.onnx")
    )
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("a.onnx").run(None, feed)[0], ours, 0, 1e-6
    )
    np.testing.assert_allclose(again, ours, 0, 1e-6)


@pytest.mark.slow
def test_the_teachers_one_input_keeps_its_order_and_no_key_is_misused():
    export(Joined((1, 3)), "teacher.onnx")
    options = {"assume": {"observes": "vel,pos"}, "steps": 256, "settings": SETTINGS}
    run = distill.train_student("teacher.onnx", pos_and_vel, **options)
    names = {"input_names": "obs", "output_names": "actions", "batch": "any"}
    assert not distill.export_policy(run, "a.onnx", pos_and_vel, **UNGATED, **names)[
        "config_changes"
    ]
    actions = onnxruntime.InferenceSession("a.onnx").run(None, {"obs": np.hstack([VEL, POS])})[0]
    expected = distill.load_policy(run, pos_and_vel).predict({"pos": POS, "vel": VEL})[0]
    np.testing.assert_allclose(actions, expected, 0, 1e-6)
    for flag, words in {"vel=2,pos=1": "vel its size, 1", "pos=2": "elements vel"}.items():
        with pytest.raises(distill.InputError, match=words):
            distill.export_policy(run, "a.onnx", pos_and_vel, **UNGATED, input_names=flag)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3,), {}),
        ((1, 1, 3), {}),
        ((1, 3), {"dtype": torch.float64}),
        ((1, 3), {"outputs": 2, "then": lambda y: y[0]}),
        ((3,), {"outputs": 2, "then": lambda y: y.argmax(0)}),
    ],
)
def test_the_teachers_names_bring_its_shapes_and_types(shape, options):
    export(module := Joined(shape, **options), "teacher.onnx", output_names=["action"])
    assert distill.export_policy("teacher.onnx", "a.onnx")["names_note"] is None
    names = {"input_names": "obs", "output_names": "action"}
    assert distill.export_policy("teacher.onnx", "a.onnx", **names)["names_note"] is None
    x = torch.tensor([0.5, -1, 2]).reshape(shape).to(module.example[0].dtype)
    [action] = onnxruntime.InferenceSession("a.onnx").run(None, {"obs": x.numpy()})
    np.testing.assert_allclose(action, expected := module(x).detach().numpy(), 0, 1e-6, strict=True)
    again = distill.load_policy("a.onnx")
    action = again.predict(x.numpy().reshape(again.observation_space.shape))[0]
    np.testing.assert_allclose(np.ravel(action), expected.ravel(), 0, 1e-6)


@pytest.mark.slow
def test_a_teacher_that_gives_scores_is_said_to_differ():
    def env():
        return gymnasium.wrappers.DiscretizeAction(gymnasium.make("Pendulum-v1"), 4)

    export(Joined((1, 3), outputs=4), "teacher.onnx")
    result = distill.export_policy("teacher.onnx", "a.onnx", env, **UNGATED, output_names="actions")
    assert "int64 here, and the shape [1, 4] and the type float32" in result["names_note"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--input-names a,b,c --output-names d,e", "do not pair"),
        ("--input-names x --output-names x", "must all differ"),
        ("--input-names a=1,a=2", "must all differ"),
        ("--input-names a=1,b=1", "add up to the 3"),
        ("--input-names a=x", "add up to the 3"),
        ("--output-names a,", "empty name"),
        ("--output-names distill.c0", "cannot begin"),
        ("--output-names a --out a.h", "are for ONNX"),
    ],
)
def test_bad_names_are_refused(cli, flags, words):
    out = [] if "--out " in flags else ["--out", "a.onnx"]
    cli("export", "pretrained:Pendulum-v1", *out, "--episodes", 2, *flags.split()).refused(words)
