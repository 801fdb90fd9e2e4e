"""A few earlier steps as further inputs: memory that needs no recurrent cell."""

from dataclasses import dataclass

import numpy as np

from distill.arrays import Floats


@dataclass(frozen=True)
class History:
    """Inputs: the observation, its last `steps` changes, and the last `steps` actions.

    Changes, rather than the observations themselves: those are nearly alike, so their differences
    would be lost in the normaliser. All run newest first, and are zero before an episode's start.
    The state is 1 once the episode has begun, then the inputs but for the oldest change.
    """

    steps: int
    observed: int
    acted: int  # the width of an action, with discrete ones one-hot

    @property
    def width(self) -> int:
        return self.observed + self.steps * (self.observed + self.acted)

    @property
    def actions_at(self) -> int:
        """Where in the state the newest action lies."""
        return 1 + self.steps * self.observed

    @property
    def state_size(self) -> int:
        return self.actions_at + self.steps * self.acted

    def changes_of_last(self, count: int) -> list[int]:
        """The inputs that are changes of the observation's last `count` elements."""
        ends = range(2 * self.observed, (self.steps + 2) * self.observed, self.observed)
        return [i for end in ends for i in range(end - count, end)]

    def __call__(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        """The inputs, and the next state, with a gap for the action that `remember` fills."""
        begun, previous = state[:, :1], state[:, 1 : 1 + self.observed]
        change = (observations - previous) * begun
        inputs = np.hstack([observations, change, state[:, 1 + self.observed :]])
        after = np.zeros_like(state)
        after[:, 0] = 1
        after[:, 1 : self.actions_at] = inputs[:, : self.actions_at - 1]
        after[:, self.actions_at + self.acted :] = state[:, self.actions_at : -self.acted]
        return inputs, after

    def remember(self, state: Floats, actions: Floats) -> None:
        state[:, self.actions_at : self.actions_at + self.acted] = actions
