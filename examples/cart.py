"""Your own environment, with a PD controller as its teacher.

distill student --teacher examples/cart.py:pd_controller --env examples/cart.py:Cart \\
    --hidden 8 --steps 30k
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

DT, STEPS, MAX_FORCE = 0.05, 100, 4.0


class Cart(gymnasium.Env):
    """Push a cart along a rail to a target."""

    def __init__(self, mass=1.0, render_mode=None):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / DT)}
        self.mass, self.render_mode = mass, render_mode
        self.observation_space = Dict(cart=Box(-np.inf, np.inf, (2,)), target=Box(-1, 1, (1,)))
        self.action_space = Box(-MAX_FORCE, MAX_FORCE, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-1, 1, 2)
        self.velocity, self.steps = 0.0, 0
        return self._observe(), {}

    def step(self, action):
        force = float(action[0])
        self.velocity += DT * force / self.mass
        self.position += DT * self.velocity
        self.steps += 1
        reward = -abs(self.position - self.target) - 0.01 * force**2
        return self._observe(), reward, False, self.steps >= STEPS, {}

    def render(self):
        image = np.full((60, 400, 3), 255, np.uint8)
        for place, rows, colour in (
            (self.target, slice(5, 55), (220, 60, 60)),
            (self.position, slice(20, 40), (40, 90, 200)),
        ):
            column = int(np.clip(200 + 150 * place, 6, 394))
            image[rows, column - 6 : column + 6] = colour
        return image

    def _observe(self):
        cart = np.array([self.position, self.velocity], np.float32)
        return {"cart": cart, "target": np.array([self.target], np.float32)}


def pd_controller(observation):
    position, velocity = observation["cart"]
    return 12.0 * (observation["target"] - position) - 5.0 * velocity
