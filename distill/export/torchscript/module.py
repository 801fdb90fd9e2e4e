"""A program as a TorchScript module that keeps its own memory.

It is compiled from generated text. Tracing would store the folders of this machine in the file.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import torch

from distill.envs.spaces import flat_size
from distill.export.graph import INTERNAL, Node
from distill.export.graph_emitters import GraphTarget
from distill.export.interface import SCORES, Output
from distill.export.onnx.names import action_tensor
from distill.export.program import Program
from distill.outputs import POLICY_IN_TORCHSCRIPT
from distill.policies.file import describe_source, policy_tree
from distill.policies.signature import BATCH, Signature, Tensor
from distill.storage import save_tree

_SAME_NAME = (
    *("Add", "Sub", "Mul", "Div", "Abs", "Sqrt", "Exp", "Round", "Where", "Max", "Min"),
    *("Tanh", "Relu", "Selu", "Sigmoid", "Erf"),
)
# {0}, {1} and {2} are a node's inputs, and {all} is their list.
_CALLS = {
    **{name: f"torch.{name.lower()}({{all}})" for name in _SAME_NAME},
    "Identity": "{0}",
    "Less": "torch.lt({all})",
    "Greater": "torch.gt({all})",
    "Equal": "torch.eq({all})",
    "Elu": "torch.ops.aten.elu({0})",
    "LeakyRelu": "torch.ops.aten.leaky_relu({0})",
    "Softplus": "torch.ops.aten.softplus({0})",
    "Softsign": "{0} / (1 + torch.abs({0}))",
    "Softmax": "torch.softmax({0}, {axis})",
    "LogSoftmax": "torch.log_softmax({0}, {axis})",
    "Gemm": "torch.ops.aten.linear({all})",
    "Conv": "torch.conv2d({all}, {strides})",
    "ArgMax": "torch.argmax({0}, {axis}, bool({keepdims}))",
    "Cast": "{0}.long()",
    "Concat": "torch.cat([{all}], {axis})",
    "Slice": "{0}[:, {start}:{stop}]",
    "Gather": "torch.index_select({0}, {axis}, {1})",
    "Flatten": "{0}.reshape({0}.size(0), -1)",
    "Transpose": "{0}.permute({perm})",
}
# Isaac Lab's programs call the first, and legged_gym's the second.
_RESETS = ("reset", "reset_memory")


@contextmanager
def without_deprecations() -> Iterator[None]:
    """torch warns of every use of TorchScript, which robots' programs load all the same."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        yield


def to_torchscript(program: Program) -> bytes:
    target, size = GraphTarget(), program.policy.state_size
    target.state = "state"
    action = target.emit(program.file_operations, "x")
    state = target.state_after() if size else action
    target.keep_only([action, state])
    with without_deprecations():
        # A new class each time, since modules of one class would share their compiled methods.
        module = type("Policy", (torch.nn.Module,), {})()
        for name, array in target.constants.items():
            tensor = torch.tensor(array)
            if array.ndim > 1:  # a layer's weights
                module.register_parameter(_variable(name), torch.nn.Parameter(tensor, False))
            else:
                module.register_buffer(_variable(name), tensor)
        module.register_buffer("memory", torch.zeros(1, size))
        module = torch.jit.script(module)
        module.define(_source(program, target, action, state))
        archive = io.BytesIO()
        torch.jit.save(module.eval(), archive, {POLICY_IN_TORCHSCRIPT: _policy_file(program)})
    return archive.getvalue()


def _source(program: Program, target: GraphTarget, action: str, state: str) -> str:
    inputs, size = program.inputs, program.policy.state_size
    given = _signature(program).tensors["action"]
    body = [
        f'assert obs.size(-1) == {inputs}, "this policy takes {inputs} numbers"',
        f"x = obs.reshape(-1, {inputs}).float()",
        'assert self.memory.size(0) in [1, x.size(0)], "call reset() before another batch size"',
        "state = self.memory.expand(x.size(0), -1)",
        *(f"{_variable(node.output)} = {_call(node, target)}" for node in target.nodes),
    ]
    if size:
        body.append(f"self.memory = {_variable(state)}.detach()")
    shape = "obs.shape[:-1] + [-1]" if len(given.shape) > 1 else "obs.shape[:-1]"
    body.append(f"y = {_variable(action)}.reshape({shape})")
    if given.dtype == "float32":  # a teacher may well take float64
        body.append("y = y.to(obs.dtype) if obs.is_floating_point() else y")
    body.append("return y")
    methods = {"forward(self, obs)": body}
    for name in _RESETS:
        methods[f"{name}(self) -> None"] = ["self.memory = torch.zeros_like(self.memory[:1])"]
    return "".join(
        f"def {header}:\n" + "".join(f"    {line}\n" for line in lines)
        for header, lines in methods.items()
    )


def _call(node: Node, target: GraphTarget) -> str:
    if node.operator == "Reshape":
        return f"{_variable(node.inputs[0])}.reshape({target.constants[node.inputs[1]].tolist()})"
    inputs = [
        f"self.{_variable(name)}" if name in target.constants else _variable(name)
        for name in node.inputs
    ]
    return _CALLS[node.operator].format(*inputs, all=", ".join(inputs), **node.attributes)


def _variable(tensor: str) -> str:
    return tensor.removeprefix(INTERNAL)


def _signature(program: Program) -> Signature:
    """So that a student of this file can take its place in turn."""
    interface, action = program.interface, action_tensor(program.policy)
    gives = (
        "normalized" if interface.output is Output.NORMALIZED else SCORES.get(interface.output, "")
    )
    if interface.output in SCORES:
        action = Tensor((BATCH, flat_size(program.policy.action_space)))
    elif interface.keeps_axis:
        action = Tensor((BATCH, action.size), action.dtype)
    tensors = {"obs": Tensor((BATCH, program.inputs)), "action": action}
    sizes = {"obs": program.inputs}
    return Signature(sizes, "action", (), tensors, interface.elements, "torchscript", gives)


def _policy_file(program: Program) -> bytes:
    """distill runs no file's code, so it plays this file from a copy of the policy."""
    policy = program.policy
    tree = policy_tree(policy) | program.shareable(describe_source(policy.source))
    if "cases" in tree:
        tree["cases"] = program.shareable(tree["cases"])
    tree["signature"] = msgspec.to_builtins(_signature(program))
    with TemporaryDirectory() as folder:
        path = Path(folder, POLICY_IN_TORCHSCRIPT)
        save_tree(path, "policy", tree)
        return path.read_bytes()
