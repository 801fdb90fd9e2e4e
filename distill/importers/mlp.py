"""Building a NetworkPolicy from the layers in another library's state dict."""

import re
from collections.abc import Sequence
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
from distill.policies.activations import ACTIVATIONS, own_name
from distill.policies.architecture import Architecture
from distill.policies.assumptions import Assumptions
from distill.policies.file import load_module, module_arrays
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import MAX_WIDTH, Activation

USE_A_FUNCTION = "Load it in a Python function of your own, and name that as file.py:function."
BRAX_SIGMA = {"function": "softplus", "offset": 0.001}


class Layer(NamedTuple):
    weight: Floats
    bias: Floats

    @classmethod
    def identity(cls, size: int) -> "Layer":
        """A last layer for a network that ends in an activation: distill's end in a linear one."""
        if size > MAX_WIDTH:
            raise ValueError(f"its last layer passes the limit of {MAX_WIDTH:,} outputs")
        return cls(np.eye(size, dtype=np.float32), np.zeros(size, np.float32))

    def concatenated(self, other: "Layer") -> "Layer":
        """One layer that gives this one's outputs, and then the other's."""
        return Layer(np.vstack([self.weight, other.weight]), np.hstack([self.bias, other.bias]))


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
    word = re.sub(r"^<class 'torch\.nn\.[\w.]*\.(\w+)'>$", r"\1", name)
    word = own_name(word)
    if word not in ACTIVATIONS:
        raise InputError(
            f"{path} uses the activation {name[:80]}; distill has {', '.join(ACTIVATIONS)}. "
            + USE_A_FUNCTION
        )
    return word


def activation_of(
    stated: str | None,
    source: Path | None,
    assumptions: Assumptions,
    usual: str,
    missing: str,
    is_used: bool = True,
) -> Activation:
    """The activation that the file `source` states, or else --assume; refused without either.

    `missing` is a sentence on where it was looked for, and `usual` is the library's default.
    """
    if stated is None and not is_used:  # with no hidden layer, any that is given holds
        assumptions.default("activation", "identity", ACTIVATIONS)
        return "identity"
    if stated is None:
        return activation_named(
            assumptions.require("activation", usual, missing, ACTIVATIONS), None
        )
    activation = activation_named(stated, source)
    assumptions.state("activation", activation, source)
    return activation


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
    encoder: Sequence[Layer] = (),
    layer_norm: Layer | None = None,
    convolutions: Sequence[Layer] = (),
    **architecture: Any,
) -> NetworkPolicy:
    """`cell` has torch's names. `encoder` comes before it, and `layer_norm` after it.

    `architecture` has the other fields of Architecture; its `memory` only those not seen here.
    """
    if cell:
        gates, size = cell["weight_hh_l0"].shape
        count = sum(name.startswith("weight_hh") for name in cell)
        kind = "gru" if gates == 3 * size else "lstm"
        seen = {"cell": kind, "size": size, "layers": count, "layer_norm": layer_norm is not None}
        seen |= {"encoder": [len(layer.bias) for layer in encoder], "skip": False}
        architecture["memory"] = seen | architecture.get("memory", {})
    hidden = [len(layer.bias) for layer in layers[:-1]]
    checked = msgspec.convert({"hidden": hidden, **architecture}, Architecture)
    widths = [layer.weight.shape[1] for layer in layers[1:]]
    if widths != hidden:
        raise ValueError(f"layers of {hidden} outputs feed layers of {widths} inputs")
    every = *convolutions, *encoder, *layers
    given = [*(array for layer in every for array in layer), *(cell or {}).values()]
    if checked.parameters(observation_space, actions) > 2 * sum(array.size for array in given):
        raise ValueError("it has fewer weights than its layers need")
    policy = NetworkPolicy(observation_space, actions, None, checked)
    network = policy.network
    modules: list[torch.nn.Module] = [*network.linears]
    if cell and network.cell is not None:
        initial = module_arrays(network.cell.rnn)
        zero_biases = {name: np.zeros_like(initial[name]) for name in initial if "bias" in name}
        load_module(network.cell.rnn, zero_biases | cell)
        modules += [*network.cell.encoder, *filter(None, [network.cell.norm])]
    for module, layer in zip(modules, filter(None, [*layers, *encoder, layer_norm]), strict=True):
        load_module(module, layer._asdict())
    if network.convolutions is not None:
        for module, layer in zip(network.convolutions.layers, convolutions, strict=True):
            load_module(module, layer._asdict())
    if log_sigma is not None:
        network.head.get_parameter("log_sigma").copy_(torch.tensor(log_sigma))
    if statistics is not None:
        if not (np.isfinite(statistics.mean).all() and (statistics.sigma > 0).all()):
            raise ValueError("its observation statistics are not finite")
        network.normaliser.set(*statistics)
    return policy
