"""Layers of settings → one checked record: defaults, preset, config file, --set, flags."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import tomli_w
from msgspec import inspect
from msgspec.structs import replace

from distill.errors import InputError, did_you_mean
from distill.files import read_text
from distill.settings.conflicts import refuse_conflicts
from distill.settings.presets import defaults
from distill.settings.schema import (
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.values import coerce

S = TypeVar("S", bound=Settings)
P = TypeVar("P", bound=msgspec.Struct)

COMMANDS: dict[type[Settings], str] = {
    TeacherSettings: "train-teacher",
    StudentSettings: "student",
    ShrinkSettings: "shrink",
}
OPEN_TABLES = ("env_kwargs", "assume")  # whose keys are the user's own, and add up over the layers


class Field(NamedTuple):
    annotation: Any
    type: inspect.Type
    description: str


@cache
def fields(kind: type[msgspec.Struct]) -> dict[str, Field]:
    """Every setting of `kind`, by dotted key."""
    found: dict[str, Field] = {}
    for field in msgspec.structs.fields(kind):
        info = inspect.type_info(field.type)
        if isinstance(info, inspect.StructType):
            found |= {f"{field.name}.{key}": inner for key, inner in fields(info.cls).items()}
        else:
            assert isinstance(info, inspect.Metadata) and info.extra_json_schema
            found[field.name] = Field(field.type, info.type, info.extra_json_schema["description"])
    return found


def choices(
    kind: type[Settings],
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Table:
    """What the user chose, checked, by dotted key. A flag that is None was not given."""
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    layers = [(settings or {}, ""), (given, "")]
    if config is not None:
        layers.insert(0, (read_toml(Path(config)), f"{config}: "))
    chosen: Table = {}
    for table, source in layers:
        for key, value in _leaves(kind, table):
            part, _, inner = key.partition(".")
            if inner and part in OPEN_TABLES:
                key, value = part, {inner: value}
            value = _checked(kind, key, value, source)
            chosen[key] = chosen.get(key, {}) | value if key in OPEN_TABLES else value
    return chosen


def common_flags(
    steps: Any, hidden: Any, memory: Any, seed: Any, threads: Any, device: Any, workers: Any
) -> Table:
    """The flags of every training command, by the settings that they stand for."""
    flags = {"steps": steps, "seed": seed, "threads": threads, "device": device, "workers": workers}
    return flags | {"policy.hidden": hidden, "policy.memory": memory}


def resolve(kind: type[S], chosen: Table) -> S:
    """The defaults, then the presets, then what was chosen."""
    nested: Table = {}
    for key, value in (defaults(kind, chosen) | chosen).items():
        part, _, name = key.rpartition(".")
        (nested.setdefault(part, {}) if part else nested)[name] = value
    settings = msgspec.convert(nested, kind)
    refuse_conflicts(settings)
    return settings


def overridden(part: P, name: str, chosen: Table) -> P:
    """`part` with those of its settings, under `name`, that were chosen."""
    keys = {key: f"{name}.{key}" for key in part.__struct_fields__}
    return replace(part, **{key: chosen[full] for key, full in keys.items() if full in chosen})


def flatten(settings: Settings) -> Table:
    return dict(_leaves(type(settings), msgspec.to_builtins(settings)))


def read_settings(path: Path) -> Settings:
    """A run's own config.toml."""
    parts = read_toml(path)
    kind = next(
        (k for k, command in reversed(COMMANDS.items()) if command in parts), TeacherSettings
    )
    return resolve(kind, choices(kind, path))


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps(msgspec.to_builtins(settings))


def read_toml(path: Path) -> Table:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{path} is not valid TOML: {cause}. Write `key = value`, with text in straight "
            "quotes and a point in decimals."
        ) from None


def _leaves(kind: type[Settings], table: Mapping[str, Any], part: str = "") -> Iterator[Any]:
    for name, value in table.items():
        key = f"{part}{name}"
        if isinstance(value, Mapping) and not part and key not in fields(kind):
            yield from _leaves(kind, value, f"{key}.")
        else:
            yield key, value


def _checked(kind: type[Settings], key: str, given: Any, source: str) -> Any:
    if key not in fields(kind):
        raise InputError(source + _unknown(kind, key))
    field = fields(kind)[key]
    try:
        value = msgspec.convert(coerce(given, field.type, source + key), field.annotation)
        tomli_w.dumps({key: value})
    except msgspec.ValidationError as error:
        if isinstance(field.type, inspect.LiteralType):
            remedy = f"Choose one of {', '.join(map(str, field.type.values))}"
        else:
            remedy = str(error).replace("`", "").partition(" - at ")[0]
        raise InputError(f"{source}{key} cannot be {given!r}. {remedy}.") from None
    except TypeError:
        raise InputError(
            f"{source}{key} holds a value that config.toml cannot record: {given!r}. "
            "Set it in a function that makes the environment."
        ) from None
    return value


def _unknown(kind: type[Settings], key: str) -> str:
    for other, command in COMMANDS.items():
        if key in fields(other):
            return f"{key} is a setting of `distill {command}`, and has no meaning here."
    name = key.rpartition(".")[2]
    misplaced = [known for known in fields(kind) if known.rpartition(".")[2] == name]
    # For a bare name, the first part that has it is the most common one.
    hint = did_you_mean(key, misplaced[: 1 if key == name else None] or fields(kind), cutoff=0)
    return f"unknown setting {key}.{hint} docs/settings.md lists them all."
