"""Runs' metrics as curves: runs that differ only in their seed become one band."""

import fnmatch
import json
import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError, did_you_mean
from distill.runs.folder import Run
from distill.settings.registry import built_in
from distill.settings.resolve import flatten
from distill.settings.schema import Table
from distill.sharing import without_folders

log = logging.getLogger(__name__)

RETURN = "return_mean"
AXES = ("steps", "seconds")
TITLES = {
    RETURN: "return",
    "kl_ts": "KL(teacher ‖ student)",
    "kl_st": "KL(student ‖ teacher)",
    "kl_update": "KL(old ‖ new)",
    "held_out_error": "held-out error",
    **{name: title for spec in built_in() for name, title in spec.curves.items()},
}
_COMPUTING = ("threads", "team.timeout", "rollout.backend", "log.checkpoint_seconds")
_IGNORED_IN_GROUPING = ("seed", "eval.", *_COMPUTING)
_MOST_POINTS = 200
_LONGEST_LABEL = 48
_MOST_ENVS = 3  # named in the title
_WITH_ARGUMENTS = ("env_kwargs", "env_wrappers", "assume")  # whose values a plot must not hold


@dataclass(frozen=True)
class Band:
    """The mean, minimum and maximum of a metric over a group's runs; NaN where none has it."""

    mean: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]
    x: Array
    bands: dict[str, Band]
    teacher_return: float | None
    case_returns: dict[str, float]  # each teacher's of several, by the metric of its case
    teacher_margins: dict[float, float]  # the 95% margin of each of those returns, where known

    def cropped(self, rows: Array) -> "Group":
        """The group with only these consecutive rows, and x counted from where they begin."""
        origin = self.x[rows[0] - 1] if rows[0] else 0
        bands = {name: Band(*(v[rows] for v in astuple(band))) for name, band in self.bands.items()}
        return replace(self, x=self.x[rows] - origin, bands=bands)

    def thinned(self) -> "Group":
        """For drawing: neighbouring rows averaged, where there are too many to tell apart."""
        starts = np.arange(0, len(self.x), math.ceil(len(self.x) / _MOST_POINTS))

        def average(values: Array) -> Array:
            counts = np.add.reduceat(np.isfinite(values), starts, dtype=float)
            sums = np.add.reduceat(np.where(np.isfinite(values), values, 0), starts)
            return sums / np.where(counts, counts, np.nan)

        bands = {name: Band(*map(average, astuple(band))) for name, band in self.bands.items()}
        return replace(self, x=average(self.x), bands=bands)


@dataclass(frozen=True)
class Curves:
    title: str
    axis: str
    metrics: list[str]
    groups: list[Group]
    has_search: bool = False  # whose rows run through its candidates in turn

    def describe(self) -> Tree:
        groups = [
            {
                "label": group.label,
                "runs": [str(run.path) for run in group.runs],
                "teacher_return_mean": group.teacher_return,
                "teacher_return_margin": self.margin_of(group.teacher_return),
                self.axis: group.x.tolist(),
                **{name: band.mean.tolist() for name, band in group.bands.items()},
            }
            for group in self.groups
        ]
        return {"x": self.axis, "metrics": self.metrics, "curves": groups}

    def margin_of(self, teacher_return: float | None) -> float | None:
        """How far a teacher's line may be from its true mean return, at 95%."""
        for group in self.groups:
            if teacher_return in group.teacher_margins:
                return group.teacher_margins[teacher_return]
        return None

    def is_logarithmic(self, metric: str) -> bool:
        lows = [group.bands[metric].low for group in self.groups if metric in group.bands]
        return metric.startswith("kl_") and not any((low <= 0).any() for low in lows)


