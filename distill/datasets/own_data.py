"""A user's own observations and actions, in a .npz or a table."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from distill.arrays import Array, Flags, Floats
from distill.datasets.arrays import finite_rows, is_numpy, read_arrays
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.roles import (
    ACTIONS,
    ENDS,
    NUMBERS,
    OBSERVATIONS,
    OPTIONAL,
    STARTS,
    VALUES,
    log_roles,
    roles_of,
)
from distill.datasets.table import Table, read_table
from distill.envs.spaces import flat_size, flatten, outline
from distill.errors import InputError
from distill.policies.actions import Actions, DiscreteActions, actions_for
from distill.settings.schema import DatasetSettings

log = logging.getLogger(__name__)

_MOST_CHOICES = 64  # that whole numbers are taken to be, where nothing says what they are


@dataclass(frozen=True)
class Columns:
    observations: Floats
    actions: Floats
    others: dict[str, Floats]
    place: Callable[[int], str]  # of a row, in words


def read_own_data(
    path: Path, settings: DatasetSettings, env_spaces: tuple[Space, Space] | None
) -> tuple[Demonstrations, bool]:
    """The data, and whether it says where episodes begin."""
    if is_numpy(path):
        columns = _from_arrays(path)
    else:
        columns = _from_table(read_table(path), settings, env_spaces)
    observations, taken = columns.observations, columns.actions
    if env_spaces is None:
        space: Space = Box(-np.inf, np.inf, observations.shape[1:], np.float32)
        action_map = actions_for(_space_of(path, taken, settings.actions))
    else:
        space, action_map = env_spaces[0], actions_for(env_spaces[1])
        observations = _fitted(path, columns, space)
    distributions = _distributions(path, columns, action_map)
    starts = _starts(columns)
    values = next((columns.others[n] for n in VALUES if n in columns.others), None)
    first = np.arange(len(taken)) == 0
    actions = action_map(action_map.family.mode(distributions))
    data = Demonstrations(
        space,
        action_map,
        observations,
        actions,
        distributions,
        first if starts is None else starts | first,
        values,
    )
    return data, starts is not None


def _from_arrays(path: Path) -> Columns:
    arrays, names = read_arrays(path, (*OBSERVATIONS, *ACTIONS, *OPTIONAL))
    main = [next((n for n in group if n in arrays), "") for group in (OBSERVATIONS, ACTIONS)]
    if not all(main):
        raise InputError(
            f"{path} must hold the arrays `observations` and `actions`, but has "
            f"{', '.join(filter(None, names[:12])) or 'one without a name'}. "
            "Save it with numpy.savez(file, observations=…, actions=…)."
        )
    rows = {
        name: finite_rows(path, name, arrays[name]) for name in (*main, *OPTIONAL) if name in arrays
    }
    for name, array in rows.items():
        if len(array) != len(rows[main[0]]) or (name in OPTIONAL and array.shape[1] != 1):
            raise InputError(
                f"{path}: {name} has the shape {arrays[name].shape}, and {main[0]} has "
                f"{len(rows[main[0]]):,} rows. Each array must have a row a step."
            )
    others = {name: rows[name][:, 0] for name in OPTIONAL if name in rows}
    if set(VALUES) <= others.keys():
        del others[VALUES[1]]
    unused = [name for name in names if name not in (*main, *others)]
    log_roles(main[:1], main[1:], {name: name for name in others}, unused)
    return Columns(rows[main[0]], rows[main[1]], others, lambda row: f"row {row}")


def _from_table(
    table: Table, settings: DatasetSettings, env_spaces: tuple[Space, Space] | None
) -> Columns:
    action_size, observation_sizes = 0, []
    if env_spaces is not None:
        action_size, space = actions_for(env_spaces[1]).family.size, env_spaces[0]
        observation_sizes = [flat_size(space)]
        if isinstance(space, Discrete | MultiDiscrete):
            observation_sizes.append(np.size(space.start))
    roles = roles_of(table, settings.action_columns, action_size, observation_sizes)
    observed, acted = roles.observed, roles.acted
    log_roles(
        [table.label(column) for column in observed],
        [table.label(column) for column in acted],
        {name: table.label(column) for name, column in roles.optional.items()},
        table.unused({*observed, *acted, *roles.optional.values()}),
    )
    others = {name: table.numbers([column])[:, 0] for name, column in roles.optional.items()}
    both = table.numbers(observed + acted)
    return Columns(
        np.ascontiguousarray(both[:, : len(observed)]),
        both[:, len(observed) :],
        others,
        lambda row: f"line {table.lines[row]}",
    )


def _starts(columns: Columns) -> Flags | None:
    flags = []
    for name, column in columns.others.items():
        if name in STARTS:
            flags.append(column != 0)
        elif name in ENDS:
            flags.append(np.roll(column != 0, 1))
        elif name in NUMBERS:
            flags.append(column != np.roll(column, 1))
    return np.any(flags, axis=0) if flags else None


def _space_of(path: Path, actions: Floats, kind: str) -> Space:
    low, high = actions.min(0), actions.max(0)
    are_few = bool((actions % 1 == 0).all() and (high.astype(float) - low < _MOST_CHOICES).all())
    if kind == "discrete" and not are_few:
        raise InputError(
            f"the actions in {path} are not whole numbers within {_MOST_CHOICES} of each other. "
            "Pass --env, or leave out dataset.actions=discrete."
        )
    if kind == "continuous" or not are_few:
        log.info("Actions are continuous, and are kept within the range that the data has.")
        return Box(low, high, dtype=np.float32)
    log.info("Actions are whole numbers, so they are taken as discrete (dataset.actions).")
    counts, starts = (high - low + 1).astype(np.int64), low.astype(np.int64)
    return (
        Discrete(counts[0], start=starts[0])
        if len(counts) == 1
        else MultiDiscrete(counts, start=starts)
    )


def _fitted(path: Path, columns: Columns, space: Space) -> Floats:
    observations, width = columns.observations, columns.observations.shape[1]
    if isinstance(space, Discrete | MultiDiscrete) and width == np.size(space.start):
        _refuse_outside(path, columns, "observation", observations, DiscreteActions(space))
        return flatten(space, observations)
    if width != flat_size(space):
        raise InputError(
            f"{path} has observations of {width} numbers, and the environment's {outline(space)} "
            f"has {flat_size(space)}. Check --env, and the file's columns."
        )
    return observations


def _distributions(path: Path, columns: Columns, action_map: Actions) -> Floats:
    taken: Array = columns.actions
    if taken.shape[1] != action_map.family.size:
        raise InputError(
            f"{path} has actions of {taken.shape[1]} numbers, and the environment's "
            f"{outline(action_map.space)} has {action_map.family.size}. Check --env."
        )
    if isinstance(action_map, DiscreteActions):
        _refuse_outside(path, columns, "action", taken, action_map)
    return action_map.centred_on(taken.reshape(len(taken), *(action_map.space.shape or ())))


def _refuse_outside(
    path: Path, columns: Columns, what: str, values: Floats, choices: DiscreteActions
) -> None:
    values = values.reshape(len(values), *(choices.space.shape or ()))
    if len(rows := np.flatnonzero(choices.outside(values))):
        raise InputError(
            f"{path}, {columns.place(rows[0])}: the {what} {values[rows[0]]} lies outside "
            f"{choices.space}. Mend it, or check --env."
        )
