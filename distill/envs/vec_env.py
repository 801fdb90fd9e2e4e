"""Recognising a simulator with rsl_rl's `VecEnv` interface, and building each one only once."""

import inspect
import logging
import weakref
from collections.abc import Callable
from typing import Any

from distill.errors import InputError
from distill.settings.schema import Table

log = logging.getLogger(__name__)

_INTERFACE = ("num_envs", "num_actions", "get_observations", "step")
# By the factory's id and its arguments. A build takes a long time, and Isaac Lab allows only one.
_built: dict[tuple[int, str], Any] = {}
_warned: weakref.WeakSet[Any] = weakref.WeakSet()


def is_vec_env(env: Any) -> bool:
    return not isinstance(env, type) and all(hasattr(env, name) for name in _INTERFACE)


def refuse_if_unwrapped(env: Any) -> None:
    """mjlab's and Isaac Lab's own environments are batches of tensors, but not a `VecEnv`."""
    inner = getattr(env, "unwrapped", env)
    if not is_vec_env(env) and all(hasattr(inner, n) for n in ("num_envs", "scene", "device")):
        raise InputError(
            f"this {type(inner).__name__} lacks rsl_rl's VecEnv interface. Wrap it as for training "
            "with rsl_rl: RslRlVecEnvWrapper(env)."
        )


def refuse_a_curriculum(env: Any) -> None:
    """Once for each curriculum. mjlab and Isaac Lab list its terms in the same place."""
    manager = getattr(getattr(env, "unwrapped", env), "curriculum_manager", None)
    if (terms := getattr(manager, "active_terms", None)) and manager not in _warned:
        _warned.add(manager)
        log.warning(
            "the simulator has a curriculum (%s). It starts at its easiest stage and moves as "
            "policies play, so returns and scores may be of an easier task than the teacher's, and "
            "of different ones. Remove it from the simulator's settings, and give those the "
            "commands and terrain of its last stage.",
            ", ".join(terms),
        )


def built_by(factory: Any, kwargs: Table) -> Any | None:
    return _built.get((id(factory), repr(kwargs)))


def kept(made: Any, factory: Any, kwargs: Table, offered: Table, call: Callable[[], Any]) -> Any:
    """The factory's simulator, which lasts as long as the factory does, and is then closed.

    A factory of Gymnasium's vector environments is `offered` a number of copies, which may be 1.
    A simulator chooses its own, so if this one took that offer, `call` builds it again without.
    """
    count = inspect.signature(factory).parameters.get("num_envs")
    if count and "num_envs" in offered.keys() - kwargs.keys():
        _close(made)
        remedy = "Give it with --set env_kwargs.num_envs=N"
        if count.default is count.empty:
            raise InputError(f"the simulator's factory takes num_envs, with no default. {remedy}.")
        log.info("Building the simulator again, with its own num_envs. %s to avoid that.", remedy)
        made = call()
    _built[key := (id(factory), repr(kwargs))] = made
    weakref.finalize(factory, lambda: _close(_built.pop(key)))
    return made


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()
