"""Reading a user's observations and actions, from a table or from a log in any format."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from distill.arrays import Array, Floats
from distill.datasets import npz, roles
from distill.datasets.boundaries import marked_starts
from distill.datasets.columns import Columns
from distill.datasets.demonstrations import Demonstrations
from distill.datasets.detect import open_log
from distill.datasets.log_columns import read_columns
from distill.datasets.logs import Kind, Log, Part
from distill.datasets.nesting import members_in
from distill.datasets.observations import flat_observations, refuse_outside
from distill.datasets.selection import Selection, labelled, named_in, select
from distill.datasets.table import TextTable, read_table
from distill.envs.spaces import flat_size, outline
from distill.errors import InputError, listed
from distill.policies.actions import Actions, DiscreteActions, actions_for
from distill.settings.schema import DatasetSettings

log = logging.getLogger(__name__)

Spaces = tuple[Space, Space]  # an environment's, of observations and of actions
_MAX_DISCRETE = 64  # without an environment, integer actions in a range this small are discrete


def read_user_data(
    path: Path, settings: DatasetSettings, env_spaces: Spaces | None, time_limit: int | None = None
) -> tuple[Demonstrations, bool]:
    """The data set, and whether the file marks where episodes begin."""
    stored = open_log(path)
    if stored is None:
        columns = _from_table(read_table(path), settings, env_spaces)
    else:
        columns = read_columns(stored, partial(_choose, stored, settings, env_spaces), time_limit)
    rows = len(columns.actions)
    if env_spaces is not None:
        space, action_space = env_spaces
    elif stored is not None and stored.action_space is not None:
        space, action_space = columns.observation_space, stored.action_space
    else:
        space = columns.observation_space
        action_space = _infer_action_space(path, columns.actions, settings.actions)
    action_map = actions_for(action_space)
    if stored is not None and env_spaces is None:  # a file's own spaces say how wide one-hot is
        stored.budget.check(4 * rows * max(flat_size(space), action_map.family.width))
    observations = flat_observations(path, columns, space)
    distributions = _distributions(path, columns, action_map)
    actions = action_map(action_map.family.mode(distributions))
    values = next((columns.optional[n] for n in roles.VALUES if n in columns.optional), None)
    starts = np.arange(rows) == 0 if columns.starts is None else columns.starts
    data = Demonstrations(space, action_map, observations, actions, distributions, starts, values)
    return data, columns.starts is not None


def read_observations(path: Path, preferred: Sequence[str] = ()) -> Floats | None:
    """The flat observations of a log in HDF5 or Parquet, or else an array of a `preferred` name.

    None for a text or NumPy file. The log needs no actions.
    """
    stored = open_log(path)
    if stored is None or stored.format == npz.FORMAT:
        return None

    def choose(part: Part, kinds: Mapping[str, Kind]) -> Selection:
        found = select(stored, kinds, "", None)
        if found.observations:
            return found
        numbers = [name for name, kind in kinds.items() if kind == Kind.NUMBERS]
        named = [name for name in numbers if name.lower() in preferred]
        if named or len(numbers) == 1:
            return Selection((named or numbers)[:1], [], {})
        table = _as_table(stored, part, kinds)
        if table is None:
            raise _lacking(stored, kinds, "an array `observations`")
        return Selection(table.names, [], {})

    columns = read_columns(stored, choose)
    stored.budget.check(4 * len(columns.actions) * flat_size(columns.observation_space))
    return flat_observations(path, columns, columns.observation_space)


def _choose(
    stored: Log,
    settings: DatasetSettings,
    env_spaces: Spaces | None,
    part: Part,
    kinds: Mapping[str, Kind],
) -> Selection:
    """By the arrays' names; or else, if each holds one number a step, as a table's columns are."""
    found = select(stored, kinds, settings.observations, env_spaces[0] if env_spaces else None)
    if found.observations and found.actions:
        return found
    table = _as_table(stored, part, kinds)
    if table is None:
        raise _lacking(stored, kinds, "the arrays `observations` and `actions`")
    assigned = _roles_in(table, settings, env_spaces)
    return Selection(
        [table.names[column] for column in assigned.observations],
        [table.names[column] for column in assigned.actions],
        {role: table.names[column] for role, column in assigned.optional.items()},
    )


def _as_table(stored: Log, part: Part, kinds: Mapping[str, Kind]) -> TextTable | None:
    # pandas stores a data frame's row numbers as __index_level_0__.
    names = [name for name in kinds if kinds[name] == Kind.NUMBERS and not name.startswith("__")]
    arrays: list[Array] = []
    for name in names:
        array = part.read(name)
        if array.size != len(array) or (arrays and len(array) != len(arrays[0])):
            return None
        arrays.append(array.ravel())
    if not arrays or not len(arrays[0]):
        return None
    return TextTable(stored.path, names, np.stack(arrays, 1), np.arange(len(arrays[0])), {})


def _lacking(stored: Log, kinds: Mapping[str, Kind], needed: str) -> InputError:
    names = listed([labelled(name, kind) for name, kind in kinds.items() if name], 12)
    remedy = "Give them those names."
    if stored.format == npz.FORMAT:
        names = names or "one without a name"
        remedy = "Save it with numpy.savez(file, observations=…, actions=…)."
    return InputError(f"{stored.path} must hold {needed}, but has {names or 'none'}. {remedy}")


def _roles_in(
    table: TextTable, settings: DatasetSettings, env_spaces: Spaces | None
) -> roles.Roles:
    action_size, observation_sizes = 0, []
    if env_spaces is not None:
        action_size, space = actions_for(env_spaces[1]).family.size, env_spaces[0]
        observation_sizes = [flat_size(space)]
        if isinstance(space, Discrete | MultiDiscrete):
            observation_sizes.append(np.size(space.start))
    found = roles.roles_of(table, settings.action_columns, action_size, observation_sizes)
    asked = named_in(settings.observations, table.names, table.path)
    if not asked:
        return found
    return roles.Roles(list(map(table.names.index, asked)), found.actions, found.optional)


def _from_table(table: TextTable, settings: DatasetSettings, env_spaces: Spaces | None) -> Columns:
    found = _roles_in(table, settings, env_spaces)
    observed = {table.label(column): column for column in found.observations}
    members = members_in(env_spaces[0], observed) if env_spaces else None
    if members is not None:
        by_key = [observed[name] for each in members for name in each.columns]
        found = roles.Roles(by_key, found.actions, found.optional)
    labels, used = list(map(table.label, found.observations)), found.observations + found.actions
    roles.log_roles(
        labels,
        [table.label(column) for column in found.actions],
        {name: table.label(column) for name, column in found.optional.items()},
        table.unused({*used, *found.optional.values()}),
    )
    optional = {name: table.numbers([column])[:, 0] for name, column in found.optional.items()}
    numbers, actions = np.hsplit(table.numbers(used), [len(labels)])
    observations = {"": np.ascontiguousarray(numbers)}
    if members is not None:
        observations = dict(zip(labels, np.hsplit(numbers, len(labels)), strict=True))
    return Columns(
        observations,
        Box(-np.inf, np.inf, (len(labels),), np.float32),
        actions,
        optional,
        marked_starts(optional, len(actions)),
        lambda row: f"{table.path}, line {table.lines[row]}",
    ).in_time_order()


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


def _distributions(path: Path, columns: Columns, action_map: Actions) -> Floats:
    taken: Array = columns.actions
    if taken.shape[1] != action_map.family.size:
        raise InputError(
            f"{path} has actions of {taken.shape[1]} numbers, and the environment's "
            f"{outline(action_map.space)} has {action_map.family.size}. Check --env."
        )
    if isinstance(action_map, DiscreteActions):
        refuse_outside(columns.locate, "action", taken, action_map)
    return action_map.centred_on(taken.reshape(len(taken), *(action_map.space.shape or ())))
