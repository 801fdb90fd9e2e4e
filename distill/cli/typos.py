"""Refusing a mistyped value at once. A command finds it too, but only after torch has loaded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from distill import outputs, user_code
from distill.files import check_suffix
from distill.runs.folder import CONFIG, Run
from distill.runs.places import PRETRAINED, pretrained_teacher
from distill.settings.flags import SETTINGS_OF, Command, flag_settings
from distill.settings.resolve import chosen_settings, flatten
from distill.settings.task_files import is_task_file
from distill.settings.values import parse_count
from distill.sweeps.grid import Grid

_OUTPUTS = {
    Command.EXPORT: outputs.EXPORT,
    Command.REPORT: outputs.REPORT,
    Command.CHECK: outputs.TASK_FILE,
    Command.GENERATE: outputs.SAMPLES,
}
_SWEEPING = (Command.TRAIN_TEACHER, Command.STUDENT)


def refuse_typos(command: Command, given: Mapping[str, Any]) -> None:
    """`given` are the command's keywords. Nothing here imports a user's code."""
    _check_settings(command, given)
    if "from_step" in given:
        parse_count(given["from_step"], "--from")
    for keyword, kind in (("out", _OUTPUTS.get(command)), ("video", outputs.VIDEO)):
        if kind and keyword in given:
            check_suffix(Path(given[keyword]), tuple(kind.marks))
    for name in _texts(given.get("policy"), given.get("teacher")):
        if name.startswith(PRETRAINED) and "*" not in name:
            pretrained_teacher(name.removeprefix(PRETRAINED))
    if command != Command.RESUME and "config" not in given:
        _check_environments(given)


def _check_settings(command: Command, given: Mapping[str, Any]) -> None:
    kind, base = SETTINGS_OF.get(command), None
    if command == Command.RESUME and Run(given["run"]).has(CONFIG):
        stored = Run(given["run"]).settings
        kind, base = type(stored), flatten(stored)
    if kind is None:
        return
    flags, config, settings = flag_settings(command, given), *map(given.get, ("config", "settings"))
    grid = Grid.of(flags, given.get("sweep"), settings) if command in _SWEEPING else Grid({})
    runs = list(grid.combinations().values()) if grid.values else [{}]
    for changes in runs:
        chosen_settings(kind, config, settings, flags | changes, base=base, may_import=False)


def _check_environments(given: Mapping[str, Any]) -> None:
    names = [name for name in _texts(given.get("env")) if not is_task_file(name)]
    others = (text for text in _texts(*given.values()) if not text.startswith(PRETRAINED))
    if names and not any(map(user_code.is_code_reference, others)):  # which may register an id
        from distill.envs.source import EnvSource

        for name in names:
            EnvSource(name).recipe()


def _texts(*values: Any) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            yield from _texts(*value.values())
        elif isinstance(value, list | tuple):
            yield from _texts(*value)
