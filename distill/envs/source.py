"""Where an environment comes from, and making one copy of it."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec

from distill.errors import InputError, did_you_mean

log = logging.getLogger(__name__)

EnvFactory = Callable[[], gymnasium.Env]


@dataclass(frozen=True)
class EnvSource:
    name: str
    factory: EnvFactory | None = None  # given from Python; `name` is then only a label

    @classmethod
    def of(cls, env: str | EnvFactory) -> "EnvSource":
        if isinstance(env, str):
            return cls(env)
        if isinstance(env, gymnasium.Env) or not callable(env):
            raise InputError(
                "env must be an id, or a function that makes a new environment each time, "
                f"such as `lambda: gymnasium.make(...)`; it is a {type(env).__name__}."
            )
        return cls(f"<python {getattr(env, '__name__', type(env).__name__).strip('<>')}>", env)

    def maker(self) -> EnvFactory:
        """A function that makes one copy, also in a process that has registered nothing."""
        if self.factory is not None:
            return self.factory
        spec = _find_spec(self.name)
        return lambda: _make(spec)

    def make(self) -> gymnasium.Env:
        env = self.maker()()
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"{self.name} gave a {type(env).__name__}. It must return a gymnasium.Env."
            )
        return env


def _find_spec(name: str) -> EnvSpec:
    if name.startswith("<python"):
        raise InputError(
            f"the environment {name} was a Python function. Name one with --env, "
            "or pass the function again as env= from Python."
        )
    if name not in gymnasium.registry:
        versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
        newest = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
        latest = {spec.name: spec.id for spec in newest if spec in versions or not versions}
        hint = did_you_mean(name, latest.values()) or " Check its id in Gymnasium's registry."
        raise InputError(f"unknown environment {name!r}.{hint}")
    return gymnasium.registry[name]


def _make(spec: EnvSpec) -> gymnasium.Env:
    try:
        with _without_deprecations():
            return gymnasium.make(spec, disable_env_checker=True)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"cannot make {spec.id}: {error}") from None


@contextmanager
def _without_deprecations() -> Iterator[None]:
    """Gymnasium's own models use deprecated MuJoCo features, which users can do nothing about."""
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(
        lambda message: None if "deprecated" in message else log.warning("MuJoCo: %s", message)
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        mujoco.set_mju_user_warning(previous)
