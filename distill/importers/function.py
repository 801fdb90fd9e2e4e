"""A Python function as a policy: one observation in, one action out."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.spaces import outline, unflatten
from distill.errors import InputError
from distill.maths.torch_distributions import is_distribution, parameters_of
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import are_normalized, ask_about_actions, centred_on
from distill.policies.masks import MASKS
from distill.policies.policy import Policy
from distill.torch_defaults import call_users_code

MEMORY = "memory"  # the key of --assume that says that the code keeps none
_LEAST_LOGIT = -1e4  # in place of −∞


class CodePolicy(Policy):
    """The user's own code, which gives actions or a torch distribution."""

    gives_only_actions = True

    def __init__(
        self, name: str, observations: Space, actions: Space, assumptions: Assumptions
    ) -> None:
        super().__init__(observations, actions_for(actions), None)
        self.name, self.assumptions = name, assumptions
        ask_about_actions(assumptions)
        assumptions.lookup(MEMORY, ["none"])

    @property
    def parameters(self) -> None:
        return None

    @property
    def assumed(self) -> list[str]:
        """Whether it gives a distribution shows only once it has been called."""
        clauses = super().assumed
        if self.gives_only_actions:
            clauses[-1] = f"unless it returns a torch distribution, {clauses[-1]}"
        return clauses

    def takes_masks(self, function: Callable[..., Any]) -> bool:
        """Whether the code has an argument `action_masks`, as MaskablePPO's `predict` has."""
        with suppress(TypeError, ValueError):  # compiled code may have no signature
            if "action_masks" in inspect.signature(function).parameters:
                self.assumptions.lookup(MASKS, ["none"])
                return True
        return False

    def all_allowed(self, observations: Floats) -> Flags:
        return np.ones((len(observations), self.actions.family.width), bool)

    def _observe(self, space: Space) -> None:
        self.observation_space = space

    def _actions_in(self, space: Space) -> Actions:
        return actions_for(space)

    def distribution_of(self, result: Any, *batch: int) -> Floats:
        """Its parameters, from what the code returned for one observation or for a `batch`."""
        actions = self.actions
        if not is_distribution(result):
            taken = self.checked(result, *batch)
            return centred_on(taken if batch else taken[None], actions, self.assumptions)
        try:
            given = parameters_of(result, actions.family, *batch or [1])
        except ValueError:
            kind = "Normal" if isinstance(actions, BoxActions) else "Categorical"
            raise InputError(
                f"{self.name} returned {str(result)[:120]}. For {outline(self.action_space)} it "
                f"must be a {kind} of that size, or else the action itself."
            ) from None
        self.gives_only_actions, parameters = False, as_array(given).astype(float)
        if not isinstance(actions, BoxActions):
            return parameters.clip(_LEAST_LOGIT).astype(np.float32)
        mean, log_sigma = np.hsplit(parameters, 2)
        if not are_normalized(self.assumptions):  # so it is in the units of the box
            mean, log_sigma = (
                (mean - actions.offset) / actions.scale,
                log_sigma - np.log(actions.scale),
            )
        return np.hstack([mean, log_sigma]).astype(np.float32)

    def checked(self, result: Any, *batch: int) -> Array:
        """What the code returned as one action, or as a `batch` of them."""
        with suppress(TypeError, ValueError):
            actions = as_array(result).astype(float)
            if np.isfinite(actions).all():
                return actions.reshape((*batch, *(self.action_space.shape or ())))
        each = f", for each of the {batch[0]} observations that it was given" if batch else ""
        raise InputError(
            f"{self.name} returned {str(result)[:80]}. "
            f"It must return one finite action for {outline(self.action_space)}{each}."
        )


class FunctionPolicy(CodePolicy):
    format = "function"

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        observations: Space,
        actions: Space,
        assumptions: Assumptions,
    ) -> None:
        super().__init__(name, observations, actions, assumptions)
        self.function, self.needs_masks = function, self.takes_masks(function)
        self.remarks = ["it remembers nothing between calls, which come from many episodes in turn"]

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        return self.forward_with_masks(observations, state, self.all_allowed(observations), rng)

    def forward_with_masks(
        self, observations: Floats, state: Floats, masks: Flags, rng: np.random.Generator | None
    ) -> tuple[Floats, Floats]:
        results = []
        for row, mask in zip(observations, masks, strict=True):
            call = partial(self.function, action_masks=mask) if self.needs_masks else self.function
            results.append(call_users_code(call, unflatten(self.observation_space, row)))
        if is_distribution(results[0]):
            return np.vstack([self.distribution_of(each) for each in results]), state
        outputs = np.array([self.checked(result) for result in results])
        return centred_on(outputs, self.actions, self.assumptions), state

    def details(self) -> Tree:
        return {"function": self.name}


def as_array(values: Any) -> Array:
    """From NumPy, or from torch on any device."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
