"""Torch networks: normaliser → convolutions and recurrent cell, if any → MLP → head."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from distill.arrays import Array, Floats
from distill.policies.activations import ACTIVATIONS
from distill.policies.cells import Memory, Recurrence
from distill.policies.heads import Head, SharedSigma
from distill.policies.masks import Mask
from distill.settings.schema import Activation
from distill.torch_defaults import own_defaults

OBSERVATION_CLIP = 10.0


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
        self.fixed = slice(0)  # an image's pixels, which are scaled by their range, and not their σ

    def set(
        self,
        mean: Array,
        sigma: Array,
        limit: float | Array = OBSERVATION_CLIP,
        columns: Array | slice = slice(None),
    ) -> None:
        for buffer, values in ((self.mean, mean), (self.scale, 1 / sigma), (self.limit, limit)):
            buffer[columns] = torch.as_tensor(values).to(buffer)  # in place: the kernels hold views

    @property
    def is_set(self) -> bool:
        return bool(self.mean.any() or (self.scale != 1).any())

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x - self.mean).mul_(self.scale)
        if self.fixed.stop and self.limit.isinf().all():  # pixels have no limit, and are many
            return scaled
        return scaled.clamp(-self.limit, self.limit)


class Encoder(Protocol):
    """Convolutions over an image or a graph, which is the `span` of the inputs."""

    @property
    def span(self) -> slice: ...

    def outputs(self, inputs: int) -> int: ...

    def module(self) -> Any: ...


class Trainable(nn.Module):
    """A module from rows of inputs to rows of outputs, with all its weights in one vector."""

    state_size = 0  # of a recurrent cell, whose state ends each row of inputs
    is_users = False  # it has a user's module, which may draw random numbers in training

    def __init__(self) -> None:
        super().__init__()
        self._flat = torch.empty(0)

    @own_defaults()  # since a user's program calls it too, through `predict`
    @torch.no_grad()
    def infer(self, inputs: Floats) -> Floats:
        return self(self.tensor(inputs)).cpu().numpy()

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=next(self.parameters()).device)

    def flat_weights(self) -> Tensor:
        """One vector that every parameter is a view of: an MLP's layers in turn, then its head."""
        parameters = list(self.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        if self._flat.data_ptr() != parameters[0].data_ptr() or len(self._flat) != sum(sizes):
            self._flat = nn.utils.parameters_to_vector(parameters).detach()
        # A parameter that moved goes back into the same vector, which an optimiser may hold.
        for parameter, piece in zip(parameters, self._flat.split(sizes), strict=True):
            if parameter.data_ptr() != piece.data_ptr():
                parameter.data = piece.view_as(parameter).copy_(parameter.data)
        return self._flat

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Restore the flat vector: on a GPU, every `.to()` moves a cell's weights for cuDNN."""
        super()._apply(fn, recurse)
        if len(self._flat):
            self.flat_weights()
        return self


class Network(Trainable):
    mask: Mask | None = None  # among its inputs, and applied to its outputs

    def __init__(
        self,
        normaliser: Normaliser,
        hidden: Sequence[int],
        activation: Activation,
        head: Head,
        memory: Memory | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.memory, self.encoder = activation, memory, encoder
        self.normaliser = normaliser
        self.inputs = width = len(normaliser.mean)
        if encoder:
            normaliser.fixed, width = encoder.span, encoder.outputs(width)
        self.state_size = memory.state_size if memory else 0
        self.sizes = (memory.outputs(width) if memory else width, *hidden, head.width)
        with torch.random.fork_rng(devices=[]):  # leave the caller's random stream alone
            self.linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(self.sizes)]
            self.layers = nn.ModuleList(self.linears)
            self.head = head
            self.cell = Recurrence(memory, width, activation) if memory else None
            self.convolutions = encoder.module() if encoder else None

    def take_over(self, original: "Network") -> None:
        """In place of `__init__`, for a subclass that begins as a copy of another network."""
        net = copy.deepcopy(original)
        parts = net.normaliser, net.sizes[1:-1], net.activation, net.head, net.memory, net.encoder
        Network.__init__(self, *parts)
        self.load_state_dict(net.state_dict())
        self.mask = net.mask

    @property
    def is_mlp(self) -> bool:
        return self.cell is None and self.convolutions is None

    def forward(self, x: Tensor) -> Tensor:
        """The outputs for rows [batch, n], or sequences [batch, time, n] from their first state."""
        return self.forward_with_trunk(x)[0]

    def forward_with_trunk(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(self.encode(x)[0])
        return self.masked(self.outputs(hidden), x), hidden

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's inputs, and the cell's state after the last step."""
        encoded, state = self.normaliser(x[..., : self.inputs]), x[..., self.inputs :]
        if self.convolutions is not None:
            encoded = self.convolutions(encoded)
        if self.cell is None:
            return encoded, state
        if x.ndim == 3:
            return self.apply_cell(encoded, state[:, 0])
        encoded, state = self.apply_cell(encoded[:, None], state)
        return encoded[:, 0], state

    def apply_cell(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        assert self.cell is not None
        outputs, state = self.cell(x, state)
        return outputs, state

    def trunk(self, hidden: Tensor) -> Tensor:
        """The last hidden layer."""
        for number in range(len(self.linears) - 1):
            hidden = ACTIVATIONS[self.activation](self.apply_layer(number, hidden))
        return hidden

    def outputs(self, hidden: Tensor) -> Tensor:
        return self.head(self.apply_layer(-1, hidden), hidden)

    def masked(self, outputs: Tensor, x: Tensor) -> Tensor:
        return outputs if self.mask is None else self.mask.applied(outputs, x)

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        return self.linears[number](x)

    @own_defaults()
    @torch.no_grad()
    def step(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The outputs, and the cell's next state."""
        x = self.tensor(inputs)
        encoded, state = self.encode(x)
        outputs = self.masked(self.outputs(self.trunk(encoded)), x)
        return outputs.cpu().numpy(), state.cpu().numpy()

    @torch.no_grad()
    def initialise(self, rng: np.random.Generator, last_gain: float, log_sigma: float = 0) -> None:
        """Orthogonal weights and zero biases; a small `last_gain` starts near one action."""
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        for layer in self.linears:
            gain = last_gain if layer is self.linears[-1] else 2**0.5
            nn.init.orthogonal_(layer.weight, gain, generator)
            layer.bias.zero_()
        for stage in (self.cell, self.convolutions):
            if stage is not None:
                stage.initialise(generator)
        if isinstance(self.head, SharedSigma):
            self.head.log_sigma.fill_(log_sigma)
        self.linears[-1].bias[self.head.action_outputs : 2 * self.head.action_outputs] = log_sigma

    @torch.no_grad()
    def disconnect(self, inputs: list[int]) -> None:
        """Zero the weights of inputs that never vary in training, and so get no gradient."""
        if self.convolutions is None:
            self.linears[0].weight[:, inputs] = 0
            if self.cell is not None:
                self.cell.rnn.get_parameter("weight_ih_l0")[:, inputs] = 0


class SharedTrunk(Trainable):
    """An actor whose last hidden layer also gives a value, as one more output."""

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        super().__init__()
        self.actor, self.state_size = actor, actor.state_size
        self.critic = Network(Normaliser(actor.sizes[-2]), (), actor.activation, Head(1))
        self.critic.initialise(rng, last_gain=1.0)

    def forward(self, x: Tensor) -> Tensor:
        outputs, hidden = self.actor.forward_with_trunk(x)
        return torch.cat([outputs, self.critic.outputs(hidden)], -1)

    def flat_weights(self) -> Tensor:
        flat = super().flat_weights()
        self.actor._flat = flat[: sum(parameter.numel() for parameter in self.actor.parameters())]
        return flat
