"""From a raw observation to a network's inputs: what other tools leave to wrappers."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from distill.arrays import Floats


class Inputs(Struct, frozen=True, forbid_unknown_fields=True):
    """A frame is the observation, zeros, and the time left; the inputs are the latest frames.

    The state is the episode's step count, then the earlier frames, oldest first.
    """

    zeros: Annotated[int, Meta(ge=0, le=1024)] = 0
    time_limit: Annotated[int, Meta(ge=0)] = 0  # T of the feature 1 − t/T; 0 for none
    frames: Annotated[int, Meta(ge=1, le=1024)] = 1

    @property
    def is_identity(self) -> bool:
        return not (self.zeros or self.counts_steps)

    @property
    def counts_steps(self) -> bool:
        return bool(self.time_limit) or self.frames > 1

    def frame_width(self, observed: int) -> int:
        return observed + self.zeros + bool(self.time_limit)

    def width(self, observed: int) -> int:
        return self.frames * self.frame_width(observed)

    def state_size(self, observed: int) -> int:
        return self.counts_steps + (self.frames - 1) * self.frame_width(observed)

    def __call__(self, observations: Floats, state: Floats, blank: Floats) -> tuple[Floats, Floats]:
        """The inputs and the next state. `blank` stands for frames before an episode's start."""
        steps = state[:, :1]
        frame = [observations, np.zeros((len(observations), self.zeros), np.float32)]
        if self.time_limit:
            frame.append(1 - steps / np.float32(self.time_limit))
        earlier = state[:, 1:]
        inputs = np.hstack([earlier, *frame])
        if self.frames > 1:
            inputs[steps[:, 0] == 0, : earlier.shape[1]] = blank[: earlier.shape[1]]
        return inputs, np.hstack([steps + 1, inputs[:, inputs.shape[1] // self.frames :]])

    def describe(self) -> list[str]:
        stages = {
            f"{self.zeros} zeros appended": self.zeros,
            f"time feature 1 − t/{self.time_limit}": self.time_limit,
            f"{self.frames} frames stacked": self.frames > 1,
        }
        return [words for words, applies in stages.items() if applies]
