"""What happens to rewards before the critic sees them: a reward model, and scaling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.maths.returns import running_returns
from distill.methods.discriminator import Discriminator
from distill.settings.registry import specs_for
from distill.settings.resolve import flatten
from distill.state import Stateful
from distill.training.distributed.group import ProcessGroup
from distill.training.method import Setup
from distill.training.rollout import Rollout
from distill.training.statistics import SharedMoments

_REWARD_CLIP = 10.0  # in σ of the return; bounds a first reward after a long run of equal ones


class RewardModel(Stateful):
    """Replaces the environment's rewards."""

    discriminators: Sequence[Discriminator] = ()

    def __call__(self, rollout: Rollout) -> tuple[Array, dict[str, float]]:
        """The new rewards, [time, environment], and metrics."""
        raise NotImplementedError

    def components(self) -> dict[str, Stateful]:
        return super().components() | {each.name: each.optimiser for each in self.discriminators}


def reward_model_for(setup: Setup[Any]) -> RewardModel | None:
    """The one that the run's settings ask for, if any."""
    return next((spec.build(setup) for spec in specs_for(flatten(setup.settings))[1:]), None)


class RewardScaler(SharedMoments):
    """Divides rewards by the running σ of the discounted return."""

    per_rank = ("carried",)

    def __init__(self, gamma: float, group: ProcessGroup) -> None:
        super().__init__(1, group)
        self.gamma, self.carried = gamma, np.zeros(1)  # each running episode's discounted return

    def __call__(self, rollout: Rollout) -> Array:
        starts = rollout.starts[0]
        carried = np.where(starts, 0.0, 0.0 if starts.all() else self.carried)
        returns, self.carried = running_returns(rollout.rewards, rollout.done, carried, self.gamma)
        self.add(rollout.rows(returns))
        return np.clip(rollout.rewards / self.sigma, -_REWARD_CLIP, _REWARD_CLIP)
