"""A film of a robot standing, and then under its fastest command in each direction."""

import logging
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from distill.arrays import Array
from distill.envs.mujoco.commanded_robot import CommandedRobot
from distill.envs.source import EnvSource
from distill.evaluation.command_table import SteadyCommand, on_flat_ground, steady_commands
from distill.evaluation.play import before_each_step, play, policy_player
from distill.evaluation.video import rendering, video_file
from distill.policies.policy import Policy
from distill.robots.task_file import RobotFile
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_SECONDS = 3.0  # of each command
_FPS = 17  # about; without a GPU, drawing is slow


def film_commands(
    described: RobotFile, policy: Policy, engine: Engine, seed: int, path: Path
) -> None:
    """Each command has an episode of its own, so that a fall does not end the film."""
    file, velocity = on_flat_ground(described), np.zeros((1, 3))
    commands = [each for each in steady_commands(file) if each.is_fastest or each.axis is None]
    stride = max(1, round(file.keys.control_hz / _FPS))
    steps = max(1, round(_SECONDS * file.keys.control_hz))
    log.info("Filming %d commands.", len(commands))
    source = EnvSource(file.label, given=lambda: CommandedRobot(file, velocity))
    with rendering(source) as screen, video_file(path, file.keys.control_hz / stride) as add_frame:
        fitted = policy.fitted_to(screen.envs)
        screen.envs.time_limit = steps

        def film(command: SteadyCommand) -> None:
            velocity[:], numbers = command.velocity, count()

            def draw() -> None:
                if next(numbers) % stride == 0:
                    add_frame(_captioned(screen.frame(), str(command)))

            player = before_each_step(policy_player(fitted, engine.forward(fitted)), draw)
            play(screen.envs, player, 1, seed, steps)

        for command in commands:
            film(command)


def _captioned(frame: Array, words: str) -> Array:
    image = Image.fromarray(frame)
    ImageDraw.Draw(image).text(
        (12, 8), words, "white", font_size=24, stroke_width=2, stroke_fill="black"
    )
    return np.asarray(image)
