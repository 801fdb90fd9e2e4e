"""Wrappers named in the settings: a name, or a table of `name` and its keyword arguments."""

from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from distill import user_code
from distill.envs.atari import AtariWrapper
from distill.errors import InputError, did_you_mean
from distill.settings.schema import Table, Wrapper

# The wrappers that only reshape data, and so are safe to apply when a policy file asks.
_HARMLESS = {
    *("ClipAction", "RescaleAction", "StickyAction", "ClipReward", "TimeLimit"),
    *("DelayObservation", "FilterObservation", "FlattenObservation", "FrameStackObservation"),
    *("MaxAndSkipObservation", "RescaleObservation", "ReshapeObservation", "TimeAwareObservation"),
    *("AtariPreprocessing", "AtariWrapper", "GrayscaleObservation", "ResizeObservation"),
}

# Where Gymnasium's wrappers, and those modelled on them, keep running statistics.
_RUNNING_STATISTICS = {
    "obs_rms": (
        "NormalizeObservation",
        "which no policy file can keep, so the policy would act wrongly anywhere else",
        "policies normalise observations themselves",
    ),
    "return_rms": (
        "NormalizeReward",
        "so no two returns could be compared",
        "PPO scales rewards itself",
    ),
}


def split(wrapper: Wrapper) -> tuple[str, Table]:
    arguments = {"name": wrapper} if isinstance(wrapper, str) else dict(wrapper)
    name = arguments.pop("name", None)
    if not isinstance(name, str):
        raise InputError(f'the wrapper {wrapper} has no name. Write {{name = "TimeLimit", …}}.')
    return name.removeprefix("gymnasium.wrappers").lstrip(".:"), arguments


def is_harmless(wrapper: Wrapper) -> bool:
    return split(wrapper)[0] in _HARMLESS


def absolute_name(wrapper: Wrapper) -> Wrapper:
    if isinstance(wrapper, str):
        return user_code.absolute_name(wrapper)
    return wrapper | {"name": user_code.absolute_name(split(wrapper)[0])}


def find(name: str) -> Any:
    if user_code.is_code_reference(name):
        return user_code.load_callable(name)
    if "." in name:
        return user_code.load_callable(":".join(name.rsplit(".", 1)))
    if name == AtariWrapper.__name__:
        return AtariWrapper
    if name not in gymnasium.wrappers.__all__:
        hint = did_you_mean(name, gymnasium.wrappers.__all__) or " Name yours as file.py:Wrapper."
        raise InputError(f"Gymnasium has no wrapper {name}.{hint}")
    return getattr(gymnasium.wrappers, name)


def layers(env: Any) -> list[Any]:
    """The wrappers around an environment, outermost first, and then the environment."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def refuse_running_statistics(name: str, env: Any) -> None:
    """They start afresh in each copy, and move as it plays. Frozen ones are a fixed function."""
    for attribute, (wrapper, harm, instead) in _RUNNING_STATISTICS.items():
        if _updates(env, attribute):
            raise InputError(
                f"{name} is wrapped in {wrapper} or the like. It has running statistics, {harm}. "
                f"Remove the wrapper from its code, or from --set env_wrappers=[…]: {instead}. To "
                f"keep those of an earlier training, load them into its {attribute}, and set its "
                "update_running_mean to False."
            )


def _updates(env: Any, statistics: str) -> bool:
    *outer, core = layers(env)
    holders = [layer for layer in outer if statistics in vars(layer)]
    if any(getattr(layer, "update_running_mean", True) for layer in holders):
        return True
    if isinstance(core, SyncVectorEnv):
        return _updates(core.envs[0], statistics)
    if isinstance(core, AsyncVectorEnv) and core.call("has_wrapper_attr", statistics)[0]:
        can_freeze = core.call("has_wrapper_attr", "update_running_mean")[0]
        return not can_freeze or bool(core.get_attr("update_running_mean")[0])
    return False
