"""A torch network as the kernels see it: plain arrays over the same memory."""

from types import ModuleType
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels import activations, heads
from distill.policies import networks
from distill.policies.cells import Memory
from distill.policies.heads import SharedSigma


class Mlp(NamedTuple):
    sizes: Array  # inputs, hidden widths, outputs
    weights: Floats  # each layer's [out, in] matrix and its bias in turn; then a shared ln σ
    activation: tuple[int, ...]  # the addresses of its functions: forward, and backward
    head: tuple[int, ...]  # the same; or zeros, if it changes nothing
    keeps_derivatives: bool  # of the activation, because its result does not give them
    width: int  # of the head's result
    groups: Array  # of a softmax
    max_log_sigma: float
    mean: Floats
    scale: Floats
    limit: Floats


class Gru(NamedTuple):
    input_weights: Floats  # these four follow the MLP's in the network's vector
    state_weights: Floats
    input_bias: Floats
    state_bias: Floats
    skips: bool  # the MLP gets the inputs too
    mean: Floats
    scale: Floats
    limit: Floats


def has_kernel_layers(network: networks.Trainable) -> TypeGuard[networks.Network]:
    """Whether it is an MLP that the kernels know, alone or after a plain GRU."""
    if type(network) is not networks.Network or network.encoder or network.mask:
        return False
    memory = network.memory
    return (
        (memory is None or memory == Memory("gru", memory.size, skip=memory.skip))
        and network.activation in activations.ACTIVATIONS
        and network.flat_weights().device.type == "cpu"
    )


def is_supported(network: networks.Trainable) -> bool:
    return has_kernel_layers(network) and type(network.head) in heads.HEADS


def view(network: networks.Network) -> Mlp:
    """The layers after any cell. Without a head that the kernels have, they give the last one's."""
    head, normaliser, weights = network.head, network.normaliser, network.flat_weights().numpy()
    if network.memory:
        normaliser = networks.Normaliser(network.sizes[0])
        weights = weights[: -network.memory.parameters(network.inputs)]
    functions = heads.HEADS.get(type(head))
    return Mlp(
        np.array(network.sizes, np.int64),
        weights,
        _addresses(activations, activations.ACTIVATIONS[network.activation]),
        _addresses(heads, functions) if functions else (0, 0),
        network.activation == "silu",
        2 * head.width if type(head) is SharedSigma else head.width,
        np.array(getattr(head, "groups", []), np.int64),
        float(getattr(head, "max_log_sigma", 0.0)),
        normaliser.mean.numpy(),
        normaliser.scale.numpy(),
        normaliser.limit.numpy(),
    )


def gru_view(network: networks.Network) -> Gru | None:
    if network.cell is None:
        return None
    network.flat_weights()  # of which the cell's weights are then views
    weights = (each.detach().numpy() for each in network.cell.parameters())
    input_weights, state_weights, input_bias, state_bias = weights
    mean, scale, limit = (each.numpy() for each in network.normaliser.buffers())
    skips = network.cell.memory.skip
    return Gru(input_weights, state_weights, input_bias, state_bias, skips, mean, scale, limit)


def _addresses(module: ModuleType, functions: tuple[Any, Any]) -> tuple[int, int]:
    return module.FORWARD.address(functions[0]), module.BACKWARD.address(functions[1])
