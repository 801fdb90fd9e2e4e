"""Which seeds and random streams serve which purpose, so that no two purposes share one."""

from enum import IntEnum

import numpy as np

# The first episode seed of each purpose. A reported score uses seeds from `eval.seed` (0) up.
SIZING_SEED, RECORDING_SEED, SELECTION_SEED = 2**27, 2**28, 2**29
AFTER_SEARCH_SEED = 2**26  # added to a search's `eval.seed`, from which it chose its winner
TRAINING_SEEDS = (2**30, 2**31)  # from and to; every simulator accepts these


class Stream(IntEnum):
    """The numbers decide every run's results, so they never change."""

    SAMPLED_ACTIONS = 1
    VISITED_STATES = 2
    DISTURBANCES = 3
    PHYSICS = 4
    SENSORS = 5
    FINETUNING_CRITIC = 6
    METHOD = 7
    RANK = 8

    def generator(self, seed: int, *more: int) -> np.random.Generator:
        """Independent of the other streams, and of an environment that is reset with `seed`."""
        return np.random.default_rng([seed, int(self), *more])
