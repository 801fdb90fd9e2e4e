"""Playing a teacher before it teaches: the two ends of the score, and signs of a wrong set-up."""

import logging
from dataclasses import dataclass

from distill.arrays import Array, Tree
from distill.jobs.arena import Arena
from distill.jobs.teacher_check import TeacherCheck
from distill.maths.score import score
from distill.policies.policy import Policy
from distill.training.episodes import policy_player

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Baseline:
    teacher: Array  # returns, episode by episode
    random: Array

    @classmethod
    def measure(cls, arena: Arena, teacher: Policy) -> "Baseline":
        check = TeacherCheck(teacher, arena.engine.forward(teacher))
        baseline = cls(arena.play(policy_player(teacher, check)).returns, arena.random_returns())
        means = baseline.teacher.mean(), baseline.random.mean()
        log.info("The teacher's return is %.5g; random actions get %.5g.", *means)
        check.warn(arena.envs.name, baseline.teacher, baseline.random)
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
