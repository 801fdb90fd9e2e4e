"""Measuring an exported file: its errors, its times, and its cost on a target."""

from collections.abc import Mapping
from dataclasses import dataclass

from distill.arrays import Array, Floats
from distill.envs.spaces import unflatten
from distill.export.building.agreement import errors, require_agreement
from distill.export.building.build import Built, check_on_target
from distill.export.building.samples import Samples
from distill.export.runners import microseconds_per_call
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.shapes import TargetCost
from distill.settings.schema import TargetSettings

# A tie between discrete actions, or an int8 rounding, can fall either way now and then.
_ALLOWED_IN_FLOATS, _ALLOWED_IN_INT8 = 0.002, 0.05  # shares of the samples


@dataclass(frozen=True)
class Measurements:
    errors: Array  # [sample, element], against the policy before any quantising
    microseconds: float  # of one action, on this machine
    timings: Mapping[str, float]  # that, and the policies' own in Python, by what was timed
    cost: TargetCost | None


def measure(
    built: Built, original: NetworkPolicy, teacher: Policy, samples: Samples, target: TargetSettings
) -> Measurements:
    """Raises unless the file acts as it should. `teacher` is the policy itself if it has none."""
    assert built.host is not None and built.runner is not None
    exported, arguments = built.program.policy, built.arguments(samples)
    microseconds, first = built.host.microseconds(*arguments), samples.observations[0]
    timings = {built.host.name: microseconds}
    timings["the policy's predict"] = predict_microseconds(original, first)
    if teacher is not original:
        timings["the teacher's predict"] = predict_microseconds(teacher, first)
    actions, states = built.runner.act(exported.view(samples.observations), arguments[1])
    if built.host is built.runner:  # an integer file was compared with its reference, exactly
        allowed = _ALLOWED_IN_FLOATS if exported is original else _ALLOWED_IN_INT8
        require_agreement(built.runner.name, actions, states, exported, samples, allowed)
    cost = None if target.name == "none" else check_on_target(built, samples, target)
    return Measurements(errors(actions, original, samples), microseconds, timings, cost)


def predict_microseconds(policy: Policy, observation: Floats) -> float:
    if policy.cases:
        policy, observation = policy.in_case(policy.cases[0]), observation[: -len(policy.cases)]
    raw = unflatten(policy.observation_space, observation)
    return microseconds_per_call(lambda: policy.predict(raw))
