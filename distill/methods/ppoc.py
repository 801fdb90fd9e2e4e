"""Option-critic on PPO (Klissarov et al. 2017), with a deliberation cost (Harb et al. 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from distill.arrays import Array, Floats
from distill.fused.update import KernelLoss
from distill.methods.critic import Critic
from distill.methods.ppo import Ppo
from distill.policies.options import OptionPolicy
from distill.settings.schema import TeacherSettings
from distill.training.engine import Engine
from distill.training.learner import Learner
from distill.training.lesson import Lesson, Loss
from distill.training.rollout import Rollout

_REWARD_SIZE = 0.1  # what the rewards' mean size counts as, beside the cost
_SWITCHING_MINIBATCH = 256


@dataclass(frozen=True)
class PerOption(Loss):
    """A loss on each sample's own option, which is one more target. No option's data is dropped."""

    loss: Loss
    columns: Array  # [options, width], of the outputs

    @property
    def terms(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.loss.terms

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        columns = torch.as_tensor(self.columns, device=outputs.device)[targets[:, -1].long()]
        return self.loss(outputs.gather(1, columns), targets[:, :-1])

    def kernel(self) -> KernelLoss | None:
        kernel = self.loss.kernel()
        return kernel and kernel._replace(options=len(self.columns))


class TerminationLoss(Loss):
    """Targets are the option that was running, and what going on with it gains over ending it."""

    terms = ("loss_termination",)

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        loss = outputs.gather(1, targets[:, :1].long())[:, 0].sigmoid() * targets[:, 1]
        return loss.mean(), [loss]


@dataclass(frozen=True)
class ChoiceLoss(Loss):
    """Targets are the option, and its return's lead over the state's value."""

    entropy_weight: float
    terms = ("loss_choice", "entropy_options")

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        loss = -outputs.gather(1, targets[:, :1].long())[:, 0] * targets[:, 1]
        entropy = -(outputs.exp() * outputs).sum(-1)
        return (loss - self.entropy_weight * entropy).mean(), [loss, entropy]


class OptionCritic(Critic):
    """Q(s, ω), an output for each option."""

    policy: OptionPolicy
    cost: float

    def values_along(self, engine: Engine) -> tuple[Floats, Floats]:
        """The next value is of the option that then acts, less the cost if the last one ended.

        Where the rollout or the episode stops before that is drawn, it is the expectation.
        """
        rollout, envs = self.rollout, self.rollout.real.shape[1]
        options, ages, _ = np.moveaxis(rollout.next_states(), -1, 0)
        options = options.astype(int) - 1
        every = engine.infer(self.learner.network, self.every[:-envs]).reshape(*options.shape, -1)
        values = np.take_along_axis(every, options[..., None], -1)[..., 0]
        next_values = np.empty_like(values)
        next_values[:-1] = values[1:] - self.cost * (ages[1:] == 1)
        next_values[-1] = self._on_arrival(engine, self.every[-envs:], options[-1])
        if len(self.last):
            next_values[rollout.done] = self._on_arrival(engine, self.last, options[rollout.done])
        return values, next_values

    def outlook(self, engine: Engine, inputs: Floats) -> tuple[Floats, Floats, Floats]:
        """Each option's Q and β, and the value of choosing anew."""
        q, policy = engine.infer(self.learner.network, inputs), self.policy
        beta = expit(engine.infer(policy.termination, inputs)) * (policy.count > 1)
        return q, beta, (np.exp(engine.infer(policy.chooser, inputs)) * q).sum(1)

    def _on_arrival(self, engine: Engine, inputs: Floats, options: Array) -> Floats:
        (q, beta, value), own = self.outlook(engine, inputs), (np.arange(len(inputs)), options)
        return q[own] + beta[own] * (value - self.cost - q[own])


class Ppoc(Ppo):
    policy: OptionPolicy
    critic: OptionCritic

    def __init__(
        self,
        policy: OptionPolicy,
        engine: Engine,
        rng: np.random.Generator,
        settings: TeacherSettings,
    ) -> None:
        critic = OptionCritic.beside(policy, engine, rng, settings, outputs=policy.count)
        super().__init__(policy, engine, rng, settings, critic)
        self.own, critic.policy = settings.ppoc, policy
        for number, network in enumerate((policy.termination, policy.chooser)):
            network.initialise(np.random.default_rng([settings.seed, 7, number]), last_gain=0.01)
            network.to(engine.device)
        self.termination = Learner(
            "termination", policy.termination, self.optim, self.own.termination_lr
        )
        self.chooser = Learner("chooser", policy.chooser, self.optim)
        self.parts |= {"termination": self.termination, "chooser": self.chooser}

    def prepare(self, rollout: Rollout, rewards: Array) -> None:
        self.options = rollout.rows(rollout.next_states())[:, 0].astype(int) - 1
        unit = float(np.abs(rollout.rows(rewards)).mean()) / _REWARD_SIZE
        self.critic.cost = self.own.cost * unit * (self.policy.count > 1)
        super().prepare(rollout, rewards)

    def actor_loss(self) -> tuple[Loss, Floats]:
        return self._per_option(*super().actor_loss(), self.policy.option_columns)

    def critic_loss(self) -> tuple[Loss, Floats]:
        return self._per_option(*super().critic_loss(), np.arange(self.policy.count)[:, None])

    def epochs(self) -> Iterator[list[Lesson]]:
        yield from super().epochs()
        q, self.beta, value = self.critic.outlook(self.engine, self.inputs)
        self.option_advantages = self.returns[:, 0] - value
        if self.policy.count == 1:
            return
        running = self.rollout.rows(self.rollout.states)[:, 0].astype(int) - 1  # −1 at a start
        gain = (q[np.arange(len(q)), running] - value + self.critic.cost) * (running >= 0)
        # Not GAE's advantage: its baseline is the option's own Q, which would hide its merit.
        targets = {
            self.termination: (TerminationLoss(), running.clip(0), gain),
            self.chooser: (
                ChoiceLoss(self.own.entropy_weight),
                self.options,
                self.option_advantages,
            ),
        }
        order = self.rng.permutation(len(q))
        yield [
            Lesson(
                learner,
                loss,
                self.inputs,
                np.column_stack(columns).astype(np.float32),
                order,
                _SWITCHING_MINIBATCH,
            )
            for learner, (loss, *columns) in targets.items()
        ]

    def distributions(self) -> Floats:
        return self.policy.of_options(super().distributions(), self.options)

    def finish(self) -> dict[str, float]:
        rollout, metrics = self.rollout, super().finish()
        # The states of the options that ended: before another began, or with their episode.
        before = rollout.rows(rollout.states)
        begins = rollout.rows(rollout.next_states())[:, 1] == 1
        ended, ages, _ = np.concatenate(
            [before[begins & (before[:, 0] > 0)], rollout.last_states]
        ).T
        metrics["option_duration"] = _mean(ages)
        for option in range(self.policy.count):
            own = self.options == option
            figures = {"share": own.mean()}
            if own.any():
                figures |= {
                    "duration": _mean(ages[ended == option + 1]),
                    "sigma": self.family.mean_sigma(self.old.numpy()[own]),
                    "termination": self.beta[own, option].mean(),
                    "advantage": self.option_advantages[own].mean(),
                }
            metrics |= {f"option_{option}_{name}": float(value) for name, value in figures.items()}
        return metrics

    def _per_option(self, loss: Loss, targets: Floats, columns: Array) -> tuple[Loss, Floats]:
        if self.policy.count == 1:
            return loss, targets
        return PerOption(loss, columns), np.column_stack([targets, self.options]).astype(np.float32)


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
