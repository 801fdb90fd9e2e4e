"""Torch networks: normaliser → recurrent cell, if any → MLP → head."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from distill.arrays import Array, Floats
from distill.policies.cells import Memory, Recurrence
from distill.settings.schema import Activation

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": functional.relu,
    "elu": functional.elu,
    "leaky_relu": functional.leaky_relu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}
OBSERVATION_CLIP = 10.0
MIN_LOG_SIGMA = -20.0


class Normaliser(nn.Module):
    """clip((x − mean) · scale, ±limit). It does nothing until it is given statistics."""

    mean: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("limit", torch.full((size,), torch.inf))

    def set(self, mean: Array, sigma: Array, limit: float | Array = OBSERVATION_CLIP) -> None:
        for buffer, values in ((self.mean, mean), (self.scale, 1 / sigma), (self.limit, limit)):
            buffer.copy_(torch.as_tensor(values))  # in place: the kernels hold views

    @property
    def is_set(self) -> bool:
        return bool(self.mean.any() or (self.scale != 1).any())

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-self.limit, self.limit)


class Head(nn.Module):
    """Turns the last layer's `width` outputs into a distribution's parameters, or a value."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.action_outputs = width  # those that the deterministic action needs

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return outputs


class SharedSigma(Head):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.log_sigma = nn.Parameter(torch.zeros(size))

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([outputs, self.log_sigma.expand_as(outputs)], -1)


class StateSigma(Head):
    def __init__(self, size: int, max_log_sigma: float) -> None:
        super().__init__(2 * size)
        self.action_outputs = size
        self.max_log_sigma = max_log_sigma

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        mean, log_sigma = outputs.chunk(2, -1)
        return torch.cat([mean, log_sigma.clamp(MIN_LOG_SIGMA, self.max_log_sigma)], -1)


class FeatureSigma(Head):
    """State-dependent exploration (gSDE, Raffin et al. 2021): σ from the last hidden layer."""

    def __init__(self, size: int, features: int, max_mean: float | None) -> None:
        super().__init__(size)
        self.log_sigma = nn.Parameter(torch.zeros(features, size))
        self.max_mean = max_mean

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        mean = outputs if self.max_mean is None else outputs.clamp(-self.max_mean, self.max_mean)
        variance = hidden.square() @ (2 * self.log_sigma).exp() + 1e-6
        return torch.cat([mean, 0.5 * variance.log()], -1)


class Softmax(Head):
    def __init__(self, groups: Sequence[int]) -> None:
        super().__init__(sum(groups))
        self.groups = list(groups)

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([group.log_softmax(-1) for group in outputs.split(self.groups, -1)], -1)


class Bits(Head):
    """One logit a bit, given out as that bit's two log-probabilities."""

    def forward(self, outputs: Tensor, hidden: Tensor) -> Tensor:
        return functional.logsigmoid(torch.stack([-outputs, outputs], -1)).flatten(-2)


class Network(nn.Module):
    """A row of inputs is what the normaliser takes, followed by the cell's state, if it has one."""

    def __init__(
        self,
        normaliser: Normaliser,
        hidden: Sequence[int],
        activation: Activation,
        head: Head,
        memory: Memory | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.memory = activation, memory
        self.normaliser = normaliser
        self.inputs = width = len(normaliser.mean)
        self.state_size = memory.state_size if memory else 0
        self.sizes = (memory.outputs(width) if memory else width, *hidden, head.width)
        with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
            self.linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(self.sizes)]
            self.layers = nn.ModuleList(self.linears)
            self.head = head
            self.cell = Recurrence(memory, width) if memory else None
        self._flat = torch.empty(0)

    @property
    def is_mlp(self) -> bool:
        return self.cell is None

    def forward(self, x: Tensor) -> Tensor:
        """For rows [batch, n], or sequences [batch, time, n] that run on from their first state."""
        return self.through_layers(self.encode(x)[0])

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's inputs, and the cell's state after the last step."""
        encoded, state = self.normaliser(x[..., : self.inputs]), x[..., self.inputs :]
        if self.cell is None:
            return encoded, state
        if x.ndim == 3:
            return self.cell(encoded, state[:, 0])
        encoded, state = self.cell(encoded[:, None], state)
        return encoded[:, 0], state

    def through_layers(self, hidden: Tensor) -> Tensor:
        for number in range(len(self.linears) - 1):
            hidden = ACTIVATIONS[self.activation](self.apply_layer(number, hidden))
        return self.head(self.apply_layer(-1, hidden), hidden)

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        return self.linears[number](x)

    def infer(self, inputs: Floats) -> Floats:
        return self.step(inputs)[0]

    @torch.no_grad()
    def step(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The outputs, and the cell's next state."""
        encoded, state = self.encode(torch.as_tensor(inputs, device=self.normaliser.mean.device))
        return self.through_layers(encoded).cpu().numpy(), state.cpu().numpy()

    @torch.no_grad()
    def initialise(self, rng: np.random.Generator, last_gain: float, log_sigma: float = 0) -> None:
        """Orthogonal weights and zero biases; a small `last_gain` starts near one action."""
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        for layer in self.linears:
            gain = last_gain if layer is self.linears[-1] else 2**0.5
            nn.init.orthogonal_(layer.weight, gain, generator)
            layer.bias.zero_()
        if self.cell is not None:
            self.cell.initialise(generator)
        if isinstance(self.head, SharedSigma):
            self.head.log_sigma.fill_(log_sigma)
        self.linears[-1].bias[self.head.action_outputs :] = log_sigma

    def flat_weights(self) -> Tensor:
        """One vector that every parameter is a view of: layer by layer, then the head's."""
        parameters = list(self.parameters())
        if self._flat.data_ptr() != parameters[0].data_ptr():
            self._flat = nn.utils.parameters_to_vector(parameters).detach()
            nn.utils.vector_to_parameters(self._flat, parameters)
        return self._flat

    @property
    def action_parameters(self) -> int:
        sizes = (*self.sizes[:-1], self.head.action_outputs)
        in_layers = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        return in_layers + (self.memory.parameters(self.inputs) if self.memory else 0)
