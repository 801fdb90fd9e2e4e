"""Proximal policy optimisation (Schulman et al. 2017). Its relatives replace its parts."""

from typing import Any

from distill.settings.spec import MethodSpec


class Spec(MethodSpec):
    """PPO's settings, [ppo] and [balance], are in the schema, since other methods share them."""

    name, is_ppo = "ppo", True

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.ppo.method import Ppo
        from distill.methods.ppo.mirror import Mirrored, symmetry_for

        if setup.settings.mirror:
            return Ppo(setup, sampler=Mirrored(symmetry_for(setup.settings, setup.source)))
        return Ppo(setup)
