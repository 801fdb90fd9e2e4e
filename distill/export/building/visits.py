"""The states that a policy visits, in little memory however wide they are."""

import math
from collections.abc import Iterator

from distill.envs.spaces import flat_size
from distill.evaluation.evaluator import Evaluator
from distill.files import MIB
from distill.policies.network_policy import NetworkPolicy
from distill.seeds import Stream
from distill.training.collector import Collector, TeacherForcing
from distill.training.rollout import Rollout

_MOST_BYTES = 32 * MIB  # of one array of states; quantising holds several float64 copies of it
_FEWEST_ROWS, _FEWEST_STEPS = 64, 20


def most_rows(policy: NetworkPolicy) -> int:
    """How many of the policy's observations and states, or of its network's inputs, to hold."""
    width = max(flat_size(policy.observation_space), policy.network.inputs) + policy.state_size
    return max(_FEWEST_ROWS, _MOST_BYTES // (4 * width))


def visits(
    evaluator: Evaluator,
    policy: NetworkPolicy,
    steps: int,
    rows: int,
    forcing: TeacherForcing | None = None,
) -> Iterator[tuple[Rollout, int]]:
    """A rollout of deterministic actions, in pieces. With each, its share of `rows` to keep."""
    rng = Stream.VISITED_STATES.generator(evaluator.seed)
    collector = Collector(evaluator.envs, policy, evaluator.engine.forward(policy), rng, window=1)
    at_once = max(_FEWEST_STEPS, most_rows(policy) // evaluator.envs.count)
    for done in range(0, steps, at_once):
        count = min(at_once, steps - done)
        yield collector.collect(count, False, forcing), math.ceil(rows * count / steps)
