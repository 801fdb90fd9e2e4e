"""Whether a teacher copes with a disturbance: it seldom falls, keeps its return, and gets on."""

import math

from distill.envs.disturbance_kinds import KINDS
from distill.evaluation.episodes import Episodes

_MORE_EARLY_ENDS = 1 / 16  # of its episodes, than in the calm
# A robot that stops at the first step may keep most of its return, if its commands are slow.
_LEAST_PROGRESS = 0.5


def allowed_early_ends(calm: Episodes, episodes: int) -> float:
    share = float(calm.ended_early.mean())
    by_chance = math.sqrt(2 * share * (1 - share) * episodes)
    return (share + _MORE_EARLY_ENDS) * episodes + by_chance


def copes(played: Episodes, kind: str, calm: Episodes, lead: float) -> bool:
    """`lead` is that of its `calm` episodes over the floor."""
    if played.mean_progress is not None and played.mean_progress < _LEAST_PROGRESS:
        return False
    keeps_return = calm.return_mean - played.return_mean <= (1 - KINDS[kind].kept_share) * lead
    return keeps_return and bool(played.ended_early.sum() <= allowed_early_ends(calm, len(played)))
