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
# Isaac Lab's Factory and AutoMate tasks, whose reset moves every copy's robot.
_RESET_TOGETHER = {"FactoryEnv", "AssemblyEnv", "DisassemblyEnv"}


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
    """Only a teacher's training may have one: no two policies would be scored on the same task."""
    curricula = _curricula(getattr(env, "unwrapped", env))
    if curricula:
        remedies = " and ".join(dict.fromkeys(curricula.values()))
        raise InputError(
            f"the simulator has a curriculum ({', '.join(curricula)}). It starts afresh and moves "
            "as policies play, so a student would be taught and scored on another task than its "
            f"teacher's. Before you build the simulator, set {remedies}, "
            "and give its settings the commands and terrain of the last stage. See "
            "`distill manual simulators`."
        )


def _curricula(env: Any) -> dict[str, str]:
    """Each one's name, and the line that turns it off."""
    config, found = getattr(env, "cfg", None), {}
    # mjlab's config has a dict of terms, and Isaac Lab's an object.
    nothing = "{}" if isinstance(getattr(config, "curriculum", {}), dict) else "None"
    for term in getattr(getattr(env, "curriculum_manager", None), "active_terms", None) or ():
        found[term] = f"cfg.curriculum = {nothing}"
    commands = getattr(config, "commands", None)
    if isinstance(commands, dict):
        for name, command in commands.items():
            # mjlab's tracking tasks start more often where policies have failed.
            if getattr(command, "sampling_mode", None) == "adaptive":
                found[f"adaptive sampling of {name}"] = (
                    f'cfg.commands["{name}"].sampling_mode = "uniform"'
                )
    for section in ("terrain", "commands"):  # legged_gym's
        if getattr(getattr(config, section, None), "curriculum", None) is True:
            found[section] = f"cfg.{section}.curriculum = False"
    return found


def must_reset_together(env: Any) -> bool:
    inner = getattr(env, "unwrapped", env)
    return any(kind.__name__ in _RESET_TOGETHER for kind in type(inner).__mro__)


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
    key = id(factory), repr(kwargs)
    _built[key] = made
    weakref.finalize(factory, lambda: _close(_built.pop(key)))
    return made


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()
