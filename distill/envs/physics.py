"""Changing a MuJoCo model's masses and frictions for one episode."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np

from distill.arrays import Array, Tree
from distill.seeds import Stream
from distill.settings.schema import RandomizeSettings

_FIELDS = ("body_mass", "body_inertia", "geom_friction", "pair_friction")

Fields = dict[str, Array]


def mujoco_model(env: Any) -> Any:
    """The environment's MjModel, or None."""
    model = getattr(env.unwrapped, "model", None)
    return model if isinstance(model, mujoco.MjModel) else None


class Physics:
    """Each copy's masses and frictions: drawn as its episode starts, and scaled by disturbances."""

    def __init__(
        self,
        model: Any,
        spread: RandomizeSettings,
        rows: Callable[[str], Array],
        set_const: Callable[[Array], None],
    ) -> None:
        """`rows` gives a field of the model, with a row for each copy, to be written in place."""
        self.spread, self.rows, self.set_const = spread, rows, set_const
        self.is_random = spread != RandomizeSettings()
        fields = {name: getattr(model, name) for name in _FIELDS}
        self.nominal = {name: values.copy() for name, values in fields.items() if values.size}
        self.rngs: list[np.random.Generator] = []
        self.unscaled: dict[int, Fields] = {}  # of the copies that `scale` has changed

    def seed(self, seeds: Sequence[int]) -> None:
        """The generators are apart from the environment's, so that initial states do not change."""
        self.rngs = [Stream.PHYSICS.generator(seed) for seed in seeds if self.is_random]

    def start(self, ids: Array) -> None:
        """Before these copies' next episodes."""
        changes = {i: self.unscaled.pop(i) for i in ids.tolist() if i in self.unscaled}
        self._set({i: self._drawn(self.rngs[i]) for i in ids} if self.is_random else changes)

    def scale(self, factors: Array) -> None:
        """Multiply each copy's masses and frictions by its two factors, until its episode ends."""
        changes = {}
        for i in np.flatnonzero((factors != 1).any(1)).tolist():
            self.unscaled[i] = {name: self.rows(name)[i].copy() for name in self.nominal}
            changes[i] = _scaled(self.unscaled[i], *factors[i])
        self._set(changes)

    def snapshot(self) -> Tree:
        states = [rng.bit_generator.state for rng in self.rngs]
        return {"rngs": states, "unscaled": list(map(list, self.unscaled.items()))}

    def restore(self, saved: Tree) -> None:
        self.unscaled = dict(saved["unscaled"])
        for rng, state in zip(self.rngs, saved["rngs"], strict=True):
            rng.bit_generator.state = state

    def _drawn(self, rng: np.random.Generator) -> Fields:
        # One friction for all: a contact takes the larger of its two, which would bias separate
        # draws.
        mass = 1 + self.spread.mass * rng.uniform(-1, 1, len(self.nominal["body_mass"]))
        return _scaled(self.nominal, mass, 1 + self.spread.friction * rng.uniform(-1, 1))

    def _set(self, changes: dict[int, Fields]) -> None:
        for i, fields in changes.items():
            for name, values in fields.items():
                self.rows(name)[i] = values
        if changes:
            self.set_const(np.array(sorted(changes)))


class PhysicsWrapper(gymnasium.Wrapper):
    """`Physics` for one of Gymnasium's MuJoCo environments."""

    def __init__(self, env: gymnasium.Env, spread: RandomizeSettings) -> None:
        super().__init__(env)
        model = mujoco_model(env)
        self.physics = Physics(
            model,
            spread,
            lambda name: getattr(model, name)[None],
            lambda _: mujoco.mj_setConst(model, mujoco.MjData(model)),
        )
        self.physics.seed([int(np.random.default_rng().integers(2**62))])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.physics.seed([seed])
        self.physics.start(np.arange(1))
        return super().reset(seed=seed, options=options)


def _scaled(fields: Fields, mass: float | Array, friction: float) -> Fields:
    """`mass` is one factor, or has one for each body."""
    factors = {
        "body_mass": mass,
        "body_inertia": np.reshape(mass, (-1, 1)),
        "geom_friction": [friction, 1, 1],
        "pair_friction": [friction, friction, 1, 1, 1],
    }
    return {name: values * factors[name] for name, values in fields.items()}
