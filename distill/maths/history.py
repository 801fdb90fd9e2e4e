"""The latest frames of several episodes, as an array [copy, frame, …] with the oldest frame first.

Stacked observations, late actions and late sensors are all kept in this way.
"""

from dataclasses import dataclass

from distill.arrays import Array, Flags


def push_frame(frames: Array, newest: Array, is_first: Flags | None = None) -> None:
    """Drop the oldest frame, in place. An episode's first frame stands for all before it."""
    frames[:, :-1] = frames[:, 1:]
    frames[:, -1] = newest
    if is_first is not None:
        frames[is_first] = newest[is_first, None]


@dataclass(frozen=True)
class HistoryLayout:
    """An observation's element i is column `columns[i]` of the frame from `ages[i]` steps ago."""

    ages: Array
    columns: Array
    starts_as_zeros: bool = False  # the frames before an episode; otherwise they are its first

    @property
    def depth(self) -> int:
        """The number of frames to keep."""
        return int(self.ages.max(initial=0)) + 1

    def observations(self, frames: Array) -> Array:
        return frames[:, -1 - self.ages, self.columns]

    def push(self, frames: Array, newest: Array, is_first: Flags) -> None:
        """As `push_frame`, with this layout's way of starting an episode."""
        push_frame(frames, newest, is_first)
        if self.starts_as_zeros:
            frames[is_first, :-1] = 0
