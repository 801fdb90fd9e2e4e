"""One episode in detail: a student's actions beside its teacher's, and a film of both."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from distill.arrays import Array, Floats
from distill.envs.base import Step
from distill.envs.source import EnvSource
from distill.evaluation.episodes import Player, before_each_step, play
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.video import rendering
from distill.policies.policy import Policy

_FILM_FPS = 12  # about; without a GPU, drawing is slow


@dataclass(frozen=True)
class Trace:
    """Arrays are [step, action element]."""

    student: Array
    teacher: Array  # what it would have done in the student's states
    dt: float  # 0 if unknown

    @classmethod
    def of(cls, evaluator: Evaluator, student: Policy, teacher: Policy, number: int) -> "Trace":
        """The evaluation's episode of that number, played again beside the same others."""
        envs, forward = evaluator.envs, evaluator.engine.forward(teacher)
        state, pairs, i = teacher.initial_state(1), [], number % envs.count

        def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
            if numbers[i] >= 0:
                distribution, state[:] = forward(observations[[i]], state)
                pairs.append([actions[i], teacher.actions(teacher.choose(distribution, None))[0]])
                teacher.remember(state, actions[[i]])

        seed = evaluator.seed + number - i
        play(envs, evaluator.player(student), i + 1, seed, evaluator.max_steps, observer)
        both = np.array(pairs, float).reshape(len(pairs), 2, -1)
        return cls(both[:, 0], both[:, 1], envs.simulator.dt)


@dataclass(frozen=True)
class Film:
    frames: Mapping[str, list[Array]]  # of each player, until its episode ends
    steps: Array  # at which each frame was taken
    fps: float  # steps a second


def film(
    source: EnvSource, players: Mapping[str, Player], seed: int, last_step: int, seconds: float
) -> Film:
    """Each player's episode from this seed, for the `seconds` that end with `last_step`."""
    with rendering(source) as screen:
        stride = max(1, round(screen.fps / _FILM_FPS))
        steps = range(last_step, max(-1, last_step - round(seconds * screen.fps)), -stride)[::-1]
        screen.envs.time_limit = last_step + 1

        def frames_of(player: Player) -> list[Array]:
            frames, numbers = [], count()

            def draw() -> None:
                if next(numbers) in steps:
                    frames.append(screen.frame())

            play(screen.envs, before_each_step(player, draw), 1, seed, last_step + 1)
            return frames

        frames = {who: frames_of(player) for who, player in players.items()}
        return Film(frames, np.array(steps), screen.fps)
