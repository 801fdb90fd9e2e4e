"""Another tool's layers as one of our own policies."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.policies.actions import Actions
from distill.policies.architecture import Architecture
from distill.policies.file import load_module, module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import ACTIVATIONS
from distill.settings.schema import Activation

USE_A_FUNCTION = "Load it in a Python function of your own, and name that as file.py:function."


class Layer(NamedTuple):
    weight: Floats
    bias: Floats


class Statistics(NamedTuple):
    mean: Array
    sigma: Array
    limit: Array


@dataclass
class Tensors:
    """A state dict from which layers are taken, so that what is left over can be refused."""

    path: Path
    left: dict[str, Floats]

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.left)

    def layer(self, name: str) -> Layer:
        return Layer(self.left.pop(f"{name}.weight"), self.left.pop(f"{name}.bias"))

    def sequence(self, prefix: str) -> list[Layer]:
        """The linear layers at places 0, 2, 4, … of an nn.Sequential."""
        layers: list[Layer] = []
        while np.ndim(self.left.get(f"{prefix}.{2 * len(layers)}.weight", ())) == 2:
            layers.append(self.layer(f"{prefix}.{2 * len(layers)}"))
        return layers

    def cell(self, prefix: str) -> dict[str, Floats]:
        """The weights of an nn.GRU or nn.LSTM, under torch's own names; none if there is none."""
        names = [
            n
            for n in self.left
            if re.fullmatch(rf"{re.escape(prefix)}\.(weight|bias)_[ih]h_l\d+", n)
        ]
        return {name.removeprefix(f"{prefix}."): self.left.pop(name) for name in names}

    def refuse_the_rest(self) -> None:
        if self.left:
            names = ", ".join(list(self.left)[:3])
            raise InputError(
                f"{self.path} has layers that distill cannot run ({names}). {USE_A_FUNCTION}"
            )


def activation_named(name: str, path: Path | None) -> Activation:
    """From a class's text, such as <class 'torch.nn.modules.activation.ReLU'>, or a plain word."""
    word = re.sub(r"^<class 'torch\.nn\.[\w.]*\.(\w+)'>$", r"\1", name).lower()
    word = {"leakyrelu": "leaky_relu", "lrelu": "leaky_relu", "swish": "silu"}.get(word, word)
    if word not in ACTIVATIONS:
        raise InputError(
            f"{path} uses the activation {name[:80]}; distill has {', '.join(ACTIVATIONS)}. "
            + USE_A_FUNCTION
        )
    return word


def unbounded(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,), np.float32)


@torch.no_grad()
def assemble(
    observation_space: Space,
    actions: Actions,
    layers: list[Layer],
    log_sigma: Array | None,
    statistics: Statistics | None,
    cell: dict[str, Floats] | None = None,
    **architecture: Any,
) -> NetworkPolicy:
    if cell:
        gates, size = cell["weight_hh_l0"].shape
        count = sum(name.startswith("weight_hh") for name in cell)
        kind = "gru" if gates == 3 * size else "lstm"
        architecture["memory"] = {"cell": kind, "size": size, "layers": count, "skip": False}
    hidden = [len(layer.bias) for layer in layers[:-1]]
    checked = msgspec.convert({"hidden": hidden, **architecture}, Architecture)
    widths = [layer.weight.shape[1] for layer in layers[1:]]
    if widths != hidden:
        raise ValueError(f"layers of {hidden} outputs feed layers of {widths} inputs")
    given = [*(array for layer in layers for array in layer), *(cell or {}).values()]
    if checked.parameters(observation_space, actions) > 2 * sum(array.size for array in given):
        raise ValueError("it has fewer weights than its layers need")
    policy = NetworkPolicy(observation_space, actions, None, checked)
    network = policy.network
    if cell and network.cell is not None:
        unbiased = {
            name: np.zeros_like(a)
            for name, a in module_arrays(network.cell.rnn).items()
            if "bias" in name
        }
        load_module(network.cell.rnn, unbiased | cell)
    for ours, theirs in zip(network.linears, layers, strict=True):
        ours.load_state_dict(
            {name: torch.tensor(array) for name, array in theirs._asdict().items()}
        )
    if log_sigma is not None:
        network.head.get_parameter("log_sigma").copy_(torch.tensor(log_sigma))
    if statistics is not None:
        if not (np.isfinite(statistics.mean).all() and (statistics.sigma > 0).all()):
            raise ValueError("its observation statistics are not finite")
        network.normaliser.set(*statistics)
    return policy
