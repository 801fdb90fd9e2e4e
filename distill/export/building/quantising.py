"""Quantising a policy without losing its score."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.evaluation.conditions import conditions_of, play_in, with_mixtures
from distill.evaluation.evaluator import Evaluator, evaluators
from distill.evaluation.idle import idle_returns
from distill.export.building.calibration import visited_inputs, with_headroom
from distill.export.integer.lowering import lower
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import Reference
from distill.export.integer.rounding import with_rounding
from distill.export.integer.scales import check_given_scales, newest_frame
from distill.export.program import compile_policy
from distill.export.proving.closed_loop import file_player
from distill.export.quantise import quantised
from distill.export.runners import Runner
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import mismatch
from distill.methods.imitation.several_teachers import distillation
from distill.policies.cases import Sources
from distill.policies.network_policy import NetworkPolicy
from distill.seeds import SELECTION_SEED
from distill.settings.resolve import resolve
from distill.settings.schema import (
    CheckSettings,
    ExportSettings,
    Settings,
    ShrinkSettings,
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
    policy: NetworkPolicy, sources: Sources, engine: Engine, settings: CheckSettings
) -> tuple[NetworkPolicy, bool]:
    """The int8 policy, and whether it had to be trained. The final check's seeds are not used."""
    with evaluators(sources, engine, settings, seed=SELECTION_SEED) as by_case:
        inputs = visited_inputs(by_case, policy, settings.robust)
        rounded = partial(quantised, policy, with_headroom(inputs))
        trained = _trained_if_it_helps(policy, rounded, lambda _: None, inputs, by_case, settings)
    return trained or rounded(), trained is not None


def to_integer(
    policy: NetworkPolicy, sources: Sources, engine: Engine, settings: ExportSettings
) -> tuple[IntegerProgram, bool]:
    """The integer program, and whether its weights had to be trained."""
    inputs = integer_calibration(policy, sources, engine, settings)
    actions = policy.actions(policy.choose(policy.network.infer(inputs), None))
    check_given_scales(policy, inputs[:, newest_frame(policy)], actions, settings.integer)
    program = lower(compile_policy(policy), inputs, settings.integer)
    same_actions = replace(settings.integer, action_scale=tuple(program.action_scale.tolist()))

    def lowered(rounded: NetworkPolicy) -> IntegerProgram:
        return lower(compile_policy(rounded), inputs, same_actions)

    def runner(rounded: NetworkPolicy) -> Runner:
        return Reference(lowered(rounded))

    with evaluators(sources, engine, settings, seed=SELECTION_SEED) as by_case:
        rounded = partial(with_rounding, program)
        trained = _trained_if_it_helps(policy, rounded, runner, inputs, by_case, settings)
    return lowered(trained) if trained else program, trained is not None


def integer_calibration(
    policy: NetworkPolicy,
    sources: Sources,
    engine: Engine,
    settings: ExportSettings | ShrinkSettings,
) -> Floats:
    """The same for any number of episodes, so that a search and an export get the same header."""
    with evaluators(sources, engine, settings, _CALIBRATION_COPIES, SELECTION_SEED) as by_case:
        return visited_inputs(by_case, policy, settings.robust)


def _trained_if_it_helps(
    policy: NetworkPolicy,
    rounded: Callable[[], NetworkPolicy],
    runner: Callable[[NetworkPolicy], Runner | None],
    inputs: Floats,
    by_case: Mapping[str, Evaluator],
    settings: CheckSettings,
) -> NetworkPolicy | None:
    """A policy trained with rounding in the loop, if rounding costs score and that wins some back.

    `rounded` makes a trainable copy that rounds, and `runner` gives what such a copy would ship
    as, where the copy does not compute that itself.
    """

    def returns(acting: NetworkPolicy, file: Runner | None) -> Array:
        """[case, condition]."""
        means = []
        for name, evaluator in by_case.items():
            told = acting.told(name)
            player = file_player(file, told) if file else evaluator.player(told)
            played = play_in(evaluator, player, conditions_of(settings.robust))
            means.append([each.returns.mean() for each in played.values()])
        return np.array(means)

    student = rounded()
    exact, before = returns(policy, None), returns(student, runner(student))
    if (exact <= before).all() or policy.is_correlated:  # students have no full covariance to train
        return None
    floors = [[_floor(each)] for each in by_case.values()]
    leads = np.maximum(np.abs(exact[:, :1] - floors), 1e-12)
    if (losses := (exact - before) / leads).max() <= _TOLERATED_LOSS:
        return None
    message = "Rounding lowers the return from %.5g to %.5g; starting quantisation-aware training."
    log.info(message, exact.flat[losses.argmax()], before.flat[losses.argmax()])
    sources = with_mixtures({name: each.source for name, each in by_case.items()}, settings.robust)
    engine = next(iter(by_case.values())).engine
    _distil(student, policy, inputs[:_CHECKED_STATES], sources, engine, settings)
    after = returns(student, runner(student))
    return student if ((exact - after) / leads).max() < losses.max() else None


def _floor(evaluator: Evaluator) -> float:
    means = {"random": evaluator.random_returns().mean(), "idle": idle_returns(evaluator).mean()}
    return float(means.get(evaluator.floor, max(means.values())))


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
        distillation, policy=student, teachers={name: teacher.told(name) for name in sources}
    )
    with open_loop(build, settings, sources, engine, rng) as loop:
        weights = student.network.flat_weights()
        fits = (
            (mismatch(student.actions, student.network.infer(inputs), labels), weights.clone())
            for _ in loop
        )
        weights.copy_(min(fits, key=lambda fit: fit[0])[1])
