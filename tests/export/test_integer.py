import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import distill
from distill.export import operations as ops
from distill.export.building import quantising
from distill.export.building.header import header_of
from distill.export.building.samples import Samples
from distill.export.integer import arithmetic
from distill.export.integer.lowering import lower
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.integer.rounding import with_rounding
from distill.export.program import compile_policy
from distill.policies.actions import actions_for
from distill.policies.activations import ACTIVATIONS
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import IntegerSettings
from tests.export.helpers import integer_program
from tests.export.test_export import BOX, CASES, compile_and_run, random_policy
from tests.helpers import BRIEF, ROOT
from tests.jobs.ledge import Ledge

UNCOVERED = ["image", "stacked images", "image among others", "everything around a cell"]
COVERED = [case for case in CASES if case not in UNCOVERED]


def run(operation, x):
    program = IntegerProgram(random_policy("linear"), [operation], *[None] * 10)
    return IntegerInterpreter(program).act_int(np.array(x), np.zeros((len(x), 0)))[0]


def test_a_dense_layer_by_hand():
    """Weights 0.5 and −0.25, on inputs in units of 2^-10. The step is 17/32 · 2^-7 of that."""
    layer = ops.Dense(np.float32([[0.5, -0.25]]), np.float32([1]))
    dense = arithmetic.integer_dense(layer, np.full(2, 2.0**-10), 2.0**-10)
    assert (dense.weights.tolist(), dense.shift[0], dense.multiplier[0]) == ([[120, -60]], 7, 17)
    assert dense.bias[0] == round(1024.5 * 4096 / 17) + 64
    # (120 · 1000 − 60 · 2000 + 246,908) >> 7 is 1928, and 1928 · 17 >> 5 is 1024.
    assert run(dense, [[1000, 2000], [32767, -32768]]).tolist() == [[1024], [25504]]


@pytest.mark.parametrize("reach", [0.25, 8, 64])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_table_is_close_to_its_function(name, reach):
    unit, x = reach / 2**15, np.arange(-(2**15), 2**15, 7)
    table, after = arithmetic.lookup(name, unit)
    if name != "identity":
        exact = (
            ACTIVATIONS[name](torch.tensor(x * unit)).numpy().clip(-32768 * after, 32767 * after)
        )
        error = np.abs(run(table, x[:, None])[:, 0] * after - exact).max()
        assert error < max(4e-3 if name == "softsign" else 8e-4, 2.5 * after)


@pytest.mark.parametrize("case", COVERED)
def test_the_reference_follows_predict_through_an_episode(case):
    policy, agreements = random_policy(case), []
    reference = IntegerInterpreter(integer_program(policy))
    state, memory = policy.initial_state(50), None
    for batch in np.random.default_rng(1).normal(0, 2, (8, 50, 5)).astype(np.float32):
        actions, state = reference.act(policy.view(batch), state)
        expected, memory = policy.predict(batch, memory)
        assert all(
            map(
                policy.action_space.contains,
                np.reshape(actions, expected.shape).astype(expected.dtype),
            )
        )
        agreements.append(np.abs(actions - expected.reshape(50, -1)) <= 0.06)
        if memory is not None and policy.network.cell:
            assert np.abs(state * reference.program.state_units - memory).mean() < 0.02
    assert np.mean(agreements) > 0.96


def hostile_policy():
    """Wide, with weights so large that int8 steps alone would let the sums overflow."""
    policy = NetworkPolicy(
        spaces.Box(-9, 9, (700,)), actions_for(BOX), None, Architecture((3,), "elu")
    )
    weights = policy.network.flat_weights()
    weights[:] = 1e4 * torch.tensor(np.random.default_rng(0).choice([-1, 1], len(weights)))
    return policy


def as_c(values):
    return "{" + ", ".join(map(str, np.ravel(values).tolist() or [0])) + "}"


