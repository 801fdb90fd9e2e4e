"""Reading a user's observations and actions from a .npz file or a text table."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from distill.arrays import Array, Flags, Floats
from distill.datasets import roles
from distill.datasets.arrays import finite_rows, is_numpy, read_arrays
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.table import TextTable, read_table
from distill.envs.spaces import flat_size, flatten, outline
from distill.errors import InputError
from distill.policies.actions import Actions, DiscreteActions, actions_for
from distill.settings.schema import DatasetSettings

log = logging.getLogger(__name__)

_MAX_DISCRETE = 64  # without an environment, integer actions in a range this small are discrete


@dataclass(frozen=True)
class Columns:
    observations: Floats
    actions: Floats
    optional: dict[str, Floats]  # episode boundaries and values, by their names in roles.OPTIONAL
    locate: Callable[[int], str]  # a row's position in the file, for error messages


def read_user_data(
    path: Path, settings: DatasetSettings, env_spaces: tuple[Space, Space] | None
) -> tuple[Demonstrations, bool]:
    """The data set, and whether the file marks where episodes begin."""
    if is_numpy(path):
        columns = _from_arrays(path)
    else:
        columns = _from_table(read_table(path), settings, env_spaces)
    observations, taken = columns.observations, columns.actions
    if env_spaces is None:
        space: Space = Box(-np.inf, np.inf, observations.shape[1:], np.float32)
        action_map = actions_for(_infer_action_space(path, taken, settings.actions))
    else:
        space, action_map = env_spaces[0], actions_for(env_spaces[1])
        observations = _flat_observations(path, columns, space)
    distributions = _distributions(path, columns, action_map)
    actions = action_map(action_map.family.mode(distributions))
    values = next((columns.optional[n] for n in roles.VALUES if n in columns.optional), None)
    marks = _episode_marks(columns)
    starts = np.any([np.arange(len(taken)) == 0, *marks], axis=0)
    data = Demonstrations(space, action_map, observations, actions, distributions, starts, values)
    return data, bool(marks)


def _from_arrays(path: Path) -> Columns:
    required = roles.OBSERVATIONS, roles.ACTIONS
    arrays, names = read_arrays(path, (*roles.OBSERVATIONS, *roles.ACTIONS, *roles.OPTIONAL))
    main = [next((name for name in aliases if name in arrays), "") for aliases in required]
    if not all(main):
        raise InputError(
            f"{path} must hold the arrays `observations` and `actions`, but has "
            f"{', '.join(filter(None, names[:12])) or 'one without a name'}. "
            "Save it with numpy.savez(file, observations=…, actions=…)."
        )
    present = [name for name in (*main, *roles.OPTIONAL) if name in arrays]
    rows = {name: finite_rows(path, name, arrays[name]) for name in present}
    for name, array in rows.items():
        if len(array) != len(rows[main[0]]) or (name in roles.OPTIONAL and array.shape[1] != 1):
            raise InputError(
                f"{path}: {name} has the shape {arrays[name].shape}, and {main[0]} has "
                f"{len(rows[main[0]]):,} rows. Each array must have a row a step."
            )
    optional = {name: rows[name][:, 0] for name in roles.OPTIONAL if name in rows}
    if set(roles.VALUES) <= optional.keys():
        del optional[roles.VALUES[1]]
    unused = [name for name in names if name not in (*main, *optional)]
    roles.log_roles(main[:1], main[1:], {name: name for name in optional}, unused)
    return Columns(rows[main[0]], rows[main[1]], optional, lambda row: f"row {row}")


def _from_table(
    table: TextTable, settings: DatasetSettings, env_spaces: tuple[Space, Space] | None
) -> Columns:
    action_size, observation_sizes = 0, []
    if env_spaces is not None:
        action_size, space = actions_for(env_spaces[1]).family.size, env_spaces[0]
        observation_sizes = [flat_size(space)]
        if isinstance(space, Discrete | MultiDiscrete):
            observation_sizes.append(np.size(space.start))
    found = roles.roles_of(table, settings.action_columns, action_size, observation_sizes)
    used = found.observations + found.actions
    roles.log_roles(
        [table.label(column) for column in found.observations],
        [table.label(column) for column in found.actions],
        {name: table.label(column) for name, column in found.optional.items()},
        table.unused({*used, *found.optional.values()}),
    )
    optional = {name: table.numbers([column])[:, 0] for name, column in found.optional.items()}
    observations, actions = np.hsplit(table.numbers(used), [len(found.observations)])
    observations = np.ascontiguousarray(observations)
    return Columns(observations, actions, optional, lambda row: f"line {table.lines[row]}")


def _episode_marks(columns: Columns) -> list[Flags]:
    """For each column that marks episode boundaries, the rows that start an episode."""
    flags = []
    for name, column in columns.optional.items():
        if name in roles.STARTS:
            flags.append(column != 0)
        elif name in roles.ENDS:
            flags.append(np.roll(column != 0, 1))
        elif name in roles.EPISODE_IDS:
            flags.append(column != np.roll(column, 1))
    return flags


def _infer_action_space(path: Path, actions: Floats, kind: str) -> Space:
    low, high = actions.min(0), actions.max(0)
    look_discrete = (actions % 1 == 0).all() and (high.astype(float) - low < _MAX_DISCRETE).all()
    if kind == "discrete" and not look_discrete:
        raise InputError(
            f"the actions in {path} are not whole numbers within {_MAX_DISCRETE} of each other. "
            "Pass --env, or leave out dataset.actions=discrete."
        )
    if kind == "continuous" or not look_discrete:
        log.info("Actions are continuous, and are kept within the range that the data has.")
        return Box(low, high, dtype=np.float32)
    log.info("Actions are whole numbers, so they are taken as discrete (dataset.actions).")
    counts, starts = (high - low + 1).astype(np.int64), low.astype(np.int64)
    if len(counts) == 1:
        return Discrete(counts[0], start=starts[0])
    return MultiDiscrete(counts, start=starts)


def _flat_observations(path: Path, columns: Columns, space: Space) -> Floats:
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
    path: Path, columns: Columns, what: str, values: Floats, discrete: DiscreteActions
) -> None:
    values = values.reshape(len(values), *(discrete.space.shape or ()))
    rows = np.flatnonzero(discrete.outside(values))
    if len(rows):
        raise InputError(
            f"{path}, {columns.locate(rows[0])}: the {what} {values[rows[0]]} lies outside "
            f"{discrete.space}. Mend it, or check --env."
        )
