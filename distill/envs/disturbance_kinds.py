"""The list of disturbances. Each has the setting `robust.NAME`, and `DisturbedEnvs` applies it."""

from collections.abc import Callable
from dataclasses import dataclass

from distill.envs import spaces
from distill.envs.base import Envs
from distill.settings.schema import RobustSettings


def _always_possible(envs: Envs) -> str | None:
    return None


@dataclass(frozen=True)
class Kind:
    """A kind of disturbance."""

    sizes: tuple[float, ...]  # that `auto` tries; the last is about the most that hardware brings
    in_words: Callable[[float, RobustSettings], str]  # describes a size of it
    why_impossible: Callable[[Envs], str | None] = _always_possible  # None where it can apply
    varies: bool = True  # whether its size varies between the episodes of training
    is_factor: bool = False  # whether it multiplies a quantity by 1 ± its size


def _lacks_model(envs: Envs) -> str | None:
    if not envs.simulator.is_mujoco:
        return "the environment gives no access to a MuJoCo model"
    return None


def _lacks_base(envs: Envs) -> str | None:
    if envs.simulator.is_mujoco and not envs.simulator.push_axes:
        return "the model has no base that moves horizontally"
    return _lacks_model(envs)


def _lacks_numbers(envs: Envs) -> str | None:
    if not spaces.numeric(envs.observation_space).any():
        return "the observation has only categories"
    return None


def _delay_in_words(steps: float, robust: RobustSettings) -> str:
    if steps < 1:
        return f"{100 * steps:g}% of actions 1 step late"
    return "actions 1 step late" if steps == 1 else f"actions {steps:g} steps late"


# An episode draws its random numbers in this order, so a new kind goes last.
KINDS = {
    "push": Kind(
        sizes=(0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0),
        in_words=lambda size, robust: f"pushes of {size:g} m/s every {robust.push_seconds:g} s",
        why_impossible=_lacks_base,
    ),
    "mass": Kind(
        sizes=(0.02, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3),
        in_words=lambda size, _: f"mass ±{100 * size:g}%",
        why_impossible=_lacks_model,
        is_factor=True,
    ),
    "friction": Kind(
        sizes=(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5),
        in_words=lambda size, _: f"friction ±{100 * size:g}%",
        why_impossible=_lacks_model,
        is_factor=True,
    ),
    "delay": Kind(
        sizes=(0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 4.0), in_words=_delay_in_words, varies=False
    ),
    "action_noise": Kind(
        sizes=(0.01, 0.02, 0.05, 0.075, 0.1, 0.15, 0.2),
        in_words=lambda size, _: f"action noise of {100 * size:g}%",
    ),
    "sensor_noise": Kind(
        sizes=(0.005, 0.01, 0.02, 0.05, 0.075, 0.1, 0.2),
        in_words=lambda size, _: f"sensor noise of {size:g} σ",
        why_impossible=_lacks_numbers,
    ),
}
