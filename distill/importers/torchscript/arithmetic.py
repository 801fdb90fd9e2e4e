"""torch's elementwise operators, and those that make or copy a tensor."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.importers.chain import NotAChain
from distill.importers.torchscript.program import Program
from distill.importers.torchscript.scalars import FLOAT32, FLOAT64, dtype_of
from distill.importers.torchscript.state import State
from distill.importers.torchscript.values import Constant, Step, Tensor, Variable

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "reciprocal", "square")},
    "rsqrt": lambda x: x**-0.5,
}


class Arithmetic:
    """A method op_<name> stands for torch.<name>, and has its parameters."""

    def __init__(self, program: Program, state: State) -> None:
        self.program, self.state = program, state

    def numbers(self, value: Any) -> Array:
        """The numbers in something that must be the same at every step."""
        match value:
            case Variable():
                raise NotAChain("it uses a result where a stored weight or bound belongs")
            case Constant(array, stored):
                if stored is not None:
                    self.state.computed_with.add(stored.storage)
                return array
            case int() | float():
                return np.array(float(value))
        raise TypeError

    def compute(self, function: Any, *operands: Any) -> Constant:
        """The result of a NumPy function of constants."""
        arrays = [self.numbers(each) for each in operands]
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        self.program.spend("computed values", math.prod(shape))
        return Constant(np.asarray(function(*(each.astype(float) for each in arrays))))

    def elementwise(self, x: Variable, name: str, *operands: Any) -> Variable:
        """`x` after the step `name`, whose constant operands are broadcast to its shape."""
        arrays = [self.numbers(each) for each in operands]
        shape = np.broadcast_shapes(x.array.shape, *(each.shape for each in arrays))
        if math.prod(shape) != x.array.size:
            raise ValueError
        return x.followed_by(name, *(np.broadcast_to(each, shape) for each in arrays), shape=shape)

    def combine(self, name: str, a: Variable, b: Variable) -> Variable:
        """The sum or product of two results, as in a skip connection."""
        shape = np.broadcast_shapes(a.array.shape, b.array.shape)
        self.program.spend("computed values", math.prod(shape))
        paths = [replace(x, array=np.broadcast_to(x.array, shape)).path() for x in (a, b)]
        return Variable.of((Step("combine", (name, paths)),), shape)

    def function(self, name: str, x: Tensor) -> Tensor:
        if isinstance(x, Variable):
            return x.followed_by("function", name)
        return self.compute(FUNCTIONS[name], x)

    # Making and copying tensors

    def op_tensor(self, data: Any, dtype: int | None = None, **placement: Any) -> Constant:
        if dtype not in (None, FLOAT32, FLOAT64):
            raise ValueError
        if isinstance(data, list):
            self.program.spend("expressions", len(data))
            return Constant(np.array([float(each) for each in data]))
        return Constant(self.numbers(data))

    def op_zeros(self, size: list[int], **placement: Any) -> Constant:
        return self.compute(np.asarray, Constant(np.broadcast_to(0.0, size)))

    def op_zeros_like(self, x: Tensor, **placement: Any) -> Constant:
        return self.op_zeros(list(x.array.shape))

    def op_clone(self, x: Tensor, memory_format: Any = None) -> Tensor:
        return x.copy() if isinstance(x, Variable) else replace(x, is_copy=True)

    def op_contiguous(self, x: Tensor, memory_format: Any = None) -> Tensor:
        """It may give a view or a copy, so nothing may depend on which."""
        return replace(x) if isinstance(x, Variable) else replace(x, is_copy=True)

    def op_to(self, x: Tensor, *arguments: Any, dtype: Any = None, **placement: Any) -> Tensor:
        # Of its several forms, each gives the type by its first number or tensor.
        given = (dtype_of(each) if isinstance(each, Tensor) else each for each in arguments)
        code = next((each for each in (dtype, *given) if type(each) is int), FLOAT32)
        if code not in (FLOAT32, FLOAT64):
            raise NotAChain("it converts values to a type other than float32 or float64")
        return self.op_contiguous(x)

    def op_cat(self, tensors: list[Tensor], dim: int = 0) -> Tensor:
        if len(tensors) == 1:
            return self.op_clone(tensors[0])
        self.program.spend("computed values", sum(1 + each.array.size for each in tensors))
        if not any(isinstance(each, Variable) for each in tensors):
            return Constant(np.concatenate([self.numbers(each) for each in tensors], dim))
        parts, places, size = list[Any](), [], 0
        for each in tensors:
            parts.append(each.path() if isinstance(each, Variable) else self.numbers(each).ravel())
            places.append(size + np.arange(each.array.size).reshape(each.array.shape))
            size += each.array.size
        return Variable((Step("join", (parts,)),), size, np.concatenate(places, dim))

    # Arithmetic

    def op_add(self, a: Any, b: Any, alpha: float = 1) -> Tensor:
        b = b if alpha == 1 else self.op_mul(b, alpha)
        if isinstance(a, Variable) and isinstance(b, Variable):
            return self.combine("add", a, b)
        a, b = (b, a) if isinstance(b, Variable) else (a, b)
        if isinstance(a, Variable):
            return self.elementwise(a, "add", b)
        return self.compute(np.add, a, b)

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
                    return x.followed_by("activate", "silu")
                case [Step("activate", ("softplus",)), Step("activate", ("tanh",))]:
                    return x.followed_by("activate", "mish")
        if isinstance(a, Variable) and isinstance(b, Variable):
            return self.combine("multiply", a, b)
        a, b = (b, a) if isinstance(b, Variable) else (a, b)
        if isinstance(a, Variable):
            return self.elementwise(a, "multiply", b)
        return self.compute(np.multiply, a, b)

    def op_div(self, a: Any, b: Any) -> Tensor:
        match _steps_between(a, b):
            case [Step("function", ("abs",)), Step("add", (term,))] if (term == 1).all():
                return a.followed_by("activate", "softsign")
        return self.op_mul(a, self.function("reciprocal", b))

    def op_pow(self, x: Tensor, exponent: float) -> Tensor:
        if isinstance(x, Variable):
            return x.followed_by("power", float(exponent))
        return self.compute(np.power, x, exponent)

    def op_clamp(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        bounds = (-np.inf if min is None else min, np.inf if max is None else max)
        if isinstance(x, Variable):
            return self.elementwise(x, "clip", *bounds)
        return self.compute(np.clip, x, *bounds)

    def op_clamp_min(self, x: Tensor, min: Any) -> Tensor:
        return self.op_clamp(x, min)

    def op_clamp_max(self, x: Tensor, max: Any) -> Tensor:
        return self.op_clamp(x, None, max)

    def op_max(self, a: Tensor, b: Any = None) -> Tensor:
        return self.op_clamp_min(*_value_and_bound("max", a, b))

    def op_min(self, a: Tensor, b: Any = None) -> Tensor:
        return self.op_clamp_max(*_value_and_bound("min", a, b))

    def op_hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.op_clamp(x, min_val, max_val)


def _value_and_bound(name: str, a: Tensor, b: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(b, Tensor):  # then it is an axis
        raise NotAChain(f"it uses torch.{name} over an axis")
    return (b, a) if isinstance(b, Variable) else (a, b)


def _steps_between(x: Any, later: Any) -> tuple[Step, ...] | None:
    """The steps by which `later` was computed from `x`, if it was."""
    if isinstance(x, Variable) and isinstance(later, Variable):
        start, path = x.path(), later.path()
        if path[: len(start)] == start and x.array.shape == later.array.shape:
            return path[len(start) :]
    return None
