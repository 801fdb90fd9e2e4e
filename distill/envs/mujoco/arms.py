"""Arms that reach and push."""

import numpy as np

from distill.arrays import Array, Flags
from distill.envs.mujoco.task import Task, join, squares


class Reacher(Task):
    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        qpos = self.rest_qpos + rng.uniform(-0.1, 0.1, self.model.nq)
        while np.linalg.norm(target := rng.uniform(-0.2, 0.2, 2)) >= 0.2:
            pass
        qvel = self.rest_qvel + rng.uniform(-0.005, 0.005, self.model.nv)
        qpos[2:], qvel[2:] = target, 0
        return qpos, qvel

    def observe(self) -> Array:
        angles, target = self.qpos[:, :2], self.qpos[:, 2:]
        miss = self._miss()[:, :2] if self.v5 else self._miss()
        return join(np.cos(angles), np.sin(angles), target, self.qvel[:, :2], miss)

    def tracked_value(self) -> Array:
        return np.sqrt(squares(self._miss()))

    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        distance = self.tracked_value() if self.v5 else before
        return -distance - squares(actions), self.never

    def _miss(self) -> Array:
        return self.position("fingertip") - self.position("target")


class Pusher(Task):
    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        while np.linalg.norm(cylinder := rng.uniform([-0.3, -0.2], [0, 0.2])) <= 0.17:
            pass
        qvel = self.rest_qvel + rng.uniform(-0.005, 0.005, self.model.nv)
        qvel[7:] = 0
        return np.concatenate([self.rest_qpos[:7], cylinder, [0, 0]]), qvel

    def observe(self) -> Array:
        places = map(self.position, ("tips_arm", "object", "goal"))
        return join(self.qpos[:, :7], self.qvel[:, :7], *places)

    def outcome(self, actions: Array, before: Array) -> tuple[Array, Flags]:
        to_arm, to_goal = (
            np.sqrt(squares(self.position("object") - self.position(body)))
            for body in ("tips_arm", "goal")
        )
        return -to_goal - 0.1 * squares(actions) - 0.5 * to_arm, self.never
