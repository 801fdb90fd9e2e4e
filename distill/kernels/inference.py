"""The forward pass alone, for acting, labelling and values."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from distill.arrays import Array, Floats
from distill.kernels import layers, layout
from distill.kernels.compiler import kernel, view
from distill.kernels.convolutions import compiled_convolutions, has_convolutions
from distill.kernels.gru import Tape
from distill.policies.converted import ActionsOnly
from distill.policies.heads import MappedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network, Trainable
from distill.policies.policy import Forward, Policy

T = TypeVar("T")

BLOCK = 128  # rows at a time, so that the tape stays in the cache


def inference(network: Trainable, fused: bool = True) -> Callable[[Floats], Floats]:
    """The network's fastest forward pass. It follows the weights as they train."""
    if fused and has_convolutions(network):
        return partial(_with_compiled_convolutions, network.infer)
    if not (fused and layout.has_kernel_layers(network)):
        return network.infer
    if network.cell:
        step = stepping(network, fused)
        return lambda inputs: step(inputs)[0]
    infer = partial(_outputs, layout.view(network))

    def infer_with_torch_head(inputs: Floats) -> Floats:
        outputs = torch.from_numpy(infer(inputs))
        return network.head.forward(outputs, outputs).numpy()

    if layout.is_supported(network):
        return infer
    return infer_with_torch_head if isinstance(network.head, MappedSigma) else network.infer


def stepping(network: Network, fused: bool) -> Callable[[Floats], tuple[Floats, Floats]]:
    """The fastest `step` of a network with a cell, for single steps."""
    if fused and has_convolutions(network):
        return partial(_with_compiled_convolutions, network.step)
    gru = layout.gru_view(network) if fused and layout.is_supported(network) else None
    if gru is None:
        return network.step
    mlp = layout.view(network)

    def step(inputs: Floats) -> tuple[Floats, Floats]:
        rows = np.arange(len(inputs)).reshape(-1, 1)
        tape = Tape.unrolled(gru, np.ascontiguousarray(inputs, np.float32), rows)
        return _outputs(mlp, tape.features(gru, rows)), tape.last_states(len(rows))

    return step


def last_states(network: Network, fused: bool, inputs: Floats, sequences: Array) -> Floats:
    """A cell's state after each of these [sequences, time] of rows of `inputs`."""
    gru = layout.gru_view(network) if fused and layout.has_kernel_layers(network) else None
    if gru is None:
        return network.step(inputs[sequences])[1]
    blocks = np.split(sequences, range(BLOCK, len(sequences), BLOCK))
    return np.vstack([Tape.unrolled(gru, inputs, each).last_states(len(each)) for each in blocks])


def fastest_forward(policy: Policy, fused: bool = True) -> Forward:
    if isinstance(policy, NetworkPolicy) and policy.network.cell:
        return partial(policy.forward_with_cell, stepping(policy.network, fused))
    if isinstance(policy, NetworkPolicy):
        fastest = {network: inference(network, fused) for network in policy.networks.values()}
        fastest |= {policy.network: policy.on_device.infer} if policy.on_device else {}
        return partial(policy.forward_through, lambda network, inputs: fastest[network](inputs))
    if isinstance(policy, ActionsOnly):
        return partial(policy.forward_through, fastest_forward(policy.policy, fused))
    return policy.forward


def _with_compiled_convolutions(call: Callable[[Floats], T], inputs: Floats) -> T:
    with compiled_convolutions(lambda calls: [each() for each in calls]):
        return call(inputs)


def _outputs(mlp: layout.Mlp, inputs: Floats) -> Floats:
    if inputs.shape[1] != mlp.sizes[0]:  # kernels do not check bounds
        raise ValueError(f"expected {mlp.sizes[0]} inputs, not {inputs.shape[1]}")
    results = np.empty((len(inputs), mlp.width), np.float32)  # a kernel's own is slow to return
    _infer(mlp, np.ascontiguousarray(inputs, np.float32), results)
    return results


@kernel
def _infer(mlp: layout.Mlp, inputs: Floats, results: Floats) -> None:
    tape = np.empty(layers.tape_length(mlp.sizes, min(BLOCK, len(inputs))), np.float32)
    for start in range(0, len(inputs), BLOCK):
        count = min(BLOCK, len(inputs) - start)
        rows, result = np.empty(count, np.int64), np.empty((mlp.width, count), np.float32)
        for i in range(count):
            rows[i] = start + i
        layers.forward(mlp, inputs, rows, tape, view(tape, 0, (0,)), result)
        for i in range(count):
            for j in range(mlp.width):
                results[start + i, j] = result[j, i]
