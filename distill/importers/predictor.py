"""A Python object with Stable-Baselines3's `predict` as a policy: in batches, and with memory."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.spaces import flat_size, unflatten
from distill.errors import InputError
from distill.importers.function import CodePolicy, as_array
from distill.policies.assumptions import Assumptions
from distill.torch_defaults import call_users_code

SIGNATURE = "predict(observation, state, episode_start, deterministic)"


def has_predict(thing: Any) -> bool:
    """Whether its `predict` takes those arguments. Keras's and scikit-learn's do not."""
    try:
        names = inspect.signature(thing.predict).parameters
    except (AttributeError, TypeError, ValueError):
        return False
    takes_any = any(each.kind is each.VAR_KEYWORD for each in names.values())
    return {"state", "episode_start", "deterministic"} <= names.keys() or (
        takes_any and not callable(thing)
    )


class _Part(NamedTuple):
    """One array of the object's state."""

    columns: slice  # in distill's state
    batch_axis: int
    shape: tuple[int, ...]  # without that axis


class PredictorPolicy(CodePolicy):
    """Its state is 1 once an episode has begun, and then the object's own state, flattened."""

    format = "python object"

    def __init__(
        self, model: Any, name: str, observations: Space, actions: Space, assumptions: Assumptions
    ) -> None:
        super().__init__(name, observations, actions, assumptions)
        self.model = model
        self.remarks = ["all that it remembers is in the state that `predict` returns"]
        self.needs_masks = self.takes_masks(model.predict)
        self._normalise = _vec_normalize(model, name, assumptions)
        # Two sizes of batch show which axis of each array runs over the batch.
        probes = (np.zeros((n, flat_size(observations)), "f4") for n in (2, 3))
        self._example, other = (self._call(x, None, self.all_allowed(x))[1] for x in probes)
        self._parts, end = list[_Part](), 1
        for two, three in zip(_leaves(self._example), _leaves(other), strict=True):
            axes = [
                i
                for i, pair in enumerate(zip(two.shape, three.shape, strict=False))
                if pair == (2, 3)
            ]
            if len(axes) != 1 or two.dtype.kind not in "biuf":
                raise InputError(
                    f"{name}.predict gave a state of {two.dtype} with the shape {two.shape} for 2 "
                    f"observations, and {three.shape} for 3. Its state must be None, or arrays of "
                    "numbers (in tuples, lists or dicts) that each have one axis for the batch."
                )
            shape = tuple(np.delete(two.shape, axes).tolist())
            start, end = end, end + math.prod(shape)
            self._parts.append(_Part(slice(start, end), axes[0], shape))
        self.state_size = end if self._parts else 0

    @property
    def parameters(self) -> int | None:  # type: ignore[override]
        if not isinstance(self.model, torch.nn.Module):
            return None
        return sum(each.numel() for each in self.model.parameters())

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        return self.forward_with_masks(observations, state, self.all_allowed(observations), rng)

    def forward_with_masks(
        self, observations: Floats, state: Floats, masks: Flags, rng: np.random.Generator | None
    ) -> tuple[Floats, Floats]:
        if not self.state_size:
            return self._call(observations, None, masks)[0], state
        # New episodes get a call of their own with no state, which every such object understands.
        parameters = np.empty((len(observations), self.actions.family.width), np.float32)
        after, is_new = np.ones_like(state), state[:, 0] == 0
        for rows, are_new in ((is_new, True), (~is_new, False)):
            if rows.any():
                before = None if are_new else self._unpacked(state[rows])
                parameters[rows], given = self._call(observations[rows], before, masks[rows])
                for part, array in zip(self._parts, _leaves(given), strict=True):
                    moved = np.moveaxis(array, part.batch_axis, 0)
                    after[rows, part.columns] = moved.reshape(len(moved), -1)
        return parameters, after

    def details(self) -> Tree:
        return {"object": self.name, "state": [list(part.shape) for part in self._parts]}

    def _call(self, observations: Floats, state: Any, masks: Flags) -> tuple[Floats, Any]:
        count, batch = len(observations), unflatten(self.observation_space, observations)
        predict = partial(
            self.model.predict,
            state=state,
            episode_start=np.full(count, state is None),
            deterministic=True,
            **({"action_masks": masks} if self.needs_masks else {}),
        )
        result = call_users_code(predict, self._normalise(batch) if self._normalise else batch)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError(
                f"{self.name}.predict returned {str(result)[:80]}. It must return the actions and "
                "the next state, as in `return actions, None`."
            )
        return self.distribution_of(result[0], count), result[1]

    def _unpacked(self, state: Floats) -> Any:
        """Rows of distill's state in the form that the object gave its own."""
        parts = iter(self._parts)

        def rebuilt(example: Any) -> Any:
            columns, axis, shape = next(parts)
            array = np.moveaxis(state[:, columns].reshape(len(state), *shape), 0, axis)
            if isinstance(example, torch.Tensor):
                return torch.tensor(array).to(example).contiguous()
            return np.ascontiguousarray(array, np.asarray(example).dtype)

        return _mapped(rebuilt, self._example)


def _mapped(function: Callable[[Any], Any], state: Any) -> Any:
    match state:
        case None:
            return None
        case dict():
            return {key: _mapped(function, item) for key, item in state.items()}
        case list() | tuple():
            items = [_mapped(function, item) for item in state]
            return getattr(state, "_make", type(state))(items)  # a named tuple has `_make`
    return function(state)


def _leaves(state: Any) -> list[Array]:
    found: list[Array] = []
    _mapped(lambda leaf: found.append(as_array(leaf)), state)
    return found


def _vec_normalize(model: Any, name: str, assumptions: Assumptions) -> Callable[[Any], Any] | None:
    """A Stable-Baselines3 model's `predict` expects observations that are already normalised."""
    if not hasattr(model, "get_vec_normalize_env"):
        return None
    wrapper = model.get_vec_normalize_env()
    if wrapper is not None:
        return wrapper.normalize_obs
    if not hasattr(model, "replay_buffer") and model._last_original_obs is not None:
        assumptions.guess(
            "statistics",
            "none",
            f"{name} was trained inside VecNormalize, and has been loaded without it. Load it with "
            "env=VecNormalize.load(…), or name its .zip. It is given raw observations.",
            ["none"],
        )
    return None
