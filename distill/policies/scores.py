"""What a teacher's scores for discrete actions are: logits, probabilities or Q-values."""

import re

import numpy as np
from scipy.special import log_softmax

from distill.arrays import Array, Floats
from distill.maths.distributions import Categorical
from distill.policies.assumptions import Assumptions

SCORES = "scores"  # the key of --assume
LOGITS, PROBABILITIES, Q_VALUES = KINDS = "logits", "probabilities", "q"
Q_TEMPERATURE = 0.01  # as in Rusu et al. 2016
PROBES = 64  # observations, at which unnamed scores are looked at

# A softmax ignores what all of its logits share, so training leaves that small. Q-values share the
# state's value, which is far more than they differ by.
_SHARED_IN_Q_VALUES = 3
_NAMES = {LOGITS: "logit|log_?prob", PROBABILITIES: "prob", Q_VALUES: r"(^|_)q(s|_?val\w*)?($|_)"}


def kind_of(scores: Array, family: Categorical, assumptions: Assumptions, name: str = "") -> str:
    """The user's word; or else what the output's `name`, or some rows of its `scores`, show."""
    groups = np.split(scores.astype(float), family.starts[1:], axis=1)
    shared = np.mean([np.square(each.mean(1)).mean() for each in groups])
    differing = np.mean([each.var(1).mean() for each in groups])
    found = next((kind for kind in KINDS if re.search(_NAMES[kind], name.lower())), None)
    if all(each.min() >= 0 and np.allclose(each.sum(1), 1, atol=1e-3) for each in groups):
        found = PROBABILITIES
    elif all(each.max() <= 0 and np.allclose(np.exp(each).sum(1), 1, atol=1e-3) for each in groups):
        found = LOGITS
    elif found in (None, PROBABILITIES):
        found = Q_VALUES if shared > _SHARED_IN_Q_VALUES**2 * differing else LOGITS
    return assumptions.default(SCORES, found, KINDS) or LOGITS


def remark_on(kind: str) -> str:
    """A clause for the log."""
    taken = {
        LOGITS: "logits, and it teaches their softmax",
        PROBABILITIES: "probabilities, and it teaches those",
        Q_VALUES: f"Q-values, and it teaches softmax(Q / {Q_TEMPERATURE}) by default",
    }
    return f"its scores are {taken[kind]} (or pass --assume {SCORES}={'|'.join(KINDS)})"


def temperature_of(assumptions: Assumptions) -> float:
    """By which a policy's scores have been divided, to make its distribution."""
    return Q_TEMPERATURE if assumptions.known.get(SCORES) == Q_VALUES else 1.0


def distribution_of(scores: Array, family: Categorical, assumptions: Assumptions) -> Floats:
    if assumptions.known.get(SCORES) == PROBABILITIES:
        scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))
    return normalised(scores.astype(float) / temperature_of(assumptions), family)


def normalised(logits: Array, family: Categorical) -> Floats:
    groups = np.split(logits, family.starts[1:], axis=1)
    return np.hstack([log_softmax(each, 1) for each in groups]).astype(np.float32)


def probes(size: int) -> Floats:
    """Flat observations, as they are once normalised."""
    return np.random.default_rng(0).standard_normal((PROBES, size), np.float32)
