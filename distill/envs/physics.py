"""Domain randomisation: scaling a MuJoCo model's masses and frictions, once or each episode."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import mujoco
import numpy as np

from distill.arrays import Array, Tree
from distill.seeds import Stream
from distill.settings.schema import RandomizeSettings

FIELDS = ("body_mass", "body_inertia", "geom_friction", "pair_friction")


def mujoco_model(env: Any) -> Any:
    """The environment's MjModel, or None."""
    model = getattr(env.unwrapped, "model", None)
    return model if isinstance(model, mujoco.MjModel) else None


def fields_of(model: Any) -> dict[str, Array]:
    return {name: getattr(model, name).copy() for name in FIELDS}


def scaled(fields: dict[str, Array], mass: float | Array, friction: float) -> dict[str, Array]:
    """The fields multiplied by these factors. `mass` is a scalar, or has one factor per body."""
    return {
        "body_mass": fields["body_mass"] * mass,
        "body_inertia": fields["body_inertia"] * np.reshape(mass, (-1, 1)),
        "geom_friction": fields["geom_friction"] * [friction, 1, 1],
        "pair_friction": fields["pair_friction"] * [friction, friction, 1, 1, 1],
    }


def randomised(
    fields: dict[str, Array], spread: RandomizeSettings, rng: np.random.Generator
) -> dict[str, Array]:
    # One friction for all: a contact takes the larger of its two, which would bias separate draws.
    mass = 1 + spread.mass * rng.uniform(-1, 1, len(fields["body_mass"]))
    return scaled(fields, mass, 1 + spread.friction * rng.uniform(-1, 1))


def physics_rng(seed: int | None) -> np.random.Generator:
    """A generator apart from the environment's, so that initial states do not change."""
    return np.random.default_rng() if seed is None else Stream.PHYSICS.generator(seed)


def apply(model: Any, fields: dict[str, Array]) -> None:
    for name, values in fields.items():
        getattr(model, name)[:] = values
    mujoco.mj_setConst(model, mujoco.MjData(model))


class RandomPhysics(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, spread: RandomizeSettings) -> None:
        super().__init__(env)
        self.spread, self.nominal = spread, fields_of(mujoco_model(env))
        self.rng = physics_rng(None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.rng = physics_rng(seed)
        apply(mujoco_model(self), randomised(self.nominal, self.spread, self.rng))
        return super().reset(seed=seed, options=options)


@dataclass(frozen=True)
class Physics:
    """Fixed factors on a task's masses and frictions, and how much each episode's vary."""

    mass: float = 1.0
    friction: float = 1.0
    randomize: RandomizeSettings = field(default_factory=RandomizeSettings)

    @property
    def is_random(self) -> bool:
        return self.randomize != RandomizeSettings()

    def applied_to(self, model: Any) -> Any:
        """The model with the fixed factors. The original is unchanged, as tasks may share it."""
        if (self.mass, self.friction) != (1, 1):
            model = copy.copy(model)
            apply(model, scaled(fields_of(model), self.mass, self.friction))
        return model


class BatchedPhysics:
    """What `RandomPhysics` does, for each simulation of a batch."""

    def __init__(self, physics: Physics, model: Any, sim: Any) -> None:
        self.spread, self.nominal, self.sim = physics.randomize, fields_of(model), sim
        self.fields = {name: sim.expand(name) for name in FIELDS if self.nominal[name].size}
        self.rngs: list[np.random.Generator] = []

    def seed(self, seeds: Sequence[int]) -> None:
        self.rngs = [physics_rng(seed) for seed in seeds]

    def draw(self, ids: Array) -> None:
        for i in ids:
            values = randomised(self.nominal, self.spread, self.rngs[i])
            for name, rows in self.fields.items():
                rows[i] = values[name]
        self.sim.set_const(ids)

    def snapshot(self) -> Tree:
        return {
            "fields": {name: rows.copy() for name, rows in self.fields.items()},
            "rngs": [rng.bit_generator.state for rng in self.rngs],
        }

    def restore(self, saved: Tree) -> None:
        for name, rows in self.fields.items():
            rows[:] = saved["fields"][name]
        self.sim.set_const()
        for rng, state in zip(self.rngs, saved["rngs"], strict=True):
            rng.bit_generator.state = state
