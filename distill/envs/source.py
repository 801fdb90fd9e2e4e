"""Where an environment comes from, and making one copy of it."""

import copy
import inspect
import logging
import os
import re
import shlex
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import Any, Protocol, TypeVar

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from distill import user_code
from distill.arrays import Tree
from distill.envs import atari, masks, physics, vec_env, wrappers
from distill.envs.base import SHAPING
from distill.envs.disturbances import Disturbances
from distill.envs.mujoco.robot import RobotTask
from distill.envs.mujoco.task import MujocoTask
from distill.envs.mujoco.terrain_robot import TerrainRobot
from distill.envs.task import Task
from distill.envs.task_view import TaskEnv
from distill.errors import InputError
from distill.robots.flaws import flaws_of
from distill.robots.mujoco_messages import log_mujocos_warnings
from distill.robots.task_file import RobotFile
from distill.settings.registry import built_in
from distill.settings.resolve import overridden
from distill.settings.schema import RandomizeSettings, Table, Wrapper
from distill.settings.task_files import QUADRUPED, absolute_task, is_task_file
from distill.torch_defaults import callers_defaults

log = logging.getLogger(__name__)

T = TypeVar("T")
Sources = Mapping[str, "EnvSource"]  # by the name of the case

_FILTERS_LOCK = threading.RLock()  # Python's warning filters are shared by all threads


class VecEnv(Protocol):
    """rsl_rl's interface, which mjlab, Isaac Lab and Genesis give their simulators."""

    num_envs: int
    num_actions: int
    get_observations: Callable[[], Any]
    step: Callable[[Any], Any]


AnyEnv = gymnasium.Env | VectorEnv
EnvLike = str | os.PathLike[str] | Callable[..., Any] | VectorEnv | Task | VecEnv

for _spec in built_in():
    for _id, _entry_point in _spec.environments.items():
        gymnasium.register(_id, _entry_point)


