"""Training one candidate: by distillation, or with PPO on the reward."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch
from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.make import is_batched
from distill.envs.source import Sources
from distill.envs.traits import traits_of
from distill.evaluation.behaviour import falls_are_failures
from distill.evaluation.comparison import Baseline
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.finetuning import FallPenalty, finetuning
from distill.methods.imitation.labels import Labeller
from distill.methods.imitation.several_rewards import finetuning_in_cases
from distill.methods.imitation.several_teachers import distillation
from distill.methods.ppo.method import Ppo
from distill.policies.actions import BoxActions
from distill.policies.file import copy_of
from distill.policies.heads import SharedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.policies.pruning import prune_into
from distill.search.advance import Advance, Advancing
from distill.search.designs import Designs
from distill.search.plan import Finetune
from distill.search.pool import States
from distill.settings.schema import PpoSettings, RolloutSettings, ShrinkSettings
from distill.training.collector import Collector, Collectors
from distill.training.engine import Engine
from distill.training.loop import Loop, open_loop
from distill.training.method import Method, Setup

M = TypeVar("M", bound=Method)

# PPO's first σ, as a share of the standard deviation of the teacher's actions. The teacher's own σ
# is often so wide that a small student would learn to survive it, and score less without it.
_EXPLORATION, _LEAST_SIGMA = 0.25, 0.01
# Small students fail most often as an episode starts, or as a robot's command changes. Those
# moments are rare, so training has more of them: some copies play short episodes.
_SHORT_EPISODE_STEPS, _COMMAND_SECONDS = (25, 200), 1.5
# Their share. Many would take a student's few units from the rest of the episode; but a start
# that goes wrong without ending the episode shows only faintly in PPO's advantages.
_SHORT_SHARE, _SHORT_SHARE_WITHOUT_FALLS = 0.15, 0.4
_LEAST_ITERATIONS, _FEWEST_COPIES = 20, 12  # of distillation
_FALL_LAMBDA = 0.95
_KEPT_ROLLOUTS = 8  # PPO's last, whose states go to the pool


@dataclass(frozen=True)
class Trained:
    policy: NetworkPolicy
    states: States  # the last that it visited, with the labels that it was given
    critic: Tree | None = None  # if PPO trained it: what the next to be fine-tuned starts from


@dataclass(frozen=True)
class CandidateTrainer:
    designs: Designs
    engine: Engine
    rng: np.random.Generator

    def distil(
        self,
        policy: NetworkPolicy,
        teachers: Mapping[str, Policy],
        steps: int,
        start: States | None,
        is_untrained: bool = False,
        lr_share: float = 1.0,
    ) -> Advancing[Trained]:
        """`start` has labelled states for its buffer."""
        settings = self._settings(steps, normalises=is_untrained)
        settings = replace(
            settings,
            rollout=self._short_rollouts(steps, has_state=bool(policy.state_size)),
            optim=replace(settings.optim, lr=lr_share * settings.optim.lr),
        )

        def build(setup: Setup[Any]) -> Distillation:
            method = distillation(setup, policy, teachers)
            if start is not None:
                method.buffer.add_episodes(*start, np.ones(len(start.labels), bool))
            return method

        method = yield from self._train(build, settings, _SHORT_SHARE)
        visited = method.buffer.newest(min(steps * 3 // 4 + 1, len(method.buffer)))
        return Trained(policy, States(*visited[:2]))

    def finetune(
        self,
        parent: NetworkPolicy,
        steps: int,
        step: Finetune,
        start: States | None,
        critic: Tree | None,
        baselines: Mapping[str, Baseline],
    ) -> Advancing[Trained]:
        """`baselines` has each teacher's calm episodes, which show how to weigh the rewards."""
        leads = {name: each.lead for name, each in baselines.items()}
        policy = self._exploring(parent, start, _EXPLORATION * step.noise)
        settings = self._settings(steps)
        finetune = replace(
            settings.finetune,
            target_kl=step.boldness * settings.finetune.target_kl,
            critic_share=0.0 if critic else settings.finetune.critic_share,
        )
        settings = replace(settings, finetune=finetune, ppo=_horizon(settings, step.may_fall))
        teachers = self.designs.problem.labelling_teachers().items()
        recent = deque[States](maxlen=_KEPT_ROLLOUTS)

        def build(setup: Setup[Any]) -> Ppo:
            labellers = {k: Labeller.of(v, self.engine, setup.settings) for k, v in teachers}
            if len(labellers) > 1:
                ppo = finetuning_in_cases(setup, policy, labellers, leads)
            else:
                ppo = finetuning(setup, policy, next(iter(labellers.values())))
            if all(falls_are_failures(each.teacher) for each in baselines.values()):
                ppo.reward_scaler = FallPenalty(ppo, settings.shrink.fall_penalty)
            if critic:
                ppo.critic.restore(critic["critic"])
                ppo.reward_scaler.redistribute([critic["reward_scaler"]], 0, 1)
            return ppo

        def keep_states(ppo: Ppo) -> None:
            recent.append(States(ppo.experience.inputs, ppo.experience.batch["label"]))

        short_share = _SHORT_SHARE if step.may_fall else _SHORT_SHARE_WITHOUT_FALLS
        ppo = yield from self._train(build, settings, short_share, keep_states)
        learned = {"critic": ppo.critic.snapshot(), "reward_scaler": ppo.reward_scaler.snapshot()}
        return Trained(policy, States(*map(np.concatenate, zip(*recent, strict=True))), learned)

    def _train(
        self,
        build: Callable[[Setup[Any]], M],
        settings: ShrinkSettings,
        short_share: float,
        after_iteration: Callable[[M], None] = lambda method: None,
    ) -> Advancing[M]:
        sources = {
            name: each.shaped({"command_seconds": _COMMAND_SECONDS}) if each.task_file else each
            for name, each in self.designs.problem.disturbed_sources.items()
        }
        with open_loop(build, settings, sources, self.engine, self.rng) as loop:
            method = cast(M, loop.method)
            loop.start(None)
            _practise_starts(loop, sources, short_share)
            before, size = 0, {"parameters": method.policy.parameters}
            for iteration in loop:
                after_iteration(method)
                yield Advance(iteration.steps - before, {**iteration.metrics, **size})
                before = iteration.steps
        return method

    def _short_rollouts(self, steps: int, has_state: bool) -> RolloutSettings:
        """However few the steps, the step size must decay, and episodes must reach their ends."""
        settings, source = self.designs.settings, self.designs.problem.cases[0].source
        copies, limit = settings.rollout.envs, traits_of(source).time_limit
        if limit and is_batched(source, settings.rollout.backend):
            copies = min(copies, max(_FEWEST_COPIES, steps // limit))
        shortest = 2 * settings.optim.sequence if has_state else 1
        length = min(settings.rollout.steps, max(shortest, steps // (_LEAST_ITERATIONS * copies)))
        return replace(settings.rollout, envs=copies, steps=length)

    def _settings(self, steps: int, normalises: bool = False) -> ShrinkSettings:
        """Observation statistics stay fixed once weights have been fitted to them."""
        settings = self.designs.settings
        policy = replace(settings.policy, normalize=settings.policy.normalize and normalises)
        finetune = replace(settings.finetune, steps=0)
        return replace(settings, steps=steps, finetune=finetune, policy=policy)

    def _exploring(
        self, parent: NetworkPolicy, states: States | None, share: float
    ) -> NetworkPolicy:
        """A copy with a σ that suits PPO."""
        designs, actions = self.designs, parent.actions
        if not (designs.can_prune and states and isinstance(actions, BoxActions)):
            return copy_of(parent)
        policy = designs.untrained(designs.of(parent), self.rng, sigma="shared")
        prune_into(policy.network, parent.network, states.inputs)
        means = actions.family.mode(states.labels).clip(*actions.limits)
        sigma = np.maximum(share * means.std(0), _LEAST_SIGMA)
        assert isinstance(policy.network.head, SharedSigma)
        policy.network.head.log_sigma.data.copy_(torch.from_numpy(np.log(sigma)))
        return policy


def _horizon(settings: ShrinkSettings, may_fall: bool) -> PpoSettings:
    """A critic learns a short one sooner, but a fall is decided long before it happens."""
    ppo, gamma = settings.ppo, settings.shrink.fall_gamma
    if not may_fall or gamma <= ppo.gamma:
        return ppo
    return replace(ppo, gamma=gamma, gae_lambda=max(ppo.gae_lambda, _FALL_LAMBDA))


def _practise_starts(loop: Loop, sources: Sources, share: float) -> None:
    collectors = loop.source.each.values() if isinstance(loop.source, Collectors) else [loop.source]
    for collector, source in zip(collectors, sources.values(), strict=True):
        assert isinstance(collector, Collector)
        count, limit = collector.envs.count, collector.envs.time_limit or 0
        if not source.task_file and limit >= 2 * _SHORT_EPISODE_STEPS[1]:
            short = np.geomspace(*_SHORT_EPISODE_STEPS, int(share * count)).round()
            collector.shorten(np.append(short, np.full(count - len(short), np.inf)))
