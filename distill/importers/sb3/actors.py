"""The actor of each Stable-Baselines3 algorithm, and checks that distill can reproduce it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gymnasium import Space

from distill.arrays import Array, Floats, Tree
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Layer, StateDict, activation_named
from distill.importers.sb3.images import NatureCnn
from distill.importers.sb3.spaces import is_image, keyed_spaces
from distill.importers.torch_file import TorchFile
from distill.policies.actions import FIXED_SIGMA
from distill.policies.activations import ACTIVATIONS
from distill.policies.assumptions import Assumptions
from distill.policies.scores import Q_TEMPERATURE
from distill.settings.schema import Activation

# Critics and target networks.
_NOT_FOR_ACTING = (
    *("critic", "actor_target.", "q_net_target.", "lstm_critic."),
    *("value_net.", "mlp_extractor.value_net.", "vf_features_extractor."),
)
_STOCK_EXTRACTOR = (
    r"<class 'stable_baselines3\.common\.\w+\.((Flatten|Combined)Extractor|NatureCNN)'>"
)
# The policy_kwargs that are read, that the weights show, or that matter only in training.
_POLICY_KWARGS = {
    *("activation_fn", "net_arch", "squash_output", "clip_mean", "normalize_images"),
    *("use_sde", "use_expln", "full_std", "log_std_init", "sde_net_arch", "ortho_init"),
    *("features_extractor_class", "features_extractor_kwargs", "share_features_extractor"),
    *("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs"),
    *("optimizer_class", "optimizer_kwargs", "n_critics", "n_quantiles", "device"),
    *(":type:", ":serialized:"),
}


@dataclass
class Actor:
    family: str
    layers: list[Layer]
    default_activation: str = "relu"
    log_sigma: Array | None = None
    squash: bool = False
    on_policy: bool = False
    cnn: NatureCnn | None = None
    cell: dict[str, Floats] = field(default_factory=dict)
    architecture: Tree = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # unrecognised policy_kwargs

    @property
    def input_weights(self) -> Floats:
        """The weights of the first layer, [outputs, observations]."""
        return self.cell["weight_ih_l0"] if self.cell else self.layers[0].weight

    def reorder_inputs(self, order: Array) -> None:
        self.input_weights[:] = self.input_weights[:, order]
        # With gSDE and no hidden layer, the features that σ depends on are the inputs.
        if not self.cell and len(self.layers) == 1 and self.architecture.get("sigma") == "features":
            self.log_sigma = np.asarray(self.log_sigma)[order]


def read_actor(path: Path, saved: TorchFile, data: Tree, observed: Space) -> Actor:
    tensors = StateDict(path, saved.tensors(saved.content, skip=_NOT_FOR_ACTING))
    options = data.get("policy_kwargs") or {}
    cnn = NatureCnn.popped(tensors)
    if cnn is None and any(map(is_image, keyed_spaces(observed).values())):
        raise InputError(
            f"{path} takes images and is no CnnPolicy, so distill cannot reproduce it. "
            + USE_A_FUNCTION
        )
    if tensors.has("action_net.weight"):
        actor = _actor_critic(tensors, options)
    elif tensors.has("actor.log_std"):
        actor = _soft_actor(tensors, options)
    elif tensors.has("actor.mu."):
        layers = tensors.pop_sequential("actor.mu")
        log_sigma = np.full(len(layers[-1].bias), np.log(FIXED_SIGMA))
        note = f"it is deterministic, so it teaches with σ = {FIXED_SIGMA}"
        actor = Actor("TD3 or DDPG", layers, log_sigma=log_sigma, squash=True, assumed=[note])
    elif tensors.has("q_net.q_net."):
        *hidden, last = tensors.pop_sequential("q_net.q_net")
        logits = Layer(last.weight / Q_TEMPERATURE, last.bias / Q_TEMPERATURE)
        actor = Actor(
            "DQN",
            [*hidden, logits],
            assumed=[f"it teaches softmax(Q / {Q_TEMPERATURE}) by default"],
        )
    else:
        raise InputError(
            f"{path} holds a policy from {_module(data)}, which distill cannot read. "
            + USE_A_FUNCTION
        )
    tensors.refuse_remaining()
    actor.cnn = cnn
    actor.unknown = [f"policy_kwargs.{key}" for key in options if key not in _POLICY_KWARGS]
    return actor


def _actor_critic(tensors: StateDict, options: Tree) -> Actor:
    layers = [
        *tensors.pop_sequential("mlp_extractor.shared_net"),
        *tensors.pop_sequential("mlp_extractor.policy_net"),
        tensors.pop_linear("action_net"),
    ]
    squash = options.get("squash_output") is True
    cell = tensors.pop_rnn("lstm_actor")
    family = "RecurrentPPO" if cell else "PPO, A2C or TRPO"
    actor = Actor(family, layers, "tanh", squash=squash, on_policy=True, cell=cell)
    actor.log_sigma = tensors.remaining.pop("log_std", None)
    if actor.log_sigma is not None and actor.log_sigma.ndim == 2:
        actor.log_sigma = _exploration_matrix(actor.log_sigma, options)
        actor.architecture = {"sigma": "features"}
    return actor


def _soft_actor(tensors: StateDict, options: Tree) -> Actor:
    actor = Actor("SAC or TQC", tensors.pop_sequential("actor.latent_pi"), squash=True)
    if "actor.log_std" in tensors.remaining:
        is_clipped = tensors.has("actor.mu.0.")
        actor.layers.append(tensors.pop_linear("actor.mu.0" if is_clipped else "actor.mu"))
        actor.log_sigma = _exploration_matrix(tensors.remaining.pop("actor.log_std"), options)
        max_mean = float(options.get("clip_mean", 2.0)) if is_clipped else None
        actor.architecture = {"sigma": "features", "max_mean": max_mean}
    else:
        both = zip(tensors.pop_linear("actor.mu"), tensors.pop_linear("actor.log_std"), strict=True)
        actor.layers.append(Layer(*map(np.concatenate, both)))
        actor.architecture = {"sigma": "state", "max_log_sigma": 2.0}
    return actor


def _exploration_matrix(log_std: Array, options: Tree) -> Array:
    if not options.get("use_expln"):
        return log_std
    return np.where(log_std > 0, np.log1p(np.log1p(np.maximum(log_std, 0) + 1e-6)), log_std)


def refuse_unsupported(path: Path, data: Tree, observed: Space, actions: Space) -> None:
    extractor = (data.get("policy_kwargs") or {}).get("features_extractor_class")
    subspaces = keyed_spaces(observed).values()
    if extractor is not None and not re.fullmatch(_STOCK_EXTRACTOR, str(extractor)):
        raise InputError(
            f"{path} uses the features extractor {extractor}, which distill cannot reproduce. "
            + USE_A_FUNCTION
        )
    for verb, space in (("acts in", actions), *(("observes", subspace) for subspace in subspaces)):
        if np.any(getattr(space, "start", 0)):
            raise InputError(
                f"{path} {verb} {space}, but Stable-Baselines3 ignores `start` and counts from 0, "
                f"so the values that it trained with are not those of the space. {USE_A_FUNCTION}"
            )


def is_maskable(data: Tree) -> bool:
    return "maskable" in _module(data)


def choose_activation(path: Path, data: Tree, default: str, assumptions: Assumptions) -> Activation:
    """The actor's activation. A custom policy class may change anything, so that is a guess."""
    stated = (data.get("policy_kwargs") or {}).get("activation_fn")
    activation: str = activation_named(stated or default, path)
    module = _module(data)
    if module.startswith(("stable_baselines3.", "sb3_contrib.")):
        return activation_named(assumptions.state("activation", activation, path), path)
    activation = assumptions.default("activation", activation, ACTIVATIONS) or activation
    assumptions.guess(
        "policy_class",
        "standard",
        f"{path} has a custom policy class, from {module[:80]}, whose code distill does not "
        f"run. It is taken to act as the standard class does, with the activation {activation}.",
        ["standard"],
    )
    return activation_named(activation, path)


def _module(data: Tree) -> str:
    return str(data["policy_class"].get("__module__", "an unknown module"))
