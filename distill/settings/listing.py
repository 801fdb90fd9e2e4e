"""The settings that each command reads, with their defaults, for people to look up."""

import json
from functools import cache
from typing import Any, NamedTuple

from msgspec import inspect

from distill.settings.flags import SETTINGS_OF, Command, Flag, flags_of
from distill.settings.presets import ROBUST_ROBOT, presets
from distill.settings.resolve import COMMANDS, fields, flatten, resolve

# A command that only plays a policy accepts every shared key, and reads these keys and sections.
_OF_PLAYING = {
    *("env", "env_kwargs", "env_wrappers", "assume", "threads", "randomize", "case"),
    *("rollout.envs", "rollout.backend", "optim.fused", "sensors.noise", "sensors.delay"),
    *("eval.episodes", "eval.seed", "eval.max_steps"),
}
_OF_SCORING = {"robust", "eval.adaptive", "eval.floor", "eval.check_teacher"}
_READ_BY = {
    Command.EVALUATE: _OF_PLAYING | _OF_SCORING,
    Command.CHECK: {"env_kwargs", "assume", "terms", "threads", "eval.seed"},
    Command.RECORD: _OF_PLAYING | {"ppo.gamma"},
    Command.GENERATE: {"env_kwargs", "assume", "threads", "eval.episodes", "eval.seed"},
    Command.EXPORT: _OF_PLAYING - {"case"} | _OF_SCORING | {"integer", "target"},
    Command.REPORT: _OF_PLAYING | _OF_SCORING | {"report"},
}


class Setting(NamedTuple):
    default: Any  # where no preset applies
    meaning: str


@cache
def settings_of(command: Command) -> dict[str, Setting]:
    """By dotted key; those of no section come first."""
    kind, read = SETTINGS_OF[command], _READ_BY.get(command)
    defaults = flatten(resolve(kind, {"env": ""})) | {"env": kind().env}
    found = {}
    for key, field in sorted(fields(kind).items(), key=lambda item: "." in item[0]):
        meaning = field.description
        if isinstance(field.type, inspect.LiteralType):
            unnamed = [value for value in field.type.values if f"`{value}`" not in meaning]
            if unnamed:
                meaning += " One of " + ", ".join(f"`{value}`" for value in field.type.values) + "."
        if read is None or {key, key.partition(".")[0]} & read:
            found[key] = Setting(defaults.get(key, field.default), meaning)
    return found


def default_text(command: Command, key: str) -> str:
    """As --set takes it; or its flag's words, where the command has a default of its own."""
    if SETTINGS_OF[command] not in COMMANDS:
        for flag in flags_of(command):
            if key in (flag.setting, flag.keyword) and flag.default and not flag.default.isdigit():
                return f"({flag.default})"
            if flag.setting == key and flag.default:
                return flag.default
    return value_text(settings_of(command)[key].default)


def value_text(value: Any) -> str:
    if isinstance(value, int) and value >= 10_000:
        for unit, letter in ((1_000_000, "M"), (1000, "k")):
            if value % unit == 0:
                return f"{value // unit}{letter}"
    return json.dumps(value, separators=(",", ":"))


def flag_default(command: Command, flag: Flag) -> str:
    """In words. It is empty where leaving the flag out just leaves its feature out."""
    if flag.default or command not in SETTINGS_OF:
        return flag.default
    setting, kind = settings_of(command).get(flag.setting), SETTINGS_OF[command]
    if setting is None or not setting.default or flag.setting == "target.name":
        return ""
    tables = [*presets(kind).values(), ROBUST_ROBOT.get(kind, {})]
    text = value_text(setting.default).strip('"[]')
    return f"{text}, or by task" if any(flag.setting in each for each in tables) else text
