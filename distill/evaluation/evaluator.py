"""Environments for evaluation, where every policy gets the same seeds."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from distill.arrays import Array
from distill.case_names import with_case_name
from distill.envs.base import CROSSED, Envs
from distill.envs.disturbances import Disturbances, DisturbedEnvs
from distill.envs.make import is_batched, make_envs, make_undisturbed
from distill.envs.source import EnvSource, Sources
from distill.envs.vec_env import refuse_a_curriculum
from distill.evaluation.conditions import CALM, Condition
from distill.evaluation.episodes import Episodes
from distill.evaluation.play import (
    Player,
    StepObserver,
    before_each_step,
    play,
    policy_player,
    random_player,
)
from distill.policies.policy import Policy
from distill.seeds import Stream
from distill.settings.schema import Settings, TeacherSettings
from distill.training.collector import Collector, TeacherForcing
from distill.training.engine import Engine
from distill.training.rollout import Rollout

log = logging.getLogger(__name__)

_MOST_BATCHED, _MOST_COPIES = 64, 10


class Evaluator:
    def __init__(
        self,
        source: EnvSource,
        engine: Engine,
        settings: Settings,
        episodes: int | None = None,
        seed: int | None = None,
    ) -> None:
        """`episodes` and `seed` override the settings' `eval`."""
        self.engine, self.max_steps = engine, settings.eval.max_steps
        self.source, self.floor = source, settings.eval.floor
        self.checks_teacher = settings.eval.check_teacher
        self.episodes = episodes or settings.eval.episodes
        self.seed = settings.eval.seed if seed is None else seed
        # A user's simulator may be heavy, so evaluation never makes more copies than training.
        backend, copies = settings.rollout.backend, min(_MOST_COPIES, settings.rollout.envs)
        most = _MOST_BATCHED if is_batched(source, backend) else copies
        self.envs = make_envs(source, self._in_one_wave(most), engine.threads, backend)
        self._backend, self._with_terrain = backend, list[Envs]()  # opened when first needed
        if source.vec_env is not None:  # it steps all of its copies anyway
            self.envs = make_envs(source, self._in_one_wave(source.vec_env.num_envs))
            if not isinstance(settings, TeacherSettings):
                refuse_a_curriculum(source.vec_env)

    def _in_one_wave(self, most: int) -> int:
        return math.ceil(self.episodes / math.ceil(self.episodes / most))

    def under(self, disturbances: Disturbances | None) -> Self:
        """An evaluator that disturbs the same environments. It needs no closing."""
        disturbed, envs = copy.copy(self), self.envs
        if disturbances and disturbances.has_ground:  # whose boxes would slow the other episodes
            if not self._with_terrain:
                source = replace(self.source, disturbances=disturbances, info_keys=(CROSSED,))
                opened = make_undisturbed(source, envs.count, self.engine.threads, self._backend)
                self._with_terrain.append(opened)
            envs = self._with_terrain[0]
        disturbed.envs = DisturbedEnvs(envs, disturbances) if disturbances else envs
        return disturbed

    def waves(self) -> Iterator[Self]:
        """An evaluator for each set of episodes that run at once. They need no closing."""
        for first in range(0, self.episodes, self.envs.count):
            yield self.on_seeds(first, min(self.envs.count, self.episodes - first))

    def on_seeds(self, first: int, episodes: int) -> Self:
        """An evaluator for this many episodes, from its number `first`. It needs no closing."""
        other = copy.copy(self)
        other.seed, other.episodes = self.seed + first, episodes
        return other

    def play(self, player: Player, observer: StepObserver | None = None) -> Episodes:
        played = self.play_quietly(player, observer=observer)
        if played.cut_off:
            log.warning(
                with_case_name(
                    "in %s, %d of %d episodes were cut off at %d steps (eval.max_steps)."
                ),
                self.envs.name,
                played.cut_off,
                self.episodes,
                played.lengths.max(),
            )
        return played

    def play_in(self, player: Player, condition: Condition) -> Episodes:
        """Only calm episodes warn of being cut off, so that the warning is not repeated."""
        if condition == CALM:
            return self.play(player)
        return self.under(condition.disturbances).play_quietly(player)

    def play_quietly(
        self, player: Player, count: int | None = None, observer: StepObserver | None = None
    ) -> Episodes:
        """Play the first `count` episodes, or all, with no warning of those that were cut off."""
        player = before_each_step(player, self.engine.group.heartbeat)
        return play(self.envs, player, count or self.episodes, self.seed, self.max_steps, observer)

    def player(self, policy: Policy, stochastic: bool = False) -> Player:
        fitted = policy.fitted_to(self.envs)
        return policy_player(fitted, self.engine.forward(fitted), stochastic)

    def play_policy(self, policy: Policy) -> Episodes:
        return self.play(self.player(policy))

    def returns(self, policy: Policy) -> Array:
        return self.play_policy(policy).returns

    def random_returns(self) -> Array:
        return self.play(random_player(self.envs.action_space)).returns

    def longest_episode(self, policy: Policy, most: int) -> int:
        """The steps that it or random actions last, up to `most`."""
        if not self.envs.can_reset:  # it would have to wait for episodes of any length to end
            return most
        longest = 0
        for player in (self.player(policy), random_player(self.envs.action_space)):
            if longest < most:
                played = play(self.envs, player, self.episodes, self.seed, most, is_sample=True)
                longest = max(longest, int(played.lengths.max()))
        return longest

    def replays_episodes(self, played: Episodes) -> bool:
        """Whether each copy of a simulator without seeds plays one episode again at every reset.

        If all of those are alike too, there is only one episode to play, and nothing is missed.
        """
        envs = self.envs
        if envs.has_seeds or not envs.can_reset:
            return False
        starts = envs.reset(range(envs.count)).copy()
        if not np.array_equal(starts, envs.reset(range(envs.count))):
            return False
        if (starts != starts[0]).any():
            return True
        # The copies may differ in what they do not observe, or meet chance only later.
        returns, later = played.returns, played.returns[envs.count :]
        return bool(len(later) and np.ptp(returns) and np.array_equal(later, returns[: len(later)]))

    def visit(
        self, policy: Policy, steps: int = 1000, forcing: TeacherForcing | None = None
    ) -> Rollout:
        """A rollout of the policy's deterministic actions."""
        rng = Stream.VISITED_STATES.generator(self.seed)
        collector = Collector(self.envs, policy, self.engine.forward(policy), rng, window=1)
        return collector.collect(steps, sample=False, forcing=forcing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for envs in (self.envs, *self._with_terrain):
            envs.__exit__(kind, error, traceback)  # which may add its cause to the error


@contextmanager
def evaluators(
    sources: Sources,
    engine: Engine,
    settings: Settings,
    episodes: int | None = None,
    seed: int | None = None,
) -> Iterator[dict[str, Evaluator]]:
    """An evaluator for each case."""
    with ExitStack() as opened:
        yield {
            name: opened.enter_context(Evaluator(source, engine, settings, episodes, seed))
            for name, source in sources.items()
        }
