"""The discriminators' bonuses, and each term of a graph's return."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array, Flags, Floats
from distill.methods.discriminator import Discriminator
from distill.methods.gcpn.envs.building import GraphBuilding
from distill.methods.gcpn.expert import Expert, LossSchedule
from distill.methods.gcpn.networks import GraphBatch, GraphShape, graph_scorer
from distill.methods.ppo.rewards import RewardModel
from distill.policies.networks import Network
from distill.state import Stateful
from distill.training.method import Setup
from distill.training.recent import RecentEpisodes
from distill.training.rollout import Rollout

_REAL_LABEL, _PAIRS = 0.9, 32
_TERMS = ("return_validity", "return_property", "return_step_bonus", "return_final_bonus")


class EpisodeSums(Stateful):
    """Each episode's sum of each term of the reward, for the metrics."""

    saved, per_rank = ("episodes",), ("running",)

    def __init__(self, envs: int, window: int) -> None:
        self.running, self.episodes = np.zeros((envs, len(_TERMS))), RecentEpisodes(window, _TERMS)

    def add(self, terms: list[Array], done: Flags) -> None:
        """Add a rollout's terms of the reward, each [time, environment]."""
        for step, ended in zip(np.stack(terms, -1), done, strict=True):
            self.running += step
            self.episodes.add(self.running[ended].tolist())
            self.running[ended] = 0


class GraphRewards(RewardModel):
    """Adds two discriminators' bonuses: one after each valid step, one for the finished graph."""

    saved = ("episode_sums",)

    def __init__(
        self, setup: Setup[Any], env: GraphBuilding, expert: Expert | None, schedule: LossSchedule
    ) -> None:
        self.env, self.expert, self.schedule, self.rng = env, expert, schedule, setup.rng
        gcpn = self.settings = schedule.settings
        shape = GraphShape.of(env.observation_space, gcpn.hidden)
        weights = {"step": gcpn.step_weight / env.max_nodes, "final": gcpn.final_weight}
        self.weights = {kind: weight for kind, weight in weights.items() if weight and expert}
        options = setup.engine, gcpn.lr, gcpn.bonus, _REAL_LABEL, _blend
        self.discriminators = [
            Discriminator(f"{kind}_discriminator", graph_scorer(shape, self.rng), *options)
            for kind in self.weights
        ]
        self.episode_sums = EpisodeSums(setup.settings.rollout.envs, setup.settings.log.window)

    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        if self.expert:
            level = self.schedule.number // self.settings.level_iterations
            self.expert.set_level(level, self.settings.levels)
        reached, stops = rollout.reached(), rollout.actions[..., 3] == 1
        valid = (reached != rollout.observations[:-1]).any(-1)
        validity = self.env.step_reward * (2.0 * valid - 1) * ~stops
        bonuses = {kind: np.zeros(valid.shape) for kind in ("step", "final")}
        metrics = {"valid_steps": float(valid.sum() / max(1, (~stops).sum()))}
        for kind, discriminator in zip(self.weights, self.discriminators, strict=True):
            if self.schedule.uses_discriminators:
                scored = valid if kind == "step" else rollout.done
                scores = discriminator.scores(reached[scored])
                bonuses[kind][scored] = self.weights[kind] * discriminator.bonus(scores)
                metrics |= self._train(discriminator, kind, reached[scored], scores)
        self.episode_sums.add(
            [validity, rollout.rewards - validity, *bonuses.values()], rollout.done
        )
        return rollout.rewards + sum(bonuses.values()), self.episode_sums.episodes.means() | metrics

    def _train(
        self, discriminator: Discriminator, kind: str, generated: Floats, scores: Floats
    ) -> dict[str, float]:
        assert self.expert is not None
        count = self.settings.updates * _PAIRS * bool(len(generated))
        real = self.expert.steps(count)[0] if kind == "step" else self.expert.finished_graphs(count)
        accuracy = discriminator.accuracy(discriminator.scores(real), scores)
        picked = generated[self.rng.integers(max(1, len(generated)), size=count)]
        metrics = discriminator.train(real, picked, _PAIRS, self.rng)
        return {f"{discriminator.name}_accuracy": accuracy, **metrics}


def _blend(
    network: Network, real: Tensor, generated: Tensor, shares: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Interpolates one-hot nodes and adjacency matrices, since types themselves cannot be mixed."""
    convolutions = network.convolutions
    assert convolutions is not None
    blends, count = [], len(real)
    for both in convolutions.shape.tensors(torch.cat([real, generated])):
        weights = shares.reshape(-1, *[1] * (both.ndim - 1))
        blends.append(both[:count].lerp(both[count:], weights).requires_grad_())
    graphs = GraphBatch(*blends)
    pooled = convolutions.pool(graphs, convolutions.embed(graphs))
    return blends, network.outputs(network.trunk(pooled))
