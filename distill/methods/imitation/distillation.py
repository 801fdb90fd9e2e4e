"""On-policy distillation: the student acts, the teacher labels (Rusu et al. 2016; DAgger)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distill.arrays import Floats
from distill.maths.schedules import fading
from distill.methods.imitation.image_buffer import ImageBuffer
from distill.methods.imitation.labelled_buffer import LabelledBuffer, buffer_rows
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.methods.imitation.losses import agreement, imitation_loss
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import ShrinkSettings, StudentSettings
from distill.training.collector import Turn
from distill.training.method import Collect, Method, Setup
from distill.training.update import Update


class Labelled(NamedTuple):
    """A row for each step."""

    inputs: Floats
    labels: Floats
    acted: Floats  # the student's distribution


class Distillation(Method):
    saved: tuple[str, ...] = ("student", "statistics", "buffer", "teacher")

    def __init__(
        self, setup: Setup[StudentSettings], policy: NetworkPolicy, teacher: Policy
    ) -> None:
        super().__init__(setup, policy)
        self.settings, network = setup.settings.student, policy.network
        self.student = setup.optimiser("student", network)
        self.statistics = setup.statistics(policy)
        self.teacher = Labeller.of(teacher, self.engine, setup.settings)
        self.limits = self.teacher.limits
        self.loss = imitation_loss(policy.family, self.limits, self.settings)
        self.has_kernel = self.loss.kernel() is not None
        self.buffer = self._new_buffer()
        self.collected, self.metrics = 0, dict[str, float]()  # of the current iteration

    def _new_buffer(self) -> LabelledBuffer:
        policy, rows, in_pairs = self.policy, self.settings.buffer, bool(self.settings.smoothness)
        if policy.architecture.image:
            return ImageBuffer(rows, self.student, policy, in_pairs)
        # A search notes the limit once, and not for each candidate.
        is_candidate = isinstance(self.setup.settings, ShrinkSettings)
        rows = buffer_rows(rows, policy.network.inputs, bool(policy.network.encoder), is_candidate)
        return LabelledBuffer(rows, self.student, policy.family.width, in_pairs)

    def gather(self, collect: Collect) -> None:
        inputs, labels, acted = map(np.concatenate, zip(*self.visit(collect), strict=True))
        self.statistics.follow(inputs)
        # Measured as the student acted: on states that it had not yet trained on.
        self.collected = len(inputs)
        self.metrics = agreement(self.policy.family, self.limits, acted, labels)
        self.metrics |= {"beta": self.beta} if self.settings.beta else {}

    @property
    def beta(self) -> float:
        settings = self.settings
        return settings.beta * fading(self.remaining, settings.beta_share, settings.beta_schedule)

    def visit(self, collect: Collect) -> Iterator[Labelled]:
        yield self.labelled(collect, self.teacher)

    def labelled(self, collect: Collect, teacher: Labeller, turn: Turn | None = None) -> Labelled:
        """Collect a rollout, and add it to the buffer with the teacher's labels."""
        samples = self.settings.act == "sample"
        forcing = BetaMixing(teacher, self.beta, self.rng, samples) if self.beta else None
        rollout = collect(samples, forcing, turn)
        labels, student = teacher(rollout, forcing), self.policy.in_case(turn.case if turn else "")
        inputs, (order, begins) = rollout.inputs(student), rollout.by_episode()
        self.buffer.add_episodes(inputs[order], labels[order], begins)
        return Labelled(inputs, labels, rollout.rows(rollout.distributions))

    def epochs(self) -> Iterator[list[Update]]:
        rows = round(self.engine.group.mean(self.collected))
        return self.buffer.updates(self.loss, rows, self.rng)

    def finish(self) -> dict[str, float]:
        return self.metrics
