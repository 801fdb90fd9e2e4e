"""A user's torch module as operations: traced, and followed by distill's TorchScript reader."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from distill.errors import InputError
from distill.export import operations as ops
from distill.importers.chain import NotAChain
from distill.importers.torchscript.graph import Node
from distill.importers.torchscript.reader import graph_in
from distill.policies.own_network import OwnNetworkPolicy

_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def lower_own(policy: OwnNetworkPolicy) -> ops.Branches:
    """Refuses a module that cannot be exported, and says why."""
    sizes = [policy.network.sizes[0]]
    steps: list[tuple[ops.Operation | ops.Combine, list[int]]] = []
    try:
        for node in _nodes(policy.network.layers[0], sizes[0]):
            step, size = _lowered(node, [sizes[number] for number in node.inputs])
            steps.append((step, node.inputs))
            sizes.append(size)
    except NotAChain as reason:
        raise InputError(
            f"the network {policy.architecture.own_network} cannot be exported: {reason}. Change "
            "that, or distil this student into an MLP: distill student --teacher RUN "
            "--assume network=FILE.py:FUNCTION"
        ) from None
    return ops.Branches(steps)


def _nodes(module: torch.nn.Module, inputs: int) -> list[Node]:
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch deprecates TorchScript
        warnings.simplefilter("error", torch.jit.TracerWarning)
        path = Path(folder, "network.pt")
        try:
            torch.jit.trace(module, torch.zeros(1, inputs), check_trace=False).save(path)
        except (torch.jit.TracerWarning, RuntimeError) as error:
            raise NotAChain(f"torch cannot trace it ({str(error).split('.')[0][:200]})") from None
        return graph_in(path, inputs).nodes


def _lowered(node: Node, sizes: list[int]) -> tuple[ops.Operation | ops.Combine, int]:
    """With the size of its result. `sizes` are those of its inputs."""
    size = sizes[0]
    match node.operation, node.arguments:
        case "join", _:
            return ops.Combine("join"), sum(sizes)
        case "add" | "multiply" as how, ():
            return ops.Combine(how), size
        case "add", (values,):
            return ops.Add(values), size
        case "multiply", (values,):
            return ops.Multiply(values), size
        case "clip", (low, high):
            return ops.Clip(low.clip(-ops.INVALID_FROM), high.clip(max=ops.INVALID_FROM)), size
        case "linear", (weights,):
            return ops.Dense(weights, np.zeros(len(weights), np.float32)), len(weights)
        case "sum", _:
            return ops.Dense(np.ones((1, size), np.float32), np.zeros(1, np.float32)), 1
        case "constant", (values,):
            return ops.Dense(np.zeros((len(values), size), np.float32), values), len(values)
        case "keep_first", (count,):
            return ops.Pick(list(range(count))), count
        case "pick", (indices,):
            return ops.Pick(indices.tolist()), len(indices)
        case "activate", (name,):
            return ops.Activate(name), size
        case "function", (name,):
            return ops.Function(name), size
        case "softmax", ():
            return ops.Softmax(), size
        case "power", (powers,) if not np.ptp(powers) and powers[0] in _POWERS:
            return ops.Function(_POWERS[powers[0]]), size  # type: ignore[arg-type]
    what = "a logarithm" if node.operation == "softmax" else "a power other than 2, ±0.5 or −1"
    raise NotAChain(f"it takes {what}")
