"""Resetting some copies of a vector environment, each with `options=None`.

Gymnasium takes `reset_mask` out of the options and hands each copy the empty dict that is left,
whereas its automatic resets give None.
"""

from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from distill.arrays import Flags


def reset_masked(vector: VectorEnv, mask: Flags) -> Any:
    """The observations of all copies, after a reset of those in `mask`."""
    core, options = vector.unwrapped, _Options(reset_mask=mask.copy())
    if not isinstance(core, SyncVectorEnv):
        return vector.reset(options=options)[0]
    copies = core.envs
    core.envs = [
        _NoEmptyOptions(env) if resets else env for env, resets in zip(copies, mask, strict=True)
    ]
    try:
        return vector.reset(options=options)[0]
    finally:
        core.envs = copies


class _NoEmptyOptions(gymnasium.Wrapper):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options or None)


class _Options(dict[str, Any]):
    """Unpickles as None once it is empty: AsyncVectorEnv's copies are out of a wrapper's reach."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (dict, (dict(self),)) if self else (type(None), ())
