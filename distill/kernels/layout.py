"""A torch network as the kernels see it: plain arrays over the same memory."""

from typing import NamedTuple, TypeGuard

import numpy as np

from distill.arrays import Array, Floats
from distill.kernels.activations import CODES
from distill.policies import heads, networks

VALUE, SHARED_SIGMA, STATE_SIGMA, SOFTMAX = range(4)
_HEADS = {
    heads.Head: VALUE,
    heads.SharedSigma: SHARED_SIGMA,
    heads.StateSigma: STATE_SIGMA,
    heads.Softmax: SOFTMAX,
}


class Mlp(NamedTuple):
    sizes: Array  # inputs, hidden widths, outputs
    weights: Floats  # each layer's [out, in] matrix and its bias in turn; then a shared ln σ
    activation: int
    head: int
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
        and network.activation in CODES
        and network.flat_weights().device.type == "cpu"
    )


def is_supported(network: networks.Trainable) -> bool:
    return has_kernel_layers(network) and type(network.head) in _HEADS


def view(network: networks.Network) -> Mlp:
    """A head that the kernels lack is left out: they then give the last layer's outputs."""
    head, normaliser = network.head, network.normaliser
    kind = _HEADS.get(type(head), VALUE)
    return Mlp(
        np.array(network.sizes, np.int64),
        network.flat_weights().numpy(),
        CODES[network.activation],
        kind,
        2 * head.width if kind == SHARED_SIGMA else head.width,
        np.array(getattr(head, "groups", []), np.int64),
        float(getattr(head, "max_log_sigma", 0.0)),
        normaliser.mean.numpy(),
        normaliser.scale.numpy(),
        normaliser.limit.numpy(),
    )
