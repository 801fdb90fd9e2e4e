"""Why a student's score is low, from experiments on its labelled states.

Every error is the part of the KL to the teacher that is due to the action, as a share of that of
the best constant action: 0 is a perfect copy, and 1 has learnt nothing.
"""

import copy
import shlex
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np
from gymnasium.spaces import Box
from msgspec.structs import replace
from scipy.spatial import KDTree

from distill.arrays import Array, Floats, Tree
from distill.evaluation.fidelity import LabelledStates
from distill.maths.distributions import Gaussian
from distill.methods.imitation.offline_fit import fit, mismatch
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.runs.folder import Run
from distill.settings.schema import MAX_HISTORY, PolicySettings, ShrinkSettings, StudentSettings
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
    def cause(self) -> str | None:
        floor = min(self.large_network, self.between_alike_states)
        if floor > 0.05 and self.large_network > 0.4 * self.on_both:
            return "cannot see enough"
        if self.after_more_training < self.on_both / 3:
            drifts = self.on_teacher_states < min(0.05, self.on_own_states / 5)
            return "drifting" if drifts else "undertrained"
        return "too small" if self.large_network < 0.5 * self.after_more_training else None


def gather_evidence(
    engine: Engine, student: NetworkPolicy, of_teacher: LabelledStates, of_student: LabelledStates
) -> Evidence:
    rng, actions = np.random.default_rng(0), student.actions
    both = zip(vars(of_teacher).values(), vars(of_student).values(), strict=True)
    _, inputs, labels, held_out = map(np.concatenate, both)
    scale = max(mismatch(actions, _constant(student, labels), labels), 1e-9)

    def error(network: Network, inputs: Floats, labels: Floats) -> float:
        return mismatch(actions, engine.infer(network, inputs), labels) / scale

    retrained = copy.deepcopy(student.network)
    settings = replace(PolicySettings(), hidden=_LARGE, activation="elu", sigma="state")
    space = Box(-np.inf, np.inf, inputs.shape[1:])
    large = NetworkPolicy.untrained(space, actions, None, settings, rng).network
    ObservationStatistics(large.normaliser, enabled=True).follow(inputs)
    for network in (retrained, large):
        fit(engine, network, actions, inputs[~held_out], labels[~held_out], _UPDATES, rng)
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


def diagnose(evidence: Evidence, run: Run, student: NetworkPolicy, bar: float) -> Tree:
    settings, e = run.settings, evidence
    folder, hidden = shlex.quote(str(run.path)), student.architecture.hidden
    again = f"distill student --config {shlex.quote(str(run.path / 'config.toml'))}"
    total = settings.steps + cast(StudentSettings, settings).finetune.steps
    longer = f"distill resume {folder} --steps {4 * total}"
    wider = f"{again} --hidden {','.join(str(max(16, 2 * width)) for width in hidden or (16, 16))}"
    noisier = f"{again} --set student.act=sample --steps {2 * settings.steps}"
    history = min(max(2, 2 * settings.policy.history), MAX_HISTORY)
    if isinstance(settings, ShrinkSettings):
        wider = again = again.replace("distill student", "distill shrink") + f" --keep {bar:g}"
        wider += f" --seconds {2 * settings.shrink.seconds:g}"
        longer = noisier = f"{wider} --steps {2 * settings.steps}"
    explanations = {
        "cannot see enough": (
            f"Similar observations get different labels (error {e.between_alike_states:.1%}), and "
            f"a large network on the same inputs still has an error of {e.large_network:.1%}. The "
            "teacher acts on something else, such as a velocity, the time or earlier frames. "
            "Memory can recover what earlier steps show; anything else must go in the observation.",
            f"{again} --set policy.history={history}",
        ),
        "drifting": (
            f"The student's error is {e.on_teacher_states:.1%} on the teacher's states, but "
            f"{e.on_own_states:.1%} on those that it visits itself: small errors take it to states "
            "that it has not learnt to recover from.",
            noisier,
        ),
        "undertrained": (
            f"The student is still improving: {_UPDATES:,} more updates take a copy's error from "
            f"{e.on_both:.1%} to {e.after_more_training:.1%}.",
            longer,
        ),
        "too small": (
            f"The student's error is {e.on_own_states:.1%} on the states that it visits. More "
            f"training reaches only {e.after_more_training:.1%}, while a large network reaches "
            f"{e.large_network:.1%}.",
            wider,
        ),
        None: (
            "Neither more training nor a larger network fits the teacher much better. The task may "
            "magnify small errors, or the score may be noise: try more episodes.",
            f"distill report {folder} --episodes {4 * settings.eval.episodes}",
        ),
    }
    explanation, command = explanations[evidence.cause]
    return {
        "cause": evidence.cause or "unclear",
        "explanation": explanation,
        "command": command,
        "evidence": asdict(evidence),
    }


def _constant(student: NetworkPolicy, labels: Floats) -> Floats:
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
