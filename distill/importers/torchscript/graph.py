"""A traced `forward` that is no chain of layers, such as an actor with an estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from scipy.special import log_softmax, softmax

from distill.arrays import Array, Floats, Tree
from distill.errors import InputError
from distill.importers.chain import NotAChain
from distill.importers.mlp import unbounded
from distill.importers.torchscript.arithmetic import FUNCTIONS
from distill.importers.torchscript.program import Program
from distill.importers.torchscript.values import MAX_STEPS, Step
from distill.policies import fitting
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.activations import ACTIVATIONS
from distill.policies.policy import Policy


def _softmax(x: Array, in_logarithms: bool = False) -> Array:
    return np.asarray(log_softmax(x, 1) if in_logarithms else softmax(x, 1))


# Each takes [batch, n] and then the step's arguments.
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "linear": lambda x, weight: x @ weight.T,
    "add": np.add,
    "multiply": np.multiply,
    "clip": np.clip,
    "power": np.power,
    "activate": lambda x, name: ACTIVATIONS[name](torch.from_numpy(x)).numpy(),
    "function": lambda x, name: FUNCTIONS[name](x),
    "softmax": _softmax,
    "sum": lambda x: x.sum(1, keepdims=True),
    "keep_first": lambda x, count: x[:, :count].copy(),
    "pick": lambda x, indices: x[:, indices],
    "constant": lambda x, values: np.tile(values, (len(x), 1)),
    "join": lambda *parts: np.concatenate(parts, 1),
}


class Node(NamedTuple):
    operation: str
    inputs: list[int]  # the numbers of earlier results; 0 is the observation
    arguments: tuple[Any, ...] = ()


class Graph:
    def __init__(self, program: Program, path: tuple[Step, ...]) -> None:
        """`path` gives the action. A step that several branches share is computed once."""
        self.nodes: list[Node] = []
        self._numbers: dict[Step, int] = {}
        if path and path[-1].name in ("softmax", "argmax"):
            raise NotAChain("it chooses among discrete actions, and is no plain chain of layers")
        self._follow(program, path)
        if not self.parameters:
            raise NotAChain("it has no weights")

    def __call__(self, observations: Floats) -> Floats:
        results = [observations]
        with np.errstate(all="ignore"):  # the policy refuses a result that is not finite
            for name, inputs, arguments in self.nodes:
                results.append(_OPERATIONS[name](*(results[i] for i in inputs), *arguments))
        return results[-1]

    @property
    def parameters(self) -> int:
        """The linear layers' weights, and the biases that follow them."""
        count = 0
        for name, (first, *_), arguments in self.nodes:
            is_bias = name == "add" and first and self.nodes[first - 1].operation == "linear"
            if arguments and (name == "linear" or is_bias):
                count += arguments[0].size
        return count

    def _follow(self, program: Program, path: tuple[Step, ...]) -> int:
        """Add the steps that are new. Returns the number of the last one's result."""
        number = 0
        for step in path:
            if step not in self._numbers:
                self._numbers[step] = self._add(self._node(program, step, number))
            number = self._numbers[step]
        return number

    def _node(self, program: Program, step: Step, before: int) -> Node:
        if step.name == "combine":
            name, paths = step.arguments
            return Node(name, [self._follow(program, each) for each in paths])
        if step.name == "join":
            return Node("join", [self._part(program, each) for each in step.arguments[0]])
        if step.name not in _OPERATIONS:
            what = "an argmax" if step.name == "argmax" else "a recurrent cell"
            raise NotAChain(f"it has {what}, and is no plain chain of layers")
        program.spend("weights", sum(map(np.size, step.arguments)))
        return Node(step.name, [before], tuple(_stored(step.name, x) for x in step.arguments))

    def _part(self, program: Program, part: tuple[Step, ...] | Array) -> int:
        if isinstance(part, tuple):
            return self._follow(program, part)
        return self._add(Node("constant", [0], (_stored("constant", part),)))

    def _add(self, node: Node) -> int:
        if len(self.nodes) >= MAX_STEPS:
            raise NotAChain(f"it passes the limit of {MAX_STEPS} operations")
        self.nodes.append(node)
        return len(self.nodes)


def _stored(operation: str, argument: Any) -> Any:
    if not isinstance(argument, np.ndarray) or operation == "pick":
        return argument
    with np.errstate(over="ignore"):
        values = (argument if operation == "linear" else argument.ravel()).astype(np.float32)
    if np.isnan(values).any() or (operation != "clip" and np.isinf(values).any()):
        raise NotAChain("it holds numbers that are not finite")
    return values


class GraphPolicy(Policy):
    knows_spaces = False
    gives_only_actions = True
    columns: Array | None = None  # the elements of an observation that it takes, in order

    def __init__(self, graph: Graph, inputs: int, clip: float, why_no_chain: str) -> None:
        self.graph, self.inputs, self.clip, self.why_no_chain = graph, inputs, clip, why_no_chain
        self.outputs = graph(np.zeros((1, inputs), np.float32)).shape[1]
        self.facts: Tree = {}
        super().__init__(unbounded(inputs), BoxActions.unscaled(unbounded(self.outputs)), None)

    @property
    def kind(self) -> str:
        return f"TorchScript that is no plain chain of layers ({self.why_no_chain})"

    @property
    def parameters(self) -> int:
        return self.graph.parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        inputs = observations if self.columns is None else observations[:, self.columns]
        outputs = self.graph(np.array(inputs, np.float32))
        if not np.isfinite(outputs).all():
            raise InputError(
                f"{self.files[0]} gives an action that is not finite. Check that it is the right "
                "file, and that its observations are scaled as in its training."
            )
        outputs = outputs.clip(-self.clip, self.clip).reshape(-1, *(self.action_space.shape or ()))
        return fitting.centred_on(outputs, self.actions, self.assumptions), state

    def details(self) -> Tree:
        weights = (each.arguments[0] for each in self.graph.nodes if each.operation == "linear")
        return self.facts | {
            "linear_layers": ", ".join(f"{each.shape[1]} → {len(each)}" for each in weights),
            "exports": f"no, but its students do: {self.why_no_chain}",
        }

    def _observe(self, space: Space) -> None:
        view = fitting.view_in(space, self.inputs, self.assumptions)
        if view:
            self.observation_space, self.columns = space, np.array(view)

    def _actions_in(self, space: Space) -> Actions | None:
        actions = actions_for(space)
        fits = isinstance(actions, BoxActions) and actions.family.size == self.outputs
        return actions if fits else None
