"""Writes docs/settings.md: `make docs`."""

import json

from msgspec import inspect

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
from distill.settings.resolve import COMMANDS, fields, flatten, resolve
from distill.settings.schema import MAX_LAYERS, MAX_WIDTH, Table, TeacherSettings

_INTRODUCTION = f"""\
# Settings

<!-- Made by `make docs` from distill/settings. Edit those files, not this one. -->

Settings apply in this order: defaults, the environment's preset, the method's,
`--config FILE.toml`, `--set KEY=VALUE`, flags.
From Python, `settings={{"optim.lr": 1e-3}}` stands for `--set`.
In a file, `optim.lr` is `lr` under `[optim]`. Counts may be written `1000000`, `1_000_000`,
`1e6`, `1M` or `500k`.

A config file may be up to 1 MiB, and a network up to {MAX_LAYERS} hidden layers of {MAX_WIDTH:,}
units. **Trust a config file, or a run that you resume, as you would a script**: its settings can
name code to run.
"""


def render() -> str:
    defaults = {
        kind: {key: field.default for key, field in fields(kind).items()}
        | flatten(resolve(kind, {"env": ""}))
        | {"env": kind().env}
        for kind in COMMANDS
    }
    every = {key: field for kind in COMMANDS for key, field in fields(kind).items()}
    lines, section = [_INTRODUCTION.rstrip()], None
    for key, field in sorted(every.items(), key=lambda item: "." in item[0]):
        prefix = key.rpartition(".")[0]
        if prefix != section:
            section = prefix
            lines += ["", f"## `[{prefix}]`" if prefix else "## The run", ""]
            lines += ["| Key | Teacher | Student | Shrink | Meaning |", "|---|---|---|---|---|"]
        values = [f"`{json.dumps(d[key])}`" if key in d else "" for d in defaults.values()]
        meaning = field.description
        if isinstance(field.type, inspect.LiteralType):
            meaning += " One of " + ", ".join(f"`{value}`" for value in field.type.values) + "."
        lines.append(f"| `{key}` | {' | '.join(values)} | {meaning} |")
    for kind in COMMANDS:
        lines += ["", f"## Presets of `distill {COMMANDS[kind]}`", ""]
        rows = presets(kind) | {"with `--memory`": RECURRENT[kind], "with an image": IMAGE[kind]}
        if kind is TeacherSettings:
            for task, table in PLAIN_PPO.items():
                rows[f"{task}, with `--algo ppo` and no `--demos`"] = table
            rows["task files, for a robot with two feet"] = BIPED
            rows["task files with a `height_scan`"] = SEES_GROUND
        rows |= {"[rsl_rl's interface](simulators.md#presets)": SIMULATOR[kind]}
        if kind in ROBUST_ROBOT:
            rows["task files, unless `--no-robust`"] = ROBUST_ROBOT[kind]
        if kind is TeacherSettings:
            for name, spec in algorithms().items():
                rows |= {f"with `--algo {name}`": spec.defaults} if spec.defaults else {}
        lines += ["| Task or case | Differs from the defaults in |", "|---|---|"]
        lines += [f"| {case} | {_changes(preset)} |" for case, preset in rows.items()]
        for key, most in PER_TEACHER.items():
            if key in DEFAULTS.get(kind, {}):
                lines.append(
                    f"| with several teachers | `{key}` times their number, up to {most} |"
                )
    return "\n".join(lines)


def _changes(preset: Table) -> str:
    return ", ".join(f"`{key}={json.dumps(value)}`" for key, value in preset.items())


if __name__ == "__main__":
    print(render())
