"""Looking for the mistake in a task file: each usual one is mended in turn, and played."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from distill.checking.examination import Examination, examine
from distill.checking.mistakes import Mend, has_usual_scales
from distill.errors import InputError, RunError
from distill.evaluation.command_table import (
    Schedule,
    mixed_commands,
    on_flat_ground,
    play_commands,
)
from distill.evaluation.following import Following
from distill.policies.policy import Policy
from distill.robots.flaws import start_in_ground
from distill.robots.task_file import RobotFile
from distill.settings.schema import Settings
from distill.training.engine import Engine

log = logging.getLogger(__name__)

# Most wrong descriptions fall within a second, so a first look at each is cheap.
_FIRST_LOOK = Schedule(episodes=1, seconds=2.0, measures_torque=False, ends_at_a_fall=True)
_FINALISTS = 6  # with the highest rewards in that look, which are then played in full
_BONUS_FOR_USUAL_SCALES = 0.05


@dataclass(frozen=True)
class Mending:
    mend: Mend | None
    examination: Examination | None  # of the mended file
    rivals: list[str]  # other mends with which it follows its commands too, though less well
    tried: Counter[str]  # the number of mends of each kind that were played


def find_mend(
    file: RobotFile,
    rounds: Iterable[Iterable[tuple[str, Mend]]],
    policy: Policy,
    engine: Engine,
    settings: Settings,
) -> Mending:
    """Each round has mends with their kinds, and is played only if no earlier one has helped.

    Of a round's mends that make the policy work, it takes the one with which it tracks best.
    """
    flat, seed, tried = on_flat_ground(file), settings.eval.seed, Counter[str]()
    seen = {msgspec.json.encode(file.keys)}
    for candidates in rounds:
        mends = []
        for kind, mend in candidates:
            if msgspec.json.encode(mend.keys) not in seen:
                seen.add(msgspec.json.encode(mend.keys))
                mends.append((kind, mend))
        if len(mends) > 1:
            log.info(
                "It does not work as described. Trying %d changes to the task file.", len(mends)
            )
        with _no_warnings():
            looked_at = []
            for kind, mend in mends:
                with suppress(InputError, RunError):  # it is no task, or none that this policy fits
                    mend, changed = _off_the_ground(flat, mend)
                    if not changed.contradiction:
                        looked_at.append((_first_look(changed, policy, engine, seed), mend))
                        tried[kind] += 1
            following = _that_follow(flat, looked_at, policy, engine, seed)
            for number, mend in enumerate(following):
                examination = examine(file.with_keys(mend.keys), policy, engine, settings)
                if examination.works:
                    rivals = [each.words for each in following[number + 1 :]]
                    return Mending(mend, examination, rivals, tried)
    return Mending(None, None, [], tried)


def _that_follow(
    flat: RobotFile,
    looked_at: list[tuple[float | None, Mend]],
    policy: Policy,
    engine: Engine,
    seed: int,
) -> list[Mend]:
    """The best few with which the policy follows its commands, the very best first."""
    survivors = [(reward, mend) for reward, mend in looked_at if reward is not None]
    survivors.sort(key=lambda pair: -_merit(*pair))
    finalists = [
        (Following.of(on_flat_ground(flat, mend.keys), policy, engine, seed), mend)
        for _, mend in survivors[:_FINALISTS]
    ]
    finalists.sort(key=lambda pair: -_merit(pair[0].reward, pair[1]))
    return [mend for played, mend in finalists if not played.faults]


def _merit(reward: float, mend: Mend) -> float:
    """An odd scale can make up for another mistake, and even track a little better for it."""
    return reward * (1 + _BONUS_FOR_USUAL_SCALES * has_usual_scales(mend.keys))


def _off_the_ground(flat: RobotFile, mend: Mend) -> tuple[Mend, RobotFile]:
    """Other angles may put the feet below the height that the old ones were right for."""
    file = on_flat_ground(flat, mend.keys)
    if not start_in_ground(file):
        return mend, file
    keys = replace(mend.keys, start=replace(mend.keys.start, on_ground=True))
    return Mend(mend.words, keys), on_flat_ground(flat, keys)


def _first_look(file: RobotFile, policy: Policy, engine: Engine, seed: int) -> float | None:
    """The mean tracking reward, or None if the robot falls."""
    responses = play_commands(file, policy, engine, mixed_commands(file)[:4], seed, _FIRST_LOOK)
    return None if any(each.falls for each in responses) else Following(responses).reward


@contextmanager
def _no_warnings() -> Iterator[None]:
    """Wrong descriptions diverge, which is no news to the user."""
    logger = logging.getLogger("distill")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
