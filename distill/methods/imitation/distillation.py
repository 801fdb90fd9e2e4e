"""On-policy distillation: the student acts, the teacher labels (Rusu et al. 2016; DAgger)."""

from collections.abc import Iterator

from distill.maths.schedules import fading
from distill.methods.imitation.labelled_buffer import LabelledBuffer, buffer_rows
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.methods.imitation.losses import agreement, imitation_loss
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import ShrinkSettings, StudentSettings
from distill.training.method import Collect, Method, Setup
from distill.training.update import Update


class Distillation(Method):
    saved, has_kernel = ("student", "statistics", "buffer", "teacher"), True

    def __init__(
        self, setup: Setup[StudentSettings], policy: NetworkPolicy, teacher: Policy
    ) -> None:
        super().__init__(setup, policy)
        self.settings, network = setup.settings.student, policy.network
        self.student = setup.optimiser("student", network)
        self.statistics = setup.statistics(policy)
        self.teacher = Labeller.of(teacher, self.engine, setup.settings)
        self.loss = imitation_loss(policy.family, self.teacher.limits, self.settings)
        is_candidate = isinstance(setup.settings, ShrinkSettings)  # a search notes the limit once
        rows = buffer_rows(
            self.settings.buffer, network.inputs, bool(network.encoder), is_candidate
        )
        self.buffer = LabelledBuffer(
            rows, self.student, policy.family.width, bool(self.settings.smoothness)
        )
        self.collected, self.metrics = 0, dict[str, float]()  # of the current iteration

    def gather(self, collect: Collect) -> None:
        settings, samples = self.settings, self.settings.act == "sample"
        beta = settings.beta * fading(self.remaining, settings.beta_share, settings.beta_schedule)
        forcing = BetaMixing(self.teacher, beta, self.rng, samples) if beta else None
        rollout = collect(samples, forcing)
        labels = self.teacher(rollout, forcing)
        inputs, (order, begins) = rollout.inputs(self.policy), rollout.by_episode()
        self.buffer.add_episodes(inputs[order], labels[order], begins)
        self.statistics.follow(inputs)
        # Measured as the student acted: on states that it had not yet trained on.
        acted, self.collected = rollout.rows(rollout.distributions), rollout.size
        self.metrics = agreement(self.policy.family, self.teacher.limits, acted, labels)
        self.metrics |= {"beta": beta} if settings.beta else {}

    def epochs(self) -> Iterator[list[Update]]:
        rows = round(self.engine.group.mean(self.collected))
        return self.buffer.updates(self.loss, rows, self.rng)

    def finish(self) -> dict[str, float]:
        return self.metrics
