"""Each episode's sum of each term of a reward, for the metrics."""

from collections.abc import Sequence

import numpy as np

from distill.arrays import Array, Flags
from distill.state import Stateful
from distill.training.recent import RecentEpisodes


class EpisodeSums(Stateful):
    saved, per_rank = ("episodes",), ("running",)

    def __init__(self, names: Sequence[str], envs: int, window: int) -> None:
        self.running, self.episodes = np.zeros((envs, len(names))), RecentEpisodes(window, names)

    def add(self, terms: Sequence[Array], done: Flags) -> None:
        """Each term is [time, environment]."""
        for step, ended in zip(np.stack(terms, -1), done, strict=True):
            self.running += step
            self.episodes.add(self.running[ended].tolist())
            self.running[ended] = 0
