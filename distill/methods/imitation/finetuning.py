"""PPO from a student, held near its teacher at first (kickstarting, Schmitt et al. 2018)."""

import dataclasses
import math
from typing import Any, Protocol, cast

from msgspec.structs import replace
from torch import Tensor, from_numpy

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import flat_size
from distill.kernels import losses
from distill.maths.schedules import fading
from distill.methods.critic import Critic
from distill.methods.imitation.labels import Labeller
from distill.methods.imitation.losses import KlLoss, agreement
from distill.methods.ppo.losses import ClippedSurrogate
from distill.methods.ppo.method import Epochs, Experience, Ppo, clipped_surrogate
from distill.methods.ppo.rewards import RewardScaler
from distill.policies.file import copy_of, load_module, module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.seeds import Stream
from distill.settings.schema import FinetuneSettings, StudentSettings
from distill.state import Stateful
from distill.training.method import Setup
from distill.training.rollout import Rollout
from distill.training.update import Batch, Kernel, Loss, LossValue


class Labels(Protocol):
    """Gives a teacher's distribution for each transition of a rollout, as `Labeller` does."""

    limits: Floats | None

    def __call__(self, rollout: Rollout) -> Floats: ...


def finetuning(
    setup: Setup[StudentSettings],
    policy: NetworkPolicy,
    teacher: Labeller,
    anchor: "FrozenCopy | None" = None,
) -> Ppo:
    """`anchor` is the policy behind `teacher`, if that is a copy of the student."""
    setup, critic_setup = setups_for_finetuning(setup)
    critic = PrivilegedCritic(critic_setup, policy)
    return Ppo(setup, policy, critic, **finetuning_parts(setup.settings.finetune, teacher, anchor))


def setups_for_finetuning(setup: Setup[StudentSettings]) -> tuple[Setup[Any], Setup[Any]]:
    """With the `finetune.*` settings in place of `optim.*`: one for PPO, and one for its critic."""
    settings, finetune = setup.settings, setup.settings.finetune
    minibatch = math.ceil(finetune.minibatch / setup.engine.group.size)
    optim = replace(settings.optim, lr=finetune.lr, epochs=finetune.epochs, minibatch=minibatch)
    # The student's weights fit its statistics, so those stay.
    settings = replace(settings, optim=optim, policy=replace(settings.policy, normalize=False))
    setup = dataclasses.replace(setup, settings=settings)
    # From a stream of its own, so that the stage before goes as it would without fine-tuning.
    return setup, dataclasses.replace(setup, rng=Stream.FINETUNING_CRITIC.generator(settings.seed))


def finetuning_parts(
    settings: FinetuneSettings, teacher: Labels, anchor: "FrozenCopy | None" = None
) -> dict[str, Any]:
    """The parts of `Ppo` that fine-tuning replaces."""
    parts: dict[str, Any] = {"loss": Kickstarting(teacher, anchor, settings)}
    if settings.target_kl:
        parts["after_update"] = AdaptiveStepSize(settings.target_kl)
    return parts


class AdaptiveStepSize(Stateful):
    """Scales the actor's step size, so that an update's KL falls linearly from `target` to 0."""

    saved = ("step_size_factor",)

    def __init__(self, target: float) -> None:
        # It starts low, since one update that is far too large undoes the student.
        self.target, self.step_size_factor = target, 0.003

    def __call__(self, ppo: Ppo, experience: Experience, epochs: Epochs) -> Epochs:
        ppo.actor.lr_factor = self.step_size_factor
        steps_before = float(ppo.actor.steps)
        yield from epochs
        if float(ppo.actor.steps) == steps_before:  # only the critic has learned
            return
        old, new = experience.batch["old_distribution"], ppo.distributions(experience)
        kl = ppo.engine.group.mean(
            float(ppo.policy.family.kl(from_numpy(old), from_numpy(new)).mean())
        )
        change = min(math.sqrt(self.target * ppo.remaining / max(kl, 1e-12)), 10)
        self.step_size_factor = min(self.step_size_factor * change, 5.0)


class FrozenCopy(Stateful):
    """A policy's weights as they were at one moment."""

    def __init__(self, policy: NetworkPolicy) -> None:
        self.copy = copy_of(policy)

    def snapshot(self) -> Tree:
        return module_arrays(self.copy.network)

    def restore(self, saved: Tree) -> None:
        load_module(self.copy.network, saved)


class PrivilegedCritic(Critic):
    """A critic that sees the whole observation without noise, whatever the student sees."""

    pretrained_unit: float | None = None  # reward per unit of output, if cloning trained it

    def _build(self, setup: Setup[Any], width: int = 0) -> None:
        super()._build(setup, flat_size(self.policy.observation_space))

    def features(self, observations: Floats, readings: Floats, states: Floats) -> Floats:
        return observations

    def set_reward_unit(self, unit: float) -> None:
        if self.pretrained_unit is not None:
            for parameter in cast(Network, self.optimiser.network).linears[-1].parameters():
                parameter.data *= self.pretrained_unit / unit
            self.pretrained_unit = None


@dataclasses.dataclass(frozen=True)
class KickstartLoss(Loss):
    """PPO's loss + weight · KL(teacher ‖ student)."""

    surrogate: ClippedSurrogate
    kl: KlLoss
    weight: float

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        loss, metrics = self.surrogate(outputs, batch)
        kl, kl_metrics = self.kl(outputs, batch)
        return loss + self.weight * kl, metrics | {"loss_kl": kl_metrics["loss"]}

    def kernel(self) -> Kernel:
        ppo, kl = self.surrogate.kernel(), self.kl.kernel()
        hyper = [*ppo.hyperparameters, self.weight, *kl.hyperparameters]
        return Kernel(losses.kickstart, kl.fields + ppo.fields, hyper, (*ppo.metrics, "loss_kl"))


class Kickstarting(Stateful):
    """PPO's policy loss while fine-tuning."""

    def __init__(
        self, teacher: Labels, anchor: "FrozenCopy | None", settings: FinetuneSettings
    ) -> None:
        self.teacher, self.anchor, self.settings = teacher, anchor, settings
        self.saved = ("teacher", "anchor") if anchor else ("teacher",)

    def __call__(self, ppo: Ppo, experience: Experience) -> Loss | None:
        family, limits, batch = ppo.policy.family, self.teacher.limits, experience.batch
        batch["label"] = self.teacher(experience.rollout)
        weight = self.settings.kl_weight * fading(ppo.remaining, self.settings.kl_share)
        experience.metrics |= agreement(family, limits, batch["old_distribution"], batch["label"])
        experience.metrics["kl_weight"] = weight
        # The critic learns alone at first, or its errors would undo the student.
        if 1 - ppo.remaining < self.settings.critic_share:
            return None
        return KickstartLoss(
            clipped_surrogate(ppo, experience), KlLoss(family, "ts", limits), weight
        )


class FallPenalty(RewardScaler):
    """Scales the rewards, and then subtracts `penalty` wherever an episode is terminated.

    The discount hides most of what a fall costs a whole episode, so PPO would risk one for speed.
    """

    def __init__(self, ppo: Ppo, penalty: float) -> None:
        super().__init__(ppo.ppo.gamma, ppo.engine.group)
        self.penalty = penalty

    def __call__(self, rollout: Rollout) -> Array:
        return super().__call__(rollout) - self.penalty * rollout.terminated
