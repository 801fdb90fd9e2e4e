"""Runs' metrics as curves: runs that differ only in their seed become one band."""

import fnmatch
import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError, counted, did_you_mean
from distill.maths.across_seeds import mean_and_margin
from distill.reports.groups import RunGroup, grouped
from distill.runs.folder import Run
from distill.settings.registry import built_in

log = logging.getLogger(__name__)

RETURN, SUCCESS = "return_mean", "success_rate"
AXES = ("steps", "seconds")
TITLES = {
    RETURN: "return",
    SUCCESS: "success rate",
    "kl_ts": "KL(teacher ‖ student)",
    "kl_st": "KL(student ‖ teacher)",
    "kl_update": "KL(old ‖ new)",
    "held_out_error": "held-out error",
    **{name: title for spec in built_in() for name, title in spec.curves.items()},
}
_MOST_POINTS = 200
_MOST_TASKS = 9  # that get panels of their own


@dataclass(frozen=True)
class Band:
    """A metric's mean across seeds, and its 95% confidence interval; NaN where unknown."""

    mean: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, series: Array, is_logarithmic: bool) -> "Band":
        mean, margin = mean_and_margin(series)
        if not is_logarithmic:
            return cls(mean, mean - margin, mean + margin)
        factor = np.exp(margin / mean)  # the interval of the mean's logarithm, by the delta method
        return cls(mean, mean / factor, mean * factor)


@dataclass(frozen=True)
class Group:
    members: RunGroup
    x: Array
    series: dict[str, Array]  # of each metric: [run, x], with NaN where a run lacks it
    teacher_return: float | None
    case_returns: dict[str, float]  # each teacher's of several, by the metric of its case
    teacher_margins: dict[float, float]  # the 95% margin of each of those returns, where known

    @property
    def label(self) -> str:
        return self.members.label

    @property
    def runs(self) -> list[Run]:
        return self.members.runs

    @cached_property
    def bands(self) -> dict[str, Band]:
        return {
            name: Band.of(each, self.suits_logarithms(name)) for name, each in self.series.items()
        }

    def suits_logarithms(self, metric: str) -> bool:
        return metric.startswith("kl_") and not (self.series.get(metric, np.ones(1)) <= 0).any()

    def cropped(self, rows: Array) -> "Group":
        """The group with only these consecutive rows, and x counted from where they begin."""
        origin = self.x[rows[0] - 1] if rows[0] else 0
        series = {name: each[:, rows] for name, each in self.series.items()}
        return replace(self, x=self.x[rows] - origin, series=series)

    def thinned(self) -> "Group":
        """For drawing: neighbouring rows averaged, where there are too many to tell apart."""
        starts = np.arange(0, len(self.x), math.ceil(len(self.x) / _MOST_POINTS))
        stops = np.append(starts[1:], len(self.x))
        series = {name: _means(each, starts, stops) for name, each in self.series.items()}
        return replace(self, x=_means(self.x, starts, stops), series=series)


@dataclass(frozen=True)
class Curves:
    axis: str
    metrics: list[str]
    groups: list[Group]
    tables: dict[Run, dict[str, Array]]  # each run's own rows, after any smoothing
    has_search: bool = False  # whose rows run through its candidates in turn

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(group.members.task for group in self.groups))

    @property
    def title(self) -> str:
        tasks = self.tasks
        title = tasks[0] if len(tasks) == 1 else f"{len(tasks)} environments"
        return f"{title}: a search's candidates, in turn" if self.has_search else title

    def by_task(self) -> list["Curves"]:
        """Returns of different tasks have no common scale. Very many tasks stay together."""
        if len(self.tasks) > _MOST_TASKS:
            return [self]
        return [
            replace(self, groups=[each for each in self.groups if each.members.task == task])
            for task in self.tasks
        ]

    def with_labels(self, labels: Sequence[str]) -> "Curves":
        """One for each label that it has now, in their order."""
        now = list(dict.fromkeys(group.label for group in self.groups))
        if len(labels) != len(now) or len(set(labels)) < len(labels):
            raise InputError(
                f"--label is given {counted(len(labels), 'time')}. Give a different one for each "
                f"of these, in turn: {'; '.join(now)}."
            )
        new = dict(zip(now, labels, strict=True))
        groups = [replace(g, members=replace(g.members, label=new[g.label])) for g in self.groups]
        return replace(self, groups=groups)

    def describe(self) -> Tree:
        groups = [
            {
                "label": group.label,
                "env": group.members.task,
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
        return all(group.suits_logarithms(metric) for group in self.groups)


def gather(
    runs: Sequence[Run], metrics: Sequence[str] = (), axis: str = "steps", smooth: int = 1
) -> Curves:
    """Each run's value becomes the mean of the `smooth` rows around it."""
    if not isinstance(smooth, int) or smooth < 1:
        raise InputError(f"--smooth is a number of iterations, from 1 up, and not {smooth!r}.")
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
    usual.insert(1, SUCCESS)
    names = list(dict.fromkeys(metrics)) or [name for name in usual if name in known]
    if smooth > 1:
        for table in tables.values():
            drawn = [name for name in names if name in table and name not in AXES]
            table |= {name: _smoothed(table[name], smooth) for name in drawn}
    groups = [_group(each, tables, names, axis) for each in grouped(list(tables), _MOST_TASKS)]
    return Curves(axis, names, groups, tables, has_search="candidate" in known)


def _smoothed(values: Array, width: int) -> Array:
    """Near an end the window narrows on both sides, so that a rising curve is not flattened."""
    rows = np.arange(len(values))
    room = np.minimum(rows, rows[::-1])
    before, after = np.minimum(room, width // 2), np.minimum(room, (width - 1) // 2)
    return np.where(np.isfinite(values), _means(values, rows - before, rows + after + 1), np.nan)


def _means(values: Array, starts: Array, stops: Array) -> Array:
    """Of the finite values in each of these spans of the last axis."""
    is_known, edges = np.isfinite(values), np.column_stack([starts, stops]).ravel()

    def totals(each: Array) -> Array:
        padded = np.concatenate([each, np.zeros((*each.shape[:-1], 1))], -1)
        return np.asarray(np.add.reduceat(padded, edges, -1)[..., ::2])

    counts = totals(is_known)
    return totals(np.where(is_known, values, 0)) / np.where(counts, counts, np.nan)


def _read(runs: Sequence[Run]) -> dict[Run, dict[str, Array]]:
    tables = {run: run.metrics for run in runs}
    if not any(tables.values()):
        raise InputError(f"{runs[0].path} has no metrics yet. Wait for its first iteration.")
    for run in (run for run, table in tables.items() if not table):
        log.warning("%s has no metrics yet, and is left out.", run.path)
    return {run: table for run, table in tables.items() if table}


def _group(
    members: RunGroup, every: dict[Run, dict[str, Array]], names: list[str], axis: str
) -> Group:
    # As far as the longest run goes; past the shorter ones, the band is of those left.
    tables = {run: every[run] for run in members.runs}
    x = max((table[axis] for table in tables.values()), key=lambda values: values[-1])
    series = {}
    for name in names:
        rows = [
            np.interp(x, table[axis], table[name], left=np.nan, right=np.nan)
            for table in tables.values()
            if name in table
        ]
        if rows:
            series[name] = np.array(rows)
    student = next((run for run in tables if run.teacher_return is not None), None)
    if student is None:
        return Group(members, x, series, None, {}, {})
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
    return Group(members, x, series, student.teacher_return, returns, margins)
