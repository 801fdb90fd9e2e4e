"""A data set's observations, flattened as an environment's are."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from distill.arrays import Floats
from distill.datasets.columns import Columns
from distill.datasets.nesting import Member, key_of, members_in
from distill.envs.spaces import flat_size, flatten, outline
from distill.errors import InputError, listed
from distill.policies.actions import DiscreteActions

log = logging.getLogger(__name__)

_ROWS_TRIED = 100


def flat_observations(path: Path, columns: Columns, space: Space) -> Floats:
    """In `space`, which is the environment's or the data set's own."""
    names = list(columns.observations)
    members = members_in(space, names)
    if members is None and isinstance(space, Dict | Tuple):
        # Keys that differ would be matched by position, and perhaps wrongly.
        if len(names) > 1 and isinstance(columns.observation_space, Dict | Tuple):
            raise InputError(
                f"{path} has the observations {listed([key_of(name) for name in names], 12)}, and "
                f"the environment has {outline(space)}. Check --env, or rename the file's columns."
            )
    elif members is None:
        members = members_in(columns.observation_space, names, as_stored=True)
    if members is None:
        return _flat_member(path, columns, Member(space, names))
    flat = np.hstack([_flat_member(path, columns, member) for member in members])
    _check_width(path, "observations", flat, space)
    return flat


def refuse_outside(
    locate: Callable[[int], str], what: str, values: Floats, discrete: DiscreteActions
) -> None:
    values = values.reshape(len(values), *(discrete.space.shape or ()))
    rows = np.flatnonzero(discrete.outside(values))
    if len(rows):
        raise InputError(
            f"{locate(rows[0])}: the {what} {values[rows[0]]} lies outside "
            f"{discrete.space}. Mend it, or check --env."
        )


def _flat_member(path: Path, columns: Columns, member: Member) -> Floats:
    arrays, space = [columns.observations[name] for name in member.columns], member.space
    values = arrays[0] if len(arrays) == 1 else np.hstack(arrays)
    if isinstance(space, Discrete | MultiDiscrete) and values.shape[1] == np.size(space.start):
        refuse_outside(columns.locate, "observation", values, DiscreteActions(space))
        return flatten(space, values)
    is_all = len(arrays) == len(columns.observations)
    _check_width(path, "observations" if is_all else member.columns[0], values, space)
    if len(arrays) == 1 and isinstance(space, Box) and len(space.shape) > 1:
        name = member.columns[0]
        return _as_picture(
            f"{path}: {name or 'a row'}", values, columns.shapes.get(name, ()), space
        )
    return values


def _as_picture(place: str, rows: Floats, stored: tuple[int, ...], space: Box) -> Floats:
    """With its channels where the environment has them. `stored` is a row's shape in the file."""
    if space.dtype == np.uint8 and (rows[:_ROWS_TRIED] % 1).any():
        raise InputError(
            f"{place} has fractions, and the environment gives bytes. Save it from 0 to 255."
        )
    theirs, ours = (tuple(side for side in each if side > 1) for each in (stored, space.shape))
    if len(theirs) < 2 or theirs == ours:
        return rows
    for source, target in ((1, -1), (-1, 1)) if len(theirs) == 3 else ():
        moved = np.moveaxis(rows.reshape(len(rows), *theirs), source, target)
        if moved.shape[1:] == ours:
            log.info("%s has the shape %s, so its channels are moved.", place, stored)
            return moved.reshape(len(rows), -1)
    raise InputError(
        f"{place} has the shape {stored}, and the environment gives {space.shape}. Save it so."
    )


def _check_width(path: Path, what: str, values: Floats, space: Space) -> None:
    if values.shape[1] != flat_size(space):
        raise InputError(
            f"{path} has {what} of {values.shape[1]} numbers, and the environment's "
            f"{outline(space)} has {flat_size(space)}. Check --env, and the file's columns; "
            "--set dataset.observations=NAME,NAME chooses among them."
        )
