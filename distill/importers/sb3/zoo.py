"""What RL Zoo's config.yml and args.yml say about a model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
import msgspec

from distill.envs.mujoco.tasks import TASKS
from distill.envs.source import EnvSource
from distill.envs.traits import traits_of
from distill.errors import InputError
from distill.files import reading
from distill.importers.mlp import USE_A_FUNCTION
from distill.importers.reading import read_yaml
from distill.policies.assumptions import Assumptions
from distill.settings.schema import Table

# These change neither what the actor is given nor what its actions do.
_HARMLESS_WRAPPERS = ("Monitor", "VecMonitor", "VecCheckNan", "DoneOnSuccessWrapper")
# Most of the Zoo's settings are for training alone. By their names, these could change the actor.
_ABOUT_THE_ACTOR = re.compile(
    r"obs|(^|_)action|wrapper|frame|stack|history|normali[sz]|policy_class"
)
_KNOWN = (
    *("env_wrapper", "vec_env_wrapper", "frame_stack", "normalize", "normalize_kwargs"),
    *("normalize_advantage", "action_noise"),
)


@dataclass
class Zoo:
    """A model's RL Zoo settings; all defaults if the Zoo did not train it."""

    folder: Path | None = None
    files: list[Path] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    source: EnvSource | None = None
    trained_on: str = ""  # the id as the Zoo had it, which may no longer exist
    unknown: list[str] = field(default_factory=list)  # settings that could change the actor
    normalises: bool | None = None  # whether VecNormalize normalised the observations
    time_limit: int = 0
    unknown_time_limit: bool = False  # `time_limit` is then what the wrapper falls back on
    frames: int = 1


def read_zoo(model: Path, assumptions: Assumptions, asked: EnvSource | None) -> Zoo:
    """`asked` is the environment that the user has named, if any."""
    folder = _find_folder(model)
    if folder is None:
        return Zoo()
    files = [folder / name for name in ("config.yml", "args.yml")]
    zoo = Zoo(folder, [file for file in files if file.is_file()])
    config, *rest = map(read_yaml, zoo.files)
    with reading(folder, "a folder of RL Zoo's settings"):
        args = rest[0] if rest else {}
        env = args.get("env") or (folder.name if folder != model.parent else None)
        if env is not None:
            kwargs = (config.get("env_kwargs") or {}) | (args.get("env_kwargs") or {})
            zoo.source = _source(env, msgspec.convert(kwargs, Table), args.get("gym_packages"), zoo)
            zoo.trained_on = env
        zoo.unknown = [
            key for key in map(str, config) if key not in _KNOWN and _ABOUT_THE_ACTOR.search(key)
        ]
        if "normalize" in config:
            is_off = r"^(false|none)$|norm_obs['\"]?\s*[:=]\s*false"
            zoo.normalises = not re.search(is_off, str(config["normalize"]).lower())
        zoo.frames = int(config.get("frame_stack") or 1)
        for name, arguments in _wrappers(config.get("env_wrapper"), config.get("vec_env_wrapper")):
            _apply(name, arguments, zoo)
    if zoo.unknown_time_limit:
        zoo.time_limit = _time_limit(zoo, asked, assumptions)
    return zoo


def _find_folder(model: Path) -> Path | None:
    """The folder of config.yml: <env>/ beside the model or, as on model hubs, the model's."""
    named_alike = model.parent / model.name.removesuffix(".zip")
    if (named_alike / "config.yml").is_file():
        return named_alike
    if all((model.parent / name).is_file() for name in ("args.yml", "config.yml")):
        return model.parent
    # best_model.zip and checkpoints lie in <env>_<number>/, beside <env>/.
    named = model.parent / model.resolve().parent.name.rpartition("_")[0]
    return named if named != model.parent and (named / "config.yml").is_file() else None


def _source(env: str, kwargs: Table, packages: list[str] | None, zoo: Zoo) -> EnvSource:
    task, _, version = env.rpartition("-")
    if (f"{task}-v5" in TASKS or task == "HumanoidStandup") and version in ("v2", "v3"):
        successor = f"{task}-v5" if task == "Pusher" else f"{task}-v4"
        zoo.assumed.append(f"{env} no longer exists; {successor} has the same observations")
        env = successor
    if packages and env not in gymnasium.registry:
        env = f"{packages[0]}:{env}"
    return EnvSource(env, kwargs)


def _wrappers(*entries: Any) -> Iterator[tuple[str, Table]]:
    """Wrappers' names and arguments, from entries that are a name, {name: arguments} or a list."""
    for entry in filter(None, entries):
        for wrapper in entry if isinstance(entry, list) else [entry]:
            named = wrapper if isinstance(wrapper, dict) else {wrapper: {}}
            yield from ((name, arguments or {}) for name, arguments in named.items())


def _apply(name: str, arguments: Table, zoo: Zoo) -> None:
    kind = name.rpartition(".")[2]
    if kind == "TimeFeatureWrapper" and not arguments.get("test_mode") and not zoo.time_limit:
        source = zoo.source or EnvSource("")
        spec = gymnasium.registry.get(source.name)
        stated = source.kwargs.get("max_episode_steps", spec and spec.max_episode_steps)
        zoo.time_limit = int(stated or arguments.get("max_steps", 1000))
        zoo.unknown_time_limit = not stated
    elif kind == "AtariWrapper" and zoo.source and not zoo.source.wrappers:
        # It stacks the frames too, since it begins the stack anew after each lost life.
        kept = {key: value for key, value in arguments.items() if key != "clip_reward"}
        wrapper = {"name": kind, **kept, "frames": zoo.frames}
        zoo.source, zoo.frames = replace(zoo.source, wrappers=(wrapper,)), 1
    elif kind not in _HARMLESS_WRAPPERS:
        raise InputError(
            f"{zoo.files[0]} says that the model was trained with the wrapper {name}, "
            f"which distill cannot apply. {USE_A_FUNCTION}"
        )


def _time_limit(zoo: Zoo, asked: EnvSource | None, assumptions: Assumptions) -> int:
    """Where the Zoo's own environment is not registered, as the older Fetch tasks no longer are."""
    counts = f"{zoo.files[0]} has a time feature, which counts down from the"
    assumptions.number("time_limit", int)
    limit = traits_of(asked).time_limit if asked else None
    if asked and limit:
        reason = f"{counts} time limit of {asked.name}, {limit} steps."
        return int(assumptions.note("time_limit", str(limit), reason))
    reason = f"{counts} environment's time limit. That limit is not known, so {zoo.time_limit} "
    return int(assumptions.guess("time_limit", str(zoo.time_limit), reason + "steps are taken."))
