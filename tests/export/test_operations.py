"""Each operation's C and ONNX emitters, against values worked out by hand."""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces

from distill.errors import RunError
from distill.export import operations as ops
from distill.export.c_code import Vector
from distill.export.c_emitters import CTarget
from distill.export.c_header import SelfTestExamples, to_c
from distill.export.graph_emitters import GraphTarget
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import Program, compile_policy
from distill.export.quantise import Grid, quantise_operations
from distill.export.runners import CRunner, find_compiler
from distill.policies.actions import actions_for
from distill.policies.architecture import Architecture
from distill.policies.cells import Memory
from distill.policies.history import History
from distill.policies.images import Image
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy
from tests.export.test_export import random_policy


def f(*values):
    return np.float32(values)


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


def constant_gates(*biases):
    return [ops.Dense(np.zeros((len(biases), 1), np.float32), f(*biases))]


def run(target, operations, observation, state, action_space):
    """The action and the next state. The policy gives only the file's signature."""
    signature = (box(len(observation)), actions_for(action_space), None, Architecture((), "tanh"))
    policy = NetworkPolicy(*signature)
    policy.state_size = len(state)
    program = Program(policy, operations)
    if target == "onnx":
        runner = OnnxRunner(program)
    else:
        unused = SelfTestExamples(np.zeros((1, len(observation))), np.zeros(program.action_size), 0)
        runner = CRunner(find_compiler(), to_c(program, "p", unused), program, "p")
    actions, states = runner.act(f(observation), f(state))
    return actions[0], states[0]


AS_ACTION = ops.ScaleToBox(None, False, f(0), f(1), f(-1e9), f(1e9), False)
LN2, LN3 = np.log(2), np.log(3)  # tanh(ln 2) = 0.6, tanh(ln 3) = 0.8, sigmoid(ln 3) = 0.75
NORMALISE = ops.Normalise(f(1, 2), f(2, 10), f(5))
GRU = ops.RecurrentCell(
    Memory("gru", 1), constant_gates(0, LN3, 0), constant_gates(0, 0, 2 * LN2), 0
)
LSTM = ops.RecurrentCell(
    Memory("lstm", 1, skip=False), constant_gates(0, 0, LN2, LN3), constant_gates(0, 0, 0, 0), 0
)
CONVOLVE = ops.Convolve(
    Image(1, (1, 2, 2), False, (2,)),
    6,
    [ops.Dense(f([[[1, 0], [0, 10]]], [[[-1, 0], [0, 0]]]), f(0.5, 0))],
)
# Operations, then the input and state, then the output and next state.
VECTORS = {
    "invalid": ([ops.ReplaceInvalid(f(7, 8, 9))], [np.nan, 1, -1e30], [], [7, 1, 9], []),
    "beta mean": ([ops.BetaMean(2)], [30, -50, -50, 48], [], [30 / 32, -48 / 50], []),
    "normalise": ([NORMALISE], [2, 1], [], [2, -5], []),
    "invalid after normalise": ([NORMALISE, ops.ReplaceInvalid()], [2, 1], [], [2, -5], []),
    "dense": ([ops.Dense(f([1, 2], [3, 4]), f(0.5, 0))], [1, -1], [], [-0.5, -1], []),
    "int8": ([ops.Int8Dense(np.int8([[127, 2]]), f(0.5), f(1))], [2.5, -1.5], [], [190.5], []),
    "relu": ([ops.Activate("relu")], [-2, 3], [], [0, 3], []),
    "silu": ([ops.Activate("silu")], [LN3], [], [0.75 * LN3], []),
    "first frame": (
        [ops.StackFrames(Inputs(frames=2), f(9))],
        *([5], [0, 4], [9, 5], [1, 5]),
    ),
    "later frame": (
        [ops.StackFrames(Inputs(1, 4, 2), f(9, 9, 9))],
        *([5], [1, 4, 0, 1], [4, 0, 1, 5, 0, 0.75], [2, 5, 0, 0.75]),
    ),
    "convolve": ([CONVOLVE], [7, 1, 2, 3, 4, 8], [], [41.5, 0, 7, 8], []),
    "gru": ([GRU], [3], [1], [3, 0.9], [0.9]),
    "lstm": ([LSTM], [3], [0, 2 * LN3 - 0.6], [0.6], [0.6, LN3]),
}
# An operation, its action space, its input, and the action.
ACTIONS = {
    "squashed": (
        ops.ScaleToBox(LN3, True, f(1, 1), f(10, 10), f(-9, -4), f(99, 9), False),
        *(box(2), [50, -LN2], [9, -4]),
    ),
    "integers": (ops.ScaleToBox(None, False, f(0), f(2), f(-9), f(9), True), box(1), [1.3], [3]),
    "discrete": (ops.Argmax([3], [-1], True), spaces.Discrete(3, start=-1), [0, 2, 2], [0]),
    "groups": (
        ops.Argmax([2, 3], [0, 5], False),
        *(spaces.MultiDiscrete([2, 3], start=[0, 5]), [9, 1, 0, 1, 2], [0, 7]),
    ),
    "bits": (ops.Threshold(), spaces.MultiBinary(3), [-1, 0, 1], [0, 0, 1]),
}
each_target = pytest.mark.parametrize("target", ["c", "onnx"])


