"""The check of a teacher: one that is set up wrongly is refused, with the likely cause."""

import logging
from typing import NamedTuple

import numpy as np

from distill.arrays import Array, Floats
from distill.case_names import with_case_name
from distill.errors import InputError
from distill.evaluation import robot_check, symptoms
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import policy_player
from distill.evaluation.score import is_ahead
from distill.importers.function import CodePolicy
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Forward, Policy

log = logging.getLogger(__name__)

_WATCHED_STEPS, _WATCHED_COPIES = 200, 8


class Finding(NamedTuple):
    words: str
    is_fault: bool  # or else a sound teacher can show it too


class TeacherCheck:
    """Wraps the teacher's `forward`, and records a sample of its inputs."""

    def __init__(self, teacher: Policy, forward: Forward, role: str = "teacher") -> None:
        """`role` is what the findings call it."""
        self.teacher, self.forward, self.role = teacher, forward, role
        self.seen: list[tuple[Floats, Floats]] = []

    def __call__(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        if len(self.seen) < _WATCHED_STEPS:
            rows = slice(_WATCHED_COPIES)
            self.seen.append((observations[rows].copy(), state[rows].copy()))
        return self.forward(observations, state, rng)

    def verify(self, evaluator: Evaluator, played: Episodes, floor: Array) -> None:
        """Refuse a teacher with a fault. `floor` has the returns that score 0, on its seeds."""
        findings = self.findings(evaluator, played, floor)
        if evaluator.checks_teacher:
            _refuse(findings, self.role)
        for each in findings:
            log.warning("%s", with_case_name(each.words))

    def suspect_inputs(self, evaluator: Evaluator, changed: str | None) -> str | None:
        """Sentences on inputs unlike its stored statistics."""
        observations, states = map(np.concatenate, zip(*self.seen, strict=True))
        inputs = symptoms.InputStatistics(
            self.teacher, evaluator.envs.observation_space, observations, states
        )
        # Known changes say more than inputs that a fall has taken out of range.
        sign = None if changed else inputs.far_inputs(self.role)
        if evaluator.source.task_file is not None and changed != "":
            sign = sign or inputs.narrow_term(self.role)
        return sign

    def findings(
        self, evaluator: Evaluator, played: Episodes, floor: Array | None = None
    ) -> list[Finding]:
        teacher, file, found = self.teacher, evaluator.source.task_file, list[Finding]()
        observations, states = map(np.concatenate, zip(*self.seen, strict=True))
        changed = robot_check.task_changes(teacher, file) if file else None
        sign = self.suspect_inputs(evaluator, changed)
        if sign:  # distill's own policies surely have their own statistics
            found.append(Finding(sign, teacher.format != "distill"))
        sign = None
        if symptoms.has_unknown_units(teacher):
            sign = symptoms.often_clipped(teacher, observations, states, self.role)
        if sign:
            advice = "If its actions are right as they are, say so with --assume actions=raw."
            found.append(Finding(f"{sign} {advice}", is_fault=False))
        if file and changed != "":
            sign = robot_check.failure(evaluator, teacher, played, changed, self.role)
            if sign:
                found.append(Finding(sign, not robot_check.is_own_robot(teacher, file)))
        if floor is not None and not is_ahead(played.returns, floor):
            words = _no_better(self.role, played.returns, floor)
            if not any(each.is_fault for each in found):
                words += f" Likely: {_likely_cause(teacher, evaluator.envs.name)}."
            found.append(Finding(words, is_fault=True))
        return found


def refuse_if_faulty(evaluator: Evaluator, teacher: Policy) -> None:
    """A quick look before long work. It prints nothing, since the whole check comes later."""
    check = TeacherCheck(teacher, evaluator.engine.forward(teacher))
    played = evaluator.play_quietly(policy_player(teacher, check))
    _refuse(check.findings(evaluator, played), check.role)


def _refuse(findings: list[Finding], role: str) -> None:
    if any(each.is_fault for each in findings):
        remedy = f"To go on with this {role} all the same, add: --set eval.check_teacher=false"
        raise InputError("\n".join([*(each.words for each in findings), remedy]))


def play_and_look_for_faults(evaluator: Evaluator, policy: Policy, stochastic: bool) -> Episodes:
    """A policy's episodes. In another task file than its own, it warns of signs of a mismatch."""
    file = evaluator.source.task_file
    if not file or policy.case_sources or robot_check.task_changes(policy, file) == "":
        return evaluator.play(evaluator.player(policy, stochastic))
    check = TeacherCheck(policy, evaluator.engine.forward(policy), "policy")
    played = evaluator.play(policy_player(policy, check, stochastic))
    for finding in check.findings(evaluator, played):
        log.warning("%s", finding.words)
    return played


def _no_better(role: str, returns: Array, floor: Array) -> str:
    words = (
        f"the {role} does no better than the floor, which is what random actions or doing nothing "
        f"get ({returns.mean():.5g} against {floor.mean():.5g})."
    )
    if returns.mean() > floor.mean():
        words += f" On {len(returns)} episodes, so small a lead may be chance (eval.episodes)."
    return words


def _likely_cause(teacher: Policy, env: str) -> str:
    if teacher.env not in (None, env):
        return f"it was trained on {teacher.env}, not on {env}"
    given = teacher.assumptions.given
    if given:
        return f"a wrong --assume ({', '.join(f'{key}={given[key]}' for key in given)})"
    if isinstance(teacher, CodePolicy):
        return "a wrong sign, unit or order of observations in the function"
    if teacher.format == "distill":
        return "it was not trained for long enough"
    if not teacher.format.startswith("stable-baselines3"):
        return "other observations than in its training: their order, scale or normalisation"
    if not isinstance(teacher, NetworkPolicy) or not teacher.network.normaliser.is_set:
        return (
            "it was trained on normalised observations, and has lost its statistics (--normalizer)"
        )
    return "the wrong statistics or activation, or a missing wrapper; see `distill inspect`"
