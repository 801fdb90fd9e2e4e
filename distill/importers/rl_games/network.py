"""Rearranging an rl_games actor's weights into distill's form of a network."""

from dataclasses import dataclass, field

import numpy as np

from distill.arrays import Array, Floats
from distill.importers.mlp import Layer, Statistics


@dataclass
class Network:
    """The weights in distill's order: encoder → cell → layers."""

    layers: list[Layer]
    cell: dict[str, Floats]
    encoder: list[Layer] = field(default_factory=list)
    skip: bool = False
    encoder_skip: bool = False

    @property
    def inputs(self) -> int:
        if self.cell and not self.encoder:
            return self.cell["weight_ih_l0"].shape[1]
        return (self.encoder or self.layers)[0].weight.shape[1]

    def add_to_inputs(self, shift: Array) -> None:
        """Compute as if `shift` were added to the inputs, through the biases that meet them."""
        if self.encoder:
            weight, bias = self.encoder[0]
            self.encoder[0] = Layer(weight, bias + weight @ shift)
        if self.cell and (self.encoder_skip or not self.encoder):
            self.cell["bias_ih_l0"] += self.cell["weight_ih_l0"][:, -len(shift) :] @ shift
        if self.skip or not self.cell:
            weight, bias = self.layers[0]
            self.layers[0] = Layer(weight, bias + weight[:, : len(shift)] @ shift)


def place_cell(network: Network, is_after_mlp: bool) -> None:
    """The shapes give concat_input and concat_output: some versions ignore those settings."""
    taken, size = (network.cell[f"weight_{each}_l0"].shape[1] for each in ("ih", "hh"))
    if is_after_mlp:
        *network.encoder, last = network.layers
        network.layers, encoded = [last], len(network.encoder[-1].bias)
        network.encoder_skip = taken != encoded
        if taken not in (encoded, encoded + network.inputs):
            raise ValueError(f"its MLP gives {encoded} values, and the rnn after it takes {taken}")
    weight, bias = network.layers[0]
    if weight.shape[1] not in (size, size + network.inputs):
        raise ValueError(f"its rnn gives {size} values, and the next layer takes {weight.shape[1]}")
    network.skip = weight.shape[1] != size
    # rl_games puts the observation after the cell's output, and distill before it.
    network.layers[0] = Layer(np.roll(weight, -size, axis=1), bias)


def with_clip(statistics: Statistics | None, bound: float, network: Network) -> Statistics | None:
    """One normaliser for a clip of raw observations to ±bound, followed by `statistics`.

    The range that is left is not centred on the mean, as distill's is, so the mean moves to its
    centre, and the network's biases make up for that.
    """
    if bound > 1e30:
        return statistics
    size = network.inputs
    mean, sigma, limit = statistics or (np.zeros(size), np.ones(size), np.array(np.inf))
    if len(mean) != size:
        raise ValueError(f"it has statistics for {len(mean)} inputs, and weights for {size}")
    low, high = (
        ((side - mean.astype(float)) / sigma).clip(-limit, limit) for side in (-bound, bound)
    )
    centre = (low + high) / 2
    network.add_to_inputs(centre.astype(np.float32))
    return Statistics(mean + sigma * centre, sigma, (high - low) / 2)
