"""What an environment is and can do, found by opening one copy of it once."""

from dataclasses import dataclass

from gymnasium import Space

from distill.arrays import Tree
from distill.envs.make import make_envs
from distill.envs.source import EnvSource
from distill.envs.vector import VectorEnvs


@dataclass(frozen=True)
class Traits:
    name: str
    observation_space: Space
    action_space: Space
    time_limit: int | None
    identity: Tree | None  # as in `Envs`
    has_seeds: bool  # a seed repeats an episode, so two policies' episodes can be paired
    sets_its_own_count: bool  # a user's vector environment decides how many copies there are


def traits_of(source: EnvSource) -> Traits:
    def find() -> Traits:
        with make_envs(source, 1) as envs:
            return Traits(
                envs.name,
                envs.observation_space,
                envs.action_space,
                envs.time_limit,
                envs.identity,
                envs.has_seeds,
                sets_its_own_count=type(envs) is VectorEnvs,
            )

    return source.found_once("traits", find)
