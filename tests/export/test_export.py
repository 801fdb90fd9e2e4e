import os
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from msgspec.structs import replace

import distill
from distill.envs.source import EnvSource
from distill.export import graph_emitters, quantise, runners
from distill.export.building import quantising
from distill.export.building.samples import Samples
from distill.export.quantise import quantised
from distill.policies.actions import BoxActions, actions_for
from distill.policies.activations import ACTIVATIONS
from distill.policies.architecture import Architecture
from distill.policies.cells import Memory
from distill.policies.file import save_policy
from distill.policies.images import Image
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy
from distill.settings.resolve import resolve
from distill.settings.schema import CheckSettings
from distill.training.engine import open_engine
from tests.constructed import problem_of
from tests.export.helpers import build
from tests.helpers import play_in_gymnasium

FLAT = spaces.Box(-np.inf, np.inf, (5,))
BOX = spaces.Box(np.float32([0, -np.inf, -3]), np.float32([0.5, 0.2, 3]))
SQUASHED = BoxActions.spanning(spaces.Box(-1, 3, (2, 2)), squash=True)
CASES = {
    **{name: (actions_for(BOX), Architecture((13, 4), name)) for name in ACTIVATIONS},
    "linear": (actions_for(BOX), Architecture((), "tanh", "state")),
    "squashed": (SQUASHED, Architecture((6,), "relu", "features", max_mean=0.4)),
    "integers": (actions_for(spaces.Box(-4, 4, (2,), np.int32)), Architecture((6,), "tanh")),
    "discrete": (actions_for(spaces.Discrete(4, start=-1)), Architecture((6,), "tanh")),
    "groups": (actions_for(spaces.MultiDiscrete([3, 2], start=[1, -2])), Architecture((6,), "elu")),
    "bits": (actions_for(spaces.MultiBinary(3)), Architecture((), "tanh")),
    "zeros": (actions_for(BOX), Architecture((6,), "tanh", inputs=Inputs(zeros=3))),
    "time": (
        actions_for(spaces.Discrete(3)),
        Architecture((6,), "tanh", inputs=Inputs(time_limit=9)),
    ),
    "frames": (actions_for(BOX), Architecture((6,), "tanh", inputs=Inputs(1, 20, frames=3))),
    "view": (actions_for(BOX), Architecture((6,), "tanh", observe=(4, 0, 1))),
    "history": (actions_for(BOX), Architecture((6,), "tanh", observe=(3,), history=3)),
    "history of choices": (
        actions_for(spaces.Discrete(3, start=2)),
        Architecture((), "tanh", history=1),
    ),
    "history of groups": (
        actions_for(spaces.MultiDiscrete([3, 2])),
        Architecture((6,), "elu", history=2),
    ),
    "history of bits": (actions_for(spaces.MultiBinary(2)), Architecture((6,), "elu", history=2)),
    "full covariance": (actions_for(BOX), Architecture((6,), "tanh", "state", covariance="full")),
    "image": (
        actions_for(BOX),
        Architecture((6,), "tanh", image=Image(0, (2, 7, 6), True, (3, 2))),
    ),
    "stacked images": (
        actions_for(BOX),
        Architecture((), "tanh", image=Image(4, (4, 4, 5), True, (3,), 2)),
    ),
    "image among others": (
        actions_for(BOX),
        Architecture((6,), "tanh", image=Image(5, (3, 5, 5), False, (2,)), memory=Memory("gru", 3)),
    ),
    "gru": (actions_for(BOX), Architecture((6,), "relu", history=1, memory=Memory("gru", 9))),
    "lstm": (actions_for(BOX), Architecture((), "relu", observe=(1, 2), memory=Memory("lstm", 4))),
    **{
        f"deep {cell}": (
            actions_for(BOX),
            Architecture(
                (6,), "tanh", inputs=Inputs(0, 20, 2), memory=Memory(cell, 5, 2, skip=False)
            ),
        )
        for cell in ("gru", "lstm")
    },
    "layers before a cell": (
        actions_for(BOX),
        Architecture((6,), "elu", memory=Memory("gru", 5, skip=False, encoder=(7, 3))),
    ),
    "everything around a cell": (
        actions_for(BOX),
        Architecture(
            (),
            "silu",
            memory=Memory("lstm", 5, 2, encoder=(4,), encoder_skip=True, layer_norm=True),
        ),
    ),
}


