"""The operators that a chain may use, applied to stand-ins for tensors.

A method op_<name> stands for torch.<name>, with torch's parameters.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.importers.chain import NotAChain
from distill.importers.torchscript.program import Program
from distill.importers.torchscript.scalars import FLOAT32, FLOAT64, QUERIES, SCALARS
from distill.importers.torchscript.shapes import VIEWS
from distill.importers.torchscript.state import State, other_memory
from distill.importers.torchscript.values import Constant, Step, Tensor, Variable

# The values of its parameters for which each of torch's activations is distill's.
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("tanh", "relu", "silu", "selu", "sigmoid", "mish")},
    "elu": {"alpha": 1, "scale": 1, "input_scale": 1},
    "celu": {"alpha": 1},
    "leaky_relu": {"negative_slope": 0.01},
    "softplus": {"beta": 1, "threshold": 20},
    "gelu": {"approximate": "none"},
}
_ALIASES = {
    **{"clip": "clamp", "mm": "matmul", "log_softmax": "softmax", "true_divide": "div"},
    **{"alpha_dropout": "dropout", "feature_dropout": "dropout", "cpu": "contiguous"},
    **{"concat": "cat", "NumToTensor": "tensor", "as_tensor": "tensor", "Int": "int"},
}
_OF_CONSTANTS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "reciprocal", "square")},
    "rsqrt": lambda x: x**-0.5,
}
_BRANCHES = "it combines two results, as a skip connection or a second branch does"


class Operators:
    def __init__(self, program: Program) -> None:
        self.program, self.state = program, State()

    def apply(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        first = arguments[0] if arguments else None
        try:
            with np.errstate(all="ignore"):  # Chain refuses what is not finite
                if name in ("copy_", "fill_", "zero_") and isinstance(first, Constant):
                    return self._store(*arguments, **keywords)
                if not name.endswith("_") or name.endswith("__"):
                    return self._apply(_ALIASES.get(name, name), arguments, keywords)
                if isinstance(first, Variable):
                    return first.overwrite(self.apply(name[:-1], arguments, keywords))
                if isinstance(first, Constant) and first.slot:
                    raise other_memory(first.slot)
                raise NotAChain(f"it uses torch.{name[:80]}")
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            raise NotAChain(
                f"it gives torch.{name[:80]} arguments that distill does not follow"
            ) from None

    def _apply(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if name in QUERIES:
            return QUERIES[name](*arguments, **keywords)
        has_tensor = any(isinstance(each, Tensor) for each in arguments)
        if name in SCALARS and not has_tensor:
            return SCALARS[name](*arguments, **keywords)
        if name in VIEWS:
            x, *others = arguments
            if isinstance(found := VIEWS[name](x.array, *others, **keywords), list):
                return [self._view(x, each) for each in found]
            return self._view(x, found)
        for each in (*arguments, *keywords.values()):
            if isinstance(each, Variable):
                self.program.spend("computed values", each.array.size)
        if name in _ACTIVATIONS:
            return self._activate(name, *arguments, **keywords)
        if name in _OF_CONSTANTS and isinstance(arguments[0], Constant) and not keywords:
            return self._compute(_OF_CONSTANTS[name], arguments[0])
        if method := getattr(self, f"op_{name}", None):
            return method(*arguments, **keywords)
        if name in ("int", "float", "item", "ScalarImplicit"):
            return SCALARS.get(name, float)(self.numbers(*arguments).item())
        if name in ("bool", "Bool", "eq", "ne", "lt", "le", "gt", "ge"):
            raise NotAChain("it tests the values in a tensor")
        raise NotAChain(f"it uses torch.{name[:80]}")

    def numbers(self, value: Any) -> Array:
        """The numbers in something that must be the same at every step."""
        match value:
            case Variable():
                raise NotAChain(_BRANCHES)
            case Constant(array, slot):
                if slot is not None:
                    self.state.computed_with.add(slot.storage)
                return array
            case int() | float():
                return np.array(float(value))
        raise TypeError

    def _view(self, x: Tensor, array: Array) -> Tensor:
        is_copy = not np.may_share_memory(x.array, array)
        self.program.spend("computed values", array.size * is_copy)
        return replace(x, array=array)

    def _compute(self, function: Any, *operands: Any) -> Constant:
        arrays = [self.numbers(each) for each in operands]
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        self.program.spend("computed values", math.prod(shape))
        return Constant(np.asarray(function(*(each.astype(float) for each in arrays))))

    def _elementwise(self, x: Variable, name: str, *operands: Any) -> Variable:
        arrays = [self.numbers(each) for each in operands]
        shape = np.broadcast_shapes(x.array.shape, *(each.shape for each in arrays))
        if math.prod(shape) != x.array.size:
            raise ValueError
        return x.then(name, *(np.broadcast_to(each, shape) for each in arrays), shape=shape)

    def _store(self, target: Constant, value: Any = 0.0, non_blocking: bool = False) -> Constant:
        self.state.write(target, value.copy() if isinstance(value, Variable) else value)
        return target

    def _activate(self, name: str, x: Any, *arguments: Any, **keywords: Any) -> Variable:
        usual = _ACTIVATIONS[name]
        given = dict(zip(list(usual)[: len(arguments)], arguments, strict=True)) | keywords
        if name == "gelu" and given == {"approximate": "tanh"}:
            name, given = "gelu_tanh", {}
        for key, value in given.items():
            if value != usual[key]:
                shown = value if isinstance(value, int | float) else "another value"
                raise NotAChain(f"its {name} has {key} = {shown}, and distill's has {usual[key]}")
        return x.then("activate", "elu" if name == "celu" else name)

    # Making and copying tensors

    def op_tensor(self, data: Any, dtype: int | None = None, **placement: Any) -> Constant:
        if dtype not in (None, FLOAT32, FLOAT64):
            raise ValueError
        if isinstance(data, list):
            self.program.spend("expressions", len(data))
            return Constant(np.array([float(each) for each in data]))
        return Constant(self.numbers(data))

    def op_zeros(self, size: list[int], **placement: Any) -> Constant:
        return self._compute(np.asarray, Constant(np.broadcast_to(0.0, size)))

    def op_zeros_like(self, x: Tensor, **placement: Any) -> Constant:
        return self.op_zeros(list(x.array.shape))

    def op_clone(self, x: Tensor, memory_format: Any = None) -> Tensor:
        return x.copy() if isinstance(x, Variable) else replace(x, is_copy=True)

    def op_contiguous(self, x: Tensor, memory_format: Any = None) -> Tensor:
        """It may give a view or a copy, so nothing may depend on which."""
        return replace(x) if isinstance(x, Variable) else replace(x, is_copy=True)

    def op_to(self, x: Tensor, *arguments: Any, dtype: Any = None, **placement: Any) -> Tensor:
        # Of its several forms, each has the type as its first number.
        code = next((each for each in (dtype, *arguments) if type(each) is int), FLOAT32)
        if code not in (FLOAT32, FLOAT64) or any(isinstance(each, Constant) for each in arguments):
            raise NotAChain("it converts values to a type other than float32 or float64")
        return self.op_contiguous(x)

    def op_cat(self, tensors: list[Tensor], dim: int = 0) -> Tensor:
        if len(tensors) != 1:
            raise NotAChain("it joins tensors (torch.cat), as for a history or a second branch")
        return self.op_clone(tensors[0])

    # Arithmetic

    def op_add(self, a: Any, b: Any, alpha: float = 1) -> Tensor:
        b = b if alpha == 1 else self.op_mul(b, alpha)
        a, b = (b, a) if isinstance(b, Variable) else (a, b)
        if isinstance(a, Variable):
            return self._elementwise(a, "add", b)
        return self._compute(np.add, a, b)

    def op_sub(self, a: Any, b: Any, alpha: float = 1) -> Tensor:
        return self.op_add(a, b, -alpha)

    def op_rsub(self, a: Any, b: Any, alpha: float = 1) -> Tensor:
        return self.op_add(b, a, -alpha)

    def op_neg(self, x: Tensor) -> Tensor:
        return self.op_mul(x, -1)

    def op_mul(self, a: Any, b: Any) -> Tensor:
        for x, gate in ((a, b), (b, a)):  # activations that are written out
            match _steps_between(x, gate):
                case [Step("activate", ("sigmoid",))]:
                    return x.then("activate", "silu")
                case [Step("activate", ("softplus",)), Step("activate", ("tanh",))]:
                    return x.then("activate", "mish")
        a, b = (b, a) if isinstance(b, Variable) else (a, b)
        if isinstance(a, Variable):
            return self._elementwise(a, "multiply", b)
        return self._compute(np.multiply, a, b)

    def op_div(self, a: Any, b: Any) -> Tensor:
        match _steps_between(a, b):
            case [Step("abs"), Step("add", (term,))] if (term == 1).all():
                return a.then("activate", "softsign")
        return self.op_mul(a, self._compute(np.reciprocal, b))

    def op_abs(self, x: Variable) -> Variable:
        return x.then("abs")

    def op_pow(self, x: Constant, exponent: float) -> Constant:
        if isinstance(x, Variable):
            raise NotAChain("it uses torch.pow")
        return self._compute(np.power, x, exponent)

    def op_clamp(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        bounds = (-np.inf if min is None else min, np.inf if max is None else max)
        if isinstance(x, Variable):
            return self._elementwise(x, "clip", *bounds)
        return self._compute(np.clip, x, *bounds)

    def op_clamp_min(self, x: Tensor, min: Any) -> Tensor:
        return self.op_clamp(x, min)

    def op_clamp_max(self, x: Tensor, max: Any) -> Tensor:
        return self.op_clamp(x, None, max)

    def op_hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.op_clamp(x, min_val, max_val)

    # Layers

    def op_linear(self, x: Variable, weight: Constant, bias: Constant | None = None) -> Variable:
        outputs, inputs = (matrix := self.numbers(weight)).shape
        if x.array.shape[-1] != inputs:
            raise NotAChain("the sizes of its layers do not fit one another")
        if x.array.size != inputs:
            raise NotAChain("it applies one layer to several parts of its input")
        self.program.spend("computed values", outputs)
        result = x.then("linear", matrix, shape=(*x.array.shape[:-1], outputs))
        return result if bias is None else self._elementwise(result, "add", bias)

    def op_matmul(self, x: Variable, weight: Constant) -> Variable:
        return self.op_linear(x, Constant(self.numbers(weight).T))

    def op_addmm(self, bias: Any, x: Any, weight: Any, beta: float = 1, alpha: float = 1) -> Tensor:
        return self.op_add(self.op_mul(bias, beta), self.op_matmul(x, weight), alpha)

    def op_dropout(self, x: Tensor, p: float, train: bool) -> Tensor:
        if train and p:
            raise NotAChain("its dropout is on, as in training mode")
        return self.op_contiguous(x)

    def op_batch_norm(
        self, x: Variable, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any
    ) -> Tensor:
        is_training, _, epsilon, _ = settings
        if is_training:
            raise NotAChain("its batch normalisation uses each batch's own statistics")
        if x.array.ndim != 2:
            raise ValueError
        sigma = self._compute(np.sqrt, self.op_add(variance, epsilon))
        scaled = self.op_div(self.op_sub(x, mean), sigma)
        scaled = scaled if weight is None else self.op_mul(scaled, weight)
        return scaled if bias is None else self.op_add(scaled, bias)

    def op_softmax(self, x: Variable, dim: int, dtype: int | None = None) -> Variable:
        if not 1 < x.array.shape[dim] == x.array.size:
            raise NotAChain("its softmax or argmax is not over all of its outputs")
        return x.then("softmax")

    def op_argmax(self, x: Variable, dim: int | None = None, keepdim: bool = False) -> Variable:
        self.op_softmax(x, int(np.argmax(x.array.shape)) if dim is None else dim)
        return x.then("argmax", shape=(1,) * (x.array.ndim - (not keepdim)))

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
            weights = {k: self.numbers(v) for k, v in zip(names, layer, strict=False) if v}
            shapes = [(gates, x.array.size), (gates, size), (gates,), (gates,)]
            if any(array.shape != shapes[names.index(key)] for key, array in weights.items()):
                raise NotAChain("the sizes of its layers do not fit one another")
            x = x.then("recur", weights, shape=(*x.array.shape[:-1], size))
        self.state.fed[x.steps[-1]] = state
        return [x, *(x.then("state", n, size, shape=(*leading, size)) for n in range(len(state)))]


def _steps_between(x: Any, later: Any) -> tuple[Step, ...] | None:
    """The steps by which `later` was computed from `x`, if it was."""
    if isinstance(x, Variable) and isinstance(later, Variable):
        start, path = x.path(), later.path()
        if path[: len(start)] == start and x.array.shape == later.array.shape:
            return path[len(start) :]
    return None
