"""Fine-tuning one student in the environments of several teachers, for its mean score.

Each iteration takes a rollout in every case, and PPO treats them as copies of one environment. A
case's rewards are divided by its teacher's lead over the floor, and the critic is told the case.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distill.arrays import Floats
from distill.case_names import naming_case
from distill.envs.spaces import flat_size
from distill.methods.critic import Critic
from distill.methods.imitation.finetuning import (
    PrivilegedCritic,
    finetuning_parts,
    setups_for_finetuning,
)
from distill.methods.imitation.labels import Labeller
from distill.methods.ppo.method import Ppo
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import StudentSettings
from distill.training.collector import Turn
from distill.training.method import Collect, Setup
from distill.training.rollout import Rollout

_LABELS = "labels"  # in a rollout's `info`
_LEAST_STEPS = 16  # of a case in one iteration; advantages need some


def finetuning_in_cases(
    setup: Setup[StudentSettings],
    policy: NetworkPolicy,
    teachers: Mapping[str, Labeller],
    leads: Mapping[str, float],
) -> Ppo:
    """`teachers` and `leads` are by the name of their case."""
    setup, critic_setup = setups_for_finetuning(setup)
    labels = _StoredLabels(next(iter(teachers.values())).limits)
    parts = finetuning_parts(setup.settings.finetune, labels)
    ppo = _PpoInCases(setup, policy, _CaseCritic(critic_setup, policy), **parts)
    ppo.teachers, ppo.leads = teachers, leads
    return ppo


class _PpoInCases(Ppo):
    teachers: Mapping[str, Labeller]
    leads: Mapping[str, float]

    def gather(self, collect: Collect) -> None:
        def in_all_cases(*_: Any, **__: Any) -> Rollout:
            return Rollout.side_by_side([self._collected(collect, name) for name in self.teachers])

        super().gather(in_all_cases)

    def _collected(self, collect: Collect, case: str) -> Rollout:
        steps = math.ceil(self.setup.settings.rollout.steps / len(self.teachers))
        with naming_case(case):
            rollout = collect(turn=Turn(case, max(steps, _LEAST_STEPS)))
            rows = self.teachers[case](rollout)
        labels = np.zeros((*rollout.valid.shape, rows.shape[1]), np.float32)
        labels[rollout.valid] = rows
        one_hot = np.array([name == case for name in self.teachers], np.float32)

        def with_case(observations: Floats) -> Floats:
            cases = np.broadcast_to(one_hot, (*observations.shape[:-1], len(one_hot)))
            return np.concatenate([observations, cases], -1)

        student = self.policy.in_case(case)
        return replace(
            rollout,
            observations=with_case(rollout.observations),
            last_observations=with_case(rollout.last_observations),
            readings=student.with_given_case(rollout.readings),
            last_readings=student.with_given_case(rollout.last_readings),
            rewards=rollout.rewards * (max(self.leads.values()) / self.leads[case]),
            info={_LABELS: labels},
        )


class _CaseCritic(PrivilegedCritic):
    def _build(self, setup: Setup[Any], width: int = 0) -> None:
        assert setup.envs is not None
        Critic._build(self, setup, flat_size(setup.envs.observation_space) + len(setup.case_envs))


class _StoredLabels:
    def __init__(self, limits: Floats | None) -> None:
        self.limits = limits

    def __call__(self, rollout: Rollout) -> Floats:
        return rollout.rows(rollout.info[_LABELS])
