"""Gymnasium's MuJoCo tasks: inverted pendulums, arms and locomotion."""

import numpy as np

from distill.arrays import Array, Flags
from distill.envs.mujoco.gymnasium_task import GymnasiumTask, between, join, squared_norm


class InvertedPendulum(GymnasiumTask):
    reset_noise = 0.01

    def observe(self) -> Array:
        return join(self.qpos, self.qvel)

    def reward(self, actions: Array) -> Array:
        return 1.0 - (self.terminated() & self.v5)

    def terminated(self) -> Flags:
        return np.abs(self.qpos[:, 1]) > 0.2


class InvertedDoublePendulum(GymnasiumTask):
    reset_noise = 0.1
    gaussian_velocity_noise = True

    def observe(self) -> Array:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        forces = self.sim.bind("qfrc_constraint")[:, : 1 if self.v5 else None]
        limited = join(self.qvel, forces).clip(-10, 10)
        return join(cart, np.sin(angles), np.cos(angles), limited)

    def reward(self, actions: Array) -> Array:
        tip_x, _, tip_height = self.sim.bind("site_xpos")[:, 0].T
        distance = 0.01 * tip_x**2 + (tip_height - 2) ** 2
        spin = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        return 10.0 * ~(self.terminated() & self.v5) - distance - spin

    def terminated(self) -> Flags:
        return self.sim.bind("site_xpos")[:, 0, 2] <= 1


class Reacher(GymnasiumTask):
    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        qpos = self.init_qpos + rng.uniform(-0.1, 0.1, self.model.nq)
        while True:
            target = rng.uniform(-0.2, 0.2, 2)
            if np.linalg.norm(target) < 0.2:
                break
        qvel = self.init_qvel + rng.uniform(-0.005, 0.005, self.model.nv)
        qpos[2:], qvel[2:] = target, 0
        return qpos, qvel

    def observe(self) -> Array:
        angles, target = self.qpos[:, :2], self.qpos[:, 2:]
        offset = self._to_fingertip()[:, :2] if self.v5 else self._to_fingertip()
        return join(np.cos(angles), np.sin(angles), target, self.qvel[:, :2], offset)

    def tracked_value(self) -> Array:
        return np.sqrt(squared_norm(self._to_fingertip()))

    def reward(self, actions: Array) -> Array:
        return -(self.tracked if self.v5 else self.tracked_before) - squared_norm(actions)

    def _to_fingertip(self) -> Array:
        return self.position("fingertip") - self.position("target")


class Pusher(GymnasiumTask):
    def start_state(self, rng: np.random.Generator) -> tuple[Array, Array]:
        while True:
            cylinder = rng.uniform([-0.3, -0.2], [0, 0.2])
            if np.linalg.norm(cylinder) > 0.17:
                break
        qvel = self.init_qvel + rng.uniform(-0.005, 0.005, self.model.nv)
        qvel[7:] = 0
        return np.concatenate([self.init_qpos[:7], cylinder, [0, 0]]), qvel

    def observe(self) -> Array:
        positions = map(self.position, ("tips_arm", "object", "goal"))
        return join(self.qpos[:, :7], self.qvel[:, :7], *positions)

    def reward(self, actions: Array) -> Array:
        to_arm, to_goal = (
            np.sqrt(squared_norm(self.position("object") - self.position(body)))
            for body in ("tips_arm", "goal")
        )
        return -to_goal - 0.1 * squared_norm(actions) - 0.5 * to_arm


