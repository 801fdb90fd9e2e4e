"""PPO and the likelihood of an expert's steps, in one gradient."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Floats, Tree
from distill.maths.distributions import Family
from distill.methods.gcpn import GraphSettings
from distill.methods.gcpn.envs.building import Graph, graph_env
from distill.methods.gcpn.expert import Expert, LossSchedule
from distill.methods.gcpn.policy import GraphPolicy
from distill.methods.gcpn.rewards import GraphRewards
from distill.methods.gcpn.samples import FinishedGraphs
from distill.methods.ppo.method import Epochs, Experience, Ppo
from distill.runs.folder import Run
from distill.training.fingerprint import Fingerprint
from distill.training.method import Setup
from distill.training.update import Batch, LossFunction, LossValue, Update


@dataclass(frozen=True)
class WithExpert:
    """PPO's loss on sampled steps, plus the negative log-likelihood of the expert's steps."""

    ppo: LossFunction
    family: Family
    ppo_weight: float
    expert_weight: float

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        is_expert, loss, means = batch["is_expert"], outputs.new_zeros(()), {}
        if self.ppo_weight:
            sampled = {name: values[~is_expert] for name, values in batch.items()}
            ppo_loss, metrics = self.ppo(outputs[~is_expert], sampled)
            loss = self.ppo_weight * ppo_loss
            means = {name: values.float().mean() for name, values in metrics.items()}
        if self.expert_weight:
            parameters, actions = outputs[is_expert, :-1], batch["action"][is_expert]
            stop_log_prob = parameters[:, -3]  # where it stops, the edge does not matter
            log_prob = self.family.log_prob(parameters, actions)
            likelihood = torch.where(actions[:, 3] == 1, stop_log_prob, log_prob)
            means["loss_expert"] = -likelihood.mean()
            loss = loss + self.expert_weight * means["loss_expert"]
        return loss, {name: mean.expand(len(outputs)) for name, mean in means.items()}


class Gcpn(Ppo):
    """PPO with an expert's steps and discriminators. It writes each finished graph to a CSV."""

    saved = (*Ppo.saved, "iteration", "data")

    def __init__(
        self, setup: Setup[Any], settings: GraphSettings, references: list[Graph], unusable: Tree
    ) -> None:
        assert setup.source is not None
        self.env = graph_env(setup.source)
        self.facts = {"references": len(references), "unusable": unusable}
        self.expert = Expert(references, self.env, setup.rng) if references else None
        self.iteration = LossSchedule(settings, has_expert=bool(references))
        self.data, self.finished = Fingerprint(*chain.from_iterable(references)), list[Floats]()
        super().__init__(
            setup,
            setup.new_policy(GraphPolicy),
            reward=lambda setup: GraphRewards(setup, self.env, self.expert, self.iteration),
            sampler=self._with_expert_steps,
            after_update=self._advance,
        )

    def file_writer(self, run: Run, steps: int) -> Any:
        file = FinishedGraphs(self.env, run, steps)
        return lambda now: file.append(now, self.finished)

    def summary(self) -> Tree:
        return self.facts

    def _with_expert_steps(self, ppo: Ppo, experience: Experience, update: Update) -> Update:
        """The update, with some of the expert's steps added to each minibatch of the rollout."""
        weights, size = (self.iteration.ppo_weight, self.iteration.expert_weight), update.minibatch
        steps, inputs, columns = math.ceil(len(update.order) / size), update.inputs, []
        batch = {**update.batch, "is_expert": np.zeros(len(inputs), bool)}
        if weights[0]:
            columns.append(np.resize(update.order, (steps, min(size, len(update.order)))))
        if self.expert and weights[1]:
            # Without PPO, the expert has the whole minibatch.
            count = steps * (self.iteration.settings.expert_minibatch if weights[0] else size)
            graphs, actions = self.expert.steps(count)
            columns.append(len(inputs) + np.arange(count).reshape(steps, -1))
            inputs = np.concatenate([inputs, np.hstack([graphs, actions[:, :2]])])
            ones = {name: np.ones((count, *a.shape[1:]), a.dtype) for name, a in batch.items()}
            more = ones | {"action": actions}
            batch = {name: np.concatenate([batch[name], more[name]]) for name in batch}
        rows, loss = np.hstack(columns), WithExpert(update.loss, self.policy.family, *weights)
        return Update(update.optimiser, loss, inputs, batch, rows.ravel(), rows.shape[1])

    def _advance(self, ppo: Ppo, experience: Experience, epochs: Epochs) -> Epochs:
        if self.iteration.ppo_weight or self.iteration.expert_weight:
            yield from epochs
        self.iteration.number += 1
        shares = self.engine.group.gather(experience.rollout.last_observations.astype(np.int8))
        self.finished = list(chain.from_iterable(shares))  # on rank 0, all ranks' graphs