@dataclass(frozen=True)
class EnvSource:
    name: str
    kwargs: Table = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    given: Any = None  # a factory or an environment from Python; `name` is then a label
    randomize: RandomizeSettings = field(default_factory=RandomizeSettings)
    disturbances: Disturbances | None = None
    info_keys: tuple[str, ...] = ()  # the entries of each step's info that the method needs
    shaping: Table = field(default_factory=dict)  # as in `ShapingSettings`
    trained_on: Tree | None = None  # set if this comes from a policy's file: see `task_identity`
    gives_masks: bool = True  # if it has any. Not for a network that was trained without them.
    # A task file is read once, so that editing it does not change a run that is under way.
    _files: dict[str, RobotFile] = field(default_factory=dict, compare=False, repr=False)
    _findings: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, env: EnvLike, settings: Table | None = None) -> "EnvSource":
        """`settings` may hold `env_kwargs`, `env_wrappers` and `randomize`."""
        chosen = settings or {}
        options = chosen.get("env_kwargs", {}), tuple(chosen.get("env_wrappers", ()))
        if isinstance(env, str | os.PathLike):
            return cls(absolute_task(os.fspath(env)), *options).randomized(chosen)
        vec_env.refuse_if_unwrapped(env)
        if not (isinstance(env, VectorEnv | Task) or callable(env) or vec_env.is_vec_env(env)):
            raise InputError(
                "env must be an id, a task file, a distill.Task, a vector environment, a VecEnv of "
                "rsl_rl, or a function that makes a new environment, such as "
                f"`lambda: gymnasium.make(...)`; not a {type(env).__name__}."
            )
        label = getattr(env, "__name__", type(env).__name__).strip("<>")
        return cls(f"<python {label}>", *options, env).randomized(chosen)

    @classmethod
    def of_robot(cls, file: RobotFile) -> "EnvSource":
        """For a task file's values that are not, or not yet, on disk."""
        return cls(file.label, given=file)

    def randomized(self, chosen: Table) -> "EnvSource":
        """A copy with any `randomize` settings in `chosen` applied."""
        return replace(self, randomize=overridden(self.randomize, "randomize", chosen))

    @property
    def is_plain(self) -> bool:
        """Whether this is a registered environment with no arguments, wrappers or info keys."""
        is_customised = self.kwargs or self.wrappers or self.info_keys
        return self.name in gymnasium.registry and not is_customised

    @property
    def task_file(self) -> RobotFile | None:
        """The task file that `name` stands for, if any. Reading it imports no code."""
        if isinstance(self.given, RobotFile):
            return self.given
        if self.given is not None or not is_task_file(self.name):
            return None
        key = repr((self.name, self.kwargs, self.shaping))
        if key not in self._files:
            file = RobotFile.read(self.name, self.kwargs, self.shaping)
            if file.contradiction:
                raise InputError(f"{file.label}: {file.contradiction}")
            for flaw in flaws_of(file):
                log.warning("in %s, %s", file.path, flaw)
            self._files[key] = file
        return self._files[key]

    @property
    def task_identity(self) -> Tree:
        """A task file's values, as they were in training if a policy's file has recorded them."""
        if self.trained_on is not None:
            return self.trained_on
        return self.task_file.identity if self.task_file else {}

    def shaped(self, weights: Table) -> "EnvSource":
        """A copy for a teacher's training: a task file's steps then give shaping in `info`."""
        shaped = replace(self, shaping={name: each for name, each in weights.items() if each})
        if not (shaped.task_file and shaped.task_file.shaping):
            return shaped
        return replace(shaped, info_keys=(*self.info_keys, SHAPING))

    @property
    def vec_env(self) -> Any:
        """The simulator with rsl_rl's interface, if that was given or has been built by now."""
        recipe = self.recipe()
        return recipe if vec_env.is_vec_env(recipe) else vec_env.built_by(recipe, self.kwargs)

    def found_once(self, question: str, find: Callable[[], T]) -> T:
        """A fact that only opening the environment shows, and that is therefore kept."""
        key = repr((question, self.name, self.kwargs, self.wrappers, self.gives_masks))
        if key not in self._findings:
            self._findings[key] = find()
        found: T = self._findings[key]
        return found

    def require_factory(self, who: str = "playing episodes during training") -> None:
        if isinstance(self.given, VectorEnv):
            raise InputError(
                f"{who} needs environments of its own. "
                "Pass a function that makes the vector environment, and not the object."
            )

    @property
    def code_arguments(self) -> dict[str, str]:
        """The keyword arguments that name code, which the environment would import."""
        values = {key: self.kwargs.get(key) for spec in built_in() for key in spec.code_arguments}
        return {
            k: v for k, v in values.items() if isinstance(v, str) and user_code.is_code_reference(v)
        }

    def as_settings(self) -> Table:
        code = {key: user_code.absolute_name(name) for key, name in self.code_arguments.items()}
        return {
            "env": user_code.absolute_name(self.name),
            "env_kwargs": self.kwargs | code,
            "env_wrappers": [wrappers.absolute_name(wrapper) for wrapper in self.wrappers],
            "randomize.mass": self.randomize.mass,
            "randomize.friction": self.randomize.friction,
        }

    def portable(self) -> "EnvSource":
        """A copy that carries its EnvSpec, for a process in which the id is not registered."""
        if vec_env.is_vec_env(self.given):
            raise InputError(
                "each rank needs a simulator of its own. Pass a function that makes it."
            )
        spec = gymnasium.registry.get(self.name)
        return self if spec is None else replace(self, given=spec)

    def make(self, **if_accepted: Any) -> Any:
        """Make the environment. A factory also gets those of `if_accepted` that it names."""
        env = self.make_or_share(**if_accepted)
        if vec_env.is_vec_env(env):
            raise InputError(
                f"{self.name} has rsl_rl's interface, through which it cannot be drawn, or used as "
                "a Gymnasium environment. Use the simulator's own tools for that."
            )
        return env

    @callers_defaults()
    def make_or_share(self, **if_accepted: Any) -> Any:
        """As `make`; but of a simulator with rsl_rl's interface there is only ever one."""
        known = self.vec_env
        env = self._construct(if_accepted) if known is None else known
        if vec_env.is_vec_env(env):
            if (
                self.wrappers
                or self.randomize != RandomizeSettings()
                or (env is self.given and self.kwargs)
            ):
                raise InputError(
                    f"{self.name} has rsl_rl's interface, which takes no env_wrappers or "
                    "randomize.*, and env_kwargs only for a factory. Use its own settings."
                )
            return env
        vec_env.refuse_if_unwrapped(env)
        is_task = isinstance(env, Task)
        if is_task:
            make_task = partial(self._construct, if_accepted)
            env = TaskEnv(self.name, env, make_task, if_accepted.get("render_mode"))
        for name, arguments in map(wrappers.split, self.wrappers):
            env = _call(name, wrappers.find(name), (env,), arguments, {})
        if not isinstance(env, AnyEnv):
            raise InputError(
                f"{self.name} gave a {type(env).__name__}. "
                "It must return a gymnasium.Env, a gymnasium.vector.VectorEnv, a distill.Task or a "
                "VecEnv of rsl_rl."
            )
        if self.gives_masks and isinstance(env, gymnasium.Env) and masks.has_masks(env):
            env = masks.ObservedMasks(env, self.name)
        is_mujoco = physics.mujoco_model(env) is not None
        if self.randomize == RandomizeSettings() or (is_task and is_mujoco):  # which does it itself
            return env
        if not is_mujoco or isinstance(env, VectorEnv):
            raise InputError(
                f"{self.name} has no MuJoCo model for randomize.mass and randomize.friction to "
                "change. Set both to 0, and vary its physics in its reset()."
            )
        return physics.PhysicsWrapper(env, self.randomize)

    def _construct(self, if_accepted: Table) -> Any:
        """The environment without its wrappers, or a new task."""
        recipe = self.recipe()
        match recipe:
            case EnvSpec():
                return _make_registered(recipe, self.kwargs, if_accepted)
            case VectorEnv():
                return recipe
            case RobotFile():
                has_ground = self.disturbances is not None and self.disturbances.has_ground
                is_possible = has_ground and recipe.why_no_terrain is None
                made: Any = TerrainRobot(recipe) if is_possible else RobotTask(recipe)
            case Task():
                made = copy.deepcopy(recipe)
            case _:
                missing = sorted(getattr(recipe, "__abstractmethods__", ()))
                if missing:
                    raise InputError(
                        f"{self.name} lacks the methods {', '.join(missing)}. Add them."
                    )
                with _without_deprecations():
                    made = _call(self.name, recipe, (), self.kwargs, if_accepted)
                if vec_env.is_vec_env(made):
                    again = partial(_call, self.name, recipe, (), self.kwargs, {})
                    made = vec_env.kept(made, recipe, self.kwargs, if_accepted, again)
        if isinstance(made, MujocoTask):
            made._randomize = self.randomize
        return made

    def recipe(self) -> Any:
        """The EnvSpec, factory, task or vector environment that is named. May import code."""
        if self.given is not None or self.task_file:
            return self.task_file or self.given
        if not user_code.is_code_reference(self.name):
            return _find_spec(self.name)
        location, _, attribute = self.name.rpartition(":")
        module = user_code.load_module(location)
        is_id = not attribute.isidentifier() or (
            attribute in gymnasium.registry and not hasattr(module, attribute)
        )
        return _find_spec(attribute) if is_id else user_code.load_callable(self.name)


