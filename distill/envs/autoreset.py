"""How a vector environment resets its copies: as it states, or else as it is seen to."""

import copy
import logging

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from distill.errors import InputError

log = logging.getLogger(__name__)

_MOST_STEPS = 10_000
_CHANCE = 1e-3  # of taking another mode for NEXT_STEP


def autoreset_mode(name: str, vector: VectorEnv) -> AutoresetMode:
    # The attribute first: vector environments of one task can share one metadata dict.
    stated = getattr(vector.unwrapped, "autoreset_mode", None)
    stated = stated or vector.metadata.get("autoreset_mode")
    if stated:
        return AutoresetMode(stated)
    mode = _probed(vector)
    if mode is None:
        raise InputError(
            f"{name} does not state how it resets a copy whose episode has ended, and random "
            "actions did not show it. Set its metadata = {'autoreset_mode': "
            "gymnasium.vector.AutoresetMode.MODE}, where MODE is NEXT_STEP if the next step is "
            "spent on the reset, SAME_STEP if it resets at once and gives info['final_obs'], or "
            "DISABLED if it waits for reset(options={'reset_mask': …})."
        )
    log.info("%s states no autoreset_mode, and behaves as %s.", name, mode.name)
    return mode


def _probed(vector: VectorEnv) -> AutoresetMode | None:
    """SAME_STEP gives `final_obs`. In NEXT_STEP, the step after an end pays 0 and ends nothing."""
    actions = copy.deepcopy(vector.action_space)
    actions.seed(0)
    vector.reset(seed=0)
    ended = np.zeros(vector.num_envs, bool)
    ends = ordinary = unpaid = 0
    for _ in range(_MOST_STEPS):
        _, rewards, terminated, truncated, info = vector.step(actions.sample())
        done, is_paid = np.logical_or(terminated, truncated), np.asarray(rewards) != 0
        if done.any() and "final_obs" in info:
            return AutoresetMode.SAME_STEP
        if (ended & (done | is_paid)).any():
            return None
        ends += int(ended.sum())
        ordinary += int((~ended).sum())
        unpaid += int((~ended & ~is_paid).sum())
        # Where ordinary steps often pay 0 too, it takes more ends to rule out chance.
        if ((unpaid + 1) / (ordinary + 1)) ** ends < _CHANCE:
            return AutoresetMode.NEXT_STEP
        ended = done
    return None
