"""The figures that are given for each policy's episodes, in every summary, table and report."""

from collections.abc import Callable
from dataclasses import dataclass

from distill.arrays import Tree
from distill.evaluation.episodes import Episodes


@dataclass(frozen=True)
class Statistic:
    key: str  # in JSON; a teacher's has the prefix teacher_
    heading: str  # in a terminal
    title: str  # on the report's page
    style: str  # its format specification
    of: Callable[[Episodes], float | None]
    is_in_every_row: bool = False  # a terminal's tables of cases and conditions have little room
    is_optional: bool = False  # only some environments have it, and the others do not mention it

    def words(self, figures: Tree, prefix: str = "") -> str:
        """A dash where it is unknown, as in a run that was stored without it."""
        value = figures.get(prefix + self.key)
        return "–" if value is None else format(value, self.style)


# Beside the return's mean and σ. A new one also needs its field in `distill.Evaluation`.
STATISTICS = (
    Statistic(
        "success_rate",
        "success rate",
        "Episodes that succeeded",
        ".1%",
        lambda episodes: episodes.success_rate,
        is_in_every_row=True,
        is_optional=True,
    ),
    Statistic(
        "early_ends",
        "early ends",
        "Episodes that ended early",
        ",",
        lambda episodes: episodes.early_ends,
        is_in_every_row=True,
    ),
    Statistic(
        "action_rate",
        "action rate",
        "RMS change of the action in a step",
        ".3g",
        lambda episodes: episodes.action_rate,
    ),
)


def statistics_in(figures: Tree) -> list[Statistic]:
    """Those to show of this result."""
    return [
        each
        for each in STATISTICS
        if not each.is_optional
        or any(figures.get(who + each.key) is not None for who in ("", "teacher_"))
    ]


def statistics_json(episodes: Episodes | None, prefix: str = "") -> Tree:
    """Without episodes, each figure is null."""
    if episodes is None:
        keys = ["return_mean", "return_std", *(each.key for each in statistics_in({}))]
        return dict.fromkeys(prefix + key for key in keys)
    figures: Tree = {
        "return_mean": episodes.return_mean,
        "return_std": float(episodes.returns.std()),
    }
    values = {each.key: each.of(episodes) for each in STATISTICS}
    figures |= {each.key: values[each.key] for each in statistics_in(values)}
    return {prefix + key: value for key, value in figures.items()}


def unplayed_json() -> Tree:
    """The figures of a run that has no environment to play in."""
    return statistics_json(None) | {"episodes": 0}
