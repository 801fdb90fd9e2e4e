"""A Python function as a policy: one observation in, one action out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import outline, unflatten
from distill.errors import InputError
from distill.policies.actions import Actions, actions_for
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ask_about_actions, centred_on
from distill.policies.policy import Policy
from distill.torch_defaults import call_users_code

MEMORY = "memory"  # the key of --assume that says that the code keeps none


class CodePolicy(Policy):
    """The user's own code, which gives actions and nothing else."""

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

    def _observe(self, space: Space) -> None:
        self.observation_space = space

    def _actions_in(self, space: Space) -> Actions:
        return actions_for(space)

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
        function: Callable[[Any], Any],
        name: str,
        observations: Space,
        actions: Space,
        assumptions: Assumptions,
    ) -> None:
        super().__init__(name, observations, actions, assumptions)
        self.function = function
        self.remarks = ["it remembers nothing between calls, which come from many episodes in turn"]

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        results = [
            call_users_code(self.function, unflatten(self.observation_space, row))
            for row in observations
        ]
        outputs = np.array([self.checked(result) for result in results])
        return centred_on(outputs, self.actions, self.assumptions), state

    def details(self) -> Tree:
        return {"function": self.name}


def as_array(values: Any) -> Array:
    """From NumPy, or from torch on any device."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
