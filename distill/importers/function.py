"""A Python function as a policy: one observation in, one action out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Floats, Tree
from distill.envs.spaces import outline, unflatten
from distill.errors import InputError
from distill.policies.actions import FIXED_SIGMA, actions_for
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import ask_about_actions, centred_on
from distill.policies.policy import Policy


class FunctionPolicy(Policy):
    format = "function"

    def __init__(
        self,
        function: Callable[[Any], Any],
        name: str,
        observation_space: Space,
        action_space: Space,
        assumptions: Assumptions,
    ) -> None:
        super().__init__(observation_space, actions_for(action_space), None)
        self.function, self.name, self.assumptions = function, name, assumptions
        ask_about_actions(assumptions)
        self.assumed = [
            "it remembers nothing between calls, which come from many episodes in turn",
            f"it gives only actions, so it teaches continuous ones with σ = {FIXED_SIGMA}",
        ]

    @property
    def parameters(self) -> None:
        return None

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        results = [self.function(unflatten(self.observation_space, row)) for row in observations]
        outputs = np.array([self._action(result) for result in results])
        return centred_on(outputs, self.actions, self.assumptions), state

    def details(self) -> Tree:
        return {"function": self.name}

    def _action(self, result: Any) -> Array:
        with suppress(TypeError, ValueError):
            on_cpu = result.detach().cpu() if hasattr(result, "detach") else result
            if np.isfinite(action := np.asarray(on_cpu, float)).all():
                return action.reshape(self.action_space.shape or ())
        raise InputError(
            f"{self.name} returned {str(result)[:80]}. "
            f"It must return one finite action for {outline(self.action_space)}."
        )
