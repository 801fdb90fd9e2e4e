"""Quantising a policy without losing its score."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from distill.arrays import Array, Floats
from distill.envs.source import EnvSource
from distill.evaluation.conditions import conditions_of, play_in, with_mixture
from distill.evaluation.episodes import Player
from distill.evaluation.evaluator import Evaluator
from distill.export.integer.lowering import lower
from distill.export.integer.program import IntegerProgram
from distill.export.integer.reference import Reference
from distill.export.integer.rounding import with_rounding
from distill.export.integer.scales import warn_of_saturation
from distill.export.program import compile_policy
from distill.export.quantise import quantised
from distill.jobs.export.calibration import visited_inputs, with_headroom
from distill.jobs.export.closed_loop import file_player
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import mismatch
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

_TOLERATED_LOSS = 0.01  # of the float policy's lead over random actions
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
    policy: NetworkPolicy, source: EnvSource, engine: Engine, settings: CheckSettings
) -> tuple[NetworkPolicy, bool]:
    """The int8 policy, and whether it had to be trained. The final check's seeds are not used."""
    mixture = with_mixture(source, settings.robust).disturbances
    with Evaluator(source, engine, settings, seed=SELECTION_SEED) as evaluator:
        inputs = visited_inputs(evaluator, policy, mixture)
        rounded = partial(quantised, policy, with_headroom(inputs))
        trained = _trained_if_it_helps(
            policy, rounded, evaluator.player, inputs, evaluator, settings
        )
    return trained or rounded(), trained is not None


def to_integer(
    policy: NetworkPolicy, source: EnvSource, engine: Engine, settings: ExportSettings
) -> tuple[IntegerProgram, bool]:
    """The integer program, and whether its weights had to be trained."""
    inputs = integer_calibration(policy, source, engine, settings)
    program = lower(compile_policy(policy), inputs, settings.integer)
    warn_of_saturation(policy, inputs, program.observation_scale)
    scales = {
        name: tuple(getattr(program, name).tolist())
        for name in ("observation_scale", "action_scale")
    }

    def lowered(rounded: NetworkPolicy) -> IntegerProgram:
        return lower(compile_policy(rounded), inputs, replace(settings.integer, **scales))

    def player(rounded: NetworkPolicy) -> Player:
        return file_player(Reference(lowered(rounded)), policy)

    with Evaluator(source, engine, settings, seed=SELECTION_SEED) as evaluator:
        rounded = partial(with_rounding, program)
        trained = _trained_if_it_helps(policy, rounded, player, inputs, evaluator, settings)
    return lowered(trained) if trained else program, trained is not None


def integer_calibration(
    policy: NetworkPolicy,
    source: EnvSource,
    engine: Engine,
    settings: ExportSettings | ShrinkSettings,
) -> Floats:
    """The same for any number of episodes, so that a search and an export get the same header."""
    with Evaluator(source, engine, settings, _CALIBRATION_COPIES, SELECTION_SEED) as evaluator:
        return visited_inputs(evaluator, policy, with_mixture(source, settings.robust).disturbances)


def _trained_if_it_helps(
    policy: NetworkPolicy,
    rounded: Callable[[], NetworkPolicy],
    player: Callable[[NetworkPolicy], Player],
    inputs: Floats,
    evaluator: Evaluator,
    settings: CheckSettings,
) -> NetworkPolicy | None:
    """A policy trained with rounding in the loop, if rounding costs score and that wins some back.

    `rounded` makes a trainable copy that rounds, and `player` plays such a copy as it would ship.
    """

    def returns(acting: Player) -> Array:
        played = play_in(evaluator, acting, conditions_of(settings.robust))
        return np.array([each.returns.mean() for each in played.values()])

    exact, before = returns(evaluator.player(policy)), returns(player(student := rounded()))
    worst, loss = (exact - before).argmax(), (exact - before).max()
    if loss <= 0 or loss <= _TOLERATED_LOSS * abs(exact[0] - evaluator.random_returns().mean()):
        return None
    if policy.is_correlated:  # students have no full covariance to train
        return None
    message = "Rounding lowers the return from %.5g to %.5g; starting quantisation-aware training."
    log.info(message, exact[worst], before[worst])
    source = with_mixture(evaluator.source, settings.robust)
    _distil(student, policy, inputs[:_CHECKED_STATES], source, evaluator.engine, settings)
    return student if (exact - returns(player(student))).max() < loss else None


def _distil(
    student: NetworkPolicy,
    teacher: NetworkPolicy,
    inputs: Floats,
    source: EnvSource,
    engine: Engine,
    given: Settings,
) -> None:
    """Quantisation-aware training. Rounded weights oscillate, so it keeps the best on `inputs`."""
    memory, rng = student.architecture.memory, np.random.default_rng(0)
    chosen = _TRAINING | {"policy.memory": memory.cell if memory else "none"}
    labels = bounded(teacher.network.infer(inputs), mean_limits(teacher.actions, clip_mean=True))
    settings = resolve(StudentSettings, chosen | {"rollout.backend": given.rollout.backend})
    build = partial(Distillation, policy=student, teacher=teacher)
    with open_loop(build, settings, source, engine, rng) as loop:
        weights = student.network.flat_weights()
        fits = (
            (mismatch(student.actions, student.network.infer(inputs), labels), weights.clone())
            for _ in loop
        )
        weights.copy_(min(fits, key=lambda fit: fit[0])[1])
