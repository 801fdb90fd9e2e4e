"""Taking turns in an environment that can be open only once, as a robot on a serial port can."""

import logging
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from distill.envs.source import EnvSource
from distill.envs.vector import SerialEnvs, VectorEnvs

log = logging.getLogger(__name__)
_say_once = cache(log.info)

# The batches that have been opened in this process, and what each was made from.
_opened: WeakKeyDictionary[VectorEnvs, tuple[Any, ...]] = WeakKeyDictionary()


def offer(source: EnvSource, envs: VectorEnvs) -> VectorEnvs:
    """Let `borrow` find these for as long as they are open."""
    _opened[envs] = _origin(source)
    return envs


def borrow(source: EnvSource) -> VectorEnvs | None:
    """For a source that has failed to open: a turn in its one copy, if that is open already."""
    for envs, origin in list(_opened.items()):
        is_one = envs.count == 1 or not isinstance(envs, SerialEnvs)
        if envs.is_open and is_one and origin == _origin(source):
            return offer(source, envs.lend(source.info_keys))
    return None


def serial_envs(source: EnvSource, count: int) -> SerialEnvs:
    """`count` copies, or one if a second cannot be opened beside it."""
    copies = [source.make()]
    try:
        while len(copies) < count:
            copies.append(source.make())
    except Exception as error:
        if len(copies) > 1:
            for each in copies:
                each.close()
            raise
        _say_once(
            f"A second copy of {source.name} cannot be opened ({type(error).__name__}: {error}), "
            "so all episodes are played in one."
        )
    envs = SerialEnvs(source, len(copies), copies)
    envs.is_only_copy = len(copies) < count
    return envs


def _origin(source: EnvSource) -> tuple[Any, ...]:
    return (
        source.name,
        source.given,
        repr((source.kwargs, source.wrappers, source.gives_masks)),
        source.randomize,
    )
