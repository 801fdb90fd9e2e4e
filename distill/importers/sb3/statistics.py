"""Whether a model was trained with VecNormalize, and finding and reading its statistics.

In a model's zip, `_last_obs` is what the network was last given. Under VecNormalize,
`_last_original_obs` is a raw observation: the same one if the model is off-policy. Without it, an
on-policy model leaves that empty, and an off-policy model fills it with the previous observation.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.files import MIB, check_readable, reading
from distill.importers.inert_pickle import DAMAGED, Record, array, mapping, read_pickle
from distill.importers.mlp import Statistics
from distill.importers.sb3.spaces import keyed_spaces, read_serialized
from distill.importers.sb3.zoo import Zoo
from distill.policies.assumptions import Assumptions

Keyed = dict[str | None, Array]  # [envs, size] for each of `keyed_spaces`
_ONE_STEP = 0.25  # the most that an observation is taken to change in a step, relative to its norm
MAX_BYTES = 256 * MIB
_CHECKPOINT = r"(.*)_(\d+)_steps"
_AFFIXES = r"[_.-]?vec_?norm\w*[_.-]?|\.pkl"  # what a statistics file adds to the model's name
_MAX_FILES = 16  # candidate files that are compared with one model
_REMEDY = "Name the right one with --normalizer FILE, or pass --normalizer none."


@dataclass
class LastObservation:
    given: Keyed  # `_last_obs`; empty if the zip has none
    original: Keyed  # `_last_original_obs`, of off-policy models only
    normalised: bool | None  # whether VecNormalize was used; None if the zip does not show
    looks_raw: bool = False

    @classmethod
    def of(cls, data: Tree, space: Space, on_policy: bool) -> "LastObservation":
        boxes = {key: box for key, box in keyed_spaces(space).items() if isinstance(box, Box)}
        given, original = (_stored(data.get(name)) for name in ("_last_obs", "_last_original_obs"))
        if not boxes:  # VecNormalize normalises nothing else
            return cls({}, {}, normalised=False)
        if on_policy:
            if data.get("_last_original_obs") is not None:
                return cls(given, {}, normalised=True)
            has_learnt = data.get("_last_obs") is not None or data.get("num_timesteps")
            is_known = has_learnt and "_last_original_obs" in data
            return cls(given, {}, normalised=False if is_known else None)
        pairs = [(given.get(key), original.get(key), box) for key, box in boxes.items()]
        usable = [
            (a, b, box)
            for a, b, box in pairs
            if a is not None and b is not None and a.shape == b.shape == (len(a), box.low.size)
        ]
        if len(usable) < len(pairs):
            return cls(given, {}, normalised=None)
        if all(_are_both_raw(*each) for each in usable):
            return cls(given, original, normalised=False)
        close = all(np.linalg.norm(a - b) < _ONE_STEP * np.linalg.norm(b) for a, b, _ in usable)
        return cls(given, original, normalised=None, looks_raw=close)


def _keyed(value: Any) -> Keyed:
    """A pickled batch of observations; empty if it is anything else."""
    try:
        is_dict = isinstance(value, dict) or (isinstance(value, Record) and bool(value.items))
        batches = mapping(value) if is_dict else {None: value}
        arrays = {key: array(batch).astype(float) for key, batch in batches.items()}
        return {key: each.reshape(len(each), -1) for key, each in arrays.items()}
    except DAMAGED:
        return {}


def _stored(entry: Any) -> Keyed:
    try:
        return _keyed(read_serialized(entry))
    except DAMAGED:
        return {}


def _are_both_raw(given: Array, original: Array, box: Box) -> bool:
    """Whether both look raw: they share a non-zero element, or cos² + sin² is 1 in both."""
    if ((given == original) & (original != 0)).any():
        return True
    is_unit = (box.low.ravel() == -1) & (box.high.ravel() == 1)
    squares = np.square([given[:, is_unit], original[:, is_unit]]).sum(-1)
    pairs = is_unit.sum() / 2
    return bool(pairs >= 1 and np.allclose(squares, pairs, rtol=0, atol=1e-5))


def find_statistics(
    model: Path, zoo: Zoo, last: LastObservation, assumptions: Assumptions
) -> Path | None:
    """The model's VecNormalize file, if it has one. Where the files cannot tell, it is a guess."""
    stem = model.name.removesuffix(".zip")
    paired = model.with_name(re.sub(_CHECKPOINT, r"\1_vecnormalize_\2_steps.pkl", stem))
    if paired.suffix == ".pkl" and paired.is_file():
        return paired
    normalised = last.normalised if zoo.normalises is None else zoo.normalises
    if normalised is False:
        return None
    folders = dict.fromkeys(filter(None, (zoo.folder, model.parent)))
    found = [path for folder in folders for path in sorted(folder.iterdir()) if _is_candidate(path)]
    found = [path for path in found if path.parent == zoo.folder] or found
    named = [path for path in found if stem in re.split(_AFFIXES, path.name)]
    found = named or found
    matching = [path for path in found[:_MAX_FILES] if _saved_with(path, last)]
    if matching:
        return matching[0]
    if len(found) > 1:
        names = ", ".join(path.name for path in found[:4])
        raise InputError(f"several files of statistics lie beside {model} ({names}). {_REMEDY}")
    if found:
        file = found[0]
        is_final = file.parent == zoo.folder and not re.fullmatch(f"best_model|{_CHECKPOINT}", stem)
        is_only_pair = not last.given and set(model.parent.glob("*.zip")) <= {model}
        if named or is_final or is_only_pair:
            return file
        reason = (
            f"{file} holds the statistics from the moment that it was saved, which may not be that "
            f"of {model}, nor of the same run; --normalizer FILE names others. They are applied."
        )
        choice = assumptions.guess("statistics", file.name, reason, (file.name, "none"))
        return None if choice == "none" else file
    if normalised:
        raise InputError(
            f"{model} was trained on normalised observations, but its statistics were not found.\n"
            "Put the file saved by VecNormalize.save() beside it, or name it with --normalizer "
            "FILE. If only rewards were normalised, pass --normalizer none."
        )
    if zoo.folder or last.looks_raw:  # the Zoo's settings name `normalize` if it is used
        assumptions.default("statistics", "none", ["none"])
    else:
        reason = (
            f"{model} does not show whether it was trained with VecNormalize, and no such file "
            "lies beside it; --normalizer FILE names one. It is given raw observations."
        )
        assumptions.guess("statistics", "none", reason, ["none"])
    return None


