"""The list of disturbances. Each has the setting `robust.NAME`, and `DisturbedEnvs` applies it."""

from collections.abc import Callable
from dataclasses import dataclass

from distill.envs import spaces
from distill.envs.base import Envs
from distill.errors import InputError
from distill.settings.schema import RobustSettings


def _always_possible(envs: Envs) -> str | None:
    return None


@dataclass(frozen=True)
class Kind:
    """A kind of disturbance."""

    noun: str
    sizes: tuple[float, ...]  # that `auto` tries; the last is about the most that hardware brings
    in_words: Callable[[float, RobustSettings], str]  # describes a size of it
    why_impossible: Callable[[Envs], str | None] = _always_possible  # None where it can apply
    spread: float = 0.5  # in training, an episode's size is within ± this share of it
    is_factor: bool = False  # whether it multiplies a quantity by 1 ± its size
    # A scenario is for a task file alone, and an episode has at most one: see scenarios.py.
    scenario_chance: float = 0.0  # that a training episode has it; 0 if it is no scenario
    is_ground: bool = False
    kept_share: float = 0.8  # of its calm lead over the floor, by a teacher that copes with it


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


def _lacks_commands(envs: Envs) -> str | None:
    if envs.simulator.walker is None:
        return "it is not a robot's task file"
    return None if envs.simulator.walker.commands.any() else "the robot is only told to stand"


def _lacks_ground(envs: Envs) -> str | None:
    walker = envs.simulator.walker
    return walker.why_no_terrain if walker else _lacks_commands(envs)


def _ground(
    noun: str, words: str, sizes: tuple[float, ...], chance: float, unit: float = 100
) -> Kind:
    return Kind(
        noun,
        sizes,
        in_words=lambda size, _: words.format(f"{unit * size:.3g}"),
        why_impossible=_lacks_ground,
        spread=0.2,
        scenario_chance=chance,
        is_ground=True,
        kept_share=0.6,
    )


def _reversing_in_words(share: float, robust: RobustSettings) -> str:
    speed = "" if share == 1 else f" at {100 * share:g}% of top speed"
    return f"starting, stopping and reversing{speed}"


def _delay_in_words(steps: float, robust: RobustSettings) -> str:
    if steps < 1:
        return f"{100 * steps:g}% of actions 1 step late"
    return "actions 1 step late" if steps == 1 else f"actions {steps:g} steps late"


REVERSING_SECONDS = 2.0  # between its commands
_PUSHES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0)
_RISES = (0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2)

# An episode draws its random numbers in this order, so a new kind goes last.
KINDS = {
    "push": Kind(
        "pushes",
        sizes=_PUSHES,
        in_words=lambda size, robust: f"pushes of {size:g} m/s every {robust.push_seconds:g} s",
        why_impossible=_lacks_base,
    ),
    "mass": Kind(
        "other masses",
        sizes=(0.02, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3),
        in_words=lambda size, _: f"mass ±{100 * size:g}%",
        why_impossible=_lacks_model,
        is_factor=True,
    ),
    "friction": Kind(
        "other friction",
        sizes=(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5),
        in_words=lambda size, _: f"friction ±{100 * size:g}%",
        why_impossible=_lacks_model,
        is_factor=True,
    ),
    "delay": Kind(
        "late actions",
        sizes=(0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 4.0),
        in_words=_delay_in_words,
        spread=0,
    ),
    "action_noise": Kind(
        "action noise",
        sizes=(0.01, 0.02, 0.05, 0.075, 0.1, 0.15, 0.2),
        in_words=lambda size, _: f"action noise of {100 * size:g}%",
    ),
    "sensor_noise": Kind(
        "sensor noise",
        sizes=(0.005, 0.01, 0.02, 0.05, 0.075, 0.1, 0.2),
        in_words=lambda size, _: f"sensor noise of {size:g} σ",
        why_impossible=_lacks_numbers,
    ),
    "standing": Kind(
        "standing still",
        sizes=(0.001, *_PUSHES),  # so that a teacher that takes no push is still told to stand
        in_words=lambda size, _: f"pushes of {size:g} m/s while standing",
        why_impossible=_lacks_commands,
        scenario_chance=0.1,
    ),
    "reversing": Kind(
        "reversing",
        sizes=(0.25, 0.5, 0.75, 1.0),
        in_words=_reversing_in_words,
        why_impossible=_lacks_commands,
        spread=0,
        scenario_chance=0.07,
        kept_share=0.6,
    ),
    "slope": _ground("slopes", "slopes of {}°", (2, 5, 7.5, 10, 15, 20, 25), 0.05, unit=1),
    "rough": _ground("rough ground", "rough ground of {} cm", _RISES, 0.26),
    "stairs_up": _ground("stairs up", "stairs of {} cm up", _RISES, 0.17),
    "stairs_down": _ground("stairs down", "stairs of {} cm down", _RISES, 0.17),
}
SCENARIOS = [name for name, kind in KINDS.items() if kind.scenario_chance]
COMBINING = [name for name in KINDS if name not in SCENARIOS]  # an episode may have all of these


def refuse_if_impossible(name: str, envs: Envs) -> None:
    why = KINDS[name].why_impossible(envs)
    if why:
        raise InputError(f"robust.{name} cannot apply to {envs.name}: {why}. Set it to 0.")
