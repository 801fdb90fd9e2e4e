"""Layers of settings → one checked record: defaults, preset, config file, --set, flags."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
import tomli_w
from msgspec import inspect
from msgspec.structs import replace

from distill import user_code
from distill.errors import InputError, did_you_mean
from distill.files import read_text
from distill.settings.conflicts import refuse_conflicts
from distill.settings.presets import defaults
from distill.settings.registry import built_in, specs_for
from distill.settings.schema import (
    DistributedSettings,
    Settings,
    ShrinkSettings,
    StudentSettings,
    Table,
    TeacherSettings,
)
from distill.settings.sections import off_sections
from distill.settings.task_files import is_task_file
from distill.settings.values import coerce
from distill.stored_paths import from_stored, to_stored

S = TypeVar("S", bound=Settings)
P = TypeVar("P", bound=msgspec.Struct)

COMMANDS: dict[type[Settings], str] = {
    TeacherSettings: "train-teacher",
    StudentSettings: "student",
    ShrinkSettings: "shrink",
}
_SECTIONS = "sections"  # the field that holds the methods' own settings
# Their keys are the user's own, and add up over the layers.
OPEN_TABLES = ("env_kwargs", "assume", "terms")


class Field(NamedTuple):
    annotation: Any
    type: inspect.Type
    description: str
    default: Any


@cache
def fields(kind: type) -> dict[str, Field]:
    """Every setting of `kind` by dotted key; for a teacher, those of every built-in method too."""
    found: dict[str, Field] = {}
    for name, annotation in get_type_hints(kind, include_extras=True).items():
        info, text = inspect.type_info(annotation), ""
        if isinstance(info, inspect.Metadata):
            text, info = (info.extra_json_schema or {}).get("description", ""), info.type
        if isinstance(info, inspect.StructType):
            found |= _section_fields(name, info.cls)
        elif name != _SECTIONS:
            found[name] = Field(annotation, info, text, getattr(kind(), name))
    if kind is TeacherSettings:
        for spec in built_in():
            found |= _section_fields(spec.name, spec.Settings)
    return found


def chosen_settings(
    kind: type[Settings],
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    base: Table | None = None,
    may_import: bool = True,
) -> Table:
    """What the user chose, checked, by dotted key. A flag that is None was not given.

    `base` holds the settings that these will be laid over, whose method decides the known keys.
    """
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    layers = [(settings or {}, ""), (given, "")]
    if config is not None:
        layers.insert(0, (_read_config(Path(config)), f"{config}: "))
    leaves = [(*leaf, source) for table, source in layers for leaf in _leaves(kind, table)]
    known, chosen, unchecked = fields(kind), dict[str, Any](), None
    if kind is TeacherSettings:
        for key, value, source in leaves:
            if key == "algo":
                algo = _checked(known, key, value, source).strip()
                chosen[key] = user_code.absolute_name(algo) if ":" in algo else algo.lower()
        spec = specs_for((base or {}) | chosen, may_import)[0]
        if spec.Settings is dict:
            unchecked = spec.name
        else:
            known = known | _section_fields(spec.name, spec.Settings)
    for key, value, source in leaves:
        section, _, name = key.partition(".")
        if name and section in OPEN_TABLES:
            key, value = section, {name: value}
        if section != unchecked:
            value = _checked(known, key, value, source)
        if key != "algo":
            chosen[key] = chosen.get(key, {}) | value if key in OPEN_TABLES else value
    if "eval.episodes" in chosen:  # who gives a number wants that many in each condition
        chosen.setdefault("eval.adaptive", False)
    return chosen


def resolve(
    kind: type[S], chosen: Table, may_import: bool = True, preset: Table | None = None
) -> S:
    """The defaults, then the task's preset and any other, then the method's, then the chosen."""
    specs = specs_for(chosen, may_import) if kind is TeacherSettings else []
    table = defaults(kind, chosen, preset or {})
    for spec in specs:
        try:
            table |= chosen_settings(kind, None, spec.defaults, base=chosen, may_import=may_import)
        except InputError as error:
            raise InputError(f"{spec.__name__}.defaults: {error}") from None
    nested: Table = {}
    for key, value in (table | chosen).items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    shared = {name: value for name, value in nested.items() if name in kind.__struct_fields__}
    if specs:  # the sections of methods that this run does not use are dropped
        shared[_SECTIONS] = {
            spec.name: msgspec.to_builtins(spec.Settings()) | nested.get(spec.name, {})
            for spec in specs
            if spec.Settings
        }
    settings = msgspec.convert(shared, kind)
    refuse_conflicts(settings, specs)
    return settings


def overridden(section: P, name: str, chosen: Table) -> P:
    """`section` with those of its settings, under `name`, that were chosen."""
    keys = {key: f"{name}.{key}" for key in section.__struct_fields__}
    return replace(section, **{key: chosen[full] for key, full in keys.items() if full in chosen})


def flatten(settings: Settings) -> Table:
    """Every setting of a run, by dotted key."""
    return dict(_leaves(type(settings), _nested(settings)))


def unused_sections(flat: Table) -> set[str]:
    """The shared sections that have no effect on a run with these settings."""
    is_unused = {
        "ppo": flat.get("finetune.steps") == 0,  # a student's
        "teachers": not flat.get("teachers"),
        "held_out": not flat.get("held_out"),
        "shaping": not is_task_file(flat["env"]),
        "ground": not is_task_file(flat["env"]),
        "balance": flat.get("balance.mode") == "none",
        "observations": not (flat.get("observations.actor") or flat.get("observations.critic")),
        "start": not (flat.get("start.policy") or flat.get("start.discriminator")),
        # A launcher's ranks do not show in the settings, so values that were chosen are kept.
        "team": flat["workers"] == 1
        and overridden(DistributedSettings(), "team", flat) == DistributedSettings(),
    }
    return {name for name, applies in is_unused.items() if applies} | {*off_sections(flat)}


def kind_of_run(config: Table) -> type[Settings]:
    """From the sections that a run's config.toml has."""
    if "shrink" in config:
        return ShrinkSettings
    return StudentSettings if "student" in config else TeacherSettings


