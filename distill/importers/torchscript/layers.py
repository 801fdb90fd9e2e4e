"""torch's layers, activations and recurrent cells."""

from typing import Any

import numpy as np

from distill.importers.chain import NotAChain
from distill.importers.torchscript.arithmetic import Arithmetic
from distill.importers.torchscript.values import Constant, Tensor, Variable

SIZES_DIFFER = "the sizes of its layers do not fit one another"
# The values of its parameters for which each of torch's activations is distill's.
ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("tanh", "relu", "silu", "selu", "sigmoid", "mish")},
    "elu": {"alpha": 1, "scale": 1, "input_scale": 1},
    "celu": {"alpha": 1},
    "leaky_relu": {"negative_slope": 0.01},
    "softplus": {"beta": 1, "threshold": 20},
    "gelu": {"approximate": "none"},
}


class Layers:
    """A method op_<name> stands for torch.<name>, and has its parameters."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self.program, self.state = arithmetic, arithmetic.program, arithmetic.state

    def activate(self, name: str, x: Any, *arguments: Any, **keywords: Any) -> Variable:
        usual = ACTIVATIONS[name]
        given = dict(zip(list(usual)[: len(arguments)], arguments, strict=True)) | keywords
        if name == "gelu" and given == {"approximate": "tanh"}:
            name, given = "gelu_tanh", {}
        for key, value in given.items():
            if value != usual[key]:
                shown = value if isinstance(value, int | float) else "another value"
                raise NotAChain(f"its {name} has {key} = {shown}, and distill's has {usual[key]}")
        return x.followed_by("activate", "elu" if name == "celu" else name)

    def op_linear(self, x: Variable, weight: Constant, bias: Constant | None = None) -> Variable:
        matrix = self.arithmetic.numbers(weight)
        outputs, inputs = matrix.shape
        if x.array.shape[-1] != inputs:
            raise NotAChain(SIZES_DIFFER)
        if x.array.size != inputs:
            raise NotAChain("it applies one layer to several parts of its input")
        self.program.spend("computed values", outputs)
        result = x.followed_by("linear", matrix, shape=(*x.array.shape[:-1], outputs))
        return result if bias is None else self.arithmetic.elementwise(result, "add", bias)

    def op_matmul(self, x: Variable, weight: Constant) -> Variable:
        return self.op_linear(x, Constant(self.arithmetic.numbers(weight).T))

    def op_addmm(self, bias: Any, x: Any, weight: Any, beta: float = 1, alpha: float = 1) -> Tensor:
        return self.arithmetic.op_add(
            self.arithmetic.op_mul(bias, beta), self.op_matmul(x, weight), alpha
        )

    def op_dropout(self, x: Tensor, p: float, train: bool) -> Tensor:
        if train and p:
            raise NotAChain("its dropout is on, as in training mode")
        return self.arithmetic.op_contiguous(x)

    def op_batch_norm(
        self, x: Variable, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any
    ) -> Tensor:
        is_training, _, epsilon, _ = settings
        if is_training:
            raise NotAChain("its batch normalisation uses each batch's own statistics")
        if x.array.ndim != 2:
            raise ValueError
        sigma = self.arithmetic.compute(np.sqrt, self.arithmetic.op_add(variance, epsilon))
        scaled = self.arithmetic.op_div(self.arithmetic.op_sub(x, mean), sigma)
        scaled = scaled if weight is None else self.arithmetic.op_mul(scaled, weight)
        return scaled if bias is None else self.arithmetic.op_add(scaled, bias)

    def op_layer_norm(
        self, x: Variable, shape: list[int], weight: Any = None, bias: Any = None, *settings: Any
    ) -> Tensor:
        epsilon = settings[0] if settings else 1e-5
        axes = list(range(-len(shape), 0))
        centred = self.arithmetic.op_sub(x, self.op_mean(x, axes, True))
        variance = self.op_mean(self.arithmetic.function("square", centred), axes, True)
        sigma = self.arithmetic.function("sqrt", self.arithmetic.op_add(variance, epsilon))
        scaled = self.arithmetic.op_div(centred, sigma)
        scaled = scaled if weight is None else self.arithmetic.op_mul(scaled, weight)
        return scaled if bias is None else self.arithmetic.op_add(scaled, bias)

    def op_sum(self, x: Any, dim: Any = None, keepdim: bool = False) -> Variable:
        axes = None if dim in (None, []) else tuple(np.ravel(dim))
        total = x.array.sum(axes, keepdims=keepdim)
        if total.size != 1:
            raise NotAChain("it sums or normalises several parts of a tensor at once")
        return x.followed_by("sum", shape=total.shape)

    def op_mean(self, x: Any, dim: Any = None, keepdim: bool = False) -> Tensor:
        return self.arithmetic.op_div(self.op_sum(x, dim, keepdim), x.array.size)

    def op_norm(self, x: Any, p: float = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
        if not 0 < p < np.inf:
            raise ValueError
        powers = self.arithmetic.op_pow(self.arithmetic.function("abs", x), p)
        return self.arithmetic.op_pow(self.op_sum(powers, dim, keepdim), 1 / p)

    def op_softmax(self, x: Variable, dim: int, dtype: int | None = None) -> Variable:
        if not 1 < x.array.shape[dim] == x.array.size:
            raise NotAChain("its softmax or argmax is not over all of its outputs")
        return x.followed_by("softmax")

    def op_log_softmax(self, x: Variable, dim: int, dtype: int | None = None) -> Variable:
        self.op_softmax(x, dim)
        return x.followed_by("softmax", True)  # in logarithms

    def op_argmax(self, x: Variable, dim: int | None = None, keepdim: bool = False) -> Variable:
        self.op_softmax(x, int(np.argmax(x.array.shape)) if dim is None else dim)
        return x.followed_by("argmax", keepdim, shape=(1,) * (x.array.ndim - (not keepdim)))

    def op_lstm(self, x: Variable, hx: list[Any], params: list[Any], *settings: Any) -> list[Any]:
        has_biases, layers, dropout, train, bidirectional, _ = settings
        self.op_dropout(x, dropout if layers > 1 else 0, train)
        each = 4 if has_biases else 2
        if bidirectional or len(params) != layers * each:
            raise NotAChain("its recurrent cell is bidirectional, or has a projection")
        if x.array.shape[:-1] != (1, 1):
            raise NotAChain("its recurrent cell takes a sequence, not one observation at a time")
        weights = [params[start : start + each] for start in range(0, len(params), each)]
        return self._recur(x, hx, weights, (layers, 1))

    def op_gru(self, x: Variable, hx: Any, params: list[Any], *settings: Any) -> list[Any]:
        return self.op_lstm(x, [hx], params, *settings)

    def op_lstm_cell(self, x: Variable, hx: list[Any], *weights: Any) -> list[Any]:
        return self._recur(x, hx, [list(weights)], (1,))[1:]

    def op_gru_cell(self, x: Variable, hx: Any, *weights: Any) -> Variable:
        return self.op_lstm_cell(x, [hx], *weights)[0]

    def _recur(
        self, x: Variable, state: list[Any], layers: list[list[Any]], leading: tuple[int, ...]
    ) -> list[Variable]:
        """The output, then each part of the next state, whose shape starts with `leading`."""
        if not all(isinstance(each, Constant) for each in state):
            raise NotAChain("its recurrent cell's state is not what the last step left")
        size, names = state[0].array.shape[-1], ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        if len(state) > 2 or any(each.array.shape != (*leading, size) for each in state):
            raise NotAChain("its recurrent cell's state is not that of one environment")
        self.program.spend("computed values", 3 * len(layers) * size)
        gates = (2 + len(state)) * size
        for layer in layers:
            weights = {
                k: self.arithmetic.numbers(v) for k, v in zip(names, layer, strict=False) if v
            }
            shapes = [(gates, x.array.size), (gates, size), (gates,), (gates,)]
            if any(array.shape != shapes[names.index(key)] for key, array in weights.items()):
                raise NotAChain(SIZES_DIFFER)
            x = x.followed_by("recur", weights, shape=(*x.array.shape[:-1], size))
        self.state.fed[x.steps[-1]] = state
        return [
            x,
            *(x.followed_by("state", n, size, shape=(*leading, size)) for n in range(len(state))),
        ]