@pytest.mark.slow
def test_the_c_has_the_references_bits_and_no_undefined_behaviour():
    rng, checks = np.random.default_rng(0), ""
    includes = "#include <stdio.h>\n#include <string.h>\n"
    for n, policy in enumerate([*map(random_policy, COVERED), hostile_policy()]):
        program, name = integer_program(policy), f"p{n}"
        Path(f"{name}.h").write_text(header_of(program, Samples.synthetic(policy), name))
        whole = rng.choice([-32768, 32767, 0, -1], (12, policy.observed + policy.state_size))
        whole[8:] = rng.integers(-9000, 9000, whole[8:].shape)
        # The inputs that drive the first output's sum furthest, each way.
        signs = np.resize(policy.network.linears[0].weight[0].detach().numpy() > 0, policy.observed)
        whole[:2, : policy.observed] = np.where([signs, ~signs], 32767, -32768)
        observations, states = np.hsplit(whole, [policy.observed])
        floats = np.float32(
            [rng.normal(0, 3, policy.observed), np.resize([1e30, -1e29], policy.observed)]
        )
        actions, after = IntegerInterpreter(program).act_int(observations, states)
        wrapped = IntegerInterpreter(program).act(floats, after[-2:])[0]
        includes += f'#include "{name}.h"\n'
        checks += _checks(program, name, "act_int", "int16_t", observations, states, actions, after)
        checks += _checks(program, name, "act", "float", floats, after[-2:], wrapped, None)
        checks += f'if ({name}_self_test()) return puts("{name}");\n'
    source = f"{includes}int main(void) {{\n{checks}return 0; }}\n"
    sanitised = "-std=c99 -fsanitize=undefined,address -fno-sanitize-recover=all"
    done = compile_and_run(source, "gcc", *sanitised.split(), "-Wno-float-conversion")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    subprocess.run(["g++", "-xc++", "-fsyntax-only", "-Wall", "-Werror", "main.c"], check=True)


def _checks(program, name, function, kind, observations, states, actions, after):
    action_kind, size = kind if program.is_box else "int", program.policy.state_size
    call = f"{name}_{function}({'&s, ' * bool(size)}obs + {observations.shape[1]} * i"
    wanted = f"wanted + {actions.shape[1]} * i"
    same_state = size and after is not None
    compare_state = f'if (memcmp(&s, after + {size} * i, sizeof s)) return puts("{name} state");'
    return f"""{{
        static const {kind} obs[] = {as_c(observations)};
        static const {action_kind} wanted[] = {as_c(actions)};
        {f"static const int16_t before[] = {as_c(states)}; {name}_state s;" if size else ""}
        {f"static const int16_t after[] = {as_c(after)};" if same_state else ""}
        for (int i = 0; i < {len(observations)}; ++i) {{
            {action_kind} a[{actions.shape[1]}];
            {f"memcpy(&s, before + {size} * i, sizeof s);" if size else ""}
            {f"a[0] = {call})" if program.is_discrete else f"{call}, a)"};
            if (memcmp(a, {wanted}, sizeof a)) return puts("{name} {function}");
            {compare_state if same_state else ""}
        }}
    }}\n"""


@pytest.mark.parametrize("case", ["tanh", "gru", "deep lstm", "layers before a cell"])
def test_training_rounds_as_the_program_does(case):
    policy, samples = random_policy(case), np.random.default_rng(2).normal(size=(200, 5))
    program, observations = integer_program(policy), samples.astype(np.float32)
    rounded, state = with_rounding(program), policy.initial_state(200)
    shipped = IntegerInterpreter(program).act(policy.view(observations), state)[0]
    errors = [
        np.abs(each.act(observations, state).actions - shipped).mean() for each in (rounded, policy)
    ]
    assert errors[0] < errors[1] / 2
    rounded.network(torch.tensor(policy.features(observations, state)[0])).sum().backward()
    assert all(each.grad is not None for each in rounded.network.parameters())


def test_scales_leave_room_and_whole_numbers_keep_theirs():
    space = spaces.Dict(a=spaces.Box(-99, 99, (2,)), b=spaces.Discrete(2))
    policy = NetworkPolicy(
        space, actions_for(spaces.Box(-2, 2, (1,))), None, Architecture((), "tanh")
    )
    policy.network.normaliser.set(np.array([0, 50, 0.5, 0.5]), np.array([0.01, 1, 0.5, 0.5]))
    inputs = np.float32([[0.1, 50, 0, 1], [0, 51, 1, 0]])
    program = lower(compile_policy(policy), inputs, IntegerSettings())
    # Four times the largest seen is 0.4 and 204, and the box ends at 2.
    assert program.scales() == {
        "observation_scale": [2**-16, 2**-7, 1, 1],
        "observation_offset": [0, 0, 0, 0],
        "action_scale": [2**-13],
    }


