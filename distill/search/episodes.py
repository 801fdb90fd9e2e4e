"""How many episodes the confirmation of a candidate needs, to show a score of `shrink.keep`."""

import logging
import math

from msgspec.structs import replace

from distill.errors import InputError
from distill.evaluation.comparison import Baseline
from distill.evaluation.score import episodes_to_show, expected_margin
from distill.settings.schema import ShrinkSettings

log = logging.getLogger(__name__)

# Of the gap between 1 and the score to keep, the share that unseen failures may take. The rest is
# room for a student that is not perfect.
USUAL_SHARE, _LARGEST_SHARE = 0.4, 0.9
_MOST_BY_DEFAULT = 10_000
_MOST_PER_COPY = 8  # episodes by default, in a simulator whose episodes cannot be seeded


def with_enough_episodes(
    settings: ShrinkSettings, is_chosen: bool, failure_cost: float = 1.0
) -> ShrinkSettings:
    """Raise `eval.episodes` as needed. The user's count stays, unless hardly any could pass.

    `failure_cost` is as in `Baseline`. Until that is measured, the least that it can be serves.
    """
    keep, episodes = settings.shrink.keep, settings.eval.episodes
    if episodes < 2:
        raise InputError("eval.episodes must be 2 or more: a winner is confirmed by its interval.")
    if keep >= 1:
        log.warning(
            "--keep %g cannot be shown for a copy of the teacher: only a student that clearly "
            "beats it can pass.",
            keep,
        )
        return settings
    least, usual = (
        episodes_to_show(keep, share, failure_cost) for share in (_LARGEST_SHARE, USUAL_SHARE)
    )
    if episodes >= (least if is_chosen else usual):
        return settings
    if least > _MOST_BY_DEFAULT:
        raise InputError(
            f"--keep {keep:g} cannot be shown in fewer than {least:,} episodes, since rarer "
            f"failures would go unseen. Lower it, or ask for them with --set eval.episodes={least}."
        )
    needed = min(usual, _MOST_BY_DEFAULT)
    if needed <= episodes:
        return settings
    (log.warning if is_chosen else log.info)(
        "--keep %g needs more than %d episodes to rule out rare failures, so eval.episodes is %d.",
        keep,
        episodes,
        needed,
    )
    return replace(settings, eval=replace(settings.eval, episodes=needed))


def with_enough_unpaired(
    settings: ShrinkSettings, baseline: Baseline, copies: int, is_chosen: bool
) -> ShrinkSettings:
    """Without seeds, luck does not cancel. A perfect student should pass nine times in ten."""
    teacher, keep, episodes = baseline.teacher.returns, settings.shrink.keep, settings.eval.episodes
    spread = math.sqrt(2) * float(teacher.std()) / baseline.lead

    def is_enough(count: int) -> bool:
        margin = expected_margin(spread, count, baseline.failure_cost)
        return margin + 1.28 * spread / math.sqrt(count) <= 1 - keep

    if keep >= 1 or is_enough(episodes):
        return settings
    needed = next(filter(is_enough, (episodes * 2**n for n in range(1, 64))))
    most = episodes if is_chosen else max(episodes, min(_MOST_PER_COPY * copies, _MOST_BY_DEFAULT))
    why = "the teacher's returns vary, and episodes cannot be paired"
    if needed > most:
        log.warning(
            "%s, so on %d of them even a perfect student may fail to show %g. Lower --keep, or "
            "pass --set eval.episodes=%d.",
            why,
            most,
            keep,
            needed,
        )
    else:
        log.info("eval.episodes is %d, because %s.", needed, why)
    count = min(needed, most)
    if count == episodes:
        return settings
    shrink = replace(settings.shrink, episodes=max(settings.shrink.episodes, count // 2))
    return replace(settings, eval=replace(settings.eval, episodes=count), shrink=shrink)
