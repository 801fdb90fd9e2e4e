"""ONNX graphs as teachers: which output, which inputs, and in which units."""

import json

import gymnasium
import numpy as np
import onnx
import onnx.parser
import pytest
from gymnasium import spaces

import distill
from distill.envs.source import EnvSource
from distill.envs.spaces import outline
from distill.importers.onnx.metadata import space_of
from distill.policies.file import describe_source
from tests.helpers import QUICK, Match

NESTED = spaces.Dict(
    goal=spaces.Box(-1, 1, (2,)),
    arm=spaces.Dict(angle=spaces.Box(-1, 1, (1, 2)), gear=spaces.Discrete(3, start=-1)),
    rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, 0])]),
)


def save(outputs, body, inputs="float[n, 3] obs", constants=""):
    weights = "float[3, 1] w = {1.0, 2.0, -3.0}" + constants
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    text = f"{header} g ({inputs}) => ({outputs}) <{weights}> {{ {body} }}"
    onnx.save(onnx.parser.parse_model(text), "policy.onnx")


def test_the_deterministic_output_is_the_action(shared, caplog):
    expected = json.loads((shared / "inputs/expected.json").read_text())["three-outputs.onnx"]
    path = shared / "inputs/three-outputs.onnx"
    actions = distill.load_policy(path).predict(expected["observations"])[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-6)
    sampled = {"output": "continuous_actions"}
    distill.load_policy(path, assume=sampled | {"sampling": "intended"})
    assert not caplog.records
    distill.load_policy(path, assume=sampled)
    assert "samples its output 'continuous_actions' with RandomNormalLike" in caplog.text
    with pytest.raises(distill.InputError, match="cannot be 'version_number'"):
        distill.load_policy(path, assume={"output": "version_number"})


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [("value", "y", -4), ("log_std", "mu", -4), ("action", "last_action", 4), ("a", "b", None)],
)
def test_an_output_is_chosen_by_name_or_asked_for(cli, first, second, chosen):
    outputs = f"float[n, 1] {first}, float[n, 1] {second}"
    save(outputs, f"{second} = MatMul(obs, w) {first} = Neg({second})")
    assume = None
    if chosen is None:
        cli("inspect", "policy.onnx").refused("outputs a, b", "--assume output=NAME")
        assume, chosen = {"output": "b"}, -4
    assert distill.load_policy("policy.onnx", assume=assume).predict([1, 2, 3])[0] == [chosen]


def test_loops_and_samples_are_found_inside_branches(cli):
    def branching(body):
        save(
            "float[n, 1] y",
            f"""m = MatMul(obs, w) c = Cast <to = 9> (k)
            y = If (c) <then_branch = t () => (float[n, 1] z) {{ {body} }},
                        else_branch = e () => (float[n, 1] u) {{ u = Identity(m) }}>""",
            constants=", int64 k = {1}",
        )

    branching("z = RandomUniformLike(m)")
    assert "RandomUniformLike" in cli("inspect", "policy.onnx").err
    branching(
        """z = Loop (k, c, m) <body = b (int64 i, bool go, float[n, 1] x)
        => (bool on, float[n, 1] v) { on = Identity(go) v = Identity(x) }>"""
    )
    cli("inspect", "policy.onnx").refused("has a loop")


def test_a_graph_that_works_only_on_one_row_is_run_row_by_row():
    body = "row = Reshape(obs, shape) y = MatMul(row, w)"
    save("float[n, 1] y", body, constants=", int64[2] shape = {1, 3}")
    assert distill.load_policy("policy.onnx").predict(np.eye(3))[0].tolist() == [[1], [2], [-3]]


def test_a_state_that_was_frozen_at_export_is_warned_of(shared, caplog):
    path = shared / "teachers/public/frozen-lstm/policy.onnx"
    distill.load_policy(path, assume={"memory": "none"})
    assert not caplog.records
    distill.load_policy(path)
    assert "the state of the LSTM" in caplog.text and "frozen at export" in caplog.text


@pytest.mark.parametrize(
    ("body", "is_frozen"),
    [
        ("g = Sigmoid(m) kept = Mul(g, c) new = Add(kept, m) y = Tanh(new)", True),
        ("g = Sigmoid(m) silu = Mul(g, m) new = Add(silu, c) y = Tanh(new)", False),
        ("g = Sigmoid(m) scaled = Mul(g, c) y = Add(scaled, c)", False),
        ("x = Reshape(m, one) all, y = RNN <hidden_size = 1> (x, r, r)", True),
        ("x = Reshape(obs, window) all, y = RNN <hidden_size = 1> (x, r, r)", False),
    ],
)
def test_a_frozen_cell_is_told_from_what_resembles_one(body, is_frozen):
    constants = ", float[1] c = {0.5}, float[1, 1, 1] r = {0.5}"
    constants += ", int64[3] one = {1, 1, 1}, int64[3] window = {3, 1, 1}"
    save("float[] y", f"m = MatMul(obs, w) {body}", "float[1, 3] obs", constants)
    assert ("memory" in distill.load_policy("policy.onnx").assumptions.guesses) == is_frozen


