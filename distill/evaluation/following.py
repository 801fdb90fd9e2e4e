"""Whether a robot follows its commands. `check` and the check of a teacher share this rule.

Its bounds leave room for the published policies that distill is tested with. Those reach 78% to
103% of a forward command; but sideways and in turns, anything from 33% to 220%.
"""

from dataclasses import dataclass

import numpy as np

from distill.errors import listed
from distill.evaluation.command_table import (
    AXES,
    UNITS,
    Response,
    Schedule,
    mixed_commands,
    play_commands,
)
from distill.policies.policy import Policy
from distill.robots.task_file import RobotFile
from distill.training.engine import Engine

_MOST_FALLS = 0.1  # of the episodes
_GAINS = ((0.6, 1.5), (0.15, 3.0), (0.15, 3.0))  # reached over asked, along each axis
_LEAST_TELLING = 0.15  # sideways and in turns, a robot drifts by as much as smaller commands ask
# An RMS error is a fault if it is above both this size, and this share of the commands.
_ERRORS, _ERROR_SHARE = (0.25, 0.25, 0.4), 0.45
_SCHEDULE = Schedule(episodes=2, measures_torque=False)


@dataclass(frozen=True)
class Following:
    responses: list[Response]  # to commands that mix the axes

    @classmethod
    def of(cls, file: RobotFile, policy: Policy, engine: Engine, seed: int) -> "Following":
        return cls(play_commands(file, policy, engine, mixed_commands(file), seed, _SCHEDULE))

    @property
    def reward(self) -> float:
        return float(np.mean([each.reward for each in self.responses]))

    @property
    def gains(self) -> list[float | None]:
        """The least-squares ratio of reached to asked; None along an axis with no command."""
        return [self._along(axis)[0] for axis in range(3)]

    @property
    def faults(self) -> list[str]:
        """Clauses that complete "the policy …"."""
        fallen = too_many_falls(self.responses)
        if fallen:
            return [fallen]
        found = []
        for axis, (least, most) in enumerate(_GAINS):
            gain, error, size = self._along(axis)
            is_telling = axis == 0 or size >= _LEAST_TELLING
            if gain is not None and is_telling and not least <= gain <= most:
                found.append(f"reaches {gain:z.0%} of its {AXES[axis]} command")
            elif error > max(_ERRORS[axis], _ERROR_SHARE * size):
                found.append(f"misses its {AXES[axis]} command by {error:.2f} {UNITS[axis]} (RMS)")
        return found

    def _along(self, axis: int) -> tuple[float | None, float, float]:
        """The gain, the RMS error, and the RMS of the commands."""
        pairs = [
            (each.command.velocity[axis], each.velocity[axis])
            for each in self.responses
            if each.velocity is not None
        ]
        if not pairs:
            return None, 0.0, 0.0
        asked, reached = np.array(pairs).T
        gain = float(asked @ reached / (asked @ asked)) if asked.any() else None
        error, size = np.sqrt(np.square([reached - asked, asked]).mean(1))
        return gain, float(error), float(size)


def too_many_falls(responses: list[Response]) -> str | None:
    """A clause, if it often falls, or always under some command."""
    falls, episodes = sum(r.falls for r in responses), sum(r.episodes for r in responses)
    if falls > _MOST_FALLS * episodes:
        return f"falls in {falls} of {episodes} episodes under steady commands"
    always = [str(each.command) for each in responses if each.falls == each.episodes]
    return f"always falls under the command {listed(always, 1)}" if always else None
