"""Which of its cases a student cannot tell apart, where their teachers act differently.

A classifier learns the case from the student's own inputs, with its history and its cell's state.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box, Discrete

from distill.arrays import Array, Floats
from distill.diagnosis.evidence import best_constant
from distill.diagnosis.fidelity import held_out_rows
from distill.evaluation.evaluator import Evaluator
from distill.methods.imitation.labels import BetaMixing, Labeller
from distill.methods.imitation.offline_fit import fit, mismatch, mismatches
from distill.policies.actions import DiscreteActions
from distill.policies.network_policy import NetworkPolicy
from distill.problem.problem import Problem
from distill.seeds import SELECTION_SEED
from distill.settings.schema import PolicySettings, Settings
from distill.training.engine import Engine
from distill.training.statistics import ObservationStatistics

_COPIES, _MOST_STEPS, _STATES, _UPDATES = 16, 1000, 48_000, 6000
_NOTABLE = 0.05  # of the error of the best constant action
_NAMED = 0.1  # of the error from the case's most harmful confusion


@dataclass(frozen=True)
class Confusion:
    teacher: str  # the name of a case
    mistaken_for: str
    share: float  # how often
    # What acting as the other's teacher costs, as a share of the error of the best constant action.
    error: float


def confusions(
    student: NetworkPolicy,
    problem: Problem,
    weak: Sequence[str],
    engine: Engine,
    settings: Settings,
) -> list[Confusion]:
    """For each of the `weak` cases, the others that it is harmfully mistaken for."""
    names, rng = list(problem.sources), np.random.default_rng(0)
    visited = [_visit(student, problem, name, name in weak, engine, settings) for name in names]
    training = [inputs[~is_test] for inputs, _, is_test in visited]
    classifier, pairs = _classifier(training, engine, rng), dict[frozenset[str], Confusion]()
    for name in weak:
        i = names.index(name)
        inputs, labels, is_test = visited[i]
        chances, own = np.exp(engine.infer(classifier.network, inputs[is_test])), labels[i][is_test]
        scale = mismatch(student.actions, best_constant(student, own), own)
        gaps = np.column_stack([mismatches(student.actions, each[is_test], own) for each in labels])
        errors = (chances * gaps).mean(0) / max(scale, 1e-9)
        if errors.sum() < _NOTABLE:
            continue
        for j in np.flatnonzero(errors >= _NAMED * errors.max()):
            pair = Confusion(name, names[j], float(chances[:, j].mean()), float(errors[j]))
            pairs.setdefault(frozenset((name, names[j])), pair)
    return list(pairs.values())


def _visit(
    student: NetworkPolicy,
    problem: Problem,
    name: str,
    is_labelled: bool,
    engine: Engine,
    settings: Settings,
) -> tuple[Floats, list[Floats], Array]:
    """States that its teacher or the student visits, every teacher's labels, and those to test on.

    A student that fails visits other states in each case, which would give the case away.
    """
    teachers, rng, parts = problem.labelling_teachers(), np.random.default_rng(0), []
    student = student.in_case(name)
    with Evaluator(problem.sources[name], engine, settings, _COPIES, SELECTION_SEED) as evaluator:
        count, steps = evaluator.envs.count, min(evaluator.envs.time_limit or 1e9, _MOST_STEPS)
        guide = Labeller(teachers[name], engine, count, clip_mean=True)
        for forcing in (BetaMixing(guide, 1.0, rng, samples=False), None):
            rollout = evaluator.visit(student, int(steps), forcing)
            labellers = [Labeller(each, engine, count, True) for each in teachers.values()]
            labels = [label(rollout) for label in labellers if is_labelled]
            picks = rng.permutation(rollout.size)[: max(500, _STATES // (2 * len(teachers)))]
            columns = rollout.inputs(student), held_out_rows(rollout), *labels
            parts.append([column[picks] for column in columns])
    inputs, is_test, *labels = map(np.concatenate, zip(*parts, strict=True))
    return inputs, labels, is_test


def _classifier(by_case: list[Floats], engine: Engine, rng: np.random.Generator) -> NetworkPolicy:
    inputs, choice = np.concatenate(by_case), DiscreteActions(Discrete(len(by_case)))
    numbers = np.repeat(np.arange(len(by_case)), list(map(len, by_case)))
    space = Box(-np.inf, np.inf, inputs.shape[1:])
    classifier = NetworkPolicy.untrained(space, choice, None, PolicySettings(), rng)
    ObservationStatistics(classifier.network.normaliser, enabled=True).follow(inputs)
    fit(engine, [classifier.network], choice, inputs, choice.centred_on(numbers), _UPDATES, rng)
    return classifier
