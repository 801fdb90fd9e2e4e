"""Which columns of a user's table are observations, actions, episode boundaries and values."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from distill.datasets.table import TextTable
from distill.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

OBSERVATIONS = ("observations", "observation", "obs", "states", "state")
ACTIONS = ("actions", "action", "acts", "act")
STARTS = ("episode_starts", "episode_start")
ENDS = (
    *("dones", "done", "terminals", "terminal", "terminated", "timeouts", "truncated"),
    *("terminations", "truncations", "next_done"),
)
EPISODE_IDS = ("episode", "episodes", "episode_id", "episode_index")
STEP_NUMBERS = ("frame_index",)  # within an episode
VALUES = ("values", "value")
OPTIONAL = (*STARTS, *ENDS, *EPISODE_IDS, *STEP_NUMBERS, *VALUES)
# Columns that logs of transitions often have, and that a policy does not observe.
_CLOCK = r"(t|time(_?(steps?|stamp))?|steps?|index)_?"
_NOT_STATE = rf"(next_.*|.*_next|infos?)_?|{_CLOCK}"
# Words, and whole names, for what is known only once the action has been chosen.
_OUTCOME_WORDS = {
    *("reward", "rewards", "rew", "rews", "advantage", "advantages"),
    *("prob", "probs", "probability", "probabilities", "logit", "logits"),
    *("logp", "logprob", "logprobs", "neglogp", "neglogpac", "neglogpacs"),
}
_OUTCOME_NAMES = r"log_pi|((episode|episodic|ep|discounted|total)_)?returns?(_to_go)?_?"
_NEXT_WORDS = {"next", "new", "prime"}
# Names that may mean the next state, such as x_tp1 and obs2_0. The numbers must confirm them.
# By numbers alone, a stack's newest frame would look like the next state of the frame before it.
_MAYBE_NEXT = r"next|new|prime|after|_tp_1|_t_plus_1|^ns(_|$)|^(s|o|obs|state)_2_"
_PAST_WORDS = {"prev", "previous", "last"}
_OUTCOME = "<outcome>"  # in place of such a column's name, so that it gets no role
_MAX_LISTED = 12


@dataclass(frozen=True)
class Roles:
    observations: list[int]  # indices of the table's columns
    actions: list[int]
    optional: dict[str, int]  # by its name in OPTIONAL


def roles_of(
    table: TextTable, last_actions: int, action_size: int, observation_sizes: Collection[int]
) -> Roles:
    """Assign the columns. `last_actions` is dataset.action_columns; sizes are the environment's.

    `value`, `state` and `act` are also ordinary words, so such a name alone excludes no column from
    the observations, unless the environment's sizes show that it is meant as the RL term.
    """
    names = [plain_name(name) for name in table.names]
    for column in _outcomes(table) + _cameras(table, names):
        names[column] = _OUTCOME
    sizes = last_actions, action_size, observation_sizes
    readings = [_assign(table, names, *sizes, rl_terms) for rl_terms in (False, True)]
    fitting = (each for each in readings if each and len(each.observations) in observation_sizes)
    roles = next(fitting, readings[0])
    if roles is None:
        raise InputError(
            f"cannot tell which of the {table.width} columns of {table.path} are actions. "
            "Name them action_0, action_1, … in a header; or put them last, and pass --env or "
            "--set dataset.action_columns=N."
        )
    if not roles.observations:
        raise InputError(f"{table.path} has only actions. Add columns obs_0, obs_1, ….")
    return roles


def plain_name(name: str) -> str:
    """The name as the lists here spell it: next.done is next_done."""
    return re.sub(r"\W+", "_", name.strip().lower())


def without_redundant(optional: Mapping[str, T]) -> dict[str, T]:
    """Of the columns that are named in OPTIONAL, those that no better one stands in for."""
    kept = dict(optional)
    if set(VALUES) <= kept.keys():
        del kept[VALUES[1]]
    # LeRobot takes its episodes from their numbers, and never from next.done.
    if kept.keys() & {*EPISODE_IDS, *STEP_NUMBERS}:
        kept.pop("next_done", None)
    return kept


def log_roles(
    observed: Sequence[str], acted: Sequence[str], optional: dict[str, str], unused: Sequence[str]
) -> None:
    """Log the file's names for each role. The keys of `optional` are names in OPTIONAL."""
    log.info("Observations: %s", abridged(observed))
    if acted:
        log.info("Actions: %s", abridged(acted))
    for role, group in (
        ("Episode starts", STARTS),
        ("Episode ends", ENDS),
        ("Episode numbers", EPISODE_IDS),
        ("Step numbers", STEP_NUMBERS),
        ("Values, for the critic", VALUES),
    ):
        found = [shown for name, shown in optional.items() if name in group]
        if found:
            log.info("%s: %s", role, ", ".join(found))
    log_unused(unused)


