"""Scoring a candidate on more and more episodes, until it would clearly pass or fail.

Every candidate gets the same seeds. Scoring stops at the first situation in which it fails.
"""

from collections.abc import Sequence

import numpy as np

from distill.evaluation.comparison import Comparison
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import evaluators
from distill.evaluation.score import Forecast, forecast
from distill.policies.policy import Policy
from distill.search.advance import Advance, Advancing
from distill.search.baselines import Situation
from distill.search.history import History
from distill.search.verdicts import Bar, Finding
from distill.seeds import SELECTION_SEED
from distill.training.engine import Engine

_FIRST_EPISODES = 16
_UNSEEN_FAILURES = 0.7  # episodes; with none seen, the true share is below this half of the time
# In standard errors of its score, from the score that it needs: a candidate fails this far below,
# passes this far above, and after all its episodes needs to be this far above.
_CLEAR_MISS, _CLEAR_PASS, _NARROW_PASS = 1.0, 1.5, 0.5


def screen(
    bar: Bar, engine: Engine, policy: Policy, situations: Sequence[Situation], history: History
) -> Advancing[Finding]:
    settings, most = bar.settings, bar.settings.shrink.episodes
    played: dict[Situation, Episodes] = {}
    forecasts: dict[Situation, Forecast] = {}

    def margin(situation: Situation, errors: float = 0) -> float:
        value, error, spread = forecasts[situation]
        return value + errors * error - bar.needed(spread, situation.condition)

    def finding(situation: Situation, passes: bool, shortfall: str = "") -> Finding:
        value, returns = forecasts[situation].value, played[situation].returns
        paired = bar.baselines.by_situation[situation].score(returns)
        # On a few episodes the teacher may have no clear lead; then the score is unknown.
        low, high = (paired and paired.interval) or (0.0, 1.0)
        interval = min(low, value), max(high, value)
        return Finding(situation, value, interval, played[situation], passes, shortfall)

    # A simulator takes as long for a few episodes as for one on each of its copies.
    totals = {min(_FIRST_EPISODES, most), most // 2, most} if bar.problem.is_paired else {most}
    done, unclear = 0, list(situations)
    for total in sorted(totals):
        count, seed, done = total - done, SELECTION_SEED + done, total
        with evaluators(bar.problem.sources, engine, settings, count, seed) as by_case:
            for each in unclear:
                evaluator = by_case[each.case].under(each.condition.disturbances)
                more = evaluator.play_quietly(evaluator.player(policy.in_case(each.case)))
                yield Advance(int(more.lengths.sum()))
                played[each] = Episodes.joined([played[each], more]) if each in played else more
                baseline = bar.baselines.by_situation[each]
                teacher = np.append(baseline.teacher.returns, history.teacher_returns(each.key))
                floor = np.resize(baseline.floor, len(teacher))
                forecasts[each] = forecast(played[each].returns, teacher, floor)
                errors = -_NARROW_PASS if total == most else _CLEAR_MISS
                if bar.is_hopeless(forecasts[each].value) or margin(each, errors) < 0:
                    return finding(each, False)
                shortfall = bar.shortfall(
                    Comparison(played[each], baseline), each.condition, looks=most // total
                )
                if shortfall:
                    return finding(each, False, shortfall)
        # A clear pass has room for failures that so few episodes would not show.
        unclear = [s for s in unclear if margin(s, -_CLEAR_PASS) < _UNSEEN_FAILURES / total]
        unclear.sort(key=margin)
        if not unclear:
            break
    return finding(min(forecasts, key=lambda each: forecasts[each].value), True)