def gather(runs: Sequence[Run], metrics: Sequence[str] = (), axis: str = "steps") -> Curves:
    if axis not in AXES:
        raise InputError(f"--x must be {' or '.join(AXES)}, not {axis!r}.")
    tables = _read(runs)
    known = list(dict.fromkeys(name for table in tables.values() for name in table))
    metrics = [found for name in metrics for found in fnmatch.filter(known, name) or [name]]
    for name in metrics:
        if name not in known:
            raise InputError(
                f"there is no metric {name!r}.{did_you_mean(name, known, cutoff=0.5)} "
                f"There are: {', '.join(known)}."
            )
    has_student = "kl_ts" in known
    usual = [RETURN, "kl_ts", "kl_st"] if has_student else [RETURN, "kl_update"]
    for spec in built_in():
        usual = [RETURN, *spec.curves] if spec.curves.keys() & known else usual
    if "held_out_error" in known:
        has_returns = any(np.isfinite(table[RETURN]).any() for table in tables.values())
        usual = [*usual[:has_returns], "held_out_error", *usual[1:2]]
    names = list(dict.fromkeys(metrics)) or [name for name in usual if name in known]

    members: dict[str, list[Run]] = {}
    for run in tables:
        settings = flatten(run.settings)
        key = {k: v for k, v in settings.items() if not k.startswith(_IGNORED_IN_GROUPING)}
        members.setdefault(json.dumps(key, default=str), []).append(run)
    settings_of = [json.loads(key) for key in members]
    groups = [
        _group(label, {run: tables[run] for run in group}, names, axis)
        for label, group in zip(_labels(settings_of, members), members.values(), strict=True)
    ]
    envs = list(dict.fromkeys(s["env"] for s in settings_of if s["env"]))
    title = ", ".join(without_folders(envs))
    if len(envs) > _MOST_ENVS:
        title = f"{len(envs)} environments"
    return Curves(title, axis, names, groups, has_search="candidate" in known)


def _read(runs: Sequence[Run]) -> dict[Run, dict[str, Array]]:
    tables = {run: run.metrics for run in {run.path.resolve(): run for run in runs}.values()}
    if not any(tables.values()):
        raise InputError(f"{runs[0].path} has no metrics yet. Wait for its first iteration.")
    for run in (run for run, table in tables.items() if not table):
        log.warning("%s has no metrics yet, and is left out.", run.path)
    return {run: table for run, table in tables.items() if table}


def _group(label: str, tables: dict[Run, dict[str, Array]], names: list[str], axis: str) -> Group:
    # As far as the longest run goes; past the shorter ones, the band narrows to those left.
    x = max((table[axis] for table in tables.values()), key=lambda values: values[-1])
    bands = {}
    for name in names:
        series = [
            np.interp(x, table[axis], table[name], left=np.nan, right=np.nan)
            for table in tables.values()
            if name in table
        ]
        if series:
            present = np.isfinite(series).sum(0)
            mean = np.nansum(series, 0) / np.where(present, present, np.nan)
            bands[name] = Band(mean, reduce(np.fmin, series), reduce(np.fmax, series))
    student = next((run for run in tables if run.teacher_return is not None), None)
    if student is None:
        return Group(label, list(tables), x, bands, None, {}, {})
    returns, margins = {}, {}
    for name, case in student.case_folders().items():
        value = case.teacher_return
        if value is not None:
            returns[f"return.{name}"] = value
            episodes = case.teacher_returns
            if len(episodes) > 1:
                margins[value] = 1.96 * statistics.stdev(episodes) / math.sqrt(len(episodes))
    if student.teacher_return is not None and len(margins) == len(returns) > 1:  # their mean
        margins[student.teacher_return] = math.hypot(*margins.values()) / len(margins)
    return Group(label, list(tables), x, bands, student.teacher_return, returns, margins)


def _labels(settings_of: list[Table], members: dict[str, list[Run]]) -> list[str]:
    """Label each group by the settings in which it differs; or else by its folder's name."""
    labels = []
    for settings, runs in zip(settings_of, members.values(), strict=True):
        alike = [other for other in settings_of if other.keys() == settings.keys()]
        differing = [key for key in settings if any(other[key] != settings[key] for other in alike)]
        named = ("algo", "student.kl", "student.loss")
        words = [_method_words(settings)]
        words += [_setting_words(key, settings[key]) for key in differing if key not in named]
        if any(key in _WITH_ARGUMENTS for key in differing):
            words = [runs[0].path.resolve().name]
        label = ", ".join(words)
        labels.append(label if len(label) <= _LONGEST_LABEL else runs[0].path.resolve().name)
    folders = [runs[0].path.resolve().name for runs in members.values()]
    for choice in (labels, folders):
        if len(set(choice)) == len(choice):
            return choice
    return [f"{name} ({number})" for number, name in enumerate(folders, 1)]


def _method_words(settings: Table) -> str:
    if "student.kl" not in settings:
        return str(settings["algo"]).rpartition(":")[2].upper()
    loss = settings["student.loss"]
    return f"student {settings['student.kl'] if loss == 'kl' else loss}"


def _setting_words(key: str, value: object) -> str:
    if key in ("teachers", "held_out") and isinstance(value, list):
        return f"{key}={len(value)}"
    if isinstance(value, list):
        value = ",".join(map(str, value)) or "0"
    shown = Path(str(value)).name if key in ("student.teacher", "dataset.file", "demos") else value
    return f"{key.rpartition('.')[2]}={without_folders(shown)}"
