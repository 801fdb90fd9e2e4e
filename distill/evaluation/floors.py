"""What scores 0: random actions, or doing nothing, which is the zero or best constant action."""

import math

import numpy as np

from distill.arrays import Array
from distill.evaluation.comparison import Baseline
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import constant_player
from distill.policies.actions import BoxActions, DiscreteActions, actions_for

_MOST_TRIED = 64  # constant actions; of a larger space, a fixed sample
# Only the constant actions that do best on the first episodes are evaluated on all of them.
_BEST_FEW, _FIRST_EPISODES = 3, 4


def baseline_of(evaluator: Evaluator, teacher: Episodes) -> Baseline:
    """Plays both floors on the evaluator's seeds, which are those of the teacher's episodes."""
    return Baseline(
        teacher,
        evaluator.random_returns(),
        _idle_returns(evaluator),
        evaluator.floor,
        is_paired=evaluator.envs.has_seeds,
        distinct=evaluator.envs.count if evaluator.replays_episodes(teacher) else None,
    )


def _idle_returns(evaluator: Evaluator) -> Array:
    def play(action: Array, count: int | None = None) -> Episodes:
        return evaluator.play_quietly(constant_player(action), count)

    actions = actions_for(evaluator.envs.action_space)
    if isinstance(actions, BoxActions):
        box = actions.space
        return play(np.clip(np.zeros_like(box.low), box.low, box.high).astype(box.dtype)).returns
    constants = [np.asarray(action) for action in _constant_actions(actions)]
    if len(constants) > _BEST_FEW:
        count = min(_FIRST_EPISODES, evaluator.episodes)
        first = [play(action, count) for action in constants]
        best = sorted(range(len(first)), key=lambda i: -first[i].return_mean)[:_BEST_FEW]
        # Episodes that never end take long, so of those that earn the same one stands for all.
        alike = {first[i].returns.tobytes() if first[i].cut_off == count else i: i for i in best}
        constants = [constants[i] for i in alike.values()]
    return max((play(action).returns for action in constants), key=lambda each: each.mean())


def _constant_actions(actions: DiscreteActions) -> Array:
    groups = actions.family.groups
    if math.prod(groups) <= _MOST_TRIED:
        return actions(np.array(list(np.ndindex(groups)), np.float32))
    indices = np.random.default_rng(0).integers(groups, size=(_MOST_TRIED, len(groups)))
    indices[0] = 0
    return actions(indices.astype(np.float32))
