"""Playing the possible readings of a policy's file against each other, on the same episodes."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distill.arrays import Array, Floats
from distill.envs.source import EnvSource
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.floors import baseline_of
from distill.evaluation.score import is_ahead
from distill.policies.policy import Policy

EPISODES_IN_A_ROUND, _MOST_ROUNDS = 16, 8
# A wrong reading can play a little better than the right one. So a winner must be ahead by this
# share of its lead over the floor, beyond this many standard errors.
_MARGIN, _ERRORS = 0.05, 2.5
# Each differs from the usual one by 1% of its input or less, which no episodes can show.
_NEAR_TWINS = {"leaky_relu": "relu", "gelu_tanh": "gelu"}
_COMPARED_STEPS = 100


@dataclass(eq=False)
class Reading:
    """A policy's file, read with one value for each fact that it leaves open."""

    values: Mapping[str, str]  # as --assume would give them
    policy: Policy  # fitted to the environment
    source: EnvSource
    returns: Array = field(default_factory=lambda: np.zeros(0))

    def __str__(self) -> str:
        return " and ".join(f"{key}={value}" for key, value in self.values.items())


@dataclass(frozen=True)
class PlayOff:
    readings: Sequence[Reading]
    contenders: Sequence[Reading]  # those that were not clearly beaten, the likeliest first
    winner: Reading | None
    floor: float  # the mean return that scores 0
    beats_floor: bool  # the best of them does

    def __str__(self) -> str:
        """The best few returns, as a sentence."""
        others = [each for each in self.readings if each not in self.contenders]
        ranked = [*self.contenders, *sorted(others, key=lambda each: -each.returns.mean())]
        shown = ranked[: min(len(self.contenders), 3) + 1]
        returns = ", ".join(f"{each.returns.mean():.5g} with {each}" for each in shown)
        rest = f", of {len(ranked)} alternatives" if len(ranked) > len(shown) else ""
        return f"Its return was {returns}{rest}; the floor is {self.floor:.5g}."


def play_off(
    readings: Sequence[Reading], evaluator_for: Callable[[EnvSource], Evaluator]
) -> PlayOff:
    """Play rounds until one reading is left, or more episodes would not help.

    The `readings` come in order of likelihood: of two that act alike, the first is taken.
    """
    contenders, floors = list(readings), []
    for number in range(_MOST_ROUNDS):
        for reading in contenders:
            evaluator = copy.copy(evaluator_for(reading.source))
            evaluator.seed += number * EPISODES_IN_A_ROUND
            played = evaluator.play_quietly(evaluator.player(reading.policy))
            reading.returns = np.append(reading.returns, played.returns)
        floors.append(baseline_of(evaluator, played).floor)
        floor = np.concatenate(floors)
        best = max(contenders, key=lambda each: each.returns.mean())
        margin = _MARGIN * float((best.returns - floor).mean())
        beats_floor = is_ahead(best.returns, floor)
        if beats_floor:
            contenders = [each for each in contenders if _gap(best, each)[0] <= margin]
        first = contenders[0]
        rivals = _rivals_of(first, contenders[1:], evaluator_for(first.source))
        is_tie = any(_gap(best, first)[1] <= margin >= _gap(best, each)[1] for each in rivals)
        if not rivals or is_tie or (number and not beats_floor):
            break
    winner = None if rivals else first
    return PlayOff(readings, [first, *rivals], winner, float(floor.mean()), beats_floor)


def _gap(best: Reading, other: Reading) -> tuple[float, float]:
    """The least and the most by which `best` may be ahead, in mean return."""
    gaps = best.returns - other.returns
    error = _ERRORS * float(gaps.std(ddof=1)) / math.sqrt(len(gaps))
    return float(gaps.mean()) - error, float(gaps.mean()) + error


def _rivals_of(first: Reading, others: Sequence[Reading], evaluator: Evaluator) -> list[Reading]:
    """Those that act otherwise than the first, in the states that it visits."""
    others = [each for each in others if _as_usual(each.values) != _as_usual(first.values)]
    if not others:
        return []
    observations, states = visited_states(evaluator, first.policy, _COMPARED_STEPS)
    actions = _actions(first.policy, observations, states)
    return [
        each
        for each in others
        if (each.source, each.policy.state_size) != (first.source, first.policy.state_size)
        or not np.allclose(_actions(each.policy, observations, states), actions, atol=1e-6)
    ]


def _as_usual(values: Mapping[str, str]) -> dict[str, str]:
    return {key: _NEAR_TWINS.get(value, value) for key, value in values.items()}


def _actions(policy: Policy, observations: Floats, states: Floats) -> Array:
    """Continuous actions; or the logits of discrete ones, since choices can agree by luck."""
    acted = policy.act(observations, states.copy())
    return acted.actions if acted.actions.dtype.kind == "f" else acted.distribution


def visited_states(evaluator: Evaluator, policy: Policy, steps: int) -> tuple[Floats, Floats]:
    """The observations in the policy's first steps, and its own state at each."""
    rollout = evaluator.visit(policy, steps)
    return rollout.rows(rollout.readings), rollout.rows(rollout.states)
