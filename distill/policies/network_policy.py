"""A policy whose network distill itself runs, and so can train, save and export."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from msgspec.structs import replace

from distill.arrays import Array, Floats, Tree
from distill.envs.source import EnvSource
from distill.envs.spaces import batch_shape, flat_size, flatten, mask_span, outline, unflatten
from distill.errors import InputError
from distill.maths.distributions import Categorical, Family, FullGaussian
from distill.names import names_of
from distill.policies import heads, reordering
from distill.policies.actions import Actions, BoxActions
from distill.policies.architecture import Architecture
from distill.policies.fitting import view_in
from distill.policies.history import History
from distill.policies.images import beside_pictures, find_picture
from distill.policies.masks import Mask
from distill.policies.networks import Network, Normaliser
from distill.policies.policy import Policy
from distill.policies.sensors import Sensors
from distill.policies.view import describe_view, members, view_of
from distill.settings.schema import PolicySettings, SensorSettings

Infer = Callable[[Network, Floats], Floats]


class NetworkPolicy(Policy):
    architecture_type: ClassVar[type[Architecture]] = Architecture
    network_type: ClassVar[type[Network]] = Network
    scales_bytes = False  # its library divides uint8 observations by 255, outside the network
    moves_channels_first = False  # its library does, of an image that has them last
    given_case: Floats | None = None  # one-hot, in a copy that `in_case` made
    on_device: Network | None = None  # of a fixed teacher: its network, where that is faster

    def __init__(
        self,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        architecture: Architecture,
    ) -> None:
        super().__init__(observation_space, actions, source)
        self.architecture = architecture
        self.inputs, self.observed = architecture.inputs, architecture.observed(observation_space)
        self.columns = None if architecture.observe is None else np.array(architecture.observe)
        if max(architecture.offered or architecture.observe or [-1]) >= flat_size(
            observation_space
        ):
            raise ValueError("it observes elements that its observations do not have")
        self.history = None
        if architecture.history:
            self.history = History(architecture.history, self.observed, flat_size(actions.space))
        self.is_correlated = architecture.covariance == "full"
        self.network = self._build()
        self.network.mask = self._mask()
        # The state is that of the earlier frames or the history, and then the cell's.
        history, inputs = self.history, self.inputs
        self.cell_at = history.state_size if history else inputs.state_size(self.observed)
        self.state_size = self.cell_at + self.network.state_size

    def _build(self) -> Network:
        architecture, space, actions = self.architecture, self.observation_space, self.actions
        return self.network_type(
            Normaliser(architecture.width(space, actions)),
            architecture.hidden,
            architecture.activation,
            _head(actions, architecture, architecture.encoded(space, actions)[0]),
            architecture.memory,
            architecture.image,
        )

    def _mask(self) -> Mask | None:
        span, family = mask_span(self.observation_space), self.actions.family
        if not span:
            return None
        if self.architecture.heads > 1:
            raise InputError("a policy with options takes no action masks. Use --algo ppo.")
        seen = list(self.architecture.observe or range(self.observed))
        at = seen.index(span.start)
        fits = isinstance(family, Categorical) and family.width == len(span)
        if not (fits and self.inputs.is_identity and seen[at : at + len(span)] == list(span)):
            raise ValueError("its action mask does not fit its inputs and its actions")
        return Mask(slice(at, at + len(span)), cast(Categorical, family).groups)

    @classmethod
    def untrained(
        cls,
        observation_space: Space,
        actions: Actions,
        source: EnvSource | None,
        settings: PolicySettings,
        rng: np.random.Generator,
        sensors: SensorSettings | None = None,
        **more: Any,
    ) -> Self:
        """A newly initialised policy. `more` are further fields of a subclass's architecture."""
        view = view_of(sensors, observation_space) if sensors else None
        architecture = cls.architecture_type.of(settings, observation_space, view, **more)
        picture = find_picture(observation_space, view, settings.encoder)
        if settings.covariance == "full" and not isinstance(actions, BoxActions):
            raise InputError("discrete actions have no covariance. Leave out policy.covariance.")
        policy = cls(observation_space, actions, source, architecture)
        if sensors:
            policy.sensors = Sensors.of(sensors, observation_space, view)
        if picture:
            low, high = float(picture.box.low.min()), float(picture.box.high.max())
            if 0 < high - low < 1e6:  # else the space states no useful range
                normaliser = policy.network.normaliser
                normaliser.set(np.array(low), np.array(high - low), np.inf, normaliser.fixed)
        policy.network.initialise(rng, last_gain=0.01, log_sigma=settings.initial_log_sigma)
        if policy.cases and policy.history:
            policy.network.disconnect(policy.history.changes_of_last(len(policy.cases)))
        return policy

    def in_case(self, case: str) -> Self:
        if not self.cases:
            return self
        fixed = copy.copy(self)
        fixed.given_case = np.eye(len(self.cases), dtype=np.float32)[self.cases.index(case)]
        fixed.observation_space = cast(Tuple, self.observation_space)[0]
        fixed.source = self.case_sources.get(case, self.source)
        fixed.sensors = replace(self.sensors, noise=self.sensors.noise[: -len(self.cases)])
        return fixed

    def with_given_case(self, observations: Floats) -> Floats:
        """Flat observations of the environment, and after each any case that it is told."""
        case = self.given_case
        if case is None:
            return observations
        cases = np.broadcast_to(case, (*observations.shape[:-1], len(case)))
        return np.concatenate([observations, cases], -1)

    @property
    def networks(self) -> dict[str, Network]:
        """The policy's networks, by their names in its file."""
        return {"network": self.network}

    @property
    def parameters(self) -> int:
        space = self.observation_space
        if self.given_case is not None:
            space = Tuple([space, Discrete(len(self.given_case))])
        return self.architecture.parameters(space, self.actions)

    @property
    def family(self) -> Family:
        return FullGaussian(self.actions.family.size) if self.is_correlated else self.actions.family

    def as_label(self, parameters: Floats) -> Floats:
        family = self.family
        return family.marginals(parameters) if isinstance(family, FullGaussian) else parameters

    def forward(
        self, observations: Floats, state: Floats, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        return self.forward_through(lambda network, x: network.infer(x), observations, state, rng)

    def forward_through(
        self,
        infer: Infer,
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats]:
        """`forward`, with its networks computed by `infer`."""
        if self.network.cell:
            return self.forward_with_cell(self.network.step, observations, state)
        features, state = self.features(observations, state)
        return infer(self.network, features), state

    def forward_with_cell(
        self,
        step: Callable[[Floats], tuple[Floats, Floats]],
        observations: Floats,
        state: Floats,
        rng: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats]:
        """`forward`, with its network's `step` computed by that function."""
        features, state = self.features(observations, state)
        parameters, cell = step(features)
        return parameters, np.hstack([state[:, : self.cell_at], cell])

    def features(self, observations: Floats, state: Floats) -> tuple[Floats, Floats]:
        """The network's raw inputs, and the next state before the recurrent cell updates it."""
        features = self.view(observations)
        if not self.state_size and self.inputs.is_identity:
            return features, state
        earlier, cell = state[:, : self.cell_at], state[:, self.cell_at :]
        if self.history:
            features, earlier = self.history(features, earlier)
        elif not self.inputs.is_identity:
            blank = self.network.normaliser.mean.cpu().numpy()
            features, earlier = self.inputs(features, earlier, blank)
        if not cell.size:  # a stack of images is too large to copy for nothing
            return features, earlier
        return np.hstack([features, cell]), np.hstack([earlier, cell])

    def conditioned(self, features: Floats, parameters: Floats) -> Floats:
        """The inputs from which the network gives these `parameters`, with anything sampled."""
        return features

    def as_acted(self, outputs: Floats, next_states: Floats) -> Floats:
        """From the network's outputs, the distributions of the steps that led to these states."""
        return outputs

    def write_samples(self, source: Any, finals: Floats, path: Path, picture: Path | None) -> Tree:
        """For a generative policy: write what its episodes built, and return figures on them."""
        raise NotImplementedError

    def view(self, observations: Floats) -> Floats:
        """The elements of flat observations that the policy observes."""
        observations = self.with_given_case(observations)
        return observations if self.columns is None else observations.take(self.columns, axis=-1)

    def _completed(self, observation: Any) -> Any:
        space = self.observation_space
        if self.columns is None or not (
            isinstance(space, Dict) and isinstance(observation, Mapping)
        ):
            return observation
        spans = {path[1:]: span for path, _, span in members(space)}
        given = Dict({key: space[key] for key in space if key in observation})
        needed = [key for key in space if np.isin(spans[str(key)], self.columns).any()]
        if len(given) == len(space) or not all(key in observation for key in needed):
            return observation
        blank = np.zeros((*batch_shape(given, observation), flat_size(space)), np.float32)
        return unflatten(space, blank) | {key: observation[key] for key in given}

    def _observe(self, space: Space) -> None:
        view = view_in(space, flat_size(self.observation_space), self.assumptions)
        if view is None:
            return
        has_bytes = any(isinstance(s, Box) and s.dtype == np.uint8 for _, s, _ in members(space))
        if self.scales_bytes and has_bytes:
            raise InputError(
                f"{self.format} divides uint8 observations by 255, and distill does not. "
                "Let the environment, or a wrapper, give them as floats from 0 to 1."
            )
        self._take_view(space, view)

    def _seeing(self, space: Space) -> Self:
        own, image, fitted = self.observation_space, self.architecture.image, copy.copy(self)
        rest = beside_pictures(space)
        if rest and outline(rest[0]) == outline(own) and not self.cases:
            fitted._take_view(space, rest[1])
            return fitted
        is_box = isinstance(own, Box) and isinstance(space, Box) and own.shape != space.shape
        if not (image and is_box and self.moves_channels_first):
            return self
        (depth, *sides), shape = own.shape or (0,), space.shape or ()
        stacked = shape[0] if len(shape) == 4 else 1  # as by FrameStackObservation
        if depth % stacked or shape[-3:] != (*sides, depth // stacked):
            return self
        image = replace(image, channels_last=True, frames=self.inputs.frames * stacked)
        fitted.observation_space, fitted.architecture = (
            space,
            replace(self.architecture, image=image),
        )
        fitted.network = fitted._build()
        fitted.network.load_state_dict(self.network.state_dict())
        return fitted

    def _take_view(self, space: Space, view: tuple[int, ...]) -> None:
        """Take over `space`, in which these elements are its observation until now."""
        self.observation_space = space
        if view != tuple(range(flat_size(space))):
            self._move_inputs(np.array(view))
            if self.sensors.noise:
                noise = np.zeros(flat_size(space))
                noise[list(view)] = self.sensors.noise
                self.sensors = replace(self.sensors, noise=tuple(noise.tolist()))

    def _reordered(self, observation_space: Space, action_space: Space) -> Self | None:
        inputs = reordering.places(self.observation_space, observation_space)
        outputs = reordering.places(action_space, self.action_space)
        if inputs is None or outputs is None or self.given_case is not None:
            return None
        if self.network.mask:
            return None
        reordered = copy.copy(self)
        reordered.network = network = copy.deepcopy(self.network)
        if (outputs != np.sort(outputs)).any():
            is_plain = not self.history and list(self.networks) == ["network"]
            if not (is_plain and isinstance(self.actions, BoxActions)):
                return None
            if not reordering.reorder_outputs(network, outputs):
                return None
            reordered.actions = reordering.reordered_actions(self.actions, outputs)
        reordered.observation_space = observation_space
        if self.sensors.noise:
            noise = np.array(self.sensors.noise)[np.argsort(inputs)]
            reordered.sensors = replace(self.sensors, noise=tuple(noise.tolist()))
        if self.columns is None and network.is_mlp and network.inputs == self.observed:
            # In the weights, so that an export takes the observation as the environment gives it.
            reordering.reorder_inputs(network, np.argsort(inputs))
        else:
            reordered._move_inputs(inputs)
        return reordered

    def _move_inputs(self, places: Array) -> None:
        """From now on, each element of the observation lies at its number among `places`."""
        self.columns, offered = self.view(places), self.architecture.offered
        if offered:
            moved = self.with_given_case(places)[list(offered)].tolist()
            # The whole observation is still taken as the environment gives it.
            offered = tuple(sorted(moved) if offered == tuple(range(len(places))) else moved)
        observe = tuple(self.columns.tolist())
        self.architecture = replace(self.architecture, observe=observe, offered=offered)

    def remember(self, state: Floats, actions: Array) -> None:
        if self.history:
            self.history.remember(state, flatten(self.action_space, actions))

    @property
    def has_byte_image(self) -> bool:
        """Whether it has convolutions, over pixels that the environment gives as bytes."""
        image = self.architecture.image
        if image is None:
            return False
        first = image.start if self.columns is None else self.columns[image.start]
        boxes = members(self.observation_space)
        return any(first in span and each.dtype == np.uint8 for _, each, span in boxes)

    @property
    def observed_names(self) -> list[str]:
        """Of the elements that it observes, if they have names."""
        names = np.array(names_of(self.observation_space))
        return self.view(names).tolist() if len(names) else []

    @property
    def view_words(self) -> list[str] | None:
        observe = self.architecture.observe
        return None if observe is None else describe_view(observe, self.observation_space)

    def details(self) -> Tree:
        normaliser, image = self.network.normaliser, self.architecture.image
        is_discrete = isinstance(self.actions.family, Categorical)
        memory = self.network.memory
        has_hidden_layers = self.architecture.hidden or (memory and memory.encoder)
        statistics = {
            "mean": normaliser.mean.tolist(),
            "sigma": (1 / normaliser.scale).tolist(),
            "clip": float(normaliser.limit.min()),
        }
        if_present = {
            "observes": ",".join(self.view_words or ()),
            "sensors": not self.sensors.are_exact and msgspec.to_builtins(self.sensors),
            "action_masks": self.observes_masks or self.needs_masks,
            "history": self.architecture.history,
            "memory": memory and memory.describe(),
            "convolutions": image and [str(stage.after) for stage in image.stages],
        }
        return {
            "wrappers": self.inputs.describe(),
            **{name: value for name, value in if_present.items() if value},
            "layers": [*self.network.sizes[:-1], self.network.head.action_outputs],
            "activation": self.architecture.activation if has_hidden_layers else None,
            "distribution": "categorical" if is_discrete else f"Gaussian, {self._sigma_words}",
            "statistics": statistics if normaliser.is_set else None,
        }

    @property
    def _sigma_words(self) -> str:
        words = {"shared": "one σ for all states", "state": "σ from the state", "features": "gSDE"}
        words["beta"] = "with the mean and σ of a Beta"
        squashed = ", squashed by tanh" if getattr(self.actions, "squash", False) else ""
        covariance = ", full covariance" if self.is_correlated else ""
        return words[self.architecture.sigma] + covariance + squashed


def _head(actions: Actions, architecture: Architecture, inputs: int) -> heads.Head:
    family, copies = actions.family, architecture.heads
    size, is_full = copies * family.size, architecture.covariance == "full"
    if isinstance(actions.space, MultiBinary):
        return heads.Bits(size)
    if isinstance(family, Categorical):
        return heads.Softmax(family.groups * copies)
    if architecture.sigma == "state" and architecture.sigma_function:
        return heads.MappedSigma(size, architecture.sigma_function)
    if architecture.sigma == "state":
        kind = heads.StateCovariance if is_full else heads.StateSigma
        return kind(size, architecture.max_log_sigma)
    if architecture.sigma == "beta":
        return heads.Beta(size)
    if architecture.sigma == "features":
        return heads.FeatureSigma(size, (inputs, *architecture.hidden)[-1], architecture.max_mean)
    return heads.SharedCovariance(size) if is_full else heads.SharedSigma(size)