class Locomotion(GymnasiumTask):
    """A task that rewards forward velocity."""

    excluded_positions = 1  # the leading coordinates (x, or x and y), which are not observed
    velocity_clip = 0.0  # on the observed velocities; 0 is none
    forward_weight = 1.0
    control_weight: float
    healthy_reward = 0.0

    def step(self, actions: Array) -> None:
        super().step(actions)
        self.is_healthy = self.healthy()

    def observe(self) -> Array:
        velocities = self.qvel
        clip = self.velocity_clip
        if clip:
            velocities = np.minimum(np.maximum(velocities, -clip), clip)
        return join(self.qpos[:, self.excluded_positions :], velocities)

    def healthy(self) -> Flags:
        return np.ones(self.count, bool)

    def cost(self, actions: Array) -> Array:
        return self.control_weight * squared_norm(actions)

    def reward(self, actions: Array) -> Array:
        speed = (self.tracked - self.tracked_before) / self.dt
        is_paid = self.is_healthy if self.v5 else 1.0  # v4 rewards the last step too
        return self.forward_weight * speed + self.healthy_reward * is_paid - self.cost(actions)

    def terminated(self) -> Flags:
        return ~self.is_healthy


class Swimmer(Locomotion):
    reset_noise = 0.1
    excluded_positions = 2
    control_weight = 1e-4


class HalfCheetah(Locomotion):
    reset_noise = 0.1
    gaussian_velocity_noise = True
    control_weight = 0.1


class Walker2d(Locomotion):
    reset_noise = 5e-3
    velocity_clip = 10.0
    control_weight = 1e-3
    healthy_reward = 1.0

    def healthy(self) -> Flags:
        return between(0.8, self.qpos[:, 1], 2.0) & between(-1.0, self.qpos[:, 2], 1.0)


class Hopper(Walker2d):
    def healthy(self) -> Flags:
        bounded = np.abs(join(self.qpos[:, 2:], self.qvel)).max(1) < 100
        return bounded & (self.qpos[:, 1] > 0.7) & between(-0.2, self.qpos[:, 2], 0.2)


class Ant(Locomotion):
    reset_noise = 0.1
    gaussian_velocity_noise = True
    excluded_positions = 2
    control_weight = 0.5
    healthy_reward = 1.0
    contact_versions = (5,)

    def observe(self) -> Array:
        body = super().observe()
        return join(body, self.contact_forces[:, 1:].clip(-1, 1)) if self.v5 else body

    def tracked_value(self) -> Array:
        return self.position("torso")[:, 0]

    def healthy(self) -> Flags:
        return (self.qpos[:, 2] >= 0.2) & (self.qpos[:, 2] <= 1.0)

    def cost(self, actions: Array) -> Array:
        contacts = 5e-4 * squared_norm(self.contact_forces.clip(-1, 1)) if self.v5 else 0.0
        return super().cost(actions) + contacts


class Humanoid(Locomotion):
    reset_noise = 0.01
    excluded_positions = 2
    forward_weight = 1.25
    control_weight = 0.1
    healthy_reward = 5.0
    contact_versions = (4, 5)

    def observe(self) -> Array:
        # v5 leaves out the world body and the free joint, whose entries are always zero.
        body, joint = (1, 6) if self.v5 else (0, 0)
        return join(
            super().observe(),
            self.sim.bind("cinert")[:, body:],
            self.sim.bind("cvel")[:, body:],
            self.sim.bind("qfrc_actuator")[:, joint:],
            self.contact_forces[:, body:],
        )

    def tracked_value(self) -> Array:
        randomised = self.sim.expanded("body_mass")  # [simulations, bodies], or None
        masses = self.model.body_mass if randomised is None else randomised
        return (self.sim.bind("xipos")[:, :, 0] * masses).sum(1) / masses.sum(-1)

    def healthy(self) -> Flags:
        return between(1.0, self.qpos[:, 2], 2.0)

    def cost(self, actions: Array) -> Array:
        contacts = np.minimum(5e-7 * squared_norm(self.contact_forces), 10) if self.v5 else 0.0
        return super().cost(actions.astype(float)) + contacts


_ARMS_AND_PENDULUMS = (Reacher, Pusher, InvertedPendulum, InvertedDoublePendulum)
_LOCOMOTION = (Swimmer, Hopper, HalfCheetah, Walker2d, Ant, Humanoid)
TASKS: dict[str, type[GymnasiumTask]] = {
    f"{task.__name__}-v{version}": task
    for task in (*_ARMS_AND_PENDULUMS, *_LOCOMOTION)
    for version in (4, 5)
    if (task, version) != (Pusher, 4)
}
