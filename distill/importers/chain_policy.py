"""A network whose file gives its outputs, and not what they mean or how it explored."""

import copy
from typing import Any, cast

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from msgspec.structs import replace

from distill.arrays import Array, Tree
from distill.envs.base import HasSpaces
from distill.envs.spaces import flat_size, outline
from distill.errors import InputError
from distill.importers.chain import Chain, NotAChain
from distill.importers.mlp import BRAX_SIGMA, Layer, assemble, unbounded
from distill.policies import fitting, scores
from distill.policies.actions import FIXED_SIGMA, Actions, BoxActions, DiscreteActions
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy


class ChainPolicy(NetworkPolicy):
    """Its outputs are actions, or scores if its environment turns out to have discrete ones."""

    knows_spaces = False
    original: Policy | None = None  # the same file, as its own runtime plays it

    def __init__(self, chain: Chain) -> None:
        self.chain, self.facts = chain, dict[str, Any]()  # the latter for `distill inspect`
        self._activation, self._squashes = chain.finish()
        self._has_sigma = self._squashes and chain.second_half is not None
        scale, shift, low, high = (
            each.astype(np.float32) for each in chain.pending.arrays(chain.width)
        )
        if chain.gives_choice:
            if chain.pending.clips or (scale != 1).any() or shift.any() or self._squashes:
                raise NotAChain("it goes on computing after its argmax or softmax")
            built = self._with(DiscreteActions(Discrete(chain.width)))
        else:
            built = self._with(BoxActions(Box(low, high), shift, scale, self._squashes))
        super().__init__(built.observation_space, built.actions, None, built.architecture)
        self.network = built.network
        self.gives_only_actions = not self._has_sigma
        if self._has_sigma:
            self.remarks = [
                "the second half of its last layer gives its σ as in Brax, which only teaching uses"
            ]

    @property
    def parameters(self) -> int:
        """Without the zeros that stand for a bias which the file lacks."""
        return super().parameters - self.chain.absent_biases

    def details(self) -> Tree:
        return super().details() | self.facts

    def as_original(self) -> Policy:
        """The file in its own runtime, if it has one, with this policy's settings."""
        original = copy.copy(self.original or self)
        original.assumptions, original.sensors = self.assumptions, self.sensors
        return original

    def _adopt(self, envs: HasSpaces) -> Policy:
        adopted, space = copy.copy(self), envs.action_space
        actions = self._meaning_in(space)
        if actions is not None:
            temperature = 1.0
            if isinstance(actions, DiscreteActions):
                temperature = adopted._read_scores(actions)
            if (
                self.original
                and adopted.assumptions.known.get(scores.SCORES) == scores.PROBABILITIES
            ):
                return self.as_original()._adopt(envs)
            built = self._with(actions, temperature)
            adopted.actions, adopted.network = actions, built.network
            adopted.architecture = replace(built.architecture, observe=self.architecture.observe)
        fitted = cast(ChainPolicy, Policy._adopt(adopted, envs))
        fits = outline(fitted.action_space) == outline(space)
        fits &= outline(fitted.observation_space) == outline(envs.observation_space)
        if fits or self.original is None:
            fitted.original = None
            return fitted
        return self.as_original()._adopt(envs)

    def _meaning_in(self, space: Space) -> Actions | None:
        """The map from its outputs to this action space, if that is not the one that it has."""
        actions = self.actions
        if not isinstance(actions, BoxActions):
            return actions
        if actions.squash:
            return None
        if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
            fits = flat_size(space) == self.chain.width and not self.chain.pending.clips
            return DiscreteActions(space) if fits else None
        is_raw = not fitting.are_normalized(self.assumptions)
        if isinstance(space, Box) and space.low.size == self.chain.width and is_raw:
            # Its σ, and its students' outputs, are then in units where the box spans −1 to 1.
            span = BoxActions.spanning(space)
            return BoxActions(actions.space, span.offset, span.scale)
        return None

    def _read_scores(self, actions: DiscreteActions) -> float:
        """Find out what its last layer gives. Returns the temperature for that."""
        network, signature = self._with(actions).network, self.signature
        self.assumptions, self.gives_only_actions = self.assumptions.copy(), False
        if isinstance(actions.space, MultiBinary):  # only a logit has its threshold at 0
            return 1.0
        sigma = 1 / network.normaliser.scale.numpy()
        rows = network.normaliser.mean.numpy() + sigma * scores.probes(network.inputs)
        with torch.no_grad():
            encoded = network.encode(torch.tensor(np.pad(rows, ((0, 0), (0, network.state_size)))))[
                0
            ]
            outputs = network.apply_layer(-1, network.trunk(encoded)).numpy()
        has_softmax = self.chain.gives_choice and bool(signature and signature.gives)
        name = "logits" if has_softmax else signature.action if signature else ""
        kind = scores.kind_of(outputs, actions.family, self.assumptions, name)
        if kind == scores.PROBABILITIES and not (has_softmax or self.original):
            raise InputError("the policy ends in a linear layer, which gives no probabilities.")
        self.remarks = [
            *self.remarks,
            scores.remark_on(scores.PROBABILITIES if has_softmax else kind),
        ]
        return scores.temperature_of(self.assumptions)

    def _with(self, actions: Actions, temperature: float = 1.0) -> NetworkPolicy:
        """The network, with its last layer in the units that `actions` takes."""
        chain, architecture = self.chain, dict[str, Any]()
        *hidden, (weight, bias) = chain.layers
        log_sigma: Array | None = None
        if isinstance(actions, DiscreteActions):
            weight, bias = weight / temperature, bias / temperature
        elif self._has_sigma and chain.second_half:
            weight, bias = Layer(weight, bias).concatenated(chain.second_half)
            architecture = {"sigma": "state", "sigma_function": BRAX_SIGMA}
        else:
            log_sigma = np.full(len(bias), np.log(FIXED_SIGMA))
            if not actions.squash:
                weight, bias = (
                    weight / actions.scale[:, None],
                    (bias - actions.offset) / actions.scale,
                )
        return assemble(
            unbounded(chain.inputs),
            actions,
            [*hidden, Layer(weight, bias)],
            log_sigma,
            chain.statistics,
            chain.cell,
            chain.encoder,
            activation=self._activation,
            **architecture,
        )
