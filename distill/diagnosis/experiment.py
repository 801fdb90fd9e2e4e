"""Why a student's score is low, found by trying remedies.

Each remedy is a short real training, whose result is played beside the student. How well a network
fits fixed states does not decide a verdict: a student that trains on, also visits other states.
"""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distill.diagnosis.evidence import Evidence
from distill.evaluation.case import Case
from distill.evaluation.conditions import Condition
from distill.evaluation.score import is_ahead
from distill.evaluation.scorer import acting_as
from distill.methods.imitation.several_teachers import distillation
from distill.policies.file import copy_of
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.seeds import SELECTION_SEED
from distill.settings.resolve import fields, flatten, resolve
from distill.settings.schema import MAX_HISTORY, MAX_WIDTH, StudentSettings, Table
from distill.training.engine import Engine
from distill.training.loop import open_loop

log = logging.getLogger(__name__)

_FEWEST_EPISODES, _MOST_EPISODES = 16, 64
_ENOUGH, _WORTH_ADVISING = 0.75, 0.5  # shares of the way from the student's score to the bar
_STEPS_OF_A_COPY = 500  # which a usual run has, even with thousands of copies
_CONFUSED = "cannot tell the cases apart"
# A trial is one stage of distillation in this process, whatever else the run did.
_PLAIN = {"finetune.steps": 0, "dataset.file": "", "student.beta": 0.0, "workers": 1}
_PLAIN |= {"stop.episodes": 0, "stop.iterations": 0, "stop.seconds": 0.0}


class Remedy(NamedTuple):
    cause: str  # the verdict, if it works
    words: str  # what was tried
    changes: Table  # to the run's settings, for a new student; none continues the student itself


class RemedyResult(NamedTuple):
    remedy: Remedy
    score: float
    gain: float  # the share of the way to the bar; 0 if it may be chance


@dataclass
class Diagnosis:
    score: float | None  # the student's on the trials' episodes; None if the teacher fails those
    trials: list[RemedyResult] = field(default_factory=list)

    @property
    def has_outgrown_history(self) -> bool:
        """Whether the last history that was tried did no better than the shorter one before it."""
        scores = [each.score for each in self.trials if "policy.history" in each.remedy.changes]
        return len(scores) > 1 and scores[-1] <= scores[-2]

    @property
    def verdict(self) -> RemedyResult | None:
        best = max(self.trials, key=lambda each: each.gain, default=None)
        return best if best and best.gain >= _WORTH_ADVISING else None


