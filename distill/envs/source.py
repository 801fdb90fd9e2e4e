"""Where an environment comes from, and making one copy of it."""

import inspect
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from distill import user_code
from distill.envs import physics, wrappers
from distill.errors import InputError, did_you_mean
from distill.settings.registry import built_in
from distill.settings.resolve import overridden
from distill.settings.schema import RandomizeSettings, Table, Wrapper

log = logging.getLogger(__name__)

# MuJoCo has one warning handler a process, and aborts if it is swapped while in use.
_HANDLER_LOCK = threading.RLock()

AnyEnv = gymnasium.Env | VectorEnv
EnvLike = str | Callable[..., AnyEnv] | VectorEnv

for _spec in built_in():
    for _id, _entry_point in _spec.environments.items():
        gymnasium.register(_id, _entry_point)


@dataclass(frozen=True)
class EnvSource:
    name: str
    kwargs: Table = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    given: Any = None  # a factory or a vector environment from Python; `name` is then a label
    mass: float = 1.0  # factors on a MuJoCo model
    friction: float = 1.0
    randomize: RandomizeSettings = field(default_factory=RandomizeSettings)
    info_keys: tuple[str, ...] = ()  # the entries of each step's info that the method needs

    @classmethod
    def of(cls, env: EnvLike, settings: Table | None = None) -> "EnvSource":
        """`settings` may hold `env_kwargs`, `env_wrappers` and `randomize`."""
        chosen = settings or {}
        options = chosen.get("env_kwargs", {}), tuple(chosen.get("env_wrappers", ()))
        if isinstance(env, str):
            return cls(env, *options).randomized(chosen)
        if not isinstance(env, VectorEnv) and not callable(env):
            raise InputError(
                "env must be an id, a vector environment, or a function that makes a new "
                f"environment, such as `lambda: gymnasium.make(...)`; not a {type(env).__name__}."
            )
        label = getattr(env, "__name__", type(env).__name__).strip("<>")
        return cls(f"<python {label}>", *options, env).randomized(chosen)

    def randomized(self, chosen: Table) -> "EnvSource":
        """With whichever of the `randomize` settings were chosen."""
        return replace(self, randomize=overridden(self.randomize, "randomize", chosen))

    @property
    def is_randomized(self) -> bool:
        return self.randomize != RandomizeSettings()

    @property
    def is_plain(self) -> bool:
        """Whether it is a registered environment, as it comes."""
        return self.name in gymnasium.registry and not (
            self.kwargs or self.wrappers or self.info_keys
        )

    def refuse_if_borrowed(self, who: str = "playing episodes during training") -> None:
        if isinstance(self.given, VectorEnv):
            raise InputError(
                f"{who} needs environments of its own. "
                "Pass a function that makes the vector environment, and not the object."
            )

    @property
    def code_arguments(self) -> dict[str, str]:
        """Those of its arguments that name code, which the environment would import."""
        values = {key: self.kwargs.get(key) for spec in built_in() for key in spec.code_arguments}
        return {k: v for k, v in values.items() if isinstance(v, str) and user_code.names_code(v)}

    def as_settings(self) -> Table:
        code = {key: user_code.anchored(name) for key, name in self.code_arguments.items()}
        return {
            "env": user_code.anchored(self.name),
            "env_kwargs": self.kwargs | code,
            "env_wrappers": [wrappers.anchored(wrapper) for wrapper in self.wrappers],
            "randomize.mass": self.randomize.mass,
            "randomize.friction": self.randomize.friction,
        }

    def portable(self) -> "EnvSource":
        """The same source, for a process that has not registered what this one has."""
        spec = gymnasium.registry.get(self.name)
        return self if spec is None else replace(self, given=spec)

    def make(self, **offers: Any) -> Any:
        """One copy, or the user's vector environment. A factory gets the `offers` that it names."""
        recipe = self.recipe()
        if isinstance(recipe, EnvSpec):
            env = _make_registered(recipe, self.kwargs, offers)
        elif isinstance(recipe, VectorEnv):
            env = recipe
        else:
            with _without_deprecations():
                env = _call(self.name, recipe, (), self.kwargs, offers)
        for name, arguments in map(wrappers.split, self.wrappers):
            env = _call(name, wrappers.find(name), (env,), arguments, {})
        if not isinstance(env, AnyEnv):
            raise InputError(
                f"{self.name} gave a {type(env).__name__}. "
                "It must return a gymnasium.Env or a gymnasium.vector.VectorEnv."
            )
        model = physics.mujoco_model(env)
        if (self.mass, self.friction) != (1, 1):
            physics.apply(model, physics.scaled(physics.fields_of(model), self.mass, self.friction))
        if not self.is_randomized:
            return env
        if model is None or isinstance(env, VectorEnv):
            raise InputError(
                f"{self.name} has no MuJoCo model for randomize.mass and randomize.friction to "
                "change. Set both to 0, and vary its physics in its own reset()."
            )
        return physics.RandomPhysics(env, self.randomize)

    def recipe(self) -> Any:
        """A spec, a factory or a vector environment. This imports the code that the name names."""
        if self.given is not None:
            return self.given
        if not user_code.names_code(self.name):
            return _find_spec(self.name)
        place, _, thing = self.name.rpartition(":")
        module = user_code.load_module(place)
        is_id = not thing.isidentifier() or (
            thing in gymnasium.registry and not hasattr(module, thing)
        )
        return _find_spec(thing) if is_id else user_code.load_callable(self.name)


def _find_spec(name: str) -> EnvSpec:
    if name.startswith("<python"):
        raise InputError(
            f"the environment {name} was a Python function. Name one with --env, "
            "or pass the function again as env= from Python."
        )
    if name.endswith(".py"):
        raise InputError(f"name the function that makes the environment too: {name}:make_env.")
    if name not in gymnasium.registry:
        by_age = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
        hint = did_you_mean(name, {spec.name: spec.id for spec in by_age}.values())
        remedy = " If a package registers it, name that too: --env package:Id-v0."
        raise InputError(f"unknown environment {name!r}.{hint or remedy}")
    return gymnasium.registry[name]


def _make_registered(spec: EnvSpec, kwargs: Table, offers: Table) -> AnyEnv:
    rendering = {key: offers[key] for key in offers.keys() & {"render_mode"}}
    try:
        with _without_deprecations():
            if spec.entry_point is None:
                return gymnasium.make_vec(spec, offers.get("num_envs", 1), **kwargs | rendering)
            return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs | rendering)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"cannot make {spec.id}: {error}") from None
    except TypeError as error:
        unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unexpected and unexpected[1] in kwargs | rendering:
            raise InputError(
                f"{spec.id} takes no argument {unexpected[1]}. Check env_kwargs."
            ) from None
        raise


def _call(name: str, function: Any, args: tuple[Any, ...], kwargs: Table, offers: Table) -> Any:
    signature = inspect.signature(function)
    kwargs = {key: value for key, value in offers.items() if key in signature.parameters} | kwargs
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(
            f"cannot call {name}: {error}. Check env_kwargs and env_wrappers."
        ) from None
    return function(*args, **kwargs)


@contextmanager
def _without_deprecations() -> Iterator[None]:
    """Gymnasium's own models use deprecated MuJoCo features, which users can do nothing about."""
    with _HANDLER_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        previous = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(_log_unless_deprecation)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(previous)


def _log_unless_deprecation(message: str) -> None:
    if "deprecated" not in message:
        log.warning("MuJoCo: %s", message)
