"""Proximal policy optimisation (Schulman et al. 2017). Its relatives replace its parts."""

from typing import Any

from distill.settings.spec import MethodSpec


class Spec(MethodSpec):
    """PPO's settings, [ppo] and [balance], are in the schema, since other methods share them."""

    name, is_ppo = "ppo", True

    @classmethod
    def build(cls, setup: Any) -> Any:
        from distill.methods.ppo.method import Ppo

        return Ppo(setup)
