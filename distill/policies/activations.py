"""The activation functions, and the names that other libraries give them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from distill.settings.schema import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": functional.relu,
    "elu": functional.elu,
    "silu": functional.silu,
    "leaky_relu": functional.leaky_relu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),  # JAX's default GELU
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "mish": functional.mish,
    "identity": torch.clone,
}
_OTHER_NAMES = {
    "swish": "silu",
    "lrelu": "leaky_relu",
    "leakyrelu": "leaky_relu",
    "celu": "elu",  # the two are equal at the default α of 1
    "soft_sign": "softsign",
    "none": "identity",
}


def own_name(name: str) -> str:
    """distill's name for an activation, such as silu for Swish."""
    return _OTHER_NAMES.get(name.lower(), name.lower())
