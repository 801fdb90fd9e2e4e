"""The manual's page of settings."""

from distill.settings.flags import SETTINGS_OF, Command
from distill.settings.listing import settings_of, value_text
from distill.settings.presets import (
    BIPED,
    DEFAULTS,
    IMAGE,
    PER_TEACHER,
    PLAIN_PPO,
    RECURRENT,
    ROBUST_ROBOT,
    SEES_GROUND,
    SIMULATOR,
    presets,
)
from distill.settings.registry import algorithms
from distill.settings.resolve import COMMANDS
from distill.settings.schema import MAX_LAYERS, MAX_WIDTH, Settings, Table, TeacherSettings

_INTRODUCTION = f"""\
# Settings

<!-- Made by `make docs` from distill/settings. Edit those files, not this one. -->

`distill settings student` lists the keys that one command takes. They apply in this order:
defaults, the environment's preset, the method's, `--config FILE.toml`, `--set KEY=VALUE`, flags.
From Python, `settings={{"optim.lr": 1e-3}}` stands for `--set`.
In a file, `optim.lr` is `lr` under `[optim]`. Counts may be written `1000000`, `1_000_000`,
`1e6`, `1M` or `500k`.

A config file may be up to 1 MiB, and a network up to {MAX_LAYERS} hidden layers of {MAX_WIDTH:,}
units. **Trust a config file, or a run that you resume, as you would a script**: its settings can
name code to run.
"""


def render() -> str:
    keys = dict.fromkeys(key for command in SETTINGS_OF for key in settings_of(command))
    lines = [_INTRODUCTION.rstrip()]
    for section in dict.fromkeys(sorted((key.rpartition(".")[0] for key in keys), key=bool)):
        lines += _section(section, [key for key in keys if key.rpartition(".")[0] == section])
    for kind in COMMANDS:
        lines += _presets(kind)
    return "\n".join(lines) + "\n"


def _section(name: str, keys: list[str]) -> list[str]:
    training = [each for each in _commands(keys) if SETTINGS_OF[each] in COMMANDS]
    commands = training or _commands(keys)
    only = "" if len(training) == len(COMMANDS) else f", for {', '.join(commands)}"
    lines = ["", f"## `[{name}]`{only}" if name else "## The run", ""]
    lines += ["| Key | Default | Meaning |", "|---|---|---|"]
    for key in keys:
        users = [each for each in commands if key in settings_of(each)] or _commands([key])
        usual, meaning = settings_of(users[0])[key]
        defaults = [f"`{value_text(usual)}`"]
        for command in users[1:]:
            value = settings_of(command)[key].default
            if value != usual:
                defaults.append(f"{command} `{value_text(value)}`")
        if users != commands:
            meaning += f" For {', '.join(users)}."
        lines.append(f"| `{key}` | {'; '.join(defaults)} | {meaning} |")
    return lines


def _commands(keys: list[str]) -> list[Command]:
    return [command for command in SETTINGS_OF if settings_of(command).keys() & keys]


def _presets(kind: type[Settings]) -> list[str]:
    rows = presets(kind) | {"with `--memory`": RECURRENT[kind], "with an image": IMAGE[kind]}
    if kind is TeacherSettings:
        for task, table in PLAIN_PPO.items():
            rows[f"{task}, with `--algo ppo` and no `--demos`"] = table
        rows["task files, for a robot with two feet"] = BIPED
        rows["task files with a `height_scan`"] = SEES_GROUND
    rows["simulators with rsl_rl's interface"] = SIMULATOR[kind]
    if kind in ROBUST_ROBOT:
        rows["task files, unless `--no-robust`"] = ROBUST_ROBOT[kind]
    if kind is TeacherSettings:
        for name, spec in algorithms().items():
            rows |= {f"with `--algo {name}`": spec.defaults} if spec.defaults else {}
    lines = ["", f"## Presets of `distill {COMMANDS[kind]}`", ""]
    lines += ["| Task or case | Differs from the defaults in |", "|---|---|"]
    lines += [f"| {case} | {_changes(preset)} |" for case, preset in rows.items()]
    for key, most in PER_TEACHER.items():
        if key in DEFAULTS.get(kind, {}):
            lines.append(f"| with several teachers | `{key}` times their number, up to {most} |")
    return lines


def _changes(preset: Table) -> str:
    return ", ".join(f"`{key}={value_text(value)}`" for key, value in preset.items())
