"""The check before training: signs that a teacher is set up wrongly, with their likely causes."""

import logging

import numpy as np

from distill.arrays import Array, Floats
from distill.importers.function import FunctionPolicy
from distill.maths.score import is_ahead
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Forward, Policy

log = logging.getLogger(__name__)

_FAR_SIGMAS, _FAR_SHARE = 6.0, 0.25  # an input is suspect if it is this far out this often
_WATCHED_STEPS = 200


class TeacherCheck:
    """Stands in for the teacher's `forward` while it plays, and keeps a sample of what it met."""

    def __init__(self, teacher: Policy, forward: Forward) -> None:
        self.teacher, self.forward = teacher, forward
        self.seen: list[tuple[Floats, Floats]] = []

    def __call__(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        if len(self.seen) < _WATCHED_STEPS:
            self.seen.append((observations[:8].copy(), state[:8].copy()))
        return self.forward(observations, state, rng)

    def warn(self, env: str, returns: Array, random_returns: Array) -> None:
        _check_inputs(self.teacher, *map(np.concatenate, zip(*self.seen, strict=True)))
        if not is_ahead(returns, random_returns):
            log.warning(
                "the teacher does no better than random actions (%.5g against %.5g). Likely: %s.",
                returns.mean(),
                random_returns.mean(),
                _likely_cause(self.teacher, env),
            )


def _check_inputs(teacher: Policy, observations: Floats, state: Floats) -> None:
    if isinstance(teacher, FunctionPolicy):
        rows = observations[-8:], state[-8:]
        if not np.allclose(teacher.forward(*rows)[0], teacher.forward(*rows)[0], atol=1e-3):
            log.warning(
                "%s gives different actions for the same observation. If it keeps a memory, "
                "such as an integral, its labels are wrong: calls come from many episodes in turn.",
                teacher.name,
            )
    if isinstance(teacher, NetworkPolicy) and (normaliser := teacher.network.normaliser).is_set:
        inputs = teacher.features(observations, state)[0][:, : teacher.network.inputs]
        sigmas = np.abs(inputs - normaliser.mean.cpu().numpy()) * normaliser.scale.cpu().numpy()
        if len(far := np.flatnonzero((sigmas > _FAR_SIGMAS).mean(0) > _FAR_SHARE)):
            log.warning(
                "the teacher's inputs %s lie far outside its stored statistics (up to %.3g σ). "
                "Likely: the statistics of another run (--normalizer), or another version of the "
                "environment, or other arguments or wrappers than in its training.",
                ", ".join(map(str, far[:8])) + ", …" * (len(far) > 8),
                sigmas[:, far].max(),
            )


def _likely_cause(teacher: Policy, env: str) -> str:
    if teacher.env not in (None, env):
        return f"it was trained on {teacher.env}, not on {env}"
    if isinstance(teacher, FunctionPolicy):
        return "a wrong sign, unit or order of observations in the function"
    if teacher.format == "distill":
        return "it was not trained for long enough"
    if not isinstance(teacher, NetworkPolicy) or not teacher.network.normaliser.is_set:
        return (
            "it was trained on normalised observations, and has lost its statistics (--normalizer)"
        )
    return "the wrong statistics or activation, or a missing wrapper; see `distill inspect`"
