"""A critic and the advantages that it gives, for every method that learns from rewards."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from distill.arrays import Array, Floats, Tree
from distill.fused.losses import SQUARED_ERROR
from distill.fused.update import KernelLoss
from distill.maths.moments import Moments
from distill.maths.returns import generalised_advantages, running_returns
from distill.policies.networks import Network
from distill.settings.schema import PpoSettings
from distill.training.collector import Rollout
from distill.training.engine import Engine
from distill.training.lesson import Loss

_REWARD_CLIP = 10.0  # in σ of the return; bounds a first reward after a long run of equal ones


@dataclass(frozen=True)
class ValueLoss(Loss):
    weight: float
    terms = ("loss_value",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        error = (outputs - targets).square().sum(-1)
        return self.weight * error.mean(), [error]

    def kernel(self) -> KernelLoss:
        return KernelLoss(SQUARED_ERROR, np.zeros(0, np.float32), float(self.weight), False)


class RewardScaler(Moments):
    """Divides rewards by the running σ of the discounted return."""

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__(1)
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


def estimate_advantages(
    engine: Engine, critic: Network, rollout: Rollout, rewards: Array, settings: PpoSettings
) -> tuple[Floats, Floats]:
    """Advantages and values, [transitions, 1]."""
    steps, envs, size = rollout.observations.shape
    all_values = engine.infer(critic, rollout.observations.reshape(-1, size)).reshape(steps, envs)
    values, next_values = all_values[:-1], all_values[1:].copy()
    next_values[rollout.done] = engine.infer(critic, rollout.last_observations)[:, 0]
    advantages = generalised_advantages(
        *(rewards, values, next_values, rollout.terminated, rollout.done),
        *(float(settings.gamma), float(settings.gae_lambda)),
    )
    return rollout.rows(advantages), rollout.rows(values)