@pytest.mark.slow
def test_a_foreign_graph_in_a_dict_is_a_guess_about_order(caplog):
    save("float[n, 1] y", "y = MatMul(obs, w)")
    space = spaces.Dict(b=spaces.Box(-1, 1, (2,)), a=spaces.Box(-1, 1, (1,)))

    def act(**assume):
        policy = distill.load_policy(
            "policy.onnx", lambda: Match(space, spaces.Box(-9, 9, (1,))), assume=assume
        )
        return policy.predict({"b": [1, 0], "a": [0]})[0]

    assert act(observes="b,a") == [1] and not caplog.records
    assert act() == [2] and "--assume observes=a,b" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "observe", "memory"),
    [
        (spaces.Box(-1, 1, (2,)), "1,0", None),
        (spaces.Box(-1, 1, (3,)), "0:2", "gru"),
        (NESTED, "goal[1],arm.gear,arm.angle", "lstm"),
        (NESTED, None, None),
    ],
)
def test_our_own_export_acts_as_its_student_does(space, observe, memory, caplog):
    def env():
        return Match(space, spaces.Box(-2, 2, (1,)))

    options = {"observe": observe, "memory": memory, "steps": 512, "settings": QUICK}
    run = distill.train_student(lambda observation: [1.5], env, **options)
    distill.export_policy(run.path, "policy.onnx", env=env, episodes=2, min_score=-np.inf)
    student, batch = distill.load_policy(run.path), gymnasium.vector.utils.batch_space(space, 9)
    batch.seed(0)
    steps = [batch.sample() for _ in range(3)]
    caplog.clear()
    for given in (env, None) if observe else (env,):
        exported, ours, theirs = distill.load_policy("policy.onnx", given), None, None
        for raw in steps:
            actions, ours = exported.predict(raw, ours)
            expected, theirs = student.predict(raw, theirs)
            np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert not caplog.records
    if observe == "0:2":
        part = exported.predict(steps[0][:, :2])[0]
        np.testing.assert_allclose(part, student.predict(steps[0])[0], atol=1e-5)


def test_our_own_metadata_gives_the_environment_and_is_checked(cli):
    def describe(**entries):
        save("float[n, 1] action", "action = MatMul(obs, w)")
        (model := onnx.load("policy.onnx")).producer_name = "distill"
        onnx.helper.set_model_props(model, entries)
        onnx.save(model, "policy.onnx")

    assert outline(space_of(outline(NESTED))) == outline(NESTED)
    source = describe_source(EnvSource("Pendulum-v1", {"g": 3.0}))
    describe(source=json.dumps(source), observations="Box(3)", sensors='{"delay": 2}')
    assert cli("inspect", "policy.onnx", "--json").json["env_kwargs"] == {"g": 3.0}
    assert distill.load_policy("policy.onnx", "Pendulum-v1").sensors.delay == 2
    settings = {"sensors.delay": 0}  # a teacher sees the true state
    exact = distill.evaluate("policy.onnx", episodes=QUICK["eval.episodes"], settings=settings)
    run = distill.train_student("policy.onnx", steps=1, settings=QUICK)
    assert run.summary["teacher_return_mean"] == pytest.approx(exact.return_mean)
    describe(observations="Box(99999, 99999)", observes="0:3")
    cli("inspect", "policy.onnx").refused("limit of 4,194,304")
    describe(observations="Box(3)", observes="0:2")
    cli("inspect", "policy.onnx").refused("observes 2 numbers, and takes 3")


def warnings_of(caplog, teacher, env="Pendulum-v1", **assume):
    caplog.clear()
    run = distill.train_student(teacher, env, steps=1, settings=QUICK, assume=assume)
    return caplog.text, run.summary["teacher_return_mean"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["onnx", "function"])
def test_a_teacher_that_lacks_its_rescaling_is_diagnosed_and_mended(shared, caplog, form):
    original = shared / "teachers/zoo/sac/Pendulum-v1_1"
    distill.export_policy(original, "policy.onnx", episodes=2)
    text, right = warnings_of(caplog, "policy.onnx")
    assert not text
    model, whole = onnx.load("policy.onnx"), distill.load_policy(original)
    model.producer_name, model.graph.output[0].name = "another tool", "half"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "two"))
    model.graph.node.append(onnx.helper.make_node("Div", ["action", "two"], ["half"]))
    onnx.save(model, "half.onnx")
    teacher = "half.onnx" if form == "onnx" else lambda raw: whole.predict(raw)[0] / 2
    if form == "onnx":
        assert warnings_of(caplog, teacher) == ("", pytest.approx(right, abs=1))
    else:  # a user's code gives actions in the box's units, unless the user says otherwise
        with pytest.raises(distill.InputError, match="plays better when they are rescaled"):
            warnings_of(caplog, teacher)
    assert warnings_of(caplog, teacher, actions="normalized") == ("", pytest.approx(right, abs=1))
    assert "--assume" not in warnings_of(caplog, teacher, actions="raw")[0]


@pytest.mark.slow
def test_a_teacher_that_the_box_clips_often_is_diagnosed(caplog):
    save("float[n, 1] y", "m = MatMul(obs, w) y = Mul(m, c)", constants=", float[1] c = {9.0}")
    for teacher in ("policy.onnx", lambda raw: [9 * raw[0]]):
        assert "-2 to 2, clips element 0" in warnings_of(caplog, teacher)[0]
    assert "--assume" not in warnings_of(caplog, lambda raw: [np.clip(9 * raw[0], -2, 2)])[0]
    save("float[n, 1] y", "m = MatMul(obs, w) y = Mul(m, c)", constants=", float[1] c = {0.02}")
    assert "--assume" not in warnings_of(caplog, "policy.onnx")[0]
