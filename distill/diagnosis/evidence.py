"""How well a student, and other networks, can fit the teacher on states that were visited.

Every error is the part of the KL to the teacher that is due to the action, as a share of that of
the best constant action: 0 is a perfect copy, and 1 has learnt nothing.
"""

import copy
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box
from msgspec.structs import replace
from scipy.spatial import KDTree

from distill.arrays import Array, Floats
from distill.diagnosis.fidelity import LabelledStates
from distill.maths.distributions import Gaussian
from distill.methods.imitation.offline_fit import fit, mismatch
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.settings.schema import PolicySettings
from distill.training.engine import Engine
from distill.training.statistics import ObservationStatistics

_UPDATES = 6000
_CLOSE = 0.02  # in σ of each input
_LARGE = (128, 128)


@dataclass(frozen=True)
class Evidence:
    on_teacher_states: float
    on_own_states: float
    on_both: float
    after_more_training: float  # of a copy of the student, on both
    large_network: float  # trained on both, from the same inputs
    between_alike_states: float  # between the labels of the closest pairs of states

    @property
    def is_blind(self) -> bool:
        """Whether no network of the same inputs seems able to fit the teacher."""
        floor = min(self.large_network, self.between_alike_states)
        return floor > 0.05 and self.large_network > 0.4 * self.on_both

    @property
    def drifts(self) -> bool:
        return self.on_teacher_states < min(0.05, self.on_own_states / 5)


def gather_evidence(
    engine: Engine, student: NetworkPolicy, of_teacher: LabelledStates, of_student: LabelledStates
) -> Evidence:
    rng, actions = np.random.default_rng(0), student.actions
    both = zip(vars(of_teacher).values(), vars(of_student).values(), strict=True)
    _, inputs, labels, held_out = map(np.concatenate, both)
    scale = max(mismatch(actions, best_constant(student, labels), labels), 1e-9)

    def error(network: Network, inputs: Floats, labels: Floats) -> float:
        return mismatch(actions, engine.infer(network, inputs), labels) / scale

    retrained = copy.deepcopy(student.network)
    settings = replace(PolicySettings(), hidden=_LARGE, activation="elu", sigma="state")
    space = Box(-np.inf, np.inf, inputs.shape[1:])
    large = NetworkPolicy.untrained(space, actions, None, settings, rng).network
    ObservationStatistics(large.normaliser, enabled=True).follow(inputs)
    for network in (retrained, large):
        fit(engine, [network], actions, inputs[~held_out], labels[~held_out], _UPDATES, rng)
    first, second = _closest_pairs(inputs, held_out)
    return Evidence(
        error(student.network, of_teacher.inputs, of_teacher.labels),
        error(student.network, of_student.inputs, of_student.labels),
        error(student.network, inputs[held_out], labels[held_out]),
        error(retrained, inputs[held_out], labels[held_out]),
        error(large, inputs[held_out], labels[held_out]),
        # Two labels that scatter around one mean lie twice as far apart as each does from it.
        mismatch(actions, labels[first], labels[second]) / (2 * scale),
    )


def best_constant(student: NetworkPolicy, labels: Floats) -> Floats:
    is_gaussian = isinstance(student.actions.family, Gaussian)
    best = labels.mean(0) if is_gaussian else np.log(np.exp(labels).mean(0))
    return np.tile(best, (len(labels), 1))


def _closest_pairs(inputs: Floats, held_out: Array) -> tuple[Array, Array]:
    """Held-out states with their nearest others: the close pairs, or the closest quarter."""
    scaled = inputs / np.maximum(inputs.std(0), 1e-6)
    queries, others = np.flatnonzero(held_out)[:1000], np.flatnonzero(~held_out)
    distances, nearest = KDTree(scaled[others]).query(scaled[queries])
    count = max(1, len(queries) // 4, int((distances < _CLOSE * inputs.shape[1] ** 0.5).sum()))
    closest = np.argsort(distances, kind="stable")[:count]
    return queries[closest], others[nearest[closest]]
