"""A network with its Adam state, which the torch step and the kernels share."""

import math
from functools import cached_property

import torch
from torch.optim.adam import adam

from distill.arrays import Tree
from distill.kernels.update import BETA1, BETA2, AdamState
from distill.policies.file import load_module, module_arrays
from distill.policies.networks import Trainable
from distill.settings.schema import OptimSettings
from distill.state import Stateful


class Optimiser(Stateful):
    def __init__(
        self, name: str, network: Trainable, settings: OptimSettings, lr: float = 0
    ) -> None:
        """`name` appears in the metrics. An `lr` replaces the settings', on the same schedule."""
        self.lr_factor = lr / settings.lr if lr else 1.0
        self.name, self.network, self.settings = name, network, settings
        self.weights = network.flat_weights()
        self.gradient, self.mean, self.square = (torch.zeros_like(self.weights) for _ in range(3))
        self.steps = torch.zeros(1, dtype=torch.float64)
        self.decay = self.weights.new_zeros(0)
        if settings.weight_decay:
            decays = [
                torch.full_like(parameter, settings.weight_decay * ("weight" in name)).reshape(-1)
                for name, parameter in network.named_parameters()
            ]
            self.decay = torch.cat(decays)

    def decay_loss(self) -> float:
        return 0.5 * float((self.decay * self.weights.square()).sum())

    def compute_gradient(self, loss: torch.Tensor) -> None:
        gradients = torch.autograd.grad(
            loss, list(self.network.parameters()), materialize_grads=True
        )
        torch.cat([each.reshape(-1) for each in gradients], out=self.gradient)

    def apply_gradient(self, lr: float) -> float:
        """Clip and take Adam's step. Returns the norm; if it is not finite, nothing changes."""
        if len(self.decay):
            self.gradient += self.decay * self.weights
        norm = float(self.gradient.norm())
        if not math.isfinite(norm):
            return norm
        if self.settings.max_grad_norm:
            self.gradient *= min(1.0, self.settings.max_grad_norm / (norm + 1e-6))
        adam(
            [self.weights],
            [self.gradient],
            [self.mean],
            [self.square],
            [],
            [self.steps[0]],
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=lr,
            weight_decay=0,
            eps=self.settings.eps,
            maximize=False,
        )
        return norm

    @cached_property
    def kernel_state(self) -> AdamState:
        arrays = (tensor.numpy() for tensor in (self.gradient, self.mean, self.square, self.steps))
        gradient, mean, square, steps = arrays
        eps, max_norm = float(self.settings.eps), float(self.settings.max_grad_norm)
        return AdamState(gradient, mean, square, steps, eps, max_norm, self.decay.numpy())

    def snapshot(self) -> Tree:
        moments = {name: getattr(self, name).cpu().numpy() for name in ("mean", "square", "steps")}
        return {"network": module_arrays(self.network), "adam": moments}

    def restore(self, saved: Tree) -> None:
        load_module(self.network, saved["network"])
        for name, array in saved["adam"].items():
            getattr(self, name).copy_(torch.tensor(array))
