"""A torch module as a policy: observations in, and actions, scores or a distribution out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete

from distill.arrays import Floats, Tree
from distill.envs.spaces import flat_size, outline, unflatten
from distill.errors import InputError
from distill.importers.function import CodePolicy, as_array
from distill.maths.distributions import Categorical
from distill.policies import scores
from distill.policies.assumptions import Assumptions
from distill.torch_defaults import call_users_code


class ModulePolicy(CodePolicy):
    format = "torch module"

    def __init__(
        self,
        module: torch.nn.Module,
        name: str,
        observations: Space,
        actions: Space,
        assumptions: Assumptions,
    ) -> None:
        super().__init__(name, observations, actions, assumptions)
        self.module, family = module, self.actions.family
        self.remarks = ["it is called in eval mode, on batches, and remembers nothing between them"]
        example = self._call(self._probes())
        self.gives_scores = (
            isinstance(actions, Discrete | MultiDiscrete)
            and isinstance(example, torch.Tensor)
            and example.is_floating_point()
            and example.shape == (scores.PROBES, family.width)
        )
        if self.gives_scores and isinstance(family, Categorical):
            self.remarks.append(
                scores.remark_on(scores.kind_of(as_array(example), family, assumptions))
            )
            self.gives_only_actions = False

    @property
    def parameters(self) -> int:  # type: ignore[override]
        return sum(each.numel() for each in self.module.parameters())

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        result, family = self._call(observations), self.actions.family
        if self.gives_scores and isinstance(family, Categorical):
            return scores.distribution_of(as_array(result), family, self.assumptions), state
        return self.distribution_of(result, len(observations)), state

    def details(self) -> Tree:
        return {"module": self.name}

    def _probes(self) -> Floats:
        return scores.probes(flat_size(self.observation_space))

    def _call(self, observations: Floats) -> Any:
        batch = self._as_tensors(unflatten(self.observation_space, observations))
        try:
            with torch.no_grad(), _in_eval_mode(self.module):
                return call_users_code(self.module, batch)
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"the module {self.name} fails on a batch of {outline(self.observation_space)}: "
                f"{error}. Check --env, or wrap it in a function of one observation."
            ) from None

    def _as_tensors(self, batch: Any) -> Any:
        """Of the type of its weights, and where those are."""
        if isinstance(batch, dict):
            return {key: self._as_tensors(each) for key, each in batch.items()}
        if isinstance(batch, tuple):
            return tuple(map(self._as_tensors, batch))
        like, tensor = next(self.module.parameters(), torch.zeros(0)), torch.tensor(batch)
        return tensor.to(like) if tensor.is_floating_point() else tensor.to(like.device)


@contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    """It is the user's, who may go on training it."""
    training = [each for each in module.modules() if each.training]
    module.eval()
    try:
        yield
    finally:
        for each in training:
            each.training = True
