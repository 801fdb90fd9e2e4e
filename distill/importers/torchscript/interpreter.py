"""Following the text of `forward`, with a stand-in for the observation. None of it is executed.

torch prints code in a small subset of Python, in which every operation is a call of torch.<name>.
"""

import ast
import math
from dataclasses import dataclass
from typing import Any

from distill.importers.chain import NotAChain
from distill.importers.torchscript.operators import Operators
from distill.importers.torchscript.program import Instance, OverLimit, Program
from distill.importers.torchscript.values import Constant

MAX_DEPTH = 120  # of calls, blocks and expressions within one another

Scope = dict[str, Any]


@dataclass(frozen=True)
class Name:
    """A dotted name that is no local variable, such as torch.relu, or a method of `owner`."""

    text: str
    owner: Instance | None = None


class Interpreter:
    def __init__(self, program: Program, as_eval: bool = False) -> None:
        """`as_eval` follows it as after a call of eval(), whatever mode it was saved in."""
        self.program, self.operators, self.as_eval = program, Operators(program), as_eval
        self.progress = self._depth = 0
        self.saw_training = False
        self._assigned: dict[tuple[int, str], Any] = {}  # to stored modules, in this attempt

    def call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """The result of one of the file's functions or methods."""
        function = self.program.functions.get(name)
        if function is None:
            raise NotAChain(f"it has no code for {name[-80:]}")
        names, defaults = [each.arg for each in function.args.args], function.args.defaults
        self.program.spend("expressions", len(names))
        scope = dict(zip(names, arguments, strict=False)) | keywords
        for key, default in zip(names[::-1], defaults[::-1], strict=False):
            if key not in scope:
                scope[key] = self._value(default, {})
        if len(arguments) > len(names) or set(scope) != set(names):
            raise NotAChain(f"it calls {function.name[:80]} with the wrong arguments")
        *body, last = function.body
        if not isinstance(last, ast.Return):  # torch prints no other return
            body.append(last)
        self._run(body, scope)
        return self._value(last.value, scope) if isinstance(last, ast.Return) else None

    def _enter(self) -> None:
        self.program.spend("expressions")
        self.progress, self._depth = self.progress + 1, self._depth + 1
        if self._depth > MAX_DEPTH:
            raise OverLimit(f"its code is nested beyond the limit of {MAX_DEPTH} levels")

    def _run(self, body: list[ast.stmt], scope: Scope) -> None:
        for node in body:
            self._enter()
            match node:
                case ast.Pass():
                    pass
                case ast.Expr(value):
                    self._value(value, scope)
                case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                    self._assign(target, self._value(value, scope), scope)
                case ast.If(test, body, otherwise):
                    holds = self._value(test, scope)
                    if not isinstance(holds, bool):
                        raise NotAChain("it branches on the values in a tensor")
                    self._run(body if holds else otherwise, scope)
                case ast.With([ast.withitem(manager, None)], block):  # such as torch.no_grad()
                    entered = self._value(manager, scope)
                    self._apply(self._attribute(entered, "__enter__"), [], {})
                    self._run(block, scope)
                    self._apply(self._attribute(entered, "__exit__"), [None] * 3, {})
                case ast.For() | ast.While():
                    raise NotAChain("it has a loop")
                case _:
                    raise _unfollowed(node)
            self._depth -= 1

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = value
            case ast.Tuple(parts) if isinstance(value, list) and len(parts) == len(value):
                self.program.spend("expressions", len(parts))
                for part, each in zip(parts, value, strict=True):
                    self._assign(part, each, scope)
            case ast.Attribute(base, name):
                owner = self._value(base, scope)
                if not isinstance(owner, Instance):
                    raise _unfollowed(target)
                self._set_attribute(owner, name, value)
            case _:
                raise _unfollowed(target)

    def _set_attribute(self, owner: Instance, name: str, value: Any) -> None:
        if owner.path is None:
            owner.attributes[name] = value
            return
        old = self._attribute(owner, name)
        if not isinstance(old, Constant):
            raise NotAChain(f"it changes {owner.path}{name[:80]} as it runs")
        self.operators.state.write(old, value)
        self._assigned[id(owner.attributes), name] = value

    def _value(self, node: ast.expr | None, scope: Scope) -> Any:
        """Tuples and lists both become lists."""
        self._enter()
        value: Any
        match node:
            case ast.Constant(literal):
                value = literal
            case ast.Name(name):
                value = scope.get(name, math.inf if name == "inf" else Name(name[:200]))
            case ast.UnaryOp(ast.USub(), operand):
                value = self.operators.apply("neg", [self._value(operand, scope)], {})
            case ast.Tuple(items) | ast.List(items):
                value = [self._value(each, scope) for each in items]
            case ast.Attribute(base, name):
                value = self._attribute(self._value(base, scope), name)
            case ast.Subscript(base, index):
                pair = [self._value(base, scope), self._value(index, scope)]
                value = self.operators.apply("__getitem__", pair, {})
            case ast.Call(ast.Name("uninitialized")):
                value = None
            case ast.Call(ast.Name("annotate"), [ast.Name("int" | "float" as kind), inner]):
                value = self.operators.apply(kind, [self._value(inner, scope)], {})
            case ast.Call(ast.Name("annotate" | "unchecked_cast"), [_, inner]):
                value = self._value(inner, scope)
            case ast.Call(ast.Name("getattr"), [base, ast.Constant(str(name))]):
                value = self._attribute(self._value(base, scope), name)
            case ast.Call(function, arguments, keywords):
                value = self._apply(
                    self._value(function, scope),
                    [self._value(each, scope) for each in arguments],
                    {str(each.arg): self._value(each.value, scope) for each in keywords},
                )
            case _:
                raise _unfollowed(node)
        self._depth -= 1
        return value

    def _attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Name("CONSTANTS"):
                return self.program.constant(name)
            case Name(text, None):
                return Name(f"{text}.{name}"[:600])
            case Instance(kind, attributes, path):
                if name == "training" and attributes.get(name) is True:
                    self.saw_training = True
                    return not self.as_eval
                if (id(attributes), name) in self._assigned:
                    return self._assigned[id(attributes), name]
                if name in attributes:
                    return attributes[name] if path is None else self.program.attribute(owner, name)
                value = self.program.class_values.get(f"{kind}.{name}")
                if value is not None:
                    return self._value(value, {})
                return Name(f"{kind}.{name}"[:600], owner)
        raise NotAChain(f"it reads .{name[:80]} of something that is not a module")

    def _apply(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if not isinstance(function, Name):
            raise NotAChain("it calls something that is not a function")
        if function.owner is not None:
            return self.call(function.text, function.owner, *arguments, **keywords)
        scope, _, name = function.text.rpartition(".")
        if scope.partition(".")[0] == "__torch__":
            if name == "__new__":
                return Instance(scope)
            return self.call(function.text, *arguments, **keywords)
        if scope in ("", "torch", "ops.prim", "ops.aten"):
            return self.operators.apply(name, arguments, keywords)
        raise NotAChain(f"it uses {function.text[:80]}")


def _unfollowed(node: ast.AST | None) -> NotAChain:
    return NotAChain(f"its code has syntax that distill does not follow ({type(node).__name__})")
