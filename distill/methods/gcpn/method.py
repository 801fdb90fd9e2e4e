"""PPO and an expert's likelihood, in one gradient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array, Floats, Tree
from distill.envs.graphs.building import Graph, GraphBuilding
from distill.maths.distributions import Family
from distill.methods.gcpn.expert import Expert
from distill.methods.gcpn.rewards import GraphRewards
from distill.methods.ppo import Ppo
from distill.policies.graph_policy import GraphPolicy
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss

_HEAD_START = 5  # iterations that the discriminators have on PPO


@dataclass(frozen=True)
class WithExpert(Loss):
    """The last target marks an expert's row, whose first targets are its action."""

    ppo: Loss
    family: Family
    ppo_weight: float
    expert_weight: float

    @property
    def terms(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.ppo.terms * bool(self.ppo_weight) + ("loss_expert",) * bool(self.expert_weight)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        is_expert, loss, means = targets[:, -1] == 1, outputs.new_zeros(()), []
        if self.ppo_weight:
            own, terms = self.ppo(outputs[~is_expert], targets[~is_expert, :-1])
            loss, means = self.ppo_weight * own, [term.mean() for term in terms]
        if self.expert_weight:
            parameters, actions = outputs[is_expert, :-1], targets[is_expert, :4]
            of_stopping = parameters[:, -3]  # where it stops, the edge does not matter
            likelihood = torch.where(
                actions[:, 3] == 1, of_stopping, self.family.log_prob(parameters, actions)
            )
            means.append(-likelihood.mean())
            loss = loss + self.expert_weight * means[-1]
        return loss, [mean.expand(len(outputs)) for mean in means]


class Gcpn(Ppo):
    def __init__(
        self,
        policy: GraphPolicy,
        env: GraphBuilding,
        references: list[Graph],
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        super().__init__(policy, engine, rng, settings)
        self.own, self.iteration = settings.gcpn, 0
        self.expert = Expert(references, env, rng) if references else None
        self.graph_rewards = GraphRewards(env, self.expert, engine, rng, settings)
        self.rewrite_with(self.graph_rewards)
        self.parts["iteration"] = self

    def begin(self, steps: int, remaining: float) -> float:
        own, now = self.own, self.iteration
        ppo_start = own.ppo_start if self.expert and own.expert_weight else 0  # nothing to wait for

        def within(start: int, end: int) -> bool:
            return start <= now < (end or math.inf)

        self.ppo_weight = own.ppo_weight * within(ppo_start, own.ppo_end)
        self.expert_weight = (
            own.expert_weight * within(own.expert_start, own.expert_end) * bool(self.expert)
        )
        self.graph_rewards.are_judging = bool(own.ppo_weight) and within(
            ppo_start - _HEAD_START, own.ppo_end
        )
        if self.expert:
            self.expert.set_level(now // own.level_iterations, own.levels)
        return super().begin(steps, remaining)

    def epochs(self) -> Iterator[list[Lesson]]:
        return super().epochs() if self.ppo_weight or self.expert_weight else iter(())

    def lesson(
        self, learner: Learner, loss: Loss, inputs: Floats, targets: Floats, order: Array
    ) -> Lesson:
        """Each minibatch has some of the rollout's rows, and some of the expert's."""
        both = WithExpert(loss, self.family, self.ppo_weight, self.expert_weight)
        own = self.optim.minibatch
        steps = math.ceil(len(order) / own)
        targets, columns = np.pad(targets, ((0, 0), (0, 1))), []
        if self.ppo_weight:
            columns.append(np.resize(order, (steps, min(own, len(order)))))
        if self.expert and self.expert_weight:
            # Alone, the expert has the whole minibatch.
            graphs, actions = self.expert.steps(
                steps * (self.own.expert_minibatch if self.ppo_weight else own)
            )
            marked = np.ones((len(actions), targets.shape[1]), np.float32)
            marked[:, :4] = actions
            columns.append(len(inputs) + np.arange(len(actions)).reshape(steps, -1))
            inputs = np.concatenate([inputs, np.hstack([graphs, actions[:, :2]])])
            targets = np.concatenate([targets, marked])
        rows = np.hstack(columns)
        return Lesson(learner, both, inputs, targets, rows.ravel(), rows.shape[1])

    def finish(self) -> dict[str, float]:
        self.iteration += 1
        shares = self.engine.team.to_leader(self.rollout.last_observations.astype(np.int8))
        self.finished = [flat for share in shares for flat in share]  # on rank 0, all ranks' graphs
        return super().finish()

    def snapshot(self) -> Tree:
        return {"number": self.iteration}

    def restore(self, saved: Tree) -> None:
        self.iteration = saved["number"]
