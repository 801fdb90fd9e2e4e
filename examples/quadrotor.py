"""A quadrotor that flies to a point and hovers there.

distill train-teacher --env examples/quadrotor.py:Quadrotor --out teachers/quadrotor
distill evaluate teachers/quadrotor --env examples/quadrotor.py:Quadrotor --video flight.mp4
"""

import numpy as np
from gymnasium.spaces import Box

import distill

ROTORS = [(0.1, 0.1, 0.02), (-0.1, 0.1, -0.02), (-0.1, -0.1, 0.02), (0.1, -0.1, -0.02)]
SITE = '<site name="{}" pos="{} {} 0.02" type="cylinder" size="0.06 0.003" rgba="1 .5 0 1"/>'
MOTOR = '<motor site="{0}" gear="0 0 1 0 0 {3}"/>'  # thrust, and the rotor's drag about its axis


class Quadrotor(distill.MujocoTask):
    xml = f"""<mujoco><option timestep="0.01"/><worldbody>
        <light pos="0 0 5"/><geom type="plane" size="3 3 0.1" rgba=".8 .85 .8 1"/>
        <site name="goal" pos="0 0 1.5" size="0.03" rgba="1 0 0 1"/>
        <camera name="track" pos="0 -2.6 2.1" xyaxes="1 0 0 0 0.25 1"/>
        <body name="frame"><freejoint/><geom type="box" size="0.1 0.1 0.015" mass="0.5"/>
        {"".join(SITE.format(i, *rotor) for i, rotor in enumerate(ROTORS))}</body></worldbody>
        <actuator>{"".join(MOTOR.format(i, *rotor) for i, rotor in enumerate(ROTORS))}</actuator>
        </mujoco>"""
    substeps, time_limit = 2, 250
    action_space = Box(-1, 1, (4,))
    episode_arrays = {"thrust": 4}  # the rotors lag their commands

    def start(self, ids, rng):
        self.sim.qpos[ids, :3] = rng.uniform([-0.7, -0.7, 0.8], [0.7, 0.7, 2.2])
        self.sim.qvel[ids] = rng.uniform(-0.5, 0.5, 6)
        self.thrust[ids] = 1.2

    def step(self, actions):
        self.thrust += 0.5 * (1.2 * (1 + actions) - self.thrust)
        super().step(self.thrust)

    def offset(self):
        return self.sim.site("goal").xpos - self.sim.qpos[:, :3]

    def observe(self):
        rotation, velocity = self.sim.body("frame").xmat, self.sim.qvel
        return {"offset": self.offset(), "rotation": rotation, "velocity": velocity}

    def reward(self, actions):
        distance = np.linalg.norm(self.offset(), axis=1)
        return np.exp(-2 * distance) + 0.2 * np.exp(-np.square(self.sim.qvel[:, 3:]).sum(1))

    def terminated(self):
        return np.linalg.norm(self.offset(), axis=1) > 1.45
