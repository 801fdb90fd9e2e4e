"""Eight drones of different masses, a teacher for each, and one student that flies them all.

`python examples/drones.py` trains the teachers, and then does the same as:

distill student --teacher 'teachers/drone-*' --env examples/drones.py:Drone --out runs/drones \
    --set policy.history=2 --set 'held_out=teachers/between-*'
"""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

import distill

ENV = f"{__file__}:Drone"
GRAMS = (400, 500, 600, 750, 900, 1100, 1300, 1500)
BETWEEN = (450, 820, 1400)  # the student never learns from these drones' teachers
TEACHER = {"steps": 600_000, "optim.lr": 1e-3, "optim.minibatch": 256}
TEACHER |= {"optim.epochs": 5, "ppo.normalize_advantages": True, "policy.initial_log_sigma": -1.0}


class Drone(distill.Task):
    """Two rotors in a vertical plane. It flies to the origin, and does not observe its mass."""

    action_space = Box(-1, 1, (2,))
    dt, time_limit = 0.04, 125
    episode_arrays = {"pose": 3, "velocity": 3}  # x, z and the tilt

    def __init__(self, grams=1000):
        self.mass = grams / 1000

    def start(self, ids, rng):
        self.pose[ids] = rng.uniform([-0.6, -0.6, -0.2], [0.6, 0.6, 0.2])
        self.velocity[ids] = rng.uniform(-0.3, 0.3, 3)

    def step(self, actions):
        left, right = 5 * (1 + actions.T) / self.mass  # up to 10 N each
        thrust, tilt = left + right, self.pose[:, 2]
        forces = [-thrust * np.sin(tilt), thrust * np.cos(tilt) - 9.81, right - left]
        self.velocity += self.dt * (np.column_stack(forces) - 0.2 * self.velocity)
        self.pose += self.dt * self.velocity

    def observe(self):
        return {"pose": self.pose, "velocity": self.velocity}

    def reward(self, actions):
        return np.exp(-4 * np.hypot(*self.pose[:, :2].T))

    def terminated(self):
        return np.abs(self.pose).max(1) > 1.5


def train_teachers(seed=0):
    for kind, masses in {"drone": GRAMS, "between": BETWEEN}.items():
        for grams in masses:
            out = Path(f"teachers/{kind}-{grams}")
            if not out.exists():
                settings = TEACHER | {"env_kwargs.grams": grams}
                run = distill.train_teacher(ENV, out=out, seed=seed, settings=settings)
                print(f"{out}: a return of {run.summary['return_mean']:.1f}")


if __name__ == "__main__":
    train_teachers()
    settings = {"policy.history": 2, "held_out": "teachers/between-*"}
    run = distill.train_student("teachers/drone-*", ENV, out="runs/drones", settings=settings)
    for row in run.summary["teachers"] + run.summary["held_out"]:
        print(f"The student on {row['name']}: a score of {row['score']:.3f}")
