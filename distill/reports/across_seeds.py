"""Finished runs compared: each group's figures across its seeds, and which differences are real."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, median_high
from typing import Any

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError, listed
from distill.maths import across_seeds
from distill.reports.groups import RunGroup, grouped
from distill.runs.folder import SUMMARY, Run

log = logging.getLogger(__name__)

SCORE, RETURN, SUCCESS = "score", "return", "success_rate"
_SHOULD_AGREE = {
    ("floor",): "were scored on different floors",
    ("eval_seed", "episodes"): "were scored on different episodes",
    ("own_code",): "had different code for your loss or network",
}
_IN_SUMMARY = {SCORE: "score", RETURN: "return_mean", SUCCESS: "success_rate"}


@dataclass(frozen=True)
class GroupResult:
    group: RunGroup
    values: dict[str, Array]  # a value for each seed, of each measure that all of them have
    steps_to_reach: list[float] | None  # for each seed; infinite if it never did
    parameters: int
    seconds: float

    def mean(self, measure: str) -> float | None:
        return float(self.values[measure].mean()) if measure in self.values else None

    def interval(self, measure: str) -> list[float] | None:
        if len(self.values.get(measure, ())) < 2:
            return None
        mean, margin = across_seeds.mean_and_margin(self.values[measure])
        return [float(mean - margin), float(mean + margin)]

    def interquartile_mean(self, measure: str) -> float | None:
        values = self.values.get(measure)
        return None if values is None else across_seeds.interquartile_mean(values)

    @property
    def median_steps(self) -> int | None:
        steps = median_high(self.steps_to_reach or [math.inf])
        return None if math.isinf(steps) else int(steps)

    @property
    def reached(self) -> int | None:
        """How many seeds did."""
        return None if self.steps_to_reach is None else int(np.isfinite(self.steps_to_reach).sum())


@dataclass(frozen=True)
class Difference:
    higher: RunGroup
    lower: RunGroup
    measure: str
    size: float
    p_value: float  # adjusted for the number of differences that were tested

    @property
    def is_significant(self) -> bool:
        return self.p_value < 1 - across_seeds.LEVEL


@dataclass(frozen=True)
class SeedComparison:
    results: list[GroupResult]
    differences: list[Difference]
    reach: float  # the score that `steps_to_reach` is about

    @classmethod
    def of(cls, runs: Sequence[Run], reach: float) -> "SeedComparison":
        finished = [run for run in runs if run.has(SUMMARY)]
        if not finished:
            raise InputError("none of these runs is finished. Wait, or use `distill resume`.")
        if len(finished) < len(runs):
            names = [str(run.path) for run in runs if run not in finished]
            log.warning("These runs are unfinished, and are left out: %s.", listed(names, 6))
        results = [_result(group, reach) for group in grouped(finished)]
        return cls(results, _differences(results), reach)

    def describe(self) -> Tree:
        differences = [
            {
                "env": each.higher.task,
                "higher": each.higher.label,
                "lower": each.lower.label,
                "measure": each.measure,
                "difference": each.size,
                "p_value": each.p_value,
                "significant": each.is_significant,
            }
            for each in self.differences
        ]
        groups = list(map(_group_json, self.results))
        return {"groups": groups, "differences": differences, "reach": self.reach}


def _group_json(result: GroupResult) -> Tree:
    group, figures = result.group, dict[str, Any]()
    for measure in dict.fromkeys([SCORE, RETURN, *result.values]):
        figures |= {
            f"{measure}_mean": result.mean(measure),
            f"{measure}_interval": result.interval(measure),
            f"{measure}_iqm": result.interquartile_mean(measure),
        }
    return {
        "label": group.label,
        "env": group.task,
        "settings": group.settings,
        "runs": [str(run.path) for run in group.runs],
        "seeds": group.seeds,
        **figures,
        "steps_to_reach": result.median_steps,
        "reached": result.reached,
        "parameters": result.parameters,
        "seconds": result.seconds,
    }


def _result(group: RunGroup, reach: float) -> GroupResult:
    summaries = [run.summary for run in group.runs]
    columns = {name: [each.get(key) for each in summaries] for name, key in _IN_SUMMARY.items()}
    values = {
        name: np.array(column, float) for name, column in columns.items() if None not in column
    }
    for keys, words in _SHOULD_AGREE.items():
        if len({tuple(map(each.get, keys)) for each in summaries}) > 1:
            log.warning("The runs of %s %s.", group.label, words)
    steps = [_steps_to(reach, *pair) for pair in zip(group.runs, summaries, strict=True)]
    known = [each for each in steps if each is not None]
    return GroupResult(
        group,
        values,
        known if len(known) == len(steps) else None,
        round(fmean(each["parameters"] for each in summaries)),
        fmean(each["seconds"] for each in summaries),
    )


def _steps_to(score: float, run: Run, summary: Tree) -> float | None:
    """Until its training episodes first had that score. None where their returns have no scale."""
    returns = run.metrics.get("return_mean", np.zeros(0))
    floor = summary.get(f"{summary.get('floor', 'random')}_return_mean")
    is_one_curve = not (summary.get("teachers") or summary.get("candidates"))
    if (
        summary.get("score") is None
        or floor is None
        or not (is_one_curve and np.isfinite(returns).any())
    ):
        return None
    has_reached = returns >= floor + score * (summary["teacher_return_mean"] - floor)
    return float(run.metrics["steps"][has_reached.argmax()]) if has_reached.any() else math.inf


def _differences(results: list[GroupResult]) -> list[Difference]:
    """Between groups that differ in one setting. A group that has no such partner meets all."""
    pairs = [
        (one, other)
        for one, other in combinations(results, 2)
        if one.group.task == other.group.task
        and min(len(one.values.get(RETURN, ())), len(other.values.get(RETURN, ()))) > 1
    ]
    partnered = {id(each) for pair in pairs if _differ_in_one(*pair) for each in pair}
    found = []
    for pair in pairs:
        if _differ_in_one(*pair) or not partnered.issuperset(map(id, pair)):
            measure = SCORE if all(SCORE in each.values for each in pair) else RETURN
            lower, higher = sorted(pair, key=lambda each: each.values[measure].mean())
            high, low = higher.values[measure], lower.values[measure]
            size, p_value = float(high.mean() - low.mean()), across_seeds.p_value(high, low)
            found.append(Difference(higher.group, lower.group, measure, size, p_value))
    adjusted = across_seeds.adjusted(np.array([each.p_value for each in found]))
    return [replace(each, p_value=p) for each, p in zip(found, adjusted.tolist(), strict=True)]


def _differ_in_one(one: GroupResult, other: GroupResult) -> bool:
    ours, theirs = one.group.settings, other.group.settings
    return sum(ours.get(key) != theirs.get(key) for key in ours | theirs) == 1
