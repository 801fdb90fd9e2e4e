"""Finding and reading a model's VecNormalize file."""

import io
import re
from pathlib import Path

import numpy as np

from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.files import MIB, check_readable
from distill.importers.inert_pickle import Record, array, mapping, read_pickle
from distill.importers.mlp import Statistics
from distill.importers.reading import reading
from distill.importers.sb3.last_observation import Keyed, LastObservation, keyed
from distill.importers.sb3.zoo import Zoo
from distill.policies.assumptions import Assumptions

MAX_BYTES = 256 * MIB
_CHECKPOINT = r"(.*)_(\d+)_steps"
_MOST_FILES = 16  # that are compared with one model
_REMEDY = "Name the right one with --normalizer FILE, or pass --normalizer none."


def find_statistics(
    model: Path, zoo: Zoo, last: LastObservation, assumptions: Assumptions
) -> Path | None:
    """The model's VecNormalize file, if it has one. Where the files cannot tell, it is a guess."""
    stem = model.name.removesuffix(".zip")
    paired = model.with_name(re.sub(_CHECKPOINT, r"\1_vecnormalize_\2_steps.pkl", stem))
    if paired.suffix == ".pkl" and paired.is_file():
        return paired
    were_used = last.were_used if zoo.normalises is None else zoo.normalises
    if were_used is False:
        return None
    folders = dict.fromkeys(filter(None, (zoo.folder, model.parent)))
    found = [path for folder in folders for path in sorted(folder.iterdir()) if _is_candidate(path)]
    found = [path for path in found if path.parent == zoo.folder] or found
    named = [
        path for path in found if stem in re.split(r"[_.-]?vec_?norm\w*[_.-]?|\.pkl", path.name)
    ]
    found = named or found
    matching = [path for path in found[:_MOST_FILES] if _saved_with(path, last)]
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
    if were_used:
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
    """For one frame of the model's inputs. None if the file normalises only rewards."""
    size = sum(map(len, columns.values()))
    with reading(path, "a file saved by VecNormalize.save()"):
        if not (state := _state(path))["norm_obs"]:
            return None
        mean, sigma, limit = np.zeros(size), np.ones(size), np.full(size, np.inf)
        for key, record in _moments(state).items():
            means, variances = (array(record.state[name]).ravel() for name in ("mean", "var"))
            if len(columns.get(key, ())) != len(means):
                raise InputError(
                    f"{path} holds statistics of {len(means)} observations, but the model "
                    f"takes {len(columns.get(key, ()))}. {_REMEDY}"
                )
            place = columns[key]
            mean[place], limit[place] = means, array(state["clip_obs"])
            sigma[place] = np.sqrt(np.maximum(variances + array(state["epsilon"]), 0))
        if not (np.isfinite(mean).all() and (sigma > 0).all() and (limit > 0).all()):
            raise ValueError("its statistics are not finite")
    return Statistics(mean, sigma, limit)


def _state(path: Path) -> Tree:
    check_readable(path, MAX_BYTES)
    return mapping(getattr(read_pickle(io.BytesIO(path.read_bytes())), "state", None))


def _moments(state: Tree) -> dict[str | None, Record]:
    moments = state["obs_rms"]
    is_keyed = not (isinstance(moments, Record) and moments.kind == "RunningMeanStd")
    return mapping(moments) if is_keyed else {None: moments}


def _saved_with(path: Path, last: LastObservation) -> bool:
    """Whether these statistics turn a last raw observation into what the model was last given."""
    try:
        state = _state(path)
        raws = (keyed(state.get("old_obs")), last.original)
        return any(_normalises_to(state, raw, last.given) for raw in raws if raw and last.given)
    except (InputError, ValueError, LookupError, TypeError, AttributeError):
        return False  # if it is the one that is chosen, reading it names the fault


def _normalises_to(state: Tree, raw: Keyed, given: Keyed) -> bool:
    expected = dict(raw)
    for key, record in _moments(state).items() if state["norm_obs"] else ():
        mean, variance = (array(record.state[name]).ravel() for name in ("mean", "var"))
        limit = array(state["clip_obs"])
        with np.errstate(all="ignore"):
            scaled = (raw[key] - mean) / np.sqrt(variance + array(state["epsilon"]))
        expected[key] = scaled.clip(-limit, limit)
    # Of stacked frames, the newest comes last.
    newest = {key: given[key][:, -values.shape[1] :] for key, values in expected.items()}
    return all(
        values.shape == newest[key].shape and np.allclose(values, newest[key], 1e-4, 1e-4)
        for key, values in expected.items()
    )


def _is_candidate(path: Path) -> bool:
    """By content, but never the statistics of one of the other checkpoints."""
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