def log_unused(names: Sequence[str]) -> None:
    if names:
        log.info("Unused: %s", ", ".join(names))


def abridged(names: Sequence[str]) -> str:
    if len(names) <= _MAX_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: _MAX_LISTED - 1])}, …, {names[-1]} ({len(names):,} in all)"


def _assign(
    table: TextTable,
    names: list[str],
    last_actions: int,
    action_size: int,
    observation_sizes: Collection[int],
    rl_terms: bool,
) -> Roles | None:
    """The roles, or None if no actions are found. `rl_terms` reads each name as the RL term."""
    named = _starting_with(OBSERVATIONS, names)
    are_named = bool(named) and (
        rl_terms
        or any(names[column].startswith("obs") for column in named)
        or all(re.fullmatch(r"states?_?\d+_?", names[column]) for column in named)
    )
    optional = {
        name: names.index(name)
        for name in OPTIONAL
        if name in names and _suits_role(name, table, names.index(name), rl_terms or are_named)
    }
    optional = without_redundant(optional)
    taken = {*optional.values(), *(i for i, name in enumerate(names) if name == _OUTCOME)}
    taken |= {i for i, name in enumerate(names) if name == "next_done"}  # even where it is unused
    free = [column for column in range(table.width) if column not in taken]
    acted = like_actions = _starting_with(ACTIONS, names)
    if last_actions or not acted:
        count = last_actions or action_size
        if not 0 < count < len(free):
            return None
        acted, like_actions = free[-count:], []
    elif len(acted) != action_size:
        acted = _action_columns(acted, names)
    if are_named:
        observed = named
    else:
        # A column such as action_prob describes the action, and must not be an input.
        about_actions = [column for column in like_actions if names[column].startswith("action")]
        observed = [column for column in free if column not in about_actions]
        if named:
            observed = [c for c in observed if c in named or _may_be_state(table, names, c)]
        elif len(set(observed) - set(acted)) not in observation_sizes:
            observed = [c for c in observed if not _is_clock(table, names, c)]
    observed = [column for column in observed if column not in acted]
    return Roles(_sorted_by_number(observed, names), _sorted_by_number(acted, names), optional)


def _outcomes(table: TextTable) -> list[int]:
    """The columns that are rewards, next states or probabilities.

    A policy that learned from them would seem to fit well, and could never be given them.
    """
    words = [_words(name) for name in table.names]
    found = []
    for column, own in enumerate(words):
        has_word = not _OUTCOME_WORDS.isdisjoint(own)
        is_result = has_word or re.fullmatch(_OUTCOME_NAMES, "_".join(own)) is not None
        if own == ["r"]:  # the reward of s, a, r; among other letters it may be a radius
            is_result = any(other[:1] in (["s"], ["obs"], ["state"]) for other in words)
        # Such as obs_rain_probability, or last_reward.
        is_observed = own[:1] in (["obs"], ["observation"]) or _PAST_WORDS.intersection(own)
        if (is_result and not is_observed) or _is_next_state(table, words, column):
            found.append(column)
    return found


