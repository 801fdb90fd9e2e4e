"""Observation statistics that follow the data, and that the networks' normalisers follow."""

from distill.arrays import Floats
from distill.maths.moments import Moments
from distill.policies.networks import Normaliser


class ObservationStatistics(Moments):
    def __init__(self, normaliser: Normaliser, enabled: bool) -> None:
        super().__init__(len(normaliser.mean))
        self.normaliser, self.enabled = normaliser, enabled

    def follow(self, inputs: Floats) -> None:
        """`inputs` are a network's, of which a cell's state is not normalised."""
        if self.enabled:
            self.add(inputs[:, : len(self.mean)])
            self.normaliser.set(self.mean, self.sigma)
