"""Ways of doing worse than the teacher that a mean return hides: rare falls, and chattering."""

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from scipy.stats import hypergeom

from distill.envs.spaces import span
from distill.evaluation.episodes import Episodes

_SIGNIFICANCE = 0.05
# Beside a teacher that hardly moves any ratio is large. So a rate is never too high within this
# much of the teacher's, in half-widths of the action box, or in its own units if those are smaller.
_HARMLESS_CHANGE = 0.02


def more_failures(student: Episodes, teacher: Episodes, among: int = 1) -> str | None:
    """In words, if it fails in significantly more episodes than the teacher.

    An early end is a failure where such episodes have lower returns than the others. `among` is
    the number of such tests that one student must pass (Bonferroni).
    """
    early, theirs = student.ended_early, teacher.early_ends
    if theirs is None or not early.any():
        return None
    others = teacher.returns if early.all() else student.returns[~early]
    if student.returns[early].mean() >= others.mean():
        return None
    ours, episodes, their_episodes = int(early.sum()), len(early), len(teacher)
    # Fisher's exact test, one-sided. Its mid-p value keeps it from being too lenient on few events.
    by_chance = hypergeom(episodes + their_episodes, ours + theirs, episodes)
    if by_chance.sf(ours) + by_chance.pmf(ours) / 2 >= _SIGNIFICANCE / among:
        return None
    return (
        f"{ours:,} of its {episodes:,} episodes end early, against {theirs:,} of its teacher's "
        f"{their_episodes:,}"
    )


def falls_are_failures(teacher: Episodes) -> bool:
    """Whether its rewards come from lasting, so that an early end is no success."""
    early = teacher.ended_early
    if teacher.reward_per_step <= 0 or early.all():
        return False
    return not early.any() or bool(teacher.returns[early].mean() < teacher.returns[~early].mean())


def chattering(student: Episodes, teacher: Episodes, space: Space, ratio: float) -> str | None:
    """In words, if its action rate is over `ratio` times the teacher's. Only for a Box."""
    ours, theirs = student.action_rate, teacher.action_rate
    if not isinstance(space, Box) or ours is None or theirs is None:
        return None
    harmless = _HARMLESS_CHANGE * float(np.minimum(span(space)[1], 1).mean())
    if ours <= max(ratio * theirs, theirs + harmless):
        return None
    return f"its action rate is {ours:.3g}, against its teacher's {theirs:.3g}"