def _cameras(table: TextTable, names: list[str]) -> list[int]:
    """The columns that are named as LeRobot's pictures are, and hold only their files' names."""
    return [
        column
        for column, name in enumerate(names)
        if re.match(r"observation_images?(_|$)", name) and np.isnan(table.values[:, column]).all()
    ]


def _words(name: str) -> list[str]:
    """Of next_obs_0, nextObs0 and obs0', the words next (or prime), obs and 0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("'", " prime"))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def _is_next_state(table: TextTable, words: list[list[str]], column: int) -> bool:
    """`next_x` is, if there is an `x` by name or by its numbers. `next_waypoint` need not be."""
    rest = [word for word in words[column] if word not in _NEXT_WORDS]
    is_state = rest in words or all(word in OBSERVATIONS or word.isdigit() for word in rest)
    if is_state and rest != words[column]:
        return True
    is_in_stack = (
        words[column][1:2] == ["2"] and [words[column][0], "1", *words[column][2:]] in words
    )
    if is_in_stack or not re.search(_MAYBE_NEXT, "_".join(words[column])):
        return False
    own, following = table.values[:-1, [column]], np.delete(table.values[1:], column, axis=1)
    repeats_next_row = (own == following).sum(0) > len(own) / 2
    # A column that seldom changes equals its like in any row, and so shows nothing.
    return bool(repeats_next_row.any() and (own[1:] != own[:-1]).sum() > len(own) / 2)


def _starting_with(words: Sequence[str], names: list[str]) -> list[int]:
    return [i for i, name in enumerate(names) if re.match(rf"({'|'.join(words)})(\d|_|$)", name)]


def _suits_role(name: str, table: TextTable, column: int, rl_terms: bool) -> bool:
    """Whether the column's numbers suit the role that its name suggests."""
    if name in VALUES:
        return rl_terms
    numbers = table.values[:, column]
    numbers = numbers[np.isfinite(numbers)]  # a faulty cell is reported later, with its line
    if name in (*EPISODE_IDS, *STEP_NUMBERS) or rl_terms:
        return bool((numbers % 1 == 0).all())
    return bool(np.isin(numbers, (0, 1)).all())


def _action_columns(columns: list[int], names: list[str]) -> list[int]:
    """The columns most plainly named as actions: `action`, and not action_prob or act_speed."""
    for pattern in (r"(actions?|acts?)", r"actions?(\d|_).*", r"acts?_?\d+_?"):
        found = [column for column in columns if re.fullmatch(pattern, names[column])]
        if found:
            numbered = [c for c in columns if re.fullmatch(r"(actions?|acts?)_?\d+_?", names[c])]
            return sorted({*found, *numbered})
    return columns


def _may_be_state(table: TextTable, names: list[str], column: int) -> bool:
    has_numbers = np.isfinite(table.values[:, column]).any()
    return bool(has_numbers) and not re.fullmatch(_NOT_STATE, names[column])


def _is_clock(table: TextTable, names: list[str], column: int) -> bool:
    """Whether it is a log's time or row number, which only ever grows."""
    is_named = bool(names) and re.fullmatch(_CLOCK, names[column]) is not None
    return is_named and bool((np.diff(table.values[:, column]) > 0).all())


def _sorted_by_number(columns: list[int], names: list[str]) -> list[int]:
    """The columns by their numeric suffix, obs_2 before obs_10, if all have the same stem."""
    matches = [re.fullmatch(r"(\D*)(\d{1,9})_?", names[column]) for column in columns if names]
    numbered = [(int(match[2]), match[1]) for match in matches if match]
    if len(numbered) < len(columns) or len({stem for _, stem in numbered}) > 1:
        return columns
    return [column for _, column in sorted(zip(numbered, columns, strict=True))]
