"""Observation statistics that follow the data, and that the networks' normalisers follow."""

import numpy as np

from distill.arrays import Floats
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser


class ObservationStatistics(Moments):
    def __init__(self, normaliser: Normaliser, enabled: bool) -> None:
        self.columns = np.delete(np.arange(len(normaliser.mean)), normaliser.fixed)
        super().__init__(len(self.columns))
        self.normaliser, self.enabled = normaliser, enabled

    def follow(self, inputs: Floats) -> None:
        """`inputs` are a network's, of which an image and a cell's state are left alone."""
        if self.enabled:
            self.add(inputs.take(self.columns, axis=1))
            self.normaliser.set(self.mean, self.sigma, columns=self.columns)
