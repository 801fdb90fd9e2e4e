"""A teacher that sees the state, and a student that sees only a picture of it.

distill student --teacher pretrained:Pendulum-v1 --env examples/pendulum_camera.py:make \\
    --observe pixels
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

SIDE, LENGTH, RADIUS = 32, 13, 1.5  # in pixels
DOWN, RIGHT = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2


def with_picture(state):
    """The rod, white on black, with smooth edges."""
    cos, sin, _ = state
    along = np.clip(-DOWN * cos - RIGHT * sin, 0, LENGTH)
    distance = np.hypot(DOWN + along * cos, RIGHT + along * sin)
    pixels = 255 * np.clip(RADIUS + 0.5 - distance, 0, 1)
    return {"state": state, "pixels": pixels.astype(np.uint8)}


def make(render_mode=None):
    env = gymnasium.make("Pendulum-v1", render_mode=render_mode)
    space = Dict(state=env.observation_space, pixels=Box(0, 255, (SIDE, SIDE), np.uint8))
    return gymnasium.wrappers.TransformObservation(env, with_picture, space)
