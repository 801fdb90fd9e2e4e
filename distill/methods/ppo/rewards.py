"""What happens to rewards before the critic sees them: a reward model, and scaling."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from distill.arrays import Array, Flags
from distill.maths.glitches import RewardGlitches
from distill.maths.returns import running_returns
from distill.methods.discriminator import Discriminator
from distill.settings.registry import specs_for
from distill.settings.resolve import flatten
from distill.state import Stateful
from distill.training.distributed.group import ProcessGroup
from distill.training.method import Setup
from distill.training.rollout import Rollout
from distill.training.statistics import SharedMoments

log = logging.getLogger(__name__)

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
    """Divides rewards by the running σ of the discounted return, which leaves glitches out."""

    per_rank = ("carried", "glitches")

    def __init__(self, gamma: float, group: ProcessGroup) -> None:
        super().__init__(1, group)
        self.gamma, self.carried = gamma, np.zeros(1)  # each running episode's discounted return
        self.glitches, self.has_noted = RewardGlitches(), False

    def __call__(self, rollout: Rollout) -> Array:
        is_glitch = self.glitches.find(rollout.rewards, rollout.valid)
        if is_glitch.any() and not self.has_noted:
            self._note(rollout.rewards, is_glitch)
        rewards, starts = np.where(is_glitch, 0.0, rollout.rewards), rollout.starts[0]
        carried = np.where(starts, 0.0, 0.0 if starts.all() else self.carried)
        returns, self.carried = running_returns(rewards, rollout.done, carried, self.gamma)
        self.add(rollout.rows(returns))
        return np.clip(rollout.rewards / self.sigma, -_REWARD_CLIP, _REWARD_CLIP)

    def _note(self, rewards: Array, is_glitch: Flags) -> None:
        self.has_noted, (time, copy) = True, np.argwhere(is_glitch)[0]
        step = self.count + (time + 1) * rewards.shape[1] * self.group.size
        log.info(
            "At step %s, copy %d got a reward of %.3g, where the usual ones are within ±%.3g. "
            "Such rewards are clipped, and do not set the rewards' scale while they stay rare.",
            f"{step:,}",
            copy,
            rewards[time, copy],
            self.glitches.largest,
        )