def random_policy(case, **changes):
    rng = np.random.default_rng(0)
    policy = NetworkPolicy(
        spaces.Box(-np.inf, np.inf, (84,)) if "image" in case else FLAT,
        CASES[case][0],
        None,
        replace(CASES[case][1], **changes),
    )
    weights, size = policy.network.flat_weights(), policy.network.inputs
    weights[:] = torch.tensor(rng.normal(0, 0.4, len(weights)))
    policy.network.normaliser.set(rng.normal(size=size), rng.uniform(0.5, 2, size), limit=2.5)
    return policy


def compile_and_run(source, compiler, *flags):
    Path("main.c").write_text(source)
    strict = [
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Wshadow",
        "-Wconversion",
        "-Wdouble-promotion",
        "-Werror",
    ]
    subprocess.run([compiler, *flags, *strict, "main.c", "-o", "main"], check=True)
    return subprocess.run(["./main"], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("in_int8", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_both_formats_follow_predict_through_an_episode(case, in_int8):
    policy = random_policy(case)
    samples = Samples.synthetic(policy)
    if in_int8:
        policy = quantised(policy, policy.features(samples.observations, samples.states)[0])
    observations = (
        np.random.default_rng(1)
        .normal(0, 2, (12, 30, *policy.observation_space.shape))
        .astype(np.float32)
    )
    for name in [None] if in_int8 else [None, "p"]:
        content, runner = build(policy, samples, name)
        state, memory, agreements = policy.initial_state(30), None, []
        for batch in observations:
            actions, state = runner.act(policy.view(batch), state)
            expected, memory = policy.predict(batch, memory)
            agreements.append(np.abs(actions - expected.reshape(30, -1)) <= 1e-5)
        assert np.mean(agreements) >= (0.99 if in_int8 else 1)
    if in_int8:  # which is for ONNX alone
        return
    Path("p.h").write_bytes(content)
    main = '#include "p.h"\n#include "p.h"\nint main(void) { return p_self_test(); }\n'
    assert compile_and_run(main, "gcc", "-std=c99").returncode == 0
    assert compile_and_run(main, "g++", "-x", "c++", "-std=c++11").returncode == 0


def test_int8_is_close_to_float():
    policy = random_policy("tanh")
    inputs = Samples.synthetic(policy).observations
    error = np.abs(quantised(policy, inputs).network.infer(inputs) - policy.network.infer(inputs))
    assert 0 < error.mean() < 0.01 and error.max() < 0.05


def test_onnx_has_the_stated_signature_and_reads_back_as_a_policy(cli):
    result = cli(
        "export", "pretrained:CartPole-v1", "--out", "p.onnx", "--episodes", 3, "--json"
    ).json
    assert (result["score"], result["agreement"], result["unchecked"]) == (1, 1, [])
    assert result["bytes"] == Path("p.onnx").stat().st_size and result["microseconds"] > 0
    session = onnxruntime.InferenceSession("p.onnx")
    signature = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    assert signature == [
        ("obs", "tensor(float)", ["batch", 4]),
        ("action", "tensor(int64)", ["batch"]),
    ]
    policy = distill.load_policy("p.onnx")
    assert (policy.env, policy.parameters) == ("CartPole-v1", 4610)
    assert play_in_gymnasium(policy, gymnasium.make("CartPole-v1"), [0]) == [500]


@pytest.mark.slow
def test_a_users_c_program_gets_the_students_actions(cli, student_runs):
    run = student_runs["ts", 0]
    flags = ["--episodes", run.summary["episodes"], "--min-score=-inf", "--json"]
    result = cli("export", run.path, "--out", "2 my-arm.h", *flags).json
    assert result["max_error"] < 1e-5 and result["score_against"] == "its teacher"
    assert result["score"] == pytest.approx(run.summary["score"], abs=1e-4)
    main = """#include <stdio.h>
#include "2 my-arm.h"
int main(void) {
    float obs[POLICY_2_MY_ARM_OBS_SIZE] = {1, 0, 0, 1, 0.125f}, action[2];
    policy_2_my_arm_act(obs, action);
    printf("%f %f", (double)action[0], (double)action[1]);
    return policy_2_my_arm_self_test();
}
"""
    finished = compile_and_run(main, "gcc", "-std=c99")
    expected = distill.load_policy(run).predict([1, 0, 0, 1, 0.125, 0, 0, 0, 0, 0])[0]
    np.testing.assert_allclose(np.array(finished.stdout.split(), float), expected, atol=1e-5)
    assert finished.returncode == 0
    header = Path("2 my-arm.h")
    header.write_text(header.read_text().replace("x * (1.0f + s * p)", "x * (1.1f + s * p)"))
    assert compile_and_run(main, "gcc", "-std=c99").returncode > 0


@pytest.mark.slow
def test_int8_keeps_the_score_in_a_third_of_the_bytes():
    name = "p.onnx"
    result = distill.export_policy("pretrained:Reacher-v5", name, int8=True, episodes=10)
    assert result["score"] > 0.99 and result["weight_bytes"] < 4 * result["parameters"] / 3
    assert onnx.TensorProto.INT8 in {t.data_type for t in onnx.load(name).graph.initializer}


@pytest.mark.slow
def test_when_rounding_loses_the_score_training_wins_some_back(monkeypatch):
    monkeypatch.setattr(quantise, "LEVELS", 4)  # eight bits cost this policy nothing
    monkeypatch.setitem(quantising._TRAINING, "steps", 12_000)
    policy, settings = distill.load_policy("pretrained:Reacher-v5"), resolve(CheckSettings, {})
    with open_engine() as engine:
        trained, was_trained = quantising.to_int8(policy, problem_of(policy), engine, settings)
        monkeypatch.setattr(quantising, "_TOLERATED_LOSS", np.inf)
        calibrated, _ = quantising.to_int8(policy, problem_of(policy), engine, settings)
    exact, before, after = (distill.evaluate(p).return_mean for p in (policy, calibrated, trained))
    assert was_trained and exact - after < 0.8 * (exact - before)


@pytest.mark.slow
def test_a_cross_compiler_in_cc_is_passed_over(cli, monkeypatch):
    monkeypatch.setenv("CC", "gcc -c")  # like one, it makes a file that cannot be loaded here
    out = cli("export", "pretrained:Reacher-v5", "--out", "p.h", "--episodes", 2).out
    for words in ("4,994 parameters in 20,060 bytes, float32", "C (cc -O2)"):
        assert words in out


@pytest.mark.slow
def test_imported_teachers_export_with_or_without_an_environment(shared, cli):
    swimmer = distill.export_policy(shared / "teachers/zoo/ppo/Swimmer-v3_1", "s.onnx", episodes=2)
    assert swimmer["max_error"] < 1e-5 and swimmer["score"] == pytest.approx(1, abs=0.01)
    assert distill.evaluate("s.onnx", episodes=2).return_mean == pytest.approx(
        swimmer["return_mean"]
    )
    isaac = cli(
        "export", shared / "teachers/isaac-leatherback/model_200.pt", "--out", "i.onnx", "--json"
    )
    assert isaac.json["score"] is None and "NOT CHECKED: closed loop" in isaac.err


def test_without_a_compiler_it_is_refused_before_the_policy_is_read(cli, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(runners, "find_spec", lambda name: None)
    cli("export", "no such policy", "--out", "p.h").refused("no C compiler", "pip install ziglang")


@pytest.mark.slow
def test_zig_from_pip_serves_as_the_compiler(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    result = distill.export_policy(random_policy("gru"), "p.h")
    assert "C (zig -O2)" in result["timings"] and result["max_error"] < 1e-5


@pytest.mark.slow
def test_a_wrong_export_is_never_written(monkeypatch):
    monkeypatch.setitem(graph_emitters._ACTIVATIONS, "tanh", "Relu")
    with pytest.raises(distill.RunError, match="disagrees"):
        distill.export_policy("pretrained:Reacher-v5", "p.onnx")
    assert not list(Path().iterdir())


def test_names_stay_text_in_c():
    policy = random_policy("tanh")
    policy.observation_space = spaces.Dict({"*/ #error ??/\n": FLAT})
    policy.source = EnvSource("*/ int main; /*\\")
    Path("p.h").write_bytes(build(policy, Samples.synthetic(policy), "p")[0])
    main = '#include "p.h"\nint main(void) { return p_self_test(); }\n'
    assert compile_and_run(main, "gcc", "-std=c99").returncode == 0


def test_refusals(cli):
    save_policy(random_policy("tanh"), Path("nowhere"))
    Path("act.py").write_text("def act(o): return 0")
    cli("export", "nowhere", "--out", "p.txt").refused(".onnx or .h or .pt")
    cli("export", "nowhere", "--out", "p.onnx", "--int8").refused("--env")
    cli("export", "nowhere", "--out", "p.h", "--env", "Hopper-v5").refused("Box(5)", "Box(11)")
    cli("export", "act.py:act", "--env", "CartPole-v1", "--out", "p.h").refused("Distil it first")