@pytest.mark.parametrize(
    ("case", "target"),
    [pair for pair in product(VECTORS, ["c", "onnx"]) if pair != ("int8", "c")],
)
def test_an_operation_on_vectors(case, target):
    operations, x, state, expected, expected_state = VECTORS[case]
    output, state = run(target, [*operations, AS_ACTION], x, state, box(len(expected)))
    np.testing.assert_allclose(output, expected, atol=1e-5)
    np.testing.assert_allclose(state, expected_state, atol=1e-5)


@each_target
@pytest.mark.parametrize("case", ACTIONS)
def test_an_operation_that_gives_the_action(case, target):
    operation, space, x, expected = ACTIONS[case]
    np.testing.assert_allclose(run(target, [operation], x, [], space)[0], expected, atol=1e-5)


@each_target
def test_a_history_takes_in_the_change_and_the_one_hot_action(target):
    operations = [
        ops.AppendHistory(History(steps=2, observed=1, acted=2)),
        ops.Dense(np.eye(7, dtype=np.float32)[1:3], f(0, 0)),  # the logits are the two changes
        ops.Argmax([2], [4], True),
        ops.RememberAction(3, [(0, 4), (0, 5)], is_float=False),
    ]
    action, state = run(target, operations, [5], [1, 3, 6, 1, 0, 0, 1], spaces.Discrete(2, start=4))
    assert (action.tolist(), state.tolist()) == ([5], [1, 5, 2, 0, 1, 1, 0])


def test_quantising_merges_the_normaliser_with_the_first_grid():
    grid = Grid(torch.tensor([[0.0, -1], [0, -1], [2, 1], [2, 1]]))  # centres 1 and 0, gains 127
    dense = ops.Dense(f([1, -0.25]), f(3))
    first, normalise, layer = quantise_operations([ops.ReplaceInvalid(), NORMALISE, dense], [grid])
    assert first == ops.ReplaceInvalid()
    assert (normalise.centre.tolist(), normalise.gain.tolist()) == ([1.5, 2], [254, 1270])
    assert (layer.weights.tolist(), layer.bias.tolist()) == ([[127, -32]], [4])
    assert layer.weights.dtype == np.int8 and layer.step == pytest.approx([127**-2])


def test_a_recurrent_policy_with_a_history_lowers_to_these_operations():
    assert [type(op) for op in compile_policy(random_policy("gru")).operations] == [
        *(ops.ReplaceInvalid, ops.AppendHistory, ops.Normalise, ops.RecurrentCell),
        *(ops.Dense, ops.Activate, ops.Dense),
        *(ops.ReplaceInvalid, ops.ScaleToBox, ops.RememberAction),
    ]


@pytest.mark.parametrize(("target", "x"), [(CTarget, Vector("obs[i]", 1)), (GraphTarget, "obs")])
def test_an_operation_without_an_emitter_is_named(target, x):
    class MaxPool(ops.Operation):
        pass

    with pytest.raises(RunError, match=f"{target.__name__} cannot emit MaxPool.*max_pool"):
        target().emit([MaxPool()], x)
