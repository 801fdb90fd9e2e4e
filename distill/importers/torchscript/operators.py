"""Applying one of torch's operators, by its name, to what stands for its arguments."""

from dataclasses import replace
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.importers.chain import NotAChain
from distill.importers.torchscript.arithmetic import FUNCTIONS, Arithmetic
from distill.importers.torchscript.layers import ACTIVATIONS, Layers
from distill.importers.torchscript.program import Program
from distill.importers.torchscript.scalars import QUERIES, SCALARS
from distill.importers.torchscript.shapes import VIEWS
from distill.importers.torchscript.state import State, other_memory
from distill.importers.torchscript.values import Constant, Tensor, Variable

# Operators that are read as another.
_ALIASES = {
    "clip": "clamp", "maximum": "max", "minimum": "min", "true_divide": "div", "mm": "matmul",
    "alpha_dropout": "dropout", "feature_dropout": "dropout",
    "cpu": "contiguous", "cuda": "contiguous", "type_as": "to", "concat": "cat",
    "concatenate": "cat", "linalg_vector_norm": "norm",
    "NumToTensor": "tensor", "as_tensor": "tensor", "Int": "int",
}  # fmt: skip


class Operators:
    def __init__(self, program: Program) -> None:
        self.program, self.state = program, State()
        self.arithmetic = Arithmetic(program, self.state)
        self.layers = Layers(self.arithmetic)

    def apply(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """A name that ends in one underscore changes its first argument in place."""
        first = arguments[0] if arguments else None
        try:
            with np.errstate(all="ignore"):  # Chain refuses what is not finite
                if name in ("copy_", "fill_", "zero_") and isinstance(first, Constant):
                    return self._store(*arguments, **keywords)
                if not name.endswith("_") or name.endswith("__"):
                    return self._apply(_ALIASES.get(name, name), arguments, keywords)
                if isinstance(first, Variable):
                    return first.overwrite(self.apply(name[:-1], arguments, keywords))
                if isinstance(first, Constant) and first.stored:
                    raise other_memory(first.stored)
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
            found = VIEWS[name](x.array, *others, **keywords)
            if isinstance(found, list):
                return [self._view(x, each) for each in found]
            return self._view(x, found)
        for each in (*arguments, *keywords.values()):
            if isinstance(each, Variable):
                self.program.spend("computed values", each.array.size)
        if name in ACTIVATIONS:
            return self.layers.activate(name, *arguments, **keywords)
        if name in FUNCTIONS:
            return self.arithmetic.function(name, *arguments, **keywords)
        for group in (self.arithmetic, self.layers):
            method = getattr(group, f"op_{name}", None)
            if method:
                return method(*arguments, **keywords)
        if name in ("int", "float", "item", "ScalarImplicit"):
            return SCALARS.get(name, float)(self.arithmetic.numbers(*arguments).item())
        if name in ("bool", "Bool", "eq", "ne", "lt", "le", "gt", "ge"):
            raise NotAChain("it tests the values in a tensor")
        raise NotAChain(f"it uses torch.{name[:80]}")

    def _view(self, x: Tensor, array: Array) -> Tensor:
        if not np.may_share_memory(x.array, array):
            self.program.spend("computed values", array.size)
        return replace(x, array=array)

    def _store(self, target: Constant, value: Any = 0.0, non_blocking: bool = False) -> Constant:
        self.state.write(target, value.copy() if isinstance(value, Variable) else value)
        return target
