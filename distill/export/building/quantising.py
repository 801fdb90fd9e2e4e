"""Quantising a policy without losing its score."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from distill.arrays import Floats
from distill.envs.source import Sources
from distill.evaluation.case import Case
from distill.evaluation.comparison import Comparison, Scorecard
from distill.evaluation.evaluator import evaluators
from distill.evaluation.scorer import PlayerInCase, acting_as
from distill.export.building.calibration import visited_inputs, with_headroom
from distill.export.building.players import acting_as_file
from distill.export.integer.lowering import lower
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import IntegerInterpreter
from distill.export.integer.rounding import with_rounding
from distill.export.integer.scales import check_given_scales, newest_frame
from distill.export.program import compile_policy
from distill.export.quantise import quantised
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import mismatch
from distill.methods.imitation.several_teachers import distillation
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.seeds import SELECTION_SEED
from distill.settings.resolve import resolve
from distill.settings.schema import (
    ExportSettings,
    Settings,
    StudentSettings,
)
from distill.training.engine import Engine
from distill.training.loop import open_loop

log = logging.getLogger(__name__)

_TOLERATED_LOSS = 0.01  # of the float policy's lead over the floor
_CHECKED_STATES, _CALIBRATION_COPIES = 4096, 16
_TRAINING = {
    "steps": 40_000,
    "policy.normalize": False,
    "student.kl": "st",
    "robust.anticipation": 0.0,  # it is to copy the policy as that is
    "optim.lr": 3e-4,
    "optim.epochs": 25,
    "rollout.steps": 32,
}


def to_int8(
    policy: NetworkPolicy, problem: Problem, engine: Engine, settings: Settings
) -> tuple[NetworkPolicy, bool]:
    """The int8 policy, and whether it had to be trained. The final check's seeds are not used."""
    with evaluators(problem.sources, engine, settings, seed=SELECTION_SEED) as by_case:
        inputs = visited_inputs(by_case, policy, problem.robust)
    rounded = partial(quantised, policy, with_headroom(inputs))
    trained = _trained_if_it_helps(policy, rounded, acting_as, inputs, problem, engine, settings)
    return trained or rounded(), trained is not None


def to_integer(
    policy: NetworkPolicy, problem: Problem, engine: Engine, settings: ExportSettings
) -> tuple[IntegerProgram, bool]:
    """The integer program, and whether its weights had to be trained."""
    inputs = integer_calibration(policy, problem, engine, settings)
    actions = policy.actions(policy.choose(policy.network.infer(inputs), None))
    check_given_scales(policy, inputs[:, newest_frame(policy)], actions, settings.integer)
    program = lower(compile_policy(policy), inputs, settings.integer)
    same_actions = replace(settings.integer, action_scale=tuple(program.action_scale.tolist()))

    def lowered(rounded: NetworkPolicy) -> IntegerProgram:
        return lower(compile_policy(rounded), inputs, same_actions)

    def as_shipped(rounded: NetworkPolicy) -> PlayerInCase:
        return acting_as_file(IntegerInterpreter(lowered(rounded)), rounded)

    rounded = partial(with_rounding, program)
    trained = _trained_if_it_helps(policy, rounded, as_shipped, inputs, problem, engine, settings)
    return lowered(trained) if trained else program, trained is not None


def integer_calibration(
    policy: NetworkPolicy, problem: Problem, engine: Engine, settings: Settings
) -> Floats:
    """The same for any number of episodes, so that a search and an export get the same header."""
    sources = problem.sources
    with evaluators(sources, engine, settings, _CALIBRATION_COPIES, SELECTION_SEED) as by_case:
        return visited_inputs(by_case, policy, problem.robust)


def _trained_if_it_helps(
    policy: NetworkPolicy,
    rounded: Callable[[], NetworkPolicy],
    as_shipped: Callable[[NetworkPolicy], PlayerInCase],
    inputs: Floats,
    problem: Problem,
    engine: Engine,
    settings: Settings,
) -> NetworkPolicy | None:
    """A policy trained with rounding in the loop, if rounding costs score and that wins some back.

    `rounded` makes a trainable copy that rounds, and `as_shipped` plays such a copy.
    """
    if policy.is_correlated:  # students have no full covariance to train
        return None
    # The policy in floats is the teacher here.
    cases = [Case(case.source, policy.in_case(case.name), case.name) for case in problem.cases]
    own = dataclasses.replace(problem, cases=cases)
    scorer, student = own.scorer(engine, settings, seed=SELECTION_SEED), rounded()
    loss, worst = _largest_loss(scorer.score(as_shipped(student)))
    if loss <= _TOLERATED_LOSS:
        return None
    message = "Rounding lowers the return from %.5g to %.5g; starting quantisation-aware training."
    log.info(message, worst.teacher.return_mean, worst.student.return_mean)
    _distil(student, policy, inputs[:_CHECKED_STATES], problem.disturbed_sources, engine, settings)
    return student if _largest_loss(scorer.score(as_shipped(student)))[0] < loss else None


def _largest_loss(scorecard: Scorecard) -> tuple[float, Comparison]:
    """Of the mean return, in any case and condition, as a share of the calm lead over the floor."""
    losses = []
    for compared in scorecard.cases:
        lead = max(abs(compared.calm.baseline.lead), 1e-12)
        for each in compared.by_condition.values():
            losses.append(((each.teacher.return_mean - each.student.return_mean) / lead, each))
    return max(losses, key=lambda pair: pair[0])


def _distil(
    student: NetworkPolicy,
    teacher: NetworkPolicy,
    inputs: Floats,
    sources: Sources,
    engine: Engine,
    given: Settings,
) -> None:
    """Quantisation-aware training. Rounded weights oscillate, so it keeps the best on `inputs`."""
    memory, rng = student.architecture.memory, np.random.default_rng(0)
    chosen = _TRAINING | {"policy.memory": memory.cell if memory else "none"}
    labels = bounded(teacher.network.infer(inputs), mean_limits(teacher.actions, clip_mean=True))
    settings = resolve(StudentSettings, chosen | {"rollout.backend": given.rollout.backend})
    build = partial(
        distillation, policy=student, teachers={name: teacher.in_case(name) for name in sources}
    )
    with open_loop(build, settings, sources, engine, rng) as loop:
        weights = student.network.flat_weights()
        fits = (
            (mismatch(student.actions, student.network.infer(inputs), labels), weights.clone())
            for _ in loop
        )
        weights.copy_(min(fits, key=lambda fit: fit[0])[1])
