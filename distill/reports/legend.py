"""What a plot's legend and title name, when there is too much to name it all."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from distill.reports.curves import RETURN, TITLES, Curves, Group

_LONGEST_LABEL = 60
_CONTEXT = 12  # letters kept on each side of the part in which labels differ
_MOST_TEACHERS = 3
_LOWER_IS_BETTER = ("kl_", "loss", "held_out_error")


@dataclass(frozen=True)
class Legend:
    """Which groups of runs a plot names, and their curves, thinned for drawing."""

    named: list[tuple[str, Group]]  # each in a style of its own
    others: list[Group]  # all in one grey
    heading: str  # how the named were chosen; empty if there are no others
    teachers: list[tuple[str, float]]  # lines at their returns

    @classmethod
    def of(cls, curves: Curves, styles: int) -> "Legend":
        """With more groups than `styles`, the best by the first metric are named."""
        groups, heading, count = curves.groups, "", len(curves.groups)
        if count > styles:
            metric, count = curves.metrics[0], styles - 1
            sign, word = (1, "lowest") if metric.startswith(_LOWER_IS_BETTER) else (-1, "highest")
            finals = np.array([_final(group, metric) for group in groups])
            groups = [groups[i] for i in np.argsort(sign * finals, kind="stable")]  # NaN is last
            heading = f"The {count} with the {word} final {TITLES.get(metric, metric)}"
        labels = _short_labels(groups)
        named = [
            (
                f"{label} ({len(group.runs)} seeds)" if len(group.runs) > 1 else label,
                group.thinned(),
            )
            for label, group in zip(labels[:count], groups, strict=False)
        ]
        others = [group.thinned() for group in groups[count:]]
        return cls(named, others, heading, _teachers(groups, labels))

    def teachers_in(self, metric: str) -> list[tuple[str, float]]:
        """The lines in this metric's panel. A case's own return has its own teacher's."""
        known = (group.case_returns for _, group in self.named if metric in group.case_returns)
        own = [("teacher", each[metric]) for each in known][:1]
        return self.teachers if metric == RETURN else own

    @property
    def notes(self) -> list[str]:
        has_bands = any(len(group.runs) > 1 for _, group in self.named)
        bands = ["Mean across seeds, with its 95% confidence interval"] if has_bands else []
        return [*bands, *filter(None, [self.heading])]

    @property
    def others_label(self) -> str:
        return f"{sum(len(group.runs) for group in self.others):,} other runs"


def shortened(text: str, most: int) -> str:
    """The text, cut in the middle if too long: paths and settings tend to differ at an end."""
    head = (most - 3) // 3
    return text if len(text) <= most else f"{text[:head]}...{text[head + 3 - most :]}"


def _final(group: Group, metric: str) -> float:
    values = group.bands[metric].mean if metric in group.bands else np.zeros(0)
    known = values[np.isfinite(values)]
    return float(known[-1]) if len(known) else np.nan


def _short_labels(groups: list[Group]) -> list[str]:
    """The groups' labels, shortened. Long ones first lose the start and end that all share."""
    labels = [group.label for group in groups]
    for _ in ("start", "end"):
        excess = max(map(len, labels)) - _LONGEST_LABEL
        shared = list(takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False)))
        cut = min(excess + 3, len(shared) - _CONTEXT)
        if excess > 0 and cut > 3 and len(labels) > 1:
            labels = ["..." + label[cut:] for label in labels]
        labels = [label[::-1] for label in labels]
    return [shortened(label, _LONGEST_LABEL) for label in labels]


def _teachers(groups: list[Group], labels: list[str]) -> list[tuple[str, float]]:
    """A label and a return for each distinct teacher; of many, only the best and the worst."""
    students: dict[float, list[str]] = {}
    for group, label in zip(groups, labels, strict=True):
        if group.teacher_return is not None:
            students.setdefault(group.teacher_return, []).append(label)
    if len(students) > _MOST_TEACHERS:
        ends = (("highest", max(students)), ("lowest", min(students)))
        return [(f"{word} of {len(students):,} teachers", value) for word, value in ends]
    if len(students) == 1:
        return [("teacher", value) for value in students]
    return [
        (f"teacher of {first} and {len(rest)} more" if rest else f"teacher of {first}", value)
        for value, (first, *rest) in students.items()
    ]
