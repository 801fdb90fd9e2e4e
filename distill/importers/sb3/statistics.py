"""Finding and reading a model's VecNormalize file."""

import io
import re
from pathlib import Path

import numpy as np

from distill.arrays import Array
from distill.errors import InputError
from distill.files import MIB, check_readable
from distill.importers.inert_pickle import Record, array, mapping, read_pickle
from distill.importers.mlp import Statistics
from distill.importers.reading import reading
from distill.importers.sb3.zoo import Zoo

MAX_BYTES = 256 * MIB
_CHECKPOINT = r"(.*)_(\d+)_steps"
_REMEDY = "Name the right one with --normalizer FILE, or pass --normalizer none."


def find_statistics(
    model: Path, zoo: Zoo, were_used: bool | None
) -> tuple[Path | None, str | None]:
    """The file, and what that choice assumes. `were_used` is None if the model does not say."""
    stem = model.name.removesuffix(".zip")
    paired = model.with_name(re.sub(_CHECKPOINT, r"\1_vecnormalize_\2_steps.pkl", stem))
    if paired.suffix == ".pkl" and paired.is_file():
        return paired, None
    if were_used is False:
        return None, None
    folders = dict.fromkeys(filter(None, (zoo.folder, model.parent)))
    found = [path for folder in folders for path in sorted(folder.iterdir()) if _is_candidate(path)]
    found = [path for path in found if path.parent == zoo.folder] or found
    found = [
        path for path in found if stem in re.split(r"[_.-]?vec_?norm\w*[_.-]?|\.pkl", path.name)
    ] or found
    if len(found) > 1:
        names = ", ".join(path.name for path in found[:4])
        raise InputError(f"several files of statistics lie beside {model} ({names}). {_REMEDY}")
    if found:
        is_final = found[0].parent == zoo.folder and not re.fullmatch(
            f"best_model|{_CHECKPOINT}", stem
        )
        doubt = f"{found[0].name} holds the statistics from the moment that the model was saved"
        return found[0], None if is_final else doubt
    if were_used:
        raise InputError(
            f"{model} was trained on normalised observations, but its statistics were not found.\n"
            "Put the file saved by VecNormalize.save() beside it, or name it with --normalizer "
            "FILE. If only rewards were normalised, pass --normalizer none."
        )
    return None, "it was trained on raw observations: no VecNormalize file lies beside it"


def read_statistics(path: Path, columns: dict[str | None, Array]) -> Statistics | None:
    """For one frame of the model's inputs. None if the file normalises only rewards."""
    check_readable(path, MAX_BYTES)
    size = sum(map(len, columns.values()))
    with reading(path, "a file saved by VecNormalize.save()"):
        state = mapping(getattr(read_pickle(io.BytesIO(path.read_bytes())), "state", None))
        if not state["norm_obs"]:
            return None
        moments = state["obs_rms"]
        is_keyed = not (isinstance(moments, Record) and moments.kind == "RunningMeanStd")
        mean, sigma, limit = np.zeros(size), np.ones(size), np.full(size, np.inf)
        for key, record in (mapping(moments) if is_keyed else {None: moments}).items():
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