@pytest.mark.slow
def test_the_example_swings_the_pendulum_up_with_its_own_scales(cli):
    example = ROOT / "examples/control_loop.c"
    words = example.read_text().partition("distill ")[2].partition("cc -O2")[0].split()
    result = cli(*(word for word in words if word not in "\\*"), "--episodes", 10, "--json").json
    assert result["observation_scale"] == pytest.approx([2**-14, 2**-14, 0.001])
    assert result["score"] == pytest.approx(1, abs=0.01) and result["max_error"] < 0.2
    assert "upright" in compile_and_run(example.read_text(), "gcc", "-I.").stdout
    header = Path(result["file"]).read_text()
    assert re.search(r"0\.001 +-2000 to 2000", header)
    expected = re.findall(r"-?\d+", re.findall(r"expected\[8\] \w+ = {(.*?)}", header, re.S)[0])
    assert sum(abs(int(each)) < 2000 for each in expected) >= 7  # a clipped action hides a fault


@pytest.mark.slow
def test_a_search_checks_its_scales_first_and_its_report_is_of_the_header(cli):
    search = ["shrink", "--env", "Pendulum-v1", "--integer", "--steps", 4096, "--hidden", 16]
    search += ["--keep", 0.7, "--set=eval.episodes=16", "--set=shrink.episodes=8", "--finetune", 0]
    cli(*search, "--set", "integer.action_scale=1e-5").refused("too fine")
    assert not Path("runs").exists()
    search += ["--set", "integer.observation_scale=1e-4,1e-4,2e-5", "--seconds", 5]
    assert "saturates at ±0.6553" in cli(*search, "--set=shrink.efforts=1", "--out", "s").err
    findings = distill.report("s", min_score=0.8, settings=BRIEF)
    assert findings["header"]["score"] < 0.8 < findings["score"] and not findings["passed"]
    exported = cli("export", "s", "--out", "p.h", "--episodes", 8, "--min-score", 0.8)
    assert exported.status == 1 and "integers alone" in exported.out and not Path("p.h").exists()


@pytest.mark.slow
def test_training_wins_back_what_rounding_costs(monkeypatch):
    """Beside a huge weight on an input that is always 0, the one that matters rounds to 0."""

    class Padded(Ledge):
        def start(self, ids, rng):
            self.x[ids] = rng.uniform(-0.9, 0.9, 1)

        def observe(self):
            return np.hstack([self.x, 0 * self.x])

    both = spaces.Box(-np.inf, np.inf, (2,)), actions_for(Ledge.action_space)
    policy = NetworkPolicy(*both, None, Architecture((2,), "tanh"))
    policy.network.flat_weights()[:9] = torch.tensor([0.3, 400, -0.3, 400, 0, 0, -0.5, 0.5, 0])
    monkeypatch.setitem(quantising._TRAINING, "steps", 6000)
    monkeypatch.setitem(quantising._TRAINING, "optim.lr", 0.02)
    options = {"integer": True, "episodes": 10, "min_score": -np.inf}
    trained = distill.export_policy(policy, "p.h", Padded, **options)
    monkeypatch.setattr(quantising, "_TOLERATED_LOSS", np.inf)
    rounded = distill.export_policy(policy, "p.h", Padded, **options)
    assert trained["trained_in_int8"] and not rounded["trained_in_int8"]
    assert rounded["action_rate"] == 0 and trained["score"] > rounded["score"] + 0.1


@pytest.mark.slow
def test_refusals(cli):
    export = ["export", "pretrained:Pendulum-v1", "--episodes", 1, "--out"]
    cli(*export, "p.onnx", "--integer").refused("C header")
    cli(*export, "p.h", "--int8").refused("is for ONNX", "--integer")
    cli(*export, "p.h", "--set", "integer.action_scale=1").refused("without --integer")
    cli(*export, "p.h", "--integer", "--set", "integer.observation_scale=1,2").refused(
        "has 2", "has 3"
    )
    cli(*export, "p.h", "--integer", "--set", "integer.observation_scale=0").refused("cannot be")
    cli(*export, "p.h", "--integer", "--set", "integer.action_scale=1e-6").refused("too fine")
    for what in ("action", "observation"):  # counts to a unit, which is the scale's reciprocal
        inverted = ["--integer", "--set", f"integer.{what}_scale=1000"]
        cli(*export, "p.h", *inverted).refused("always be 0", "give 0.001")
    for case in UNCOVERED:
        with pytest.raises(distill.InputError, match=r"convolutions|layer normalisation"):
            integer_program(random_policy(case))
