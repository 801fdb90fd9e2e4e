"""One episode in detail: a student's actions beside its teacher's, and a film of both."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from distill.arrays import Array, Floats
from distill.envs.base import Step
from distill.envs.source import EnvSource
from distill.evaluation.episodes import Episodes
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.play import Player, before_each_step, play
from distill.evaluation.video import rendering
from distill.policies.policy import Policy

_FILM_FPS = 12  # about; without a GPU, drawing is slow


@dataclass(frozen=True)
class ActionTrace:
    """Arrays are [step, action element]."""

    student: Array
    teacher: Array  # what it would have done in the student's states
    dt: float  # 0 if unknown

    @classmethod
    def of(
        cls, evaluator: Evaluator, student: Policy, teacher: Policy, number: int
    ) -> "ActionTrace":
        """The evaluation's episode of that number, played again beside the same others."""
        i = number % evaluator.envs.count
        return cls.of_copies(evaluator, student, teacher, [i], evaluator.seed + number - i)[0][0]

    @classmethod
    def of_copies(
        cls, evaluator: Evaluator, student: Policy, teacher: Policy, copies: list[int], seed: int
    ) -> tuple[list["ActionTrace"], Episodes]:
        """An episode in each of these copies, and the results of all up to the last of them."""
        envs, forward = evaluator.envs, evaluator.engine.forward(teacher)
        state, pairs = teacher.initial_state(len(copies)), [list[Array]() for _ in copies]

        def observer(numbers: Array, observations: Floats, actions: Array, step: Step) -> None:
            is_running = numbers[copies] >= 0
            if is_running.any():
                distribution, state[:] = forward(observations[copies], state)
                theirs = teacher.actions(teacher.choose(distribution, None))
                teacher.remember(state, actions[copies])
                state[~is_running] = 0
                for i in np.flatnonzero(is_running):
                    pairs[i].append(np.array([actions[copies[i]], theirs[i]], float))

        player, count = evaluator.player(student), copies[-1] + 1
        played = play(envs, player, count, seed, evaluator.max_steps, observer)
        traces = (np.reshape(each, (len(each), 2, -1)) for each in pairs)
        return [cls(each[:, 0], each[:, 1], envs.simulator.dt) for each in traces], played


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
