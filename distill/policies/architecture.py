"""The shape of a network policy, as its file records it."""

from typing import Annotated, Any, Literal, Self

from gymnasium import Space
from gymnasium.spaces import MultiBinary
from msgspec import Meta, Struct

from distill.envs.spaces import flat_size
from distill.maths.distributions import Categorical
from distill.policies.actions import Actions
from distill.policies.cells import Memory, mlp_parameters
from distill.policies.heads import SigmaFunction
from distill.policies.history import History
from distill.policies.images import Image, find_picture
from distill.policies.inputs import Inputs
from distill.settings.schema import MAX_HISTORY, Activation, PolicySettings, Widths

_LINEAR_MEMORY = 4  # units, where there is no hidden layer to follow


class Architecture(Struct, frozen=True, forbid_unknown_fields=True):
    hidden: Widths
    activation: Activation
    sigma: Literal["shared", "state", "features", "beta"] = "shared"
    max_log_sigma: float = 10.0
    sigma_function: SigmaFunction | None = (
        None  # with σ from the state, if its outputs are not ln σ
    )
    max_mean: float | None = None  # only with σ from features
    covariance: Literal["diagonal", "full"] = "diagonal"
    # If a search chose `observe`: the elements that it chose from, which an export still takes.
    offered: tuple[Annotated[int, Meta(ge=0)], ...] | None = None
    # From an observation to the layers, in this order:
    observe: tuple[Annotated[int, Meta(ge=0)], ...] | None = None
    inputs: Inputs = Inputs()
    history: Annotated[int, Meta(ge=0, le=MAX_HISTORY)] = 0
    image: Image | None = None
    memory: Memory | None = None

    def __post_init__(self) -> None:
        if self.history and not self.inputs.is_identity:
            raise ValueError("it has both a history and another tool's wrappers")
        if self.offered and not (self.observe and set(self.observe) <= set(self.offered)):
            raise ValueError("it observes elements that its exports would not take")

    @property
    def heads(self) -> int:
        """How many distributions the last layer gives, side by side."""
        return 1

    @classmethod
    def of(
        cls, settings: PolicySettings, space: Space, observe: tuple[int, ...] | None, **more: Any
    ) -> Self:
        size = settings.memory_size or (*settings.hidden, _LINEAR_MEMORY)[0]
        picture = find_picture(space, observe, settings.encoder)
        return cls(
            settings.hidden,
            settings.activation,
            settings.sigma,
            covariance=settings.covariance,
            observe=observe,
            inputs=Inputs(frames=settings.history + 1 if picture else 1),
            history=0 if picture else settings.history,
            image=picture.image(settings) if picture else None,
            memory=None if settings.memory == "none" else Memory(settings.memory, size),
            **more,
        )

    def observed(self, space: Space) -> int:
        return len(self.observe) if self.observe else flat_size(space)

    def width(self, observation_space: Space, actions: Actions) -> int:
        """The width of the network's inputs."""
        observed = self.observed(observation_space)
        if self.history:
            return History(self.history, observed, flat_size(actions.space)).width
        return self.inputs.width(observed)

    def parameters(self, observation_space: Space, actions: Actions) -> int:
        """The parameters that the deterministic action needs, counted without a network."""
        (width, before), family = self.encoded(observation_space, actions), actions.family
        is_softmax = isinstance(family, Categorical) and not isinstance(actions.space, MultiBinary)
        outputs = self.heads * (family.width if is_softmax else family.size)
        if self.sigma == "beta":  # its mean needs both α and β
            outputs *= 2
        return before + mlp_parameters(width, *self.hidden, outputs)

    def encoded(self, observation_space: Space, actions: Actions) -> tuple[int, int]:
        """The width of the first layer's inputs, and the parameters that come before it."""
        width, parameters = self.width(observation_space, actions), 0
        if self.image:
            if self.image.span.stop > width or not self.image.channels:
                raise ValueError("its image does not fit its inputs")
            width, parameters = self.image.outputs(width), self.image.parameters
        if self.memory:
            parameters += self.memory.parameters(width)
            width = self.memory.outputs(width)
        return width, parameters
