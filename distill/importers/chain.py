"""Folding a traced sequence of operations into distill's form of a network.

That form is: normalise and clip → layers, a recurrent cell, layers → tanh, scale and clip, where
every stage but one layer may be missing. ONNX and TorchScript files are traced into it.
"""

from dataclasses import dataclass, replace

import numpy as np

from distill.arrays import Array, Floats
from distill.importers.mlp import Layer, Statistics
from distill.settings.schema import Activation

_NO_LIMIT = 1e30  # exporters write float32's largest number for a bound that is absent
_MAX_CENTRE = 1e3  # subtracting more in float32 would round small inputs by over 1e-4


class NotAChain(Exception):
    """Its message completes the sentence "distill cannot make this its own network: …"."""


@dataclass(frozen=True)
class Elementwise:
    """clip(scale · x + shift, low, high). Each field is one number, or one for each element."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0
    low: Array | float = -np.inf
    high: Array | float = np.inf

    @property
    def clips(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def arrays(self, width: int) -> list[Array]:
        fields = (self.scale, self.shift, self.low, self.high)
        if any(np.size(field) not in (1, width) for field in fields):
            raise NotAChain(f"it scales or clips {width} values by a constant of another size")
        return [np.broadcast_to(field, width) for field in fields]


class Chain:
    """Call a method for each operation in turn. One that does not fit raises NotAChain."""

    def __init__(self) -> None:
        self.statistics: Statistics | None = None
        self.encoder: list[Layer] = []  # the layers before a cell
        self.cell: dict[str, Floats] = {}  # under torch's names
        self.layers: list[Layer] = []
        self.activations: list[Activation] = []  # after the encoder's layers, then the others
        self.pending = Elementwise()  # since the last layer or activation
        self.second_half: Layer | None = None  # of the last layer, if only the first is used
        self.gives_choice = False  # the action is the index of the largest output
        self._lacks_bias: list[int] = []  # for each linear layer: its width if it has no bias
        self.inputs = self.width = 0  # unknown until the first weights

    def multiply(self, factor: Array | float) -> None:
        factor, now = _vector(factor), self.pending
        if not now.clips:
            self.pending = Elementwise(now.scale * factor, now.shift * factor)
        elif (factor > 0).all():
            self.pending = Elementwise(*(field * factor for field in vars(now).values()))
        else:
            raise NotAChain("it multiplies clipped values by a number that is not positive")

    def add(self, term: Array | float) -> None:
        term, now = _vector(term), self.pending
        if self.ends_in_a_layer:
            self._lacks_bias[-1] = 0
        self.pending = Elementwise(now.scale, now.shift + term, now.low + term, now.high + term)

    def clip(self, low: Array | float = -np.inf, high: Array | float = np.inf) -> None:
        low, high = (np.ravel(each).astype(float) for each in (low, high))
        low, high = (
            np.where(low < -_NO_LIMIT, -np.inf, low),
            np.where(high > _NO_LIMIT, np.inf, high),
        )
        if not (low <= high).all():
            raise NotAChain("it clips to an empty range")
        now = self.pending
        self.pending = replace(
            now, low=np.clip(now.low, low, high), high=np.clip(now.high, low, high)
        )

    def linear(self, weight: Array, bias: Array | None = None) -> None:
        """`weight` is [outputs, inputs]."""
        self.layers.append(self._absorb(weight, bias))
        self.width, self.second_half = len(weight), None
        self._lacks_bias.append(self.width if bias is None else 0)

    def activate(self, activation: Activation) -> None:
        if activation == "identity":
            return
        if not self.ends_in_a_layer:
            raise NotAChain(f"its {activation} does not follow a linear layer")
        if self.pending.clips:
            raise NotAChain("it clips a hidden layer")
        self._fold_into_last_layer()
        self.activations.append(activation)

    def recur(self, weights: dict[str, Floats]) -> None:
        """One layer of a GRU or LSTM: torch's weight_ih, weight_hh, and any bias_ih and bias_hh."""
        number = sum(name.startswith("weight_hh") for name in self.cell)
        if number and (
            self.layers or weights["weight_hh"].shape != self.cell["weight_hh_l0"].shape
        ):
            raise NotAChain("it has several recurrent cells that are not layers of one")
        first = self._absorb(weights["weight_ih"], weights.get("bias_ih"))
        weights = weights | {"weight_ih": first.weight, "bias_ih": first.bias}
        self.cell |= {f"{name}_l{number}": array for name, array in weights.items()}
        self.encoder, self.layers = self.encoder + self.layers, []
        self.width = weights["weight_hh"].shape[1]

    def keep_first(self, count: int) -> None:
        """Drop all but the first `count` values."""
        if count >= self.width > 0:
            return
        if not self.ends_in_a_layer or self.pending.clips or count < 1:
            raise NotAChain("it uses only part of its inputs or of a hidden layer")
        self._fold_into_last_layer()
        (weight, bias), self.pending = self.layers[-1], Elementwise()
        self.second_half = Layer(weight[count:], bias[count:]) if 2 * count == self.width else None
        self.layers[-1], self.width = Layer(weight[:count], bias[:count]), count
        self.pending = Elementwise()

    def choose(self) -> None:
        """An argmax, or a softmax whose most likely action is taken."""
        if not self.ends_in_a_layer or self.pending.clips:
            raise NotAChain("its argmax or softmax does not follow a linear layer")
        self._fold_into_last_layer()
        self.gives_choice = True

    @property
    def ends_in_a_layer(self) -> bool:
        return len(self.activations) < len(self.encoder) + len(self.layers)

    @property
    def absent_biases(self) -> int:
        return sum(self._lacks_bias)

    def finish(self) -> tuple[Activation, bool]:
        """End in a linear layer. Returns the hidden activation, and whether tanh comes last."""
        if not self.inputs:
            raise NotAChain("it has no weights")
        squashes = bool(self.layers) and not self.ends_in_a_layer and self.activations[-1] == "tanh"
        if squashes:
            self.activations.pop()
        elif not self.ends_in_a_layer:
            self.layers.append(Layer.identity(self.width))
        kinds = list(dict.fromkeys(self.activations))
        if len(kinds) > 1:
            raise NotAChain(f"it mixes the activations {' and '.join(kinds)}")
        if not squashes:
            self._fold_into_last_layer()
        return (kinds[0] if kinds else "identity"), squashes

    def _fold_into_last_layer(self) -> None:
        """Move the pending scale and shift, but not the clip, into the last layer."""
        (weight, bias), (scale, shift, low, high) = self.layers[-1], self.pending.arrays(self.width)
        self.layers[-1] = _layer(scale[:, None] * weight, scale * bias + shift)
        self.pending = Elementwise(low=low, high=high)

    def _absorb(self, weight: Array, bias: Array | None) -> Layer:
        """The layer with all that is pending moved into it, or into the statistics."""
        if weight.ndim != 2 or not weight.size or self.width not in (0, weight.shape[1]):
            raise NotAChain(f"{self.width} values meet weights of the shape {weight.shape}")
        if self.gives_choice:
            raise NotAChain("a layer follows its argmax or softmax")
        bias = np.broadcast_to(_vector(0.0 if bias is None else bias), len(weight))
        scale, shift, low, high = self.pending.arrays(weight.shape[1])
        is_first, clips, self.pending = not self.inputs, self.pending.clips, Elementwise()
        self.inputs = self.inputs or weight.shape[1]
        if is_first and (scale > 0).all():
            if (np.isfinite(low) != np.isfinite(high)).any():
                raise NotAChain("it clips its inputs on one side only")
            centre = np.nan_to_num(low) / 2 + np.nan_to_num(high) / 2  # the normaliser's is at 0
            if np.abs(centre).max() > _MAX_CENTRE:
                raise NotAChain("it clips its inputs to a range whose middle is far from 0")
            self.statistics = Statistics((centre - shift) / scale, 1 / scale, (high - low) / 2)
            return _layer(weight, bias + weight @ centre)
        if clips:
            raise NotAChain("it clips a hidden layer")
        weight, bias = weight * scale, bias + weight @ shift
        if self.ends_in_a_layer:  # two linear layers in a row are one
            before = self.layers.pop()
            if len(weight) * before.weight.shape[1] > 16 * (weight.size + before.weight.size):
                raise NotAChain("it has a narrow layer with no activation")
            weight, bias = weight @ before.weight, bias + weight @ before.bias
        return _layer(weight, bias)


def _vector(values: Array | float) -> Array:
    values = np.ravel(values).astype(float)
    if not np.isfinite(values).all():
        raise NotAChain("it holds numbers that are not finite")
    return values


def _layer(weight: Array, bias: Array) -> Layer:
    with np.errstate(over="ignore"):
        layer = Layer(weight.astype(np.float32), bias.astype(np.float32))
    if not all(np.isfinite(each).all() for each in layer):
        raise NotAChain("it holds numbers that are not finite")
    return layer
