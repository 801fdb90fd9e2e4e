"""On-policy distillation: the student acts, the teacher labels (Rusu et al. 2016; DAgger)."""

from collections.abc import Iterator

import numpy as np

from distill.maths.schedules import fading
from distill.methods.examples import Examples, buffer_rows
from distill.methods.imitation_losses import agreement, imitation_loss
from distill.methods.labels import Labeller
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import ShrinkSettings, StudentSettings
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson
from distill.training.method import Collect, Method


class Distillation(Method):
    def __init__(
        self,
        policy: NetworkPolicy,
        teacher: Policy,
        engine: Engine,
        rng: np.random.Generator,
        settings: StudentSettings,
    ) -> None:
        own, network = settings.student, policy.network.to(engine.device)
        self.policy, self.rng, self.optim, self.own = policy, rng, settings.optim, own
        self.family, self.team = policy.family, engine.team
        self.label = Labeller(
            teacher, engine.forward(teacher), settings.rollout.envs, own.clip_mean
        )
        self.loss = imitation_loss(self.family, self.label.limits, own)
        self.student = Learner("student", network, self.optim)
        self.statistics = ObservationStatistics(
            network.normaliser, settings.policy.normalize, engine.team
        )
        is_candidate = isinstance(settings, ShrinkSettings)  # a search notes the limit only once
        capacity = buffer_rows(own.buffer, network.inputs, bool(network.encoder), is_candidate)
        self.buffer = Examples(capacity, self.student, self.family.width)
        self.parts = {
            "student": self.student,
            "statistics": self.statistics,
            "buffer": self.buffer,
            "teacher": self.label,
        }

    def gather(self, collect: Collect) -> None:
        own, samples = self.own, self.own.act == "sample"
        self.beta = own.beta * fading(self.remaining, own.beta_share, own.beta_schedule)
        pilot = self.label.pilot(self.beta, self.rng, samples) if self.beta else None
        self.rollout = rollout = collect(samples, pilot)
        self.labels = self.label(rollout, pilot)
        inputs, (order, begins) = rollout.inputs(self.policy), rollout.by_episode()
        self.buffer.add_episodes(inputs[order], self.labels[order], begins)
        self.statistics.follow(inputs)

    def epochs(self) -> Iterator[list[Lesson]]:
        return self.buffer.lessons(self.loss, round(self.team.mean(self.rollout.size)), self.rng)

    def finish(self) -> dict[str, float]:
        """Measured as the student acted: on states that it had not yet trained on."""
        acted = self.rollout.rows(self.rollout.parameters)
        metrics = agreement(self.family, self.label.limits, acted, self.labels)
        return metrics | ({"beta": self.beta} if self.own.beta else {})
