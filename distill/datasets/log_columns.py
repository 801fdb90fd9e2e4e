"""Reading the steps of a log, part by part."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from distill.arrays import Array, Flags, Floats
from distill.datasets import boundaries, hdf5, roles
from distill.datasets.arrays import finite_rows
from distill.datasets.columns import Columns
from distill.datasets.logs import Kind, Log, Part
from distill.datasets.nesting import key_of, members_in
from distill.datasets.selection import Selection, labelled
from distill.errors import InputError
from distill.files import reading
from distill.names import named

logger = logging.getLogger(__name__)

Choose = Callable[[Part, Mapping[str, Kind]], Selection]
_NEXT = "next_observations"


@dataclass(frozen=True)
class _Steps:
    """The steps of one part."""

    place: str
    arrays: dict[str, Floats]  # each [rows, width]
    boxes: dict[str, Box]  # what each observation's array suggests; only in the first part
    starts: Flags | None
    shapes: dict[str, tuple[int, ...]]  # of each observation's rows


class _Joined:
    """The steps of all parts so far. A bytearray grows in place, so no column is held twice."""

    def __init__(self, first: _Steps) -> None:
        self.first, self.places, self.starts = first, [first.place], [first.starts]
        self.lengths = [len(next(iter(first.arrays.values())))]
        self.buffers: dict[str, bytearray] = {}  # empty while there is only the first

    def add(self, steps: _Steps) -> None:
        for name, array in steps.arrays.items():
            earlier = self.first.arrays[name]
            if array.shape[1] != earlier.shape[1]:
                raise InputError(
                    f"{steps.place}: {name} has {array.shape[1]} numbers in a row, and in "
                    f"{self.first.place} it has {earlier.shape[1]}. Keep only data of one kind "
                    "together."
                )
            if name not in self.buffers:
                self.buffers[name] = bytearray(earlier.data)
            self.buffers[name] += array.data
        self.places.append(steps.place)
        self.starts.append(steps.starts)
        self.lengths.append(len(array))

    def column(self, name: str) -> Floats:
        if not self.buffers:
            return self.first.arrays[name]
        return np.frombuffer(self.buffers[name], np.float32).reshape(sum(self.lengths), -1)


def read_columns(log: Log, choose: Choose, time_limit: int | None = None) -> Columns:
    """`choose` is given the first part. `time_limit` is the environment's, if there is one."""
    with reading(log.path, log.format), closing(log.parts()) as parts:
        first = next(parts, None)
        if first is None:
            raise InputError(f"{log.path} holds no episodes. Check that it is the right data set.")
        kinds = first.kinds() | dict.fromkeys(log.videos, Kind.VIDEO)
        chosen = choose(first, kinds)
        joined = None
        for part in chain([first], parts):
            steps = _read_part(part, chosen, is_first=joined is None)
            if steps is None:
                continue
            # D4RL's earlier files mark only true ends, and leave time limits to the reader.
            if log.format == hdf5.FORMAT and set(chosen.optional) == {"terminals"}:
                has_next = _NEXT in kinds and len(chosen.observations) == 1
                steps = _with_timeouts(part, steps, chosen, has_next, time_limit)
            if joined is None:
                joined = _Joined(steps)
            else:
                joined.add(steps)
        if joined is None:
            raise InputError(f"{log.path} holds no steps. Check that it is the right data set.")
        columns = _columns(log, chosen, joined).in_time_order()
    unused = [labelled(name, kind) for name, kind in kinds.items() if name not in chosen.names]
    roles.log_roles(chosen.observations, chosen.actions, chosen.optional, unused)
    _log_episodes(log, columns)
    return columns


def _read_part(part: Part, chosen: Selection, is_first: bool) -> _Steps | None:
    """None if it has no rows, as a table's shard or an episode that was stopped at once may."""
    try:
        stored = {name: part.read(name) for name in chosen.names}
    except KeyError as error:
        raise InputError(
            f"{part.place} has no {error}, unlike the rest of the data set. Mend or remove it."
        ) from None
    if not any(map(len, stored.values())):
        return None
    arrays = {name: finite_rows(part.place, name, array) for name, array in stored.items()}
    leading = [*chosen.actions, *chosen.observations][0]
    rows = len(arrays[leading])
    for name, array in arrays.items():
        if name in chosen.optional.values() and array.shape != (rows, 1):
            raise _uneven(part, name, stored[name], leading, rows)
    optional = {role: arrays[name][:, 0] for role, name in chosen.optional.items()}
    starts = boundaries.marked_starts(optional, rows)
    for name, array in arrays.items():
        if starts is not None and name in chosen.observations and len(array) == rows + starts.sum():
            arrays[name] = array[boundaries.rows_with_actions(starts)]
        elif len(array) != rows:
            raise _uneven(part, name, stored[name], leading, rows)
    boxes = {name: _box(stored[name]) for name in chosen.observations if is_first}
    shapes = {name: stored[name].shape[1:] for name in chosen.observations}
    return _Steps(part.place, arrays, boxes, starts, shapes)


