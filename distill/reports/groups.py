"""Runs that differ only in their seed, labelled by what sets them apart from the others."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from distill.runs.folder import Run
from distill.settings.resolve import flatten
from distill.settings.schema import Table
from distill.sharing import shareable, without_folders
from distill.user_code import short_name

_COMPUTING = ("threads", "team.timeout", "rollout.backend", "log.checkpoint_seconds")
_IGNORED = ("seed", "eval.", *_COMPUTING)
_METHOD = ("algo", "student.kl", "student.loss")  # which every label names in words
_WITH_ARGUMENTS = ("env_kwargs", "env_wrappers", "assume")  # whose values a plot must not hold
_LOSSES = {"ts": "forward KL", "st": "reverse KL", "huber": "Huber loss", "mse": "squared error"}
_LONGEST_LABEL = 48


@dataclass(frozen=True)
class RunGroup:
    label: str
    task: str  # its environment, without any folder
    settings: Table  # those that differ between the groups
    runs: list[Run]
    seeds: list[int]


def grouped(runs: Sequence[Run], most_tasks: int | None = None) -> list[RunGroup]:
    """Labels tell apart the groups of one task; or all groups, if there are over `most_tasks`.

    A seed counts once in a group, since repeating it adds no evidence. A repeat stands apart.
    """
    members: dict[tuple[str, int], dict[int, Run]] = {}
    seen = Counter[tuple[str, int]]()
    for run in runs:
        settings = flatten(run.settings)
        kept = {key: value for key, value in settings.items() if not key.startswith(_IGNORED)}
        kept["eval.every"] = settings["eval.every"]  # which chooses the policy that a run keeps
        text, seed = json.dumps(kept, default=str), settings["seed"]
        seen[text, seed] += 1
        members.setdefault((text, seen[text, seed]), {})[seed] = run
    tables: list[Table] = [json.loads(text) for text, _ in members]
    folders = [_folder_name(list(each.values())) for each in members.values()]
    tasks = [str(without_folders(each["env"])) for each in tables]
    is_pooled = most_tasks is not None and len(set(tasks)) > most_tasks
    panels: dict[str, list[int]] = {}
    for number, task in enumerate(tasks):
        panels.setdefault("" if is_pooled else task, []).append(number)
    differing = {
        key: None for each in panels.values() for key in _differing([tables[i] for i in each])
    }
    labels = [
        _label(table, differing, folder) for table, folder in zip(tables, folders, strict=True)
    ]
    for numbers in panels.values():
        distinct = _distinct([labels[i] for i in numbers], [folders[i] for i in numbers])
        for number, label in zip(numbers, distinct, strict=True):
            labels[number] = label
    keys = ["env", *differing] if len(set(tasks)) > 1 else differing
    return [
        RunGroup(
            label, task, {k: table[k] for k in keys if k in table}, [*by_seed.values()], [*by_seed]
        )
        for label, task, table, by_seed in zip(labels, tasks, tables, members.values(), strict=True)
    ]


def setting_words(key: str, value: object) -> str:
    """For a file that may be handed on."""
    if key in ("teachers", "held_out") and isinstance(value, list):
        return str(len(value))
    if key in _WITH_ARGUMENTS:
        return json.dumps(shareable({key: value})[key])
    if isinstance(value, list):
        value = ",".join(map(str, value)) or "0"
    shown = Path(str(value)).name if key in ("student.teacher", "dataset.file", "demos") else value
    return str(without_folders(shown))


def method_words(settings: Table) -> str:
    if "student.kl" not in settings:
        return str(settings["algo"]).rpartition(":")[2].upper()
    loss = settings["student.kl"] if settings["student.loss"] == "kl" else settings["student.loss"]
    return _LOSSES.get(loss) or short_name(loss)


def _differing(tables: list[Table]) -> list[str]:
    """A teacher and a student have other keys, and are not compared key by key."""
    firsts: dict[frozenset[str], Table] = {}
    found = set()
    for table in tables:
        first = firsts.setdefault(frozenset(table), table)
        found |= {key for key in table if table[key] != first[key]}
    keys = dict.fromkeys(key for table in firsts.values() for key in table if key in found)
    return sorted(keys, key=lambda key: key not in _METHOD)


def _label(settings: Table, differing: Iterable[str], folder: str) -> str:
    keys = [key for key in differing if key in settings and key not in _METHOD]
    words = [method_words(settings)]
    for key in keys:
        value = setting_words(key, settings[key])
        if key == "student.network":
            value = short_name(value) or "MLP"
        words.append(f"{key.rpartition('.')[2]}={value}")
    label = ", ".join(words)
    return folder if len(label) > _LONGEST_LABEL or set(keys) & set(_WITH_ARGUMENTS) else label


def _distinct(labels: list[str], folders: list[str]) -> list[str]:
    """Labels that are shared give way to their folders' names."""
    counts = Counter(labels)
    names = [
        folder if counts[label] > 1 else label
        for label, folder in zip(labels, folders, strict=True)
    ]
    counts = Counter(names)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(names, 1)]


def _folder_name(runs: list[Run]) -> str:
    name = runs[0].path.resolve().name
    return re.sub(r"_seed=\d+$", "", name) if len(runs) > 1 else name
