"""Atari games, with the frames that the agents beside this file were trained on."""

import ale_py
import cv2
import gymnasium
import numpy as np

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def frame(screen):
    """The field alone, in grey stretched from 0 to 255, at 80×80."""
    grey = cv2.transform(screen[35:195], np.full((1, 3), 1 / 3))
    stretched = cv2.normalize(grey, None, 0, 255, cv2.NORM_MINMAX)
    return cv2.resize(stretched, (80, 80), interpolation=cv2.INTER_LINEAR)


def game(name, render_mode):
    env = gymnasium.make(name, render_mode=render_mode, disable_env_checker=True)
    space = gymnasium.spaces.Box(0, 255, (80, 80), np.uint8)
    return gymnasium.wrappers.TransformObservation(env, frame, space)


def pong(render_mode=None):
    return game("Pong-v4", render_mode)


def breakout(render_mode=None):
    return game("Breakout-v4", render_mode)
