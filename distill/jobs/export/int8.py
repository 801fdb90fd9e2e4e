"""Quantising a policy without losing its score."""

import logging
from functools import partial

import numpy as np

from distill.arrays import Array, Floats
from distill.envs.source import EnvSource
from distill.evaluation.conditions import conditions_of, play_in, with_mixture
from distill.evaluation.evaluator import Evaluator
from distill.export.quantise import quantised
from distill.jobs.export.calibration import visited_inputs, with_headroom
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.labels import bounded, mean_limits
from distill.methods.imitation.offline_fit import mismatch
from distill.policies.network_policy import NetworkPolicy
from distill.seeds import SELECTION_SEED
from distill.settings.resolve import resolve
from distill.settings.schema import CheckSettings, Settings, StudentSettings
from distill.training.engine import Engine
from distill.training.loop import open_loop

log = logging.getLogger(__name__)

_TOLERATED_LOSS = 0.01  # of the float policy's lead over random actions
_CHECKED_STATES = 4096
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
    conditions, disturbed = conditions_of(settings.robust), with_mixture(source, settings.robust)
    with Evaluator(source, engine, settings, seed=SELECTION_SEED) as evaluator:

        def returns(candidate: NetworkPolicy) -> Array:
            played = play_in(evaluator, evaluator.player(candidate), conditions)
            return np.array([each.returns.mean() for each in played.values()])

        inputs = visited_inputs(evaluator, policy, disturbed.disturbances)
        calibration = with_headroom(inputs)
        calibrated = quantised(policy, calibration)
        exact, rounded = returns(policy), returns(calibrated)
        worst, loss = (exact - rounded).argmax(), (exact - rounded).max()
        if loss <= 0 or loss <= _TOLERATED_LOSS * abs(exact[0] - evaluator.random_returns().mean()):
            return calibrated, False
        if policy.is_correlated:  # students have no full covariance to train
            return calibrated, False
        message = "int8 lowers the return from %.5g to %.5g; starting quantisation-aware training."
        log.info(message, exact[worst], rounded[worst])
        trained = quantised(policy, calibration)
        _distil(trained, policy, inputs[:_CHECKED_STATES], disturbed, engine, settings)
        helped = (exact - returns(trained)).max() < loss
    return (trained, True) if helped else (calibrated, False)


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
