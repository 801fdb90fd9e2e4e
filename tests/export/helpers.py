import numpy as np

from distill.export.building.header import build_header
from distill.export.integer.lowering import lower
from distill.export.onnx.runner import OnnxRunner
from distill.export.program import compile_policy
from distill.settings.schema import IntegerSettings


def build(policy, samples, name):
    """A header with this prefix, or else ONNX."""
    if name is None:
        runner = OnnxRunner(compile_policy(policy))
        return runner.model, runner
    built = build_header(compile_policy(policy), samples, name)
    return built.content, built.host


def integer_program(policy):
    """Calibrated on random observations, with the states that they lead to."""
    shape, state, inputs = policy.observation_space.shape, policy.initial_state(100), []
    for batch in np.random.default_rng(0).normal(0, 2, (8, 100, *shape)).astype(np.float32):
        inputs.append(policy.features(batch, state)[0])
        state = policy.act(batch, state).state
    return lower(compile_policy(policy), np.vstack(inputs), IntegerSettings())
