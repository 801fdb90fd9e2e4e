"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each short rollout."""

import math
from dataclasses import replace
from typing import Any, ClassVar

from distill.settings.schema import Table, TeacherSettings
from distill.settings.spec import Conflicts, Ineffective, MethodSpec


class Spec(MethodSpec):
    name, is_ppo = "a2c", True
    defaults: ClassVar[Table] = {
        "rollout.envs": 16,
        "rollout.steps": 8,
        "optim.epochs": 1,
        "optim.lr": 2e-3,
        "ppo.returns": "plain",
        "ppo.value_weight": 0.5,
        "ppo.entropy_weight": 0.01,
        "ppo.normalize_advantages": False,
        "ppo.critic_lr": 0.0,
    }

    @classmethod
    def conflicts(cls, settings: TeacherSettings) -> Conflicts:
        yield (
            settings.optim.epochs > 1 or settings.ppo.critic_epochs > 1,
            "A2C takes one step on each rollout, since nothing bounds a second. "
            "Leave the epochs at 1, or use --algo ppo.",
        )

    @classmethod
    def ineffective(cls, settings: TeacherSettings) -> Ineffective:
        yield "ppo.clip ppo.clip_schedule", "on --algo a2c, which clips no ratio"

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.ppo.method import Ppo, clipped_surrogate, shuffled

        def policy_gradient(*arguments: Any) -> Any:
            """Before its first step the ratio is 1, so this has the gradient of −log π·A."""
            return replace(clipped_surrogate(*arguments), clip=math.inf)

        def whole_rollout(*arguments: Any) -> Any:
            update = shuffled(*arguments)
            return replace(update, minibatch=len(update.order))

        return Ppo(setup, loss=policy_gradient, sampler=whole_rollout)