def to_toml(settings: Settings, folder: Path | None = None) -> str:
    """With only the sections that apply to the run, and with paths that start from any `folder`."""
    unused = unused_sections(flatten(settings))
    nested = _nested(settings).items()
    tables = {name: each for name, each in nested if name not in unused and each != {}}
    if isinstance(settings, ShrinkSettings):  # whose default is to fine-tune
        tables.setdefault("finetune", {"steps": 0})
    if isinstance(settings, StudentSettings) and is_task_file(settings.env):  # likewise
        tables.setdefault("robust", {"enabled": False})
    return tomli_w.dumps(tables if folder is None else to_stored(tables, folder))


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


def _read_config(path: Path) -> Table:
    return from_stored(read_toml(path), path.resolve().parent)


def _nested(settings: Settings) -> Table:
    nested = msgspec.to_builtins(settings)
    sections = nested.pop(_SECTIONS, {})
    return dict(nested | sections)


def _section_fields(name: str, kind: type | None) -> dict[str, Field]:
    if kind is None:
        return {}
    key = "each field"
    try:
        kind()
        for key, field in fields(kind).items():
            tomli_w.dumps({key: msgspec.convert(field.default, field.annotation)})
    except (TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"the Settings of {name} must be a dataclass, in which {key} has a default of its own "
            f"type that is not None ({error})."
        ) from None
    return {f"{name}.{key}": field for key, field in fields(kind).items()}


def _leaves(kind: type[Settings], table: Mapping[str, Any], prefix: str = "") -> Iterator[Any]:
    for name, value in table.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and not prefix and key not in fields(kind):
            yield from _leaves(kind, value, f"{key}.")
        else:
            yield key, value


def _checked(known: dict[str, Field], key: str, given: Any, source: str) -> Any:
    if key not in known:
        raise InputError(source + _unknown(known, key))
    field = known[key]
    try:
        value = msgspec.convert(coerce(given, field.type, source + key), field.annotation)
        tomli_w.dumps({key: value})
    except msgspec.ValidationError as error:
        if isinstance(field.type, inspect.LiteralType):
            remedy = f"Choose one of {', '.join(map(str, field.type.values))}"
        else:
            remedy = str(error)
        raise InputError(f"{source}{key} cannot be {given!r}. {remedy}.") from None
    except TypeError:
        raise InputError(
            f"{source}{key} holds a value that config.toml cannot record: {given!r}. "
            "Set it in a function that makes the environment."
        ) from None
    return value


def _unknown(known: dict[str, Field], key: str) -> str:
    for other, command in COMMANDS.items():
        if key in fields(other):
            return f"{key} is a setting of `distill {command}`, and has no meaning here."
    section, _, name = key.rpartition(".")
    is_near = bool(section) and any(each.startswith(f"{section}.") for each in known)
    misplaced = [each for each in known if each.rpartition(".")[2] == name]
    if not (section or misplaced) and "_" in name:  # such as learning_rate, from another tool
        words = name.replace("_", " ")
        misplaced = [each for each in known if words in known[each].description.lower()]
    # For a bare name, the first section that has it is the most common one.
    candidates = misplaced[: None if section else 1] or known
    hint = did_you_mean(key, candidates, cutoff=0 if is_near or misplaced else 0.6)
    return f"unknown setting {key}.{hint} `distill settings COMMAND` lists them."
