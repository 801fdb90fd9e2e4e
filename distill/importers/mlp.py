"""Building a NetworkPolicy from the layers in another library's state dict."""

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
class StateDict:
    """A state dict from which layers are taken, so that what is left over can be refused."""

    path: Path
    remaining: dict[str, Floats]

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.remaining)

    def pop_linear(self, name: str) -> Layer:
        return Layer(self.remaining.pop(f"{name}.weight"), self.remaining.pop(f"{name}.bias"))

    def pop_sequential(self, prefix: str) -> list[Layer]:
        """The linear layers at indices 0, 2, 4, … of an nn.Sequential."""
        layers: list[Layer] = []
        while np.ndim(self.remaining.get(f"{prefix}.{2 * len(layers)}.weight", ())) == 2:
            layers.append(self.pop_linear(f"{prefix}.{2 * len(layers)}"))
        return layers

    def pop_rnn(self, prefix: str) -> dict[str, Floats]:
        """The weights of an nn.GRU or nn.LSTM, under torch's names; empty if there is none."""
        pattern = rf"{re.escape(prefix)}\.(weight|bias)_[ih]h_l\d+"
        names = [name for name in self.remaining if re.fullmatch(pattern, name)]
        return {name.removeprefix(f"{prefix}."): self.remaining.pop(name) for name in names}

    def refuse_remaining(self) -> None:
        if self.remaining:
            names = ", ".join(list(self.remaining)[:3])
            raise InputError(
                f"{self.path} has layers that distill cannot run ({names}). {USE_A_FUNCTION}"
            )


def activation_named(name: str, path: Path | None) -> Activation:
    """The activation for a word, or a repr such as <class 'torch.nn.modules.activation.ReLU'>."""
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
        initial = module_arrays(network.cell.rnn)
        zero_biases = {name: np.zeros_like(initial[name]) for name in initial if "bias" in name}
        load_module(network.cell.rnn, zero_biases | cell)
    for linear, (weight, bias) in zip(network.linears, layers, strict=True):
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    if log_sigma is not None:
        network.head.get_parameter("log_sigma").copy_(torch.tensor(log_sigma))
    if statistics is not None:
        if not (np.isfinite(statistics.mean).all() and (statistics.sigma > 0).all()):
            raise ValueError("its observation statistics are not finite")
        network.normaliser.set(*statistics)
    return policy
