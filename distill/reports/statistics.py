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

    def words(self, figures: Tree, prefix: str = "") -> str:
        """A dash where it is unknown, as in a run that was stored without it."""
        value = figures.get(prefix + self.key)
        return "–" if value is None else format(value, self.style)


# Beside the return's mean and σ. A new one also needs its field in `distill.Evaluation`.
STATISTICS = (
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


def statistics_json(episodes: Episodes | None, prefix: str = "") -> Tree:
    """Without episodes, each figure is null."""
    if episodes is None:
        keys = ["return_mean", "return_std", *(each.key for each in STATISTICS)]
        return dict.fromkeys(prefix + key for key in keys)
    figures: Tree = {
        "return_mean": episodes.return_mean,
        "return_std": float(episodes.returns.std()),
        **{each.key: each.of(episodes) for each in STATISTICS},
    }
    return {prefix + key: value for key, value in figures.items()}


def unplayed_json() -> Tree:
    """The figures of a run that has no environment to play in."""
    return statistics_json(None) | {"episodes": 0}
