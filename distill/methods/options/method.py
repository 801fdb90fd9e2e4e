"""Option-critic on PPO: the critic, the per-option losses, and learning when to switch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.methods.critic import Critic, CriticInputs
from distill.methods.options import OptionSettings, kernels
from distill.methods.options.policy import OptionPolicy, option_in
from distill.methods.ppo.method import Epochs, Experience, Ppo, clipped_surrogate
from distill.policies.images import find_picture
from distill.seeds import Stream
from distill.state import Stateful
from distill.training.method import Setup
from distill.training.update import Batch, Kernel, Loss, LossValue, Update

_REWARD_SIZE = 0.1  # what the mean |reward| counts as, beside the deliberation cost
_MINIBATCH = 256  # of the termination network and the policy over options


def build(setup: Setup[Any], settings: OptionSettings) -> Ppo:
    assert setup.envs is not None
    if find_picture(setup.envs.observation_space, None, setup.settings.policy.encoder):
        raise InputError("--algo ppoc has no CNN. Use --algo ppo, or set policy.encoder=none.")
    policy = setup.new_policy(OptionPolicy, options=settings.options)
    critic = OptionCritic(setup, policy, settings.cost)

    def loss(ppo: Ppo, experience: Experience) -> Loss:
        experience.batch["option"] = option_in(
            experience.rollout.rows(experience.rollout.next_states())
        )
        surrogate = clipped_surrogate(ppo, experience)
        return per_option(surrogate, policy.option_columns, kernels.option_surrogate)

    return Ppo(setup, policy, critic, loss=loss, after_update=Switching(setup, critic, settings))


@dataclass(frozen=True)
class PerOption(Loss):
    """A loss on the outputs of batch["option"], so that no option's samples are dropped."""

    loss: Loss
    columns: Array  # [options, width], of the outputs
    compiled: Callable[..., None]

    def __call__(self, outputs: Tensor, batch: Batch) -> LossValue:
        columns = torch.as_tensor(self.columns, device=outputs.device)[batch["option"]]
        return self.loss(outputs.gather(1, columns), batch)

    def kernel(self) -> Kernel | None:
        inner = self.loss.kernel()
        if inner is None:
            return None
        fields, hyper = (*inner.fields, "option"), [*inner.hyperparameters, len(self.columns)]
        return Kernel(self.compiled, fields, hyper, inner.metrics, inner.weight)


def per_option(loss: Loss, columns: Array, compiled: Callable[..., None]) -> Loss:
    return loss if len(columns) == 1 else PerOption(loss, columns, compiled)


