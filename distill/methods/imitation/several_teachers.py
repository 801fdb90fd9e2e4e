"""Distilling several teachers into one student (Rusu et al. 2016).

The teachers take turns in their own environments, and fill one buffer. So a teacher's share of the
steps is also its share of the loss.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.case_names import naming_case
from distill.methods.imitation.distillation import Distillation, Labelled
from distill.methods.imitation.labels import Labeller
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import StudentSettings
from distill.state import Stateful
from distill.training.collector import Turn
from distill.training.method import Collect, Setup

_EQUAL_SHARE = 0.5  # of the steps; the rest go to each teacher in proportion to the student's error
_TURN_STEPS, _SEQUENCES_IN_A_TURN = 16, 4
_SMOOTHING = 0.25  # the weight of a teacher's latest turn in its error
_LEAST_VARIANCE = 1e-4


def distillation(
    setup: Setup[StudentSettings], policy: NetworkPolicy, teachers: Mapping[str, Policy]
) -> Distillation:
    """`teachers` are by the name of their case, and in the student's units."""
    if len(teachers) > 1:
        return SeveralTeachers(setup, policy, teachers)
    return Distillation(setup, policy, *teachers.values())


class Shares(Stateful):
    """Each teacher's share of the steps, from how badly the student has lately imitated it."""

    per_rank = ("errors", "owed", "counts", "sums")

    def __init__(self, teachers: int, width: int) -> None:
        self.errors, self.owed, self.counts = np.ones(teachers), *np.zeros((2, teachers))
        self.sums = np.zeros((teachers, 2, width))  # of each teacher's actions, and their squares

    @property
    def shares(self) -> Array:
        return (
            _EQUAL_SHARE / len(self.errors) + (1 - _EQUAL_SHARE) * self.errors / self.errors.sum()
        )

    def divide(self, steps: int, turn: int) -> Array:
        """Each teacher's part of `steps`, in whole turns. What it is then owed, it gets later."""
        self.owed += self.shares * steps
        taken = np.zeros(len(self.owed), int)
        for start in range(0, steps, turn):
            taken[(self.owed - taken).argmax()] += min(turn, steps - start)
        self.owed -= taken
        return taken

    def update(self, i: int, student: Floats, teacher: Floats) -> None:
        """The error is relative to the variance of that teacher's actions, and at most 1."""
        self.counts[i] += len(teacher)
        self.sums[i] += teacher.sum(0, dtype=float), np.square(teacher).sum(0, dtype=float)
        mean, square = self.sums[i] / self.counts[i]
        variance = max((square - mean**2).mean(), _LEAST_VARIANCE)
        error = np.clip(np.square(student - teacher).mean() / variance, 1e-9, 1)
        self.errors[i] += _SMOOTHING * (error - self.errors[i])


class Labellers(Stateful):
    per_rank = ("each",)

    def __init__(self, each: dict[str, Labeller]) -> None:
        self.each = each

    def snapshot(self) -> Tree:
        return {"each": [labeller.snapshot() for labeller in self.each.values()]}

    def restore(self, saved: Tree) -> None:
        for labeller, state in zip(self.each.values(), saved["each"], strict=True):
            labeller.restore(state)


class SeveralTeachers(Distillation):
    saved = ("student", "statistics", "buffer", "teachers", "shares")

    def __init__(
        self, setup: Setup[StudentSettings], policy: NetworkPolicy, teachers: Mapping[str, Policy]
    ) -> None:
        super().__init__(setup, policy, next(iter(teachers.values())))
        labellers = {k: Labeller.of(v, self.engine, setup.settings) for k, v in teachers.items()}
        self.teachers, self.steps = Labellers(labellers), setup.settings.rollout.steps
        width = policy.family.width if self.limits is None else policy.family.size
        self.shares = Shares(len(teachers), width)
        # A sequence at the start of a turn has no earlier one from which to refresh its state.
        is_recurrent = self.buffer.is_recurrent
        self.turn = _SEQUENCES_IN_A_TURN * self.optim.sequence if is_recurrent else _TURN_STEPS

    def visit(self, collect: Collect) -> Iterator[Labelled]:
        lengths = self.shares.divide(self.steps, self.turn).tolist()
        for i, (name, teacher) in enumerate(self.teachers.each.items()):
            if lengths[i]:
                with naming_case(name):
                    visited = self.labelled(collect, teacher, Turn(name, lengths[i]))
                self.shares.update(i, self._actions(visited.acted), self._actions(visited.labels))
                yield visited

    def finish(self) -> dict[str, float]:
        columns = {"share": self.shares.shares, "error": self.shares.errors}
        return super().finish() | {
            f"{metric}.{name}": float(values[i])
            for metric, values in columns.items()
            for i, name in enumerate(self.teachers.each)
        }

    def _actions(self, distributions: Floats) -> Floats:
        """The means within their limits, or the probabilities of discrete actions."""
        if self.limits is None:
            return np.exp(distributions)
        return self.policy.family.mode(distributions).clip(*self.limits)
