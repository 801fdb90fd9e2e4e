"""Reference motion: a row a frame, a column a feature."""

import logging
from pathlib import Path

import numpy as np

from distill.arrays import Floats
from distill.datasets.arrays import finite_rows, is_numpy, read_arrays
from distill.datasets.roles import abridged, log_unused
from distill.datasets.table import read_table
from distill.datasets.user_data import read_observations
from distill.errors import InputError

log = logging.getLogger(__name__)

_NAMES = ("motion", "observations", "obs", "frames", "features")


def read_motion(path: Path) -> tuple[Floats, str]:
    """The frames, and the file and line of the first, for an error about their width."""
    frames = read_observations(path, _NAMES)
    if frames is not None:
        place = f"{path}: each row"
    elif is_numpy(path):
        names = read_arrays(path, ())[1]
        name = next((name for name in _NAMES if name in names), names[0])
        if len(names) > 1 and name not in _NAMES:
            raise InputError(
                f"{path} holds several arrays ({', '.join(names[:8])}). Name the frames `motion`."
            )
        frames = finite_rows(path, name or "its array", read_arrays(path, [name])[0][name])
        place = f"{path}: each row"
        if len(names) > 1:
            log.info("Frames: %s", name)
            log_unused([other for other in names if other != name])
    else:
        table = read_table(path)
        frames, place = table.numbers(range(table.width)), f"{path}, line {table.lines[0]}"
        if table.names:
            log.info("Features: %s", abridged(list(map(table.label, range(table.width)))))
            log_unused(table.unused(range(table.width)))
    if len(frames) < 2:
        raise InputError(f"{path} has one frame. Reference motion needs a row for each of many.")
    log.info("Reference motion: %s frames of %d features.", f"{len(frames):,}", frames.shape[1])
    return np.ascontiguousarray(frames), place