def _uneven(part: Part, name: str, array: Array, leading: str, rows: int) -> InputError:
    width = f", of {array[0].size} numbers each" if len(array) == rows else ""
    return InputError(
        f"{part.place}: {name} has {len(array):,} rows{width}, and {leading} has {rows:,}. Each "
        "array must have a row a step, and one that marks episodes a single number in it."
    )


def _box(array: Array) -> Box:
    if array.dtype == np.uint8 and array.ndim > 2:
        return Box(0, 255, array.shape[1:], np.uint8)
    return Box(-np.inf, np.inf, (array[0].size,), np.float32)


def _with_timeouts(
    part: Part, steps: _Steps, chosen: Selection, has_next: bool, time_limit: int | None
) -> _Steps:
    assert steps.starts is not None
    if has_next:
        observations = steps.arrays[chosen.observations[0]]
        following = finite_rows(part.place, _NEXT, part.read(_NEXT))
        is_alike = following.shape == observations.shape
        breaks = boundaries.breaks_in(observations, following) if is_alike else None
        if breaks is not None:
            return replace(steps, starts=steps.starts | breaks)
    if time_limit:
        return replace(steps, starts=boundaries.cut_at_time_limit(steps.starts, time_limit))
    return steps


def _columns(log: Log, chosen: Selection, joined: _Joined) -> Columns:
    places, firsts = joined.places, np.cumsum([0, *joined.lengths])
    arrays = {name: joined.column(name) for name in chosen.names}
    optional = {role: arrays[name][:, 0] for role, name in chosen.optional.items()}
    starts = None
    if optional.keys() & set(roles.STEP_NUMBERS):  # an episode may then go on in the next file
        starts = boundaries.marked_starts(optional, firsts[-1])
    elif joined.first.starts is not None:
        starts = np.concatenate([each for each in joined.starts if each is not None])
    elif log.has_episodes_as_parts or len(places) > 1:
        starts = np.isin(np.arange(firsts[-1]), firsts)

    def locate(row: int) -> str:
        part = np.searchsorted(firsts, row, side="right") - 1
        return f"{places[part]}, row {row - firsts[part]}"

    observations = {name: arrays[name] for name in chosen.observations}
    no_actions = np.zeros((firsts[-1], 0), np.float32)  # reference motion has none
    actions = np.hstack([no_actions, *(arrays[name] for name in chosen.actions)])
    space = _observation_space(log, joined.first.boxes)
    return Columns(observations, space, actions, optional, starts, locate, joined.first.shapes)


def _observation_space(log: Log, boxes: Mapping[str, Box]) -> Space:
    declared = log.observation_space
    if isinstance(declared, Dict | Tuple):
        if members_in(declared, boxes) is not None:
            return declared
    elif declared is not None and len(boxes) == 1:
        return declared
    if len(boxes) == 1:
        ((name, box),) = boxes.items()
        names = log.element_names.get(name, ())
        are_usable = all(re.fullmatch(r"\w[\w./-]*", each) for each in names)  # by --observe
        fits = box.shape == (len(names),) and len(set(names)) == len(names)
        return named(box, names) if are_usable and fits else box
    is_nested = all(key_of(name) != name for name in boxes)
    is_numbered = all(
        box.shape == (1,) and name.rstrip("]")[-1].isdigit() for name, box in boxes.items()
    )
    nested = Dict({key_of(name): box for name, box in boxes.items()})
    if is_nested and not is_numbered and members_in(nested, boxes) is not None:
        return nested
    return Box(-np.inf, np.inf, (sum(box.low.size for box in boxes.values()),), np.float32)


def _log_episodes(log: Log, columns: Columns) -> None:
    if columns.starts is None:
        return
    count = int(columns.starts.sum())
    logger.info("Steps: %s. Episodes: %s.", f"{len(columns.starts):,}", f"{count:,}")
    if log.episodes is not None and count < log.episodes:
        logger.warning(
            "%s has %d of the %d episodes that its description counts. Download it again if you "
            "want them all.",
            log.path,
            count,
            log.episodes,
        )