@dataclass(frozen=True)
class Experiment:
    student: NetworkPolicy
    problem: Problem  # with the disturbances that count towards the score
    case: Case  # where the student does worst
    engine: Engine
    settings: StudentSettings  # the run's
    condition: Condition  # in which it does worst there
    steps: int  # of each trial

    def diagnose(self, remedies: list[Remedy], bar: float) -> Diagnosis:
        """Try each in turn until one works, on episodes that the student's score did not use."""
        episodes = int(np.clip(self.settings.eval.episodes, _FEWEST_EPISODES, _MOST_EPISODES))
        scorer = self.problem.scorer(self.engine, self.settings, episodes, SELECTION_SEED)
        before = scorer.compare_in(self.case, self.condition, acting_as(self.student))
        if before.score is None:
            return Diagnosis(None)
        score = before.score.value
        diagnosis = Diagnosis(score)
        if score >= bar:
            return diagnosis
        for remedy in remedies:
            if "policy.history" in remedy.changes and diagnosis.has_outgrown_history:
                continue
            log.info("Trying %s, for %s steps.", remedy.words, f"{self.steps:,}")
            after = scorer.compare_in(self.case, self.condition, acting_as(self._trained(remedy)))
            assert after.score is not None
            gain = 0.0
            if is_ahead(after.student.returns, before.student.returns):
                gain = (after.score.value - score) / (bar - score)
            diagnosis.trials.append(RemedyResult(remedy, after.score.value, gain))
            # A history may tell the cases apart only late in an episode; an input does at once.
            # And in place of a sensor, the history to find is one that reaches the bar.
            is_for_sensor = self.settings.sensors.without and "policy.history" in remedy.changes
            if gain >= (1 if remedy.cause == _CONFUSED or is_for_sensor else _ENOUGH):
                break
        return diagnosis

    def remedies(
        self, evidence: Evidence, lacks_disturbances: bool, is_confused: bool
    ) -> list[Remedy]:
        """The cheapest for the user come first, unless the evidence points to another."""
        settings, hidden = self.settings, self.student.architecture.hidden
        causes = "undertrained", "stuck"
        if evidence.drifts or settings.dataset.file:
            causes = "drifting", "drifting"
        if lacks_disturbances:
            causes = "not trained under disturbances", "not trained under disturbances"
        how = " under disturbances" if lacks_disturbances else ""
        # The second is also the control for those after it, which are all new students.
        alike = [
            Remedy(causes[0], f"more training{how}", {}),
            Remedy(causes[1], f"a new student of the same size{how}", {"seed": settings.seed + 1}),
        ]
        widths = tuple(min(max(16, 2 * width), MAX_WIDTH) for width in hidden or (16, 16))
        shape = ",".join(map(str, widths))
        wider = Remedy(
            "too small", f"a new student with layers of {shape}", {"policy.hidden": widths}
        )
        sights: list[tuple[str, Table]] = []
        network, is_stacked = self.student.network, self.student.inputs.frames > 1
        # Frames are stacked only where the image is all that a student observes.
        unstacked: Table = {"policy.history": 0} if is_stacked else {}
        if not network.encoder or (not is_stacked and self._sees_only_an_image()):
            for history in self._histories():
                words = f"a new student with a history of {history} steps"
                sights.append((words, {"policy.history": history}))
        if settings.sensors.observe:
            everything = unstacked | {"sensors.observe": ""}
            noise = settings.sensors.noise
            if len(noise) > 1:  # which has a σ for each observed element
                everything["sensors.noise"] = (min(noise),)
            but = f", but for {settings.sensors.without}" if settings.sensors.without else ""
            sights.append((f"a new student that sees the whole observation{but}", everything))
        if is_confused:
            # A held-out entry would have to say which case the student is told there.
            with_case = unstacked | {"student.case_input": True}
            if settings.held_out:
                with_case["held_out"] = ()
            sights.append(("a new student that is given the case as an input", with_case))
        cause = _CONFUSED if is_confused else "cannot see enough"
        seeing = [Remedy(cause, *each) for each in sights]
        is_blind = evidence.is_blind or is_confused or settings.sensors.without
        return [*alike, *seeing, wider] if is_blind else [*alike, wider, *seeing]

    def _sees_only_an_image(self) -> bool:
        image = self.student.architecture.image
        return image is not None and image.span == slice(0, self.student.network.inputs)

    def _histories(self) -> list[int]:
        """Longer and longer for a robot that lacks a sensor, since it has no other remedy."""
        first = max(2, 2 * self.settings.policy.history)
        times = (1, 2, 4, 8) if self.settings.sensors.without else (1,)
        return sorted({min(each * first, MAX_HISTORY) for each in times})

    def _trained(self, remedy: Remedy) -> NetworkPolicy:
        known, rng = fields(StudentSettings), np.random.default_rng(self.settings.seed + 1)
        chosen = {key: value for key, value in flatten(self.settings).items() if key in known}
        chosen |= _PLAIN | {"steps": self.steps, "policy.hidden": self.student.architecture.hidden}
        # The student's weights fit its statistics, so those stay.
        settings = resolve(
            StudentSettings, chosen | (remedy.changes or {"policy.normalize": False})
        )
        # A student of a data set has its own map to actions.
        actions, case_is_input = self.student.actions, settings.student.case_input
        problem = replace(self.problem, actions=actions, case_is_input=case_is_input)
        policy = copy_of(self.student)
        if remedy.changes:
            policy = problem.new_student(settings.policy, settings.sensors, rng)
        build = partial(distillation, policy=policy, teachers=problem.labelling_teachers())
        with open_loop(build, settings, problem.disturbed_sources, self.engine, rng) as loop:
            for _ in loop:
                pass
        return policy


def trial_steps(settings: StudentSettings, seconds: float, most_seconds: float = 90) -> int:
    """Twice the run's steps, within bounds. `seconds` is how long the run took."""
    usual = resolve(StudentSettings, {"env": settings.env, "teachers": settings.teachers}).steps
    usual = max(usual, _STEPS_OF_A_COPY * settings.rollout.envs)
    steps = int(np.clip(2 * settings.steps, usual // 2, usual))
    at_its_pace = int(settings.steps * most_seconds / max(seconds, 1e-9))
    return steps if seconds < 10 else min(steps, max(at_its_pace, 1))
