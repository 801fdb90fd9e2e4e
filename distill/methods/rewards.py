"""What happens to rewards before the critic sees them: rewriting, and scaling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Tree
from distill.maths.returns import running_returns
from distill.methods.discriminator import Discriminator
from distill.methods.statistics import TeamMoments
from distill.training.method import Stateful
from distill.training.rollout import Rollout
from distill.training.team import Team

_REWARD_CLIP = 10.0  # in σ of the return; bounds a first reward after a long run of equal ones


class Rewriter(ABC):
    """Replaces the environment's rewards, for any method that learns from them."""

    parts: dict[str, Stateful]
    discriminators: Sequence[Discriminator] = ()

    @abstractmethod
    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        """The new rewards, [time, environment], and metrics."""


class RewardScaler(TeamMoments):
    """Divides rewards by the running σ of the discounted return."""

    def __init__(self, envs: int, gamma: float, team: Team) -> None:
        super().__init__(1, team)
        self.gamma, self.carried = gamma, np.zeros(envs)

    def __call__(self, rollout: Rollout) -> Array:
        carried = np.where(rollout.starts[0], 0.0, self.carried)
        returns, self.carried = running_returns(rollout.rewards, rollout.done, carried, self.gamma)
        self.add(rollout.rows(returns))
        return np.clip(rollout.rewards / self.sigma, -_REWARD_CLIP, _REWARD_CLIP)

    def snapshot(self) -> Tree:
        return super().snapshot() | {"carried": self.carried}

    def restore(self, saved: Tree) -> None:
        super().restore(saved)
        self.carried = saved["carried"]

    def inherit(self, saved: Sequence[Tree], team: Team) -> None:
        super().restore(saved[0])
