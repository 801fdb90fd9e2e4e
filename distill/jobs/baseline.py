"""Playing a teacher before it teaches: the two ends of the score, and signs of a wrong set-up."""

import logging
from dataclasses import dataclass

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.importers.function import FunctionPolicy
from distill.jobs.arena import Arena
from distill.maths.score import is_ahead, score
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.training.episodes import policy_player

log = logging.getLogger(__name__)

_FAR_SIGMAS, _FAR_SHARE = 6.0, 0.25  # an input is suspect if it is this far out this often
_WATCHED_STEPS = 200


@dataclass(frozen=True)
class Baseline:
    teacher: Array  # returns, episode by episode
    random: Array

    @classmethod
    def measure(cls, arena: Arena, teacher: Policy) -> "Baseline":
        forward, seen = arena.engine.forward(teacher), list[tuple[Floats, Floats]]()

        def watched(
            observations: Floats, state: Floats, rng: np.random.Generator | None = None
        ) -> tuple[Floats, Floats]:
            if len(seen) < _WATCHED_STEPS:
                seen.append((observations[:8].copy(), state[:8].copy()))
            return forward(observations, state, rng)

        baseline = cls(
            arena.play(policy_player(teacher, watched)).returns,
            arena.random_returns(),
        )
        means = baseline.teacher.mean(), baseline.random.mean()
        log.info("The teacher's return is %.5g; random actions get %.5g.", *means)
        _check_inputs(teacher, *map(np.concatenate, zip(*seen, strict=True)))
        if not is_ahead(baseline.teacher, baseline.random):
            log.warning(
                "the teacher does no better than random actions (%.5g against %.5g). Likely: %s.",
                *means,
                _likely_cause(teacher, arena.envs.name),
            )
        return baseline

    def means(self) -> Tree:
        return {
            "teacher_return_mean": float(self.teacher.mean()),
            "teacher_return_std": float(self.teacher.std()),
            "random_return_mean": float(self.random.mean()),
            "random_return_std": float(self.random.std()),
        }

    def describe(self) -> Tree:
        returns = {"teacher_returns": self.teacher.tolist(), "random_returns": self.random.tolist()}
        return self.means() | returns

    def judge(self, returns: Array) -> Tree:
        """The score of a student with these returns on the same seeds."""
        if (result := score(returns, self.teacher, self.random)) is None:
            why = "the teacher is no better than random actions, so there is no scale to score on"
            return self.means() | {"score": None, "score_interval": None, "score_note": why}
        return self.means() | {"score": result.value, "score_interval": result.interval}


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
