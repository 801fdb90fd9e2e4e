"""On-policy distillation: the student acts, the teacher labels (Rusu et al. 2016; DAgger)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats
from distill.fused.losses import FORWARD_KL, REVERSE_KL
from distill.fused.update import KernelLoss
from distill.maths.distributions import Family
from distill.methods.buffer import Buffer
from distill.methods.labels import Labeller
from distill.methods.statistics import ObservationStatistics
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.settings.schema import StudentSettings
from distill.training.collector import Rollout
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss
from distill.training.method import Method

_ROWS_PER_LESSON = 1 << 16  # short epochs are joined, to spend less time in Python


def forgive_overshoot(student: Tensor, teacher: Tensor, limits: Tensor) -> Tensor:
    """The teacher, agreeing with any mean that lies past a limit which its own has reached."""
    (ours, _), (theirs, log_sigma) = student.chunk(2, -1), teacher.chunk(2, -1)
    low, high = limits
    agrees = ((theirs <= low) & (ours < low)) | ((theirs >= high) & (ours > high))
    return torch.cat([torch.where(agrees, ours.detach(), theirs), log_sigma], -1)


@dataclass(frozen=True)
class KlLoss(Loss):
    """Targets are the teacher's distribution."""

    family: Family
    direction: str
    limits: Floats | None
    summed: bool = False
    terms = ("loss",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self.limits is not None:
            targets = forgive_overshoot(outputs, targets, outputs.new_tensor(self.limits))
        p, q = (targets, outputs) if self.direction == "ts" else (outputs, targets)
        kl = self.family.kl(p, q)
        return kl.sum() if self.summed else kl.mean(), [kl]

    def kernel(self) -> KernelLoss:
        knobs = np.zeros(0, np.float32) if self.limits is None else self.limits.ravel()
        kind = FORWARD_KL if self.direction == "ts" else REVERSE_KL
        return KernelLoss(kind, knobs, 1.0, self.summed)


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
        self.policy, self.rng, self.optim = policy, rng, settings.optim
        self.family = policy.actions.family
        self.samples_actions = own.act == "sample"
        self.label = Labeller(
            teacher, engine.forward(teacher), settings.rollout.envs, own.clip_mean
        )
        self.loss = KlLoss(self.family, own.kl, self.label.limits, own.reduction == "sum")
        self.student = Learner("student", network, self.optim)
        self.statistics = ObservationStatistics(network.normaliser, settings.policy.normalize)
        self.buffer = Buffer(own.buffer, network.sizes[0], self.family.width)
        self.parts = {
            "student": self.student,
            "statistics": self.statistics,
            "buffer": self.buffer,
            "teacher": self.label,
        }

    def prepare(self, rollout: Rollout) -> None:
        self.rollout, self.labels = rollout, self.label(rollout)
        seen = rollout.rows(rollout.observations), rollout.rows(rollout.states)
        observations = self.policy.features(*seen)[0]
        self.buffer.add(observations, self.labels)
        self.statistics.follow(observations)

    def epochs(self) -> Iterator[list[Lesson]]:
        observations, labels = self.buffer.columns
        minibatch = self.optim.minibatch
        updates = self.optim.epochs * math.ceil(self.rollout.size / minibatch)
        per_lesson = math.ceil(_ROWS_PER_LESSON / minibatch)
        for done in range(0, updates, per_lesson):
            order = self.rng.integers(len(labels), size=min(per_lesson, updates - done) * minibatch)
            yield [Lesson(self.student, self.loss, observations, labels, order, minibatch)]

    def finish(self) -> dict[str, float]:
        """Measured as the student acted: on states that it had not yet trained on."""
        acted = self.rollout.rows(self.rollout.parameters)
        pair = torch.from_numpy(acted), torch.from_numpy(self.labels)
        return {
            "kl_ts": float(replace(self.loss, direction="ts", summed=False)(*pair)[0]),
            "kl_st": float(replace(self.loss, direction="st", summed=False)(*pair)[0]),
            "sigma_teacher": self.family.mean_sigma(self.labels),
            "sigma_student": self.family.mean_sigma(acted),
        }
