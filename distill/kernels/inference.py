"""The forward pass alone, for acting, labelling and values."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from distill.arrays import Floats
from distill.kernels import layers, layout
from distill.kernels.compiler import kernel, view
from distill.policies.converted import ActionsOnly
from distill.policies.heads import MappedSigma
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Trainable
from distill.policies.policy import Forward, Policy

BLOCK = 128  # rows at a time, so that the tape stays in the cache


def inference(network: Trainable, fused: bool = True) -> Callable[[Floats], Floats]:
    """The network's fastest forward pass. It follows the weights as they train."""
    if not (fused and layout.has_kernel_layers(network)):
        return network.infer
    mlp, width = layout.view(network), network.sizes[0]

    def infer(inputs: Floats) -> Floats:
        if inputs.shape[1] != width:  # kernels do not check bounds
            raise ValueError(f"expected {width} inputs, not {inputs.shape[1]}")
        results = np.empty((len(inputs), mlp.width), np.float32)  # a kernel's own is slow to return
        _infer(mlp, np.ascontiguousarray(inputs, np.float32), results)
        return results

    def infer_with_torch_head(inputs: Floats) -> Floats:
        outputs = torch.from_numpy(infer(inputs))
        return network.head.forward(outputs, outputs).numpy()

    if layout.is_supported(network):
        return infer
    return infer_with_torch_head if isinstance(network.head, MappedSigma) else network.infer


def fastest_forward(policy: Policy, fused: bool = True) -> Forward:
    if isinstance(policy, NetworkPolicy):
        fastest = {network: inference(network, fused) for network in policy.networks.values()}
        fastest |= {policy.network: policy.on_device.infer} if policy.on_device else {}
        return partial(policy.forward_through, lambda network, inputs: fastest[network](inputs))
    if isinstance(policy, ActionsOnly):
        return partial(policy.forward_through, fastest_forward(policy.policy, fused))
    return policy.forward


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
