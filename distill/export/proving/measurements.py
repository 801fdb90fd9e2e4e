"""Measuring an exported file: its errors, its times, and its cost on a target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from distill.arrays import Array, Floats
from distill.envs.spaces import unflatten
from distill.export.building.agreement import allowed_share, errors, require_agreement
from distill.export.building.built import Built
from distill.export.building.header import check_controller_on_target, check_on_target
from distill.export.building.samples import Samples
from distill.export.timing import microseconds_per_call
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.runs.shapes import TargetCost
from distill.settings.schema import TargetSettings


@dataclass(frozen=True)
class Measurements:
    errors: Array  # [sample, element], against the policy before any quantising
    microseconds: float  # of one action, on this machine
    timings: Mapping[str, float]  # that, and the policies' own in Python, by what was timed
    cost: TargetCost | None = None
    controller_cost: TargetCost | None = None  # with its network


def measure(
    built: Built, original: NetworkPolicy, teacher: Policy, samples: Samples, target: TargetSettings
) -> Measurements:
    """Raises unless the file acts as it should. `teacher` is the policy itself if it has none."""
    assert built.host is not None and built.runner is not None
    exported, arguments = built.program.policy, built.arguments(samples)
    microseconds, first = built.host.microseconds(*arguments), samples.observations[0]
    timings, whole = {built.host.name: microseconds}, built.controller
    if whole:
        timings[whole.runner.name] = whole.runner.microseconds(whole.steps.readings[-1])
    timings["the policy's predict"] = predict_microseconds(original, first)
    if teacher is not original:
        timings["the teacher's predict"] = predict_microseconds(teacher, first)
    actions, states = built.runner.act(exported.view(samples.observations), arguments[1])
    if built.host is built.runner:  # an integer file was compared with its reference, exactly
        allowed = allowed_share(built.program)
        require_agreement(built.runner.name, actions, states, exported, samples, allowed)
    measured = Measurements(errors(actions, original, samples), microseconds, timings)
    if target.name == "none":
        return measured
    cost = check_on_target(built, samples, target)
    return replace(measured, cost=cost, controller_cost=check_controller_on_target(built, target))


def predict_microseconds(policy: Policy, observation: Floats) -> float:
    if policy.cases:
        policy, observation = policy.in_case(policy.cases[0]), observation[: -len(policy.cases)]
    raw = unflatten(policy.observation_space, observation)
    raw, masks = raw if policy.observes_masks else (raw, None)
    return microseconds_per_call(lambda: policy.predict(raw, action_masks=masks))
