"""The conditions of --robust, each of which is calm or has one disturbance."""

from dataclasses import dataclass, field, replace

from distill.envs.disturbance_kinds import KINDS, SCENARIOS
from distill.envs.disturbances import Disturbances
from distill.envs.source import EnvSource
from distill.settings.schema import RobustSettings


@dataclass(frozen=True)
class Condition:
    kind: str = "calm"
    size: float = 0.0
    description: str = "calm"
    disturbances: Disturbances | None = field(default=None, compare=False)

    @classmethod
    def of(cls, robust: RobustSettings, kind: str, size: float) -> "Condition":
        chances = {kind: 1.0} if kind in SCENARIOS else {}
        disturbances = Disturbances(
            {kind: size}, robust.push_seconds, robust.sensor_sigma, chances=chances
        )
        return cls(kind, size, KINDS[kind].in_words(size, robust), disturbances)


CALM = Condition()


def conditions_of(robust: RobustSettings) -> list[Condition]:
    """Calm first. The sizes must be known by now."""
    return [CALM, *(Condition.of(robust, *each) for each in _sizes(robust).items())]


def with_mixture(source: EnvSource, robust: RobustSettings) -> EnvSource:
    """The environment to train in, where an episode may have any number of the disturbances."""
    sizes = _sizes(robust)
    if not sizes:
        return source
    chances = {kind: KINDS[kind].scenario_chance for kind in SCENARIOS if kind in sizes}
    # Training goes past each size, or the score would be taken at the very edge of what was learnt.
    spreads = {kind: KINDS[kind].spread for kind in sizes}
    mixture = Disturbances(
        sizes, robust.push_seconds, robust.sensor_sigma, robust.share, spreads, chances
    )
    return replace(source, disturbances=mixture)


def _sizes(robust: RobustSettings) -> dict[str, float]:
    sizes = {kind: getattr(robust, kind) for kind in KINDS if robust.enabled}
    return {kind: float(size) for kind, size in sizes.items() if size}