class OptionCritic(Critic):
    """Q(s, ω), with an output for each option."""

    policy: OptionPolicy

    def __init__(self, setup: Setup[Any], policy: OptionPolicy, relative_cost: float) -> None:
        self.outputs, self.relative_cost = policy.count, relative_cost
        if setup.observations.critic:
            raise InputError(
                "option-critic's critic sees what its actor does. Set observations.critic to ''."
            )
        super().__init__(setup, policy)
        columns = np.arange(policy.count)[:, None]
        self.loss = per_option(self.loss, columns, kernels.option_squared_error)

    def cost(self, inputs: CriticInputs) -> float:
        """The deliberation cost, in the units of these rewards."""
        unit = float(np.abs(inputs.rollout.rows(inputs.rewards)).mean()) / _REWARD_SIZE
        return self.relative_cost * unit * (self.policy.count > 1)

    def values_along(self, inputs: CriticInputs) -> tuple[Floats, Floats]:
        """Q of each step's option, and of the next step's, less the cost if it is a new one.

        Where the rollout or the episode stops before that option is drawn, it is the expectation.
        """
        rollout, envs, cost = inputs.rollout, inputs.rollout.valid.shape[1], self.cost(inputs)
        states = rollout.next_states()
        options, ages = option_in(states), states[..., 1]

        def on_arrival(rows: Floats, running: Array) -> Floats:
            (q, beta, value), index = self.estimates(rows), (np.arange(len(rows)), running)
            return q[index] + beta[index] * (value - cost - q[index])

        every = self.engine.infer(self.optimiser.network, inputs.every[:-envs])
        every = every.reshape(*options.shape, -1)
        values = np.take_along_axis(every, options[..., None], -1)[..., 0]
        next_values = np.empty_like(values)
        next_values[:-1] = values[1:] - cost * (ages[1:] == 1)
        next_values[-1] = on_arrival(inputs.every[-envs:], options[-1])
        if len(inputs.last):
            next_values[rollout.done] = on_arrival(inputs.last, options[rollout.done])
        return values, next_values

    def estimates(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Each option's Q and termination probability β, and the value of choosing anew."""
        infer, policy = self.engine.infer, self.policy
        q = infer(self.optimiser.network, rows)
        beta = expit(infer(policy.termination, rows)) * (policy.count > 1)
        return q, beta, (np.exp(infer(policy.chooser, rows)) * q).sum(1)


class Switching(Stateful):
    """After PPO's epochs, one epoch for the terminations and for the policy over options."""

    saved = ("termination", "chooser")

    def __init__(self, setup: Setup[Any], critic: OptionCritic, settings: OptionSettings) -> None:
        self.critic, self.policy, self.settings = critic, critic.policy, settings
        for number, network in enumerate((self.policy.termination, self.policy.chooser)):
            network.initialise(Stream.METHOD.generator(setup.settings.seed, number), last_gain=0.01)
        lr = settings.termination_lr
        self.termination = setup.optimiser("termination", self.policy.termination, lr)
        self.chooser = setup.optimiser("chooser", self.policy.chooser)

    def __call__(self, ppo: Ppo, experience: Experience, epochs: Epochs) -> Epochs:
        yield from epochs
        rollout, (q, beta, value) = experience.rollout, self.critic.estimates(experience.inputs)
        # Not GAE's advantage: its baseline is the same option's Q, which cannot rank options.
        advantages = experience.batch["return"] - value
        experience.metrics |= self._metrics(experience, beta, advantages)
        if self.policy.count == 1:
            return
        running = option_in(rollout.rows(rollout.states))
        gain = q[np.arange(len(q)), running] - value + self.critic.cost(experience.critic_inputs)
        batch = {
            "running_option": running.clip(0),
            "continuing_advantage": gain * (running >= 0),
            "option": experience.batch["option"],
            "option_advantage": advantages,
        }
        order = ppo.rng.permutation(len(q))
        losses = {self.termination: termination_loss, self.chooser: self.chooser_loss}
        yield [
            Update(optimiser, loss, experience.inputs, batch, order, _MINIBATCH)
            for optimiser, loss in losses.items()
        ]

    def chooser_loss(self, log_probs: Tensor, batch: Batch) -> LossValue:
        loss = -log_probs.gather(1, batch["option"][:, None])[:, 0] * batch["option_advantage"]
        entropy = -(log_probs.exp() * log_probs).sum(-1)
        metrics = {"loss_choice": loss, "entropy_options": entropy}
        return (loss - self.settings.entropy_weight * entropy).mean(), metrics

    def _metrics(
        self, experience: Experience, beta: Floats, advantages: Floats
    ) -> dict[str, float]:
        rollout, old = experience.rollout, experience.batch["old_distribution"]
        # The states of the options that ended: before another began, or with their episode.
        before = rollout.rows(rollout.states)
        switches = (rollout.rows(rollout.next_states())[:, 1] == 1) & (before[:, 0] > 0)
        ended, ages, _ = np.concatenate([before[switches], rollout.last_states]).T
        metrics = {"option_duration": _mean(ages)}
        for option in range(self.policy.count):
            acted = experience.batch["option"] == option
            figures = {"share": acted.mean()}
            if acted.any():
                figures |= {
                    "duration": _mean(ages[ended == option + 1]),
                    "sigma": self.policy.family.mean_sigma(old[acted]),
                    "termination": beta[acted, option].mean(),
                    "advantage": advantages[acted].mean(),
                }
            metrics |= {f"option_{option}_{name}": float(value) for name, value in figures.items()}
        return metrics


def termination_loss(logits: Tensor, batch: Batch) -> LossValue:
    beta = logits.gather(1, batch["running_option"][:, None])[:, 0].sigmoid()
    loss = beta * batch["continuing_advantage"]
    return loss.mean(), {"loss_termination": loss}


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
