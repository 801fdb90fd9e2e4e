"""The environment that a Minari data set names, as far as it can be made without trusting it."""

import json
import re
import shlex
from typing import Any

import gymnasium
import msgspec
from gymnasium.envs.registration import EnvSpec

from distill.envs import wrappers
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.settings.schema import Table, Wrapper
from distill.trees import texts_in

# Wrappers that only watch, and so are not needed to play.
_WATCHING = {"RecordEpisodeStatistics", "RecordVideo", "DataCollector", "HumanRendering"}
_WATCHING |= {"RenderCollection", "OrderEnforcing", "PassiveEnvChecker"}


class _WrapperSpec(msgspec.Struct):
    name: str
    entry_point: str
    kwargs: dict[str, Any] | None = None


class _Spec(msgspec.Struct):
    """The entry point is left out: only the one that is registered here is ever called."""

    id: str
    kwargs: dict[str, Any] = {}
    max_episode_steps: int | None = None
    additional_wrappers: list[_WrapperSpec] = []


def source_in(env_spec: str) -> EnvSource:
    """The environment of an EnvSpec's JSON. An InputError says why it cannot be used."""
    try:
        spec = msgspec.convert(json.loads(env_spec), _Spec)  # json reads Infinity, as it writes it
    except (ValueError, RecursionError):
        raise InputError("its env_spec cannot be read. Pass --env.") from None
    registered = _registered(spec.id)
    defaults = json.loads(json.dumps(registered.kwargs, default=repr))
    kwargs = {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and value != defaults.get(key)
    }
    # A text may name a file to open or a module to import.
    texts = [key for key, value in kwargs.items() if any(texts_in(value)) or not _is_plain(value)]
    if texts:
        flags = " ".join(f"--set {shlex.quote(f'env_kwargs.{key}=VALUE')}" for key in kwargs)
        raise InputError(
            f"{spec.id} had arguments that are not numbers ({', '.join(texts)}), which distill "
            f"takes only from you. Pass: --env {spec.id} {flags}"
        )
    if spec.max_episode_steps not in (None, registered.max_episode_steps):
        kwargs["max_episode_steps"] = spec.max_episode_steps
    used = [each for each in spec.additional_wrappers if each.name not in _WATCHING]
    return EnvSource(spec.id, kwargs, tuple(_wrapper(spec.id, each) for each in used))


def env_spec_of(source: EnvSource) -> str | None:
    """The JSON for a new data set; None if that would hold a text, or name the user's code."""
    if source.name not in gymnasium.registry:
        return None
    env = source.make()
    env.close()
    try:
        text = str(env.spec.to_json())
        source_in(text)
    except (ValueError, TypeError, AttributeError):
        return None
    return text


def _registered(name: str) -> EnvSpec:
    # With a dot or a colon, an id would name a file or a module.
    if re.fullmatch(r"[\w/-]{1,200}", name):
        try:
            recipe = EnvSource(name).recipe()
        except InputError:
            recipe = None
        if isinstance(recipe, EnvSpec):
            return recipe
    raise InputError(
        f"{name[:200]!r} is not registered. To play in it, name the package that registers it: "
        f"--env {shlex.quote(f'PACKAGE:{name[:200]}')}"
    )


def _wrapper(env: str, spec: _WrapperSpec) -> Wrapper:
    is_stock = spec.entry_point.startswith("gymnasium.wrappers") and wrappers.is_harmless(spec.name)
    given = {key: value for key, value in (spec.kwargs or {}).items() if value is not None}
    if not is_stock or spec.kwargs is None or not _is_plain(given):
        raise InputError(
            f"{env} was wrapped in {spec.name[:200]}, which distill applies only if you name it. "
            f"Pass --env {env} and --set env_wrappers=[…], or --env FILE.py:make_env."
        )
    table: Table = given | {"name": spec.name}
    return table if given else spec.name


def _is_plain(value: Any) -> bool:
    """Whether a run's config.toml can record it, which has no null."""
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if isinstance(value, list) else value is not None
