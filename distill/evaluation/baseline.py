"""What a student is scored against: its teacher, random actions and doing nothing."""

import logging
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.base import Step
from distill.evaluation.episodes import Episodes, policy_player
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.idle import idle_returns
from distill.evaluation.score import Score, is_ahead, score
from distill.evaluation.teacher_check import TeacherCheck
from distill.policies.policy import Policy
from distill.reports.score_notes import FLOOR_WORDS

log = logging.getLogger(__name__)

_KEPT_OBSERVATIONS = 128
_STEADY_FLOOR = 0.02  # σ of its returns, as a share of the teacher's lead


@dataclass(frozen=True)
class Baseline:
    """The returns of the teacher, random actions and doing nothing, on the same seeds."""

    teacher: Array
    teacher_figures: Tree  # as `Episodes.describe` gives them
    random: Array
    idle: Array
    floor_name: str  # as `eval.floor` gives it: "random", "idle", or the "best" of them
    observations: Floats | None = None  # a sample from the teacher's episodes
    # If not, episodes of the same number are independent. Their differences then still have the
    # right mean, and the score's interval is valid, only wider.
    is_paired: bool = True
    distinct: int | None = None  # if later episodes only replay the first ones: how many those are

    @classmethod
    def beside(
        cls, evaluator: Evaluator, teacher: Episodes, observations: Floats | None = None
    ) -> "Baseline":
        floors = evaluator.random_returns(), idle_returns(evaluator)
        figures = teacher.describe("teacher_")
        return cls(
            teacher.returns,
            figures,
            *floors,
            evaluator.floor,
            observations,
            evaluator.envs.has_seeds,
            evaluator.envs.count if evaluator.replays_episodes(teacher) else None,
        )

    @classmethod
    def measure(
        cls, evaluator: Evaluator, teacher: Policy, case: str = "", is_accepted: bool = False
    ) -> "Baseline":
        """Evaluate the teacher and both floors, and check that the teacher is set up rightly.

        A teacher that `is_accepted`, by the run that it has been teaching, is not checked again.
        """
        check, sample = TeacherCheck(teacher, evaluator.engine.forward(teacher)), list[Floats]()
        rng, steps = np.random.default_rng(0), count()

        def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
            """Keeps a uniform sample of all steps (reservoir sampling)."""
            seen = next(steps)
            place = seen if seen < _KEPT_OBSERVATIONS else rng.integers(seen + 1)
            if place < _KEPT_OBSERVATIONS:
                sample[place : place + 1] = [observations[rng.choice(np.flatnonzero(numbers >= 0))]]

        played = evaluator.play(policy_player(teacher, check), observer)
        baseline = cls.beside(evaluator, played, np.array(sample))
        log.info(
            "The teacher's return%s is %.5g; random actions get %.5g, and doing nothing %.5g.",
            case and f" in {case}",
            *(each.mean() for each in (baseline.teacher, baseline.random, baseline.idle)),
        )
        if not is_accepted:
            check.verify(evaluator, played, baseline.floor)
        return baseline

    def with_teacher(self, teacher: Episodes) -> "Baseline":
        """With other episodes of the teacher, and the same floors, cut or repeated to match."""
        episodes, figures = len(teacher.returns), teacher.describe("teacher_")
        return replace(
            self,
            teacher=teacher.returns,
            teacher_figures=figures,
            random=np.resize(self.random, episodes),
            idle=np.resize(self.idle, episodes),
            observations=None,
        )

    def then(self, more: "Baseline") -> "Baseline":
        """With the episodes of the next seeds too. The action rate stays that of the first."""
        teacher, random, idle = (
            np.append(getattr(self, who), getattr(more, who))
            for who in ("teacher", "random", "idle")
        )
        figures = self.teacher_figures | {
            "teacher_return_mean": float(teacher.mean()),
            "teacher_return_std": float(teacher.std()),
            "teacher_early_ends": sum(
                b.teacher_figures["teacher_early_ends"] for b in (self, more)
            ),
        }
        return replace(self, teacher=teacher, teacher_figures=figures, random=random, idle=idle)

    @property
    def error_of_scale(self) -> float:
        """The standard error of the teacher's lead over the floor, as a share of that lead."""
        leads = self.teacher - self.floor
        return float(leads.std() / np.sqrt(len(leads)) / leads.mean())

    @property
    def has_steady_floors(self) -> bool:
        """Whether other seeds would give so nearly the same floors that no score would show it."""
        return max(float(self.random.std()), float(self.idle.std())) < _STEADY_FLOOR * self.lead

    @property
    def lead(self) -> float:
        """The teacher's mean return above the floor: the difference between scores of 1 and 0."""
        return float((self.teacher - self.floor).mean())

    @property
    def failure(self) -> float:
        """The return of an outright failure, which the score's interval allows for."""
        return float(min(self.random.mean(), self.idle.mean()))

    @property
    def failure_cost(self) -> float:
        """How far below 1 such a failure scores: more than 1, if it is below the floor."""
        return 1 + (float(self.floor.mean()) - self.failure) / self.lead

    @property
    def floor_used(self) -> str:
        """Which one scores 0: "random" or "idle"."""
        if self.floor_name != "best":
            return self.floor_name
        return "idle" if self.idle.mean() > self.random.mean() else "random"

    @property
    def floor(self) -> Array:
        return self.idle if self.floor_used == "idle" else self.random

    @property
    def lack_of_scale(self) -> str | None:
        """Why no student can be scored, if that is so."""
        if is_ahead(self.teacher[: self.distinct], self.floor[: self.distinct]):
            return None
        return f"the teacher is no better than {FLOOR_WORDS[self.floor_used]}"

    def score(self, returns: Array, among: int = 1) -> Score | None:
        """The score of a student with these returns, on the first `len(returns)` seeds."""
        returns = returns[: self.distinct]
        first = slice(len(returns))
        return score(returns, self.teacher[first], self.floor[first], self.failure, among)

    def means(self) -> Tree:
        figures = dict(self.teacher_figures)
        for name, returns in {"random": self.random, "idle": self.idle}.items():
            figures[f"{name}_return_mean"] = float(returns.mean())
            figures[f"{name}_return_std"] = float(returns.std())
        return figures

    def describe(self) -> Tree:
        returns = {"teacher": self.teacher, "random": self.random, "idle": self.idle}
        return self.means() | {f"{who}_returns": each.tolist() for who, each in returns.items()}

    def score_summary(self, returns: Array, among: int = 1) -> Tree:
        """The score of a student with these returns, and the statistics behind it, as JSON."""
        figures = self.means() | {"floor": self.floor_used}
        figures |= {} if self.is_paired else {"paired": False}
        if self.distinct:
            figures["distinct_episodes"] = min(self.distinct, len(returns))
        if (result := self.score(returns, among)) is None:
            why = f"{self.lack_of_scale}, so there is no scale to score on"
            return figures | {"score": None, "score_interval": None, "score_note": why}
        return figures | {
            "score": result.value,
            "score_interval": result.interval,
            "idle_score": float((self.idle - self.floor).mean() / self.lead),
            "random_score": float((self.random - self.floor).mean() / self.lead),
        }
