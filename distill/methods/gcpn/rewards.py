"""The discriminators' bonuses, and each part of a graph's return."""

import numpy as np
import torch
from torch import Tensor

from distill.arrays import Array, Floats
from distill.envs.graphs.building import GraphBuilding
from distill.maths.covariances import per_row
from distill.methods.discriminator import Discriminator
from distill.methods.gcpn.expert import Expert
from distill.methods.rewards import Rewriter
from distill.methods.tally import Tally
from distill.policies.graph_networks import GraphShape, Tensors, graph_scorer
from distill.policies.networks import Network
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.rollout import Rollout

_REAL_LABEL, _PAIRS = 0.9, 32
_PARTS = ("return_validity", "return_property", "return_step_bonus", "return_final_bonus")


class GraphRewards(Rewriter):
    are_judging = False  # the method says when the discriminators begin

    def __init__(
        self,
        env: GraphBuilding,
        expert: Expert | None,
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        self.env, self.expert, self.rng, self.own = env, expert, rng, settings.gcpn
        shape, own = GraphShape.of(env.observation_space, self.own.hidden), self.own
        weights = {"step": own.step_weight / env.max_nodes, "final": own.final_weight}
        self.weights = {kind: weight for kind, weight in weights.items() if weight and expert}
        self.discriminators = [
            Discriminator(
                f"{kind}_discriminator",
                graph_scorer(shape, rng),
                engine,
                own.lr,
                own.bonus,
                _REAL_LABEL,
                _blend,
            )
            for kind in self.weights
        ]
        self.tally = Tally(_PARTS, settings.rollout.envs, settings.log.window)
        self.parts = {
            "tally": self.tally,
            **{each.name: each.learner for each in self.discriminators},
        }

    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        reached, stops = rollout.reached(), rollout.choices[..., 3] == 1
        valid = (reached != rollout.observations[:-1]).any(-1)
        validity = self.env.step_reward * (2.0 * valid - 1) * ~stops
        bonuses = {kind: np.zeros(valid.shape) for kind in ("step", "final")}
        metrics = {"valid_steps": float(valid.sum() / max(1, (~stops).sum()))}
        for (kind, weight), judge in zip(self.weights.items(), self.discriminators, strict=True):
            if self.are_judging:
                judged = valid if kind == "step" else rollout.done
                scores = judge.scores(reached[judged])
                bonuses[kind][judged] = weight * judge.bonus(scores)
                metrics |= self._train(judge, kind, reached[judged], scores)
        self.tally.add([validity, rollout.rewards - validity, *bonuses.values()], rollout.done)
        return rollout.rewards + sum(bonuses.values()), self.tally.episodes.means() | metrics

    def _train(
        self, judge: Discriminator, kind: str, generated: Floats, scores: Floats
    ) -> dict[str, float]:
        assert self.expert is not None
        count = self.own.updates * _PAIRS * bool(len(generated))
        real = self.expert.steps(count)[0] if kind == "step" else self.expert.whole(count)
        accuracy = judge.accuracy(judge.scores(real), scores)
        picked = generated[self.rng.integers(max(1, len(generated)), size=count)]
        return {f"{judge.name}_accuracy": accuracy, **judge.train(real, picked, _PAIRS, self.rng)}


def _blend(
    network: Network, real: Tensor, generated: Tensor, shares: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Between one-hot nodes and adjacency matrices, since types themselves cannot be mixed."""
    convolutions = network.convolutions
    assert convolutions is not None
    blends, count = [], len(real)
    for part in convolutions.shape.tensors(torch.cat([real, generated])):
        blends.append(part[:count].lerp(part[count:], per_row(shares, part)).requires_grad_())
    graphs = Tensors(*blends)
    pooled = convolutions.pool(graphs, convolutions.embed(graphs))
    return blends, network.outputs(network.trunk(pooled))
