"""What the last observations in a model's zip show about VecNormalize.

`_last_obs` is what the network was last given. Under VecNormalize, `_last_original_obs` is a raw
observation: the same one if the model is off-policy. Without VecNormalize, an on-policy model
leaves it empty, and an off-policy model fills it with the observation of the step before.
"""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from distill.arrays import Array, Tree
from distill.importers.inert_pickle import Record, array, mapping, read_pickle

Keyed = dict[str | None, Array]  # [envs, size] by the key of a Dict's part, or under None
_ONE_STEP = 0.25  # the most that an observation is taken to change in a step, relative to its norm


@dataclass
class LastObservation:
    given: Keyed  # empty where the zip has none
    original: Keyed  # of off-policy models only
    were_used: bool | None  # the statistics; None if the zip does not prove either
    looks_raw: bool = False

    @classmethod
    def of(cls, data: Tree, space: Space, on_policy: bool) -> "LastObservation":
        members = space.spaces if isinstance(space, Dict) else {None: space}
        boxes = {key: member for key, member in members.items() if isinstance(member, Box)}
        given, original = (_stored(data.get(name)) for name in ("_last_obs", "_last_original_obs"))
        if not boxes:  # VecNormalize normalises nothing else
            return cls({}, {}, were_used=False)
        if on_policy:
            if data.get("_last_original_obs") is not None:
                return cls(given, {}, were_used=True)
            has_learnt = data.get("_last_obs") is not None or data.get("num_timesteps")
            is_known = has_learnt and "_last_original_obs" in data
            return cls(given, {}, were_used=False if is_known else None)
        pairs = [(given.get(key), original.get(key), box) for key, box in boxes.items()]
        whole = [
            (a, b, box)
            for a, b, box in pairs
            if a is not None and b is not None and a.shape == b.shape == (len(a), box.low.size)
        ]
        if len(whole) < len(pairs):
            return cls(given, {}, were_used=None)
        if all(_are_both_raw(*each) for each in whole):
            return cls(given, original, were_used=False)
        are_close = all(np.linalg.norm(a - b) < _ONE_STEP * np.linalg.norm(b) for a, b, _ in whole)
        return cls(given, original, were_used=None, looks_raw=are_close)


def keyed(value: Any) -> Keyed:
    """A pickled batch of observations; empty if it is anything else."""
    try:
        is_dict = isinstance(value, dict) or (isinstance(value, Record) and bool(value.items))
        parts = mapping(value) if is_dict else {None: value}
        arrays = {key: array(part).astype(float) for key, part in parts.items()}
        return {key: each.reshape(len(each), -1) for key, each in arrays.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _stored(entry: Any) -> Keyed:
    try:
        return keyed(read_pickle(io.BytesIO(base64.b64decode(entry[":serialized:"]))))
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _are_both_raw(given: Array, original: Array, box: Box) -> bool:
    """Normalising changes every element but a zero, and takes (cos, sin) off the unit circle."""
    if ((given == original) & (original != 0)).any():
        return True
    is_unit = (box.low.ravel() == -1) & (box.high.ravel() == 1)
    squares = np.square([given[:, is_unit], original[:, is_unit]]).sum(-1)
    pairs = is_unit.sum() / 2
    return bool(pairs >= 1 and np.allclose(squares, pairs, rtol=0, atol=1e-5))
