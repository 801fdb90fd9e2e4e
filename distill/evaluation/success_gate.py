"""--min-success: a bar on the share of calm episodes that succeed."""

from collections.abc import Iterable

from distill.errors import InputError
from distill.evaluation.comparison import Comparison
from distill.evaluation.episodes import Episodes


def check_bar(bar: float | None) -> None:
    if bar is not None and not 0 <= bar <= 1:
        raise InputError(f"--min-success is a share from 0 to 1, such as 0.9, and not {bar:g}.")


def refuse_if_unreported(*played: Episodes) -> None:
    if all(each.success_rate is None for each in played):
        raise InputError(
            "--min-success needs an environment that reports is_success or success in its info, "
            "and this one reported neither. Leave it out."
        )


def too_few_successes(calm: Iterable[Comparison], bar: float | None) -> str | None:
    """A clause on the first of these cases that misses the bar, if one does."""
    for each in calm if bar else ():
        refuse_if_unreported(each.student, each.teacher)
        rate = each.student.success_rate or 0
        if bar and rate < bar:
            return (
                f"it succeeds in {rate:.1%} of {len(each.student):,} episodes, below {100 * bar:g}%"
            )
    return None
