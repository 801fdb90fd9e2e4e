"""A torch network as the kernels see it: plain arrays over the same memory."""

from types import ModuleType
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels import activations, heads
from distill.policies import networks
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


def has_kernel_layers(network: networks.Trainable) -> TypeGuard[networks.Network]:
    return (
        type(network) is networks.Network
        and network.is_mlp
        and network.mask is None
        and network.activation in activations.ACTIVATIONS
        and network.flat_weights().device.type == "cpu"
    )


def is_supported(network: networks.Trainable) -> bool:
    return has_kernel_layers(network) and type(network.head) in heads.HEADS


def view(network: networks.Network) -> Mlp:
    """A head that the kernels lack is left out: they then give the last layer's outputs."""
    head, normaliser = network.head, network.normaliser
    functions = heads.HEADS.get(type(head))
    return Mlp(
        np.array(network.sizes, np.int64),
        network.flat_weights().numpy(),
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


def _addresses(module: ModuleType, functions: tuple[Any, Any]) -> tuple[int, int]:
    return module.FORWARD.address(functions[0]), module.BACKWARD.address(functions[1])