def _find_spec(name: str) -> EnvSpec:
    if name.startswith("<python"):
        raise InputError(
            f"the environment {name} came from Python. Name one with --env, "
            "or pass it again as env= from Python."
        )
    if name.lower().endswith((".xml", ".urdf")):
        raise InputError(
            f"{name} is a model. Name a task file that has it (`distill manual task-files`). For a "
            f"published policy, make one: distill check POLICY --model {shlex.quote(name)} "
            "--out robot.toml"
        )
    if name.endswith(".py"):
        raise InputError(f"name the function that makes the environment too: {name}:make_env.")
    if name not in gymnasium.registry:
        atari.register_if_a_game(name)
    if name not in gymnasium.registry:
        raise InputError(
            f"unknown environment {name!r}.{_nearest_id(name)} If a package registers it, name "
            f"that too: --env {shlex.quote(f'package:{name}')}."
        )
    return gymnasium.registry[name]


def _nearest_id(name: str) -> str:
    """Only for a typo or another version: FetchReach is no misspelling of Reacher."""
    by_version = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {spec.name: spec.id for spec in by_version} | {QUADRUPED: QUADRUPED}
    stem = re.sub(r"-?v\d+$", "", name).lower()
    by_stem = {key.lower(): full for key, full in newest.items()}
    nearest = get_close_matches(stem, by_stem, n=1, cutoff=0.75)
    return f" Did you mean {by_stem[nearest[0]]}?" if nearest else ""


def _make_registered(spec: EnvSpec, kwargs: Table, if_accepted: Table) -> AnyEnv:
    rendering = {key: if_accepted[key] for key in if_accepted.keys() & {"render_mode"}}
    if atari.is_game(spec):
        atari.ale()
    try:
        with _without_deprecations():
            if spec.entry_point is None:
                return gymnasium.make_vec(
                    spec, if_accepted.get("num_envs", 1), **kwargs | rendering
                )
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


def _call(
    name: str, function: Any, args: tuple[Any, ...], kwargs: Table, if_accepted: Table
) -> Any:
    signature = inspect.signature(function)
    kwargs = {
        key: value for key, value in if_accepted.items() if key in signature.parameters
    } | kwargs
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(
            f"cannot call {name}: {error}. Check env_kwargs and env_wrappers."
        ) from None
    try:
        return function(*args, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"cannot call {name}: {error}") from None


@contextmanager
def _without_deprecations() -> Iterator[None]:
    """Hide the deprecation warnings that Gymnasium's MuJoCo models cause."""
    log_mujocos_warnings()
    with _FILTERS_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        yield
