"""Each family's actor, as layers and a way to turn their outputs into actions."""

from dataclasses import dataclass, field

import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.errors import InputError
from distill.importers.mlp import USE_A_FUNCTION, Layer, Tensors
from distill.policies.actions import FIXED_SIGMA

TEMPERATURE = 0.01  # of the softmax over Q-values

# Critics and target networks.
NOT_FOR_ACTING = (
    *("critic", "actor_target.", "q_net_target.", "lstm_critic."),
    *("value_net.", "mlp_extractor.value_net.", "vf_features_extractor."),
)


@dataclass
class Actor:
    family: str
    layers: list[Layer]
    default_activation: str = "relu"
    log_sigma: Array | None = None
    squash: bool = False
    on_policy: bool = False
    cell: dict[str, Floats] = field(default_factory=dict)
    architecture: Tree = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)

    @property
    def input_weights(self) -> Floats:
        """Those that meet the observation."""
        return self.cell["weight_ih_l0"] if self.cell else self.layers[0].weight

    def ignore_inputs(self, columns: Array) -> None:
        """As if those inputs were always zero."""
        self.input_weights[:, columns] = 0

    def reorder_inputs(self, order: Array) -> None:
        weights = self.input_weights[:, order]
        if self.cell:
            self.cell["weight_ih_l0"] = weights
            return
        self.layers[0] = Layer(weights, self.layers[0].bias)
        if len(self.layers) == 1 and self.architecture.get("sigma") == "features":
            self.log_sigma = np.asarray(self.log_sigma)[order]


def take_actor(tensors: Tensors, data: Tree) -> Actor:
    options = data.get("policy_kwargs") or {}
    if tensors.has("action_net.weight"):
        actor = _actor_critic(tensors, options)
    elif tensors.has("actor.log_std"):
        actor = _soft_actor(tensors, options)
    elif tensors.has("actor.mu."):
        layers = tensors.sequence("actor.mu")
        log_sigma = np.full(len(layers[-1].bias), np.log(FIXED_SIGMA))
        note = f"it is deterministic, so it teaches with σ = {FIXED_SIGMA}"
        actor = Actor("TD3 or DDPG", layers, log_sigma=log_sigma, squash=True, assumed=[note])
    elif tensors.has("q_net.q_net."):
        *hidden, last = tensors.sequence("q_net.q_net")
        logits = Layer(last.weight / TEMPERATURE, last.bias / TEMPERATURE)
        actor = Actor("DQN", [*hidden, logits], assumed=[f"it teaches softmax(Q / {TEMPERATURE})"])
    else:
        module = data["policy_class"].get("__module__", "an unknown module")
        raise InputError(
            f"{tensors.path} holds a policy from {module}, which distill cannot read. "
            + USE_A_FUNCTION
        )
    tensors.refuse_the_rest()
    return actor


def _actor_critic(tensors: Tensors, options: Tree) -> Actor:
    layers = [
        *tensors.sequence("mlp_extractor.shared_net"),
        *tensors.sequence("mlp_extractor.policy_net"),
        tensors.layer("action_net"),
    ]
    squash = options.get("squash_output") is True
    cell = tensors.cell("lstm_actor")
    family = "RecurrentPPO" if cell else "PPO, A2C or TRPO"
    actor = Actor(family, layers, "tanh", squash=squash, on_policy=True, cell=cell)
    actor.log_sigma = tensors.left.pop("log_std", None)
    if actor.log_sigma is not None and actor.log_sigma.ndim == 2:
        actor.log_sigma = _exploration_matrix(actor.log_sigma, options)
        actor.architecture = {"sigma": "features"}
    return actor


def _soft_actor(tensors: Tensors, options: Tree) -> Actor:
    actor = Actor("SAC or TQC", tensors.sequence("actor.latent_pi"), squash=True)
    if "actor.log_std" in tensors.left:
        is_clipped = tensors.has("actor.mu.0.")
        actor.layers.append(tensors.layer("actor.mu.0" if is_clipped else "actor.mu"))
        actor.log_sigma = _exploration_matrix(tensors.left.pop("actor.log_std"), options)
        max_mean = float(options.get("clip_mean", 2.0)) if is_clipped else None
        actor.architecture = {"sigma": "features", "max_mean": max_mean}
    else:
        both = zip(tensors.layer("actor.mu"), tensors.layer("actor.log_std"), strict=True)
        actor.layers.append(Layer(*map(np.concatenate, both)))
        actor.architecture = {"sigma": "state", "max_log_sigma": 2.0}
    return actor


def _exploration_matrix(log_std: Array, options: Tree) -> Array:
    if not options.get("use_expln"):
        return log_std
    return np.where(log_std > 0, np.log1p(np.log1p(np.maximum(log_std, 0) + 1e-6)), log_std)
