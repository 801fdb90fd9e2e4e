"""A student whose layers are a torch module of the user's.

Its file holds the weights and the name of the function that makes the module. Opening a file never
imports anything, so the user names that function again.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space
from msgspec.structs import replace
from torch import Tensor, nn

from distill import user_code
from distill.arrays import Array, Floats, Tree
from distill.envs.source import EnvSource
from distill.errors import InputError
from distill.policies.actions import Actions
from distill.policies.architecture import Architecture
from distill.policies.network_policy import NetworkPolicy
from distill.policies.networks import Network
from distill.policies.policy import Policy
from distill.settings.schema import PolicySettings, SensorSettings
from distill.sharing import without_folders

NETWORK = "network"  # the key of --assume that --network stands for
P = TypeVar("P", bound=Policy)

_PROBES = 4  # rows, on which a module shows that it is the one that was trained


class OwnArchitecture(Architecture, frozen=True, forbid_unknown_fields=True):
    own_network: str = ""  # the function's name, without its folder

    def parameters(self, observation_space: Space, actions: Actions) -> int:
        """Those before the module, whose own only it can count."""
        return self.encoded(observation_space, actions)[1]


class OwnNetwork(Network):
    """The module takes the place of the MLP, between any cell or convolutions and the head."""

    is_users = True
    is_mlp = False

    def attach(self, function: Callable[[int, int], Any], name: str, seed: int) -> None:
        inputs, outputs = self.sizes
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = function(inputs, outputs)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{name} gave a {type(module).__name__}. It must give a torch.nn.Module."
            )
        needs_gradients = [each.requires_grad for each in module.parameters()]
        if not (needs_gradients and all(needs_gradients)):
            raise InputError(
                f"the module of {name} needs parameters, and all of them are trained. Make any "
                "fixed weights buffers, with register_buffer."
            )
        # A copy, since the function may give the same module to every run.
        self.layers = nn.ModuleList([copy.deepcopy(module).float().cpu().eval()])
        self.linears = []
        try:
            shape = self.probed().shape
        except (RuntimeError, TypeError, AttributeError) as error:
            raise InputError(f"the module of {name} fails on [batch, {inputs}]: {error}") from None
        if shape != (_PROBES, outputs):
            raise InputError(
                f"the module of {name} turns [{_PROBES}, {inputs}] into {list(shape)}. It must "
                f"give [{_PROBES}, {outputs}]."
            )

    @torch.no_grad()
    def probed(self) -> Floats:
        """The module's outputs for some fixed inputs."""
        rows = np.sin(np.arange(_PROBES * self.sizes[0], dtype=np.float32) * 1.7)
        return np.asarray(self.layers[0](self.tensor(rows.reshape(_PROBES, -1))).cpu().numpy())

    def trunk(self, hidden: Tensor) -> Tensor:
        return hidden

    def apply_layer(self, number: int, x: Tensor) -> Tensor:
        outputs: Tensor = self.layers[0](x.reshape(-1, x.shape[-1]))  # a sequence's steps are rows
        return outputs.reshape(*x.shape[:-1], -1)

    def disconnect(self, inputs: list[int]) -> None:
        """Which of a user's weights read those inputs is unknown."""


class OwnNetworkPolicy(NetworkPolicy):
    architecture_type = OwnArchitecture
    architecture: OwnArchitecture
    network: OwnNetwork
    network_type = OwnNetwork
    # Until the user has named its function: its file's weights, and what `probed` gave.
    waiting: tuple[dict[str, Array], Array] | None = None

    @property
    def parameters(self) -> int:
        return super().parameters + sum(each.numel() for each in self.network.layers.parameters())

    def details(self) -> Tree:
        details = super().details()
        del details["layers"], details["activation"]
        return {"network": self.architecture.own_network, **details}

    def _reordered(self, observation_space: Space, action_space: Space) -> None:
        return None


def untrained_student(
    observation_space: Space,
    actions: Actions,
    source: EnvSource | None,
    settings: PolicySettings,
    rng: np.random.Generator,
    sensors: SensorSettings,
    network: str,
) -> NetworkPolicy:
    """An MLP, unless `network` names a function of the user's."""
    spaces = observation_space, actions, source
    if not network:
        return NetworkPolicy.untrained(*spaces, settings, rng, sensors)
    function, name = user_code.load_callable(network), str(without_folders(network))
    if isinstance(function, nn.Module):
        raise InputError(
            "network must be a function that makes a module: lambda inputs, outputs: module."
        )
    cell = settings.memory_size or (*settings.hidden, 0)[0]
    settings = replace(settings, hidden=(), memory_size=cell)
    policy = OwnNetworkPolicy.untrained(*spaces, settings, rng, sensors, own_network=name)
    policy.network.attach(function, name, int(rng.integers(2**63)))
    return policy


def with_its_network(policy: P, assume: Mapping[str, str]) -> P:
    """A policy that was just read, ready to act. `assume` has what the user has named."""
    if not isinstance(policy, OwnNetworkPolicy):
        return policy
    policy.assumptions.known[NETWORK] = None
    if policy.waiting is None:
        return policy
    trained_with, name = policy.architecture.own_network, assume.get(NETWORK)
    if name is None:
        raise InputError(
            f"the policy has a network of your own, {trained_with}, which distill imports only if "
            "you name it. Pass --network FILE.py:FUNCTION, or network= from Python. For a teacher, "
            "pass --assume network=FILE.py:FUNCTION."
        )
    (weights, due), network = policy.waiting, policy.network
    network.attach(user_code.load_callable(name), name, seed=0)
    try:
        network.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
        probed = network.probed()
        is_same = probed.shape == due.shape and np.allclose(probed, due, 1e-3, 1e-4)
    except RuntimeError:
        is_same = False
    if not is_same:
        raise InputError(
            f"{name} does not compute what the policy's network did, which was {trained_with}. "
            "Name that function, as it was when the policy was trained."
        )
    policy.waiting = None
    return policy
