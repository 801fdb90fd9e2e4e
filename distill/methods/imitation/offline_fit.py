"""Fitting a student to states that are already labelled, and measuring how well it fits."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from torch import Tensor, from_numpy

from distill.arrays import Floats
from distill.maths.distributions import Gaussian
from distill.methods.imitation.losses import KlLoss
from distill.policies.actions import Actions, BoxActions
from distill.policies.networks import Network
from distill.settings.schema import OptimSettings
from distill.training.engine import Engine
from distill.training.optimiser import Optimiser
from distill.training.update import Update

_OPTIM = replace(OptimSettings(), lr=5e-3, minibatch=256, max_grad_norm=1.0)
_STAGES = 10  # of the step size's decay


def fit(
    engine: Engine,
    networks: Sequence[Network],
    actions: Actions,
    inputs: Floats,
    labels: Floats,
    updates: int,
    rng: np.random.Generator,
) -> None:
    """All take the same minibatches, on as many threads as the engine has."""
    optimisers, loss = [Optimiser("student", n, _OPTIM) for n in networks], _action_loss(actions)
    for stage in range(_STAGES):
        order = rng.integers(len(labels), size=max(1, updates // _STAGES) * _OPTIM.minibatch)
        batch = inputs, {"label": labels}, order, _OPTIM.minibatch
        steps = [Update(each, loss, *batch) for each in optimisers]
        engine.optimise(steps, _OPTIM.lr * (1 - stage / _STAGES))


def mismatch(actions: Actions, parameters: Floats, labels: Floats) -> float:
    return float(mismatches(actions, parameters, labels).mean())


def mismatches(actions: Actions, parameters: Floats, labels: Floats) -> Tensor:
    """Each row's KL that is due to the action itself: a Gaussian is given the teacher's σ."""
    family = actions.family
    if isinstance(family, Gaussian):
        parameters = np.hstack([family.mode(parameters), labels[:, family.size :]])
    return _action_loss(actions)(from_numpy(parameters), {"label": from_numpy(labels)})[1]["loss"]


def _action_loss(actions: Actions) -> KlLoss:
    """For a Gaussian the reverse KL, in which a wide σ cannot excuse a wrong mean."""
    if isinstance(actions, BoxActions):
        return KlLoss(actions.family, "st", actions.limits)
    return KlLoss(actions.family, "ts", None)