def read_statistics(path: Path, columns: dict[str | None, Array]) -> Statistics | None:
    """The statistics of one frame of the inputs, or None if the file normalises only rewards."""
    size = sum(map(len, columns.values()))
    with reading(path, "a file saved by VecNormalize.save()"):
        state = _state(path)
        if not state["norm_obs"]:
            return None
        mean, sigma, limit = np.zeros(size), np.ones(size), np.full(size, np.inf)
        for key, found in _by_key(state).items():
            indices = columns.get(key, np.arange(0))
            if len(indices) != len(found.mean):
                raise InputError(
                    f"{path} holds statistics of {len(found.mean)} observations, but the model "
                    f"takes {len(indices)}. {_REMEDY}"
                )
            mean[indices], sigma[indices], limit[indices] = found
        if not (np.isfinite(mean).all() and (sigma > 0).all() and (limit > 0).all()):
            raise ValueError("its statistics are not finite")
    return Statistics(mean, sigma, limit)


def _state(path: Path) -> Tree:
    check_readable(path, MAX_BYTES)
    return mapping(getattr(read_pickle(path.read_bytes()), "state", None))


def _by_key(state: Tree) -> dict[str | None, Statistics]:
    """The statistics in a VecNormalize's state, for each of `keyed_spaces` that it normalises."""
    rms, statistics = state["obs_rms"], {}
    is_single = isinstance(rms, Record) and rms.kind == "RunningMeanStd"
    for key, record in ({None: rms} if is_single else mapping(rms)).items():
        mean, variance = (array(record.state[name]).ravel() for name in ("mean", "var"))
        sigma = np.sqrt(np.maximum(variance + array(state["epsilon"]), 0))
        statistics[key] = Statistics(mean, sigma, array(state["clip_obs"]))
    return statistics


def _saved_with(path: Path, last: LastObservation) -> bool:
    """Whether these statistics turn a last raw observation into what the model was last given."""
    try:
        state = _state(path)
        raws = (_keyed(state.get("old_obs")), last.original)
        return any(_normalises_to(state, raw, last.given) for raw in raws if raw and last.given)
    except DAMAGED:  # which includes InputError
        return False  # if it is the one that is chosen, reading it names the fault


def _normalises_to(state: Tree, raw: Keyed, given: Keyed) -> bool:
    expected = dict(raw)
    with np.errstate(all="ignore"):
        if state["norm_obs"]:
            for key, (mean, sigma, limit) in _by_key(state).items():
                expected[key] = ((raw[key] - mean) / sigma).clip(-limit, limit)
    # Of stacked frames, the newest comes last.
    newest = {key: given[key][:, -values.shape[1] :] for key, values in expected.items()}
    return all(
        values.shape == newest[key].shape and np.allclose(values, newest[key], 1e-4, 1e-4)
        for key, values in expected.items()
    )


def _is_candidate(path: Path) -> bool:
    """Whether the file looks like VecNormalize's, and is not named for another checkpoint."""
    if not path.is_file() or re.search(r"_vecnormalize_\d+_steps", path.name):
        return False
    if re.fullmatch(r"vec_?normalize\.pkl", path.name):
        return True  # so that a damaged one is reported, not passed over
    try:
        with path.open("rb") as file:
            start = file.read(128)
    except OSError:
        return False
    return start.startswith(b"\x80") and b"VecNormalize" in start
