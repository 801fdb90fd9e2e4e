"""Reading a policy from the pickle that Brax's save_params writes.

The file holds arrays and nothing on how the network was made, so --assume gives the rest.
"""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from distill.arrays import Array, Floats
from distill.errors import InputError
from distill.files import reading
from distill.importers import mlp
from distill.importers.inert_pickle import Record, array, read_pickle
from distill.importers.mlp import BRAX_SIGMA, USE_A_FUNCTION, Layer, StateDict, Statistics
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.reading import MAX_BYTES
from distill.policies.actions import FIXED_SIGMA, BoxActions
from distill.policies.assumptions import Assumptions
from distill.policies.fitting import OBSERVES, ask_about_actions
from distill.policies.network_policy import NetworkPolicy
from distill.settings.schema import Activation

NAME = "Brax's parameters"
_MAX_ENTRIES = 1000  # in the policy's parameters, or the statistics
_MIN_SIGMA = 1e-6
_FLAGS = ("true", "false")


def recognises(file: PolicyFile) -> bool:
    if not file.start.startswith(b"\x80") or file.is_torch:
        return False
    content = file.path.read_bytes()
    return b"brax.training.acme" in content or (b"hidden_0" in content and b"kernel" in content)


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    with reading(path, "a whole pickle"):
        root = read_pickle(path.read_bytes())
    normaliser, parameters = _parts(root)
    tensors = StateDict(path, _arrays(_fields(parameters).get("params", parameters)))
    architecture: dict[str, Any] = {}
    log_sigma: Array | None = None
    notes, squash = [], False
    if "" in tensors.remaining:  # ARS has one matrix
        weight = tensors.remaining.pop("").T
        layers = [Layer(weight, np.zeros(len(weight), np.float32))]
        log_sigma = np.full(len(weight), np.log(FIXED_SIGMA))
        notes.append(f"it gives no σ, so it teaches with σ = {FIXED_SIGMA}")
    elif tensors.has("Dense_0.") and tensors.has("MLP_0."):  # distribution_type="normal"
        layers = [*_pop_mlp(tensors, "MLP_0."), _pop_dense(tensors, "Dense_0")]
        if tensors.has("Dense_1."):
            layers[-1] = layers[-1].concatenated(_pop_dense(tensors, "Dense_1"))
            architecture = {"sigma": "state", "sigma_function": _sigma_function(path, assumptions)}
        else:
            log_sigma = _pop_log_sigma(tensors)
        _ask_about_mean_clip(path, assumptions)
    else:
        layers, squash = _pop_mlp(tensors, ""), True
        architecture = {"sigma": "state", "sigma_function": BRAX_SIGMA}
    tensors.refuse_remaining()
    if not layers:
        raise ValueError("it has no policy network")
    outputs, inputs = len(layers[-1].bias), layers[0].weight.shape[1]
    if architecture and outputs % 2:
        raise ValueError(
            f"its last layer has {outputs} outputs, not a mean and a σ for each action"
        )
    size = outputs // 2 if architecture else outputs
    box = Box(-1, 1, (size,), np.float32) if squash else mlp.unbounded(size)
    activation = _activation(path, assumptions) if len(layers) > 1 else "identity"
    policy = mlp.assemble(
        mlp.unbounded(inputs),
        BoxActions(box, np.zeros(size, np.float32), np.ones(size, np.float32), squash),
        layers,
        log_sigma,
        _statistics(_fields(normaliser), inputs, path, assumptions),
        activation=activation,
        **architecture,
    )
    ask_about_actions(assumptions)
    policy.format, policy.knows_spaces, policy.remarks = "Brax", False, notes
    return policy


def _fields(node: Any) -> dict[Any, Any]:
    """The items of a dict or FrozenDict, or a dataclass's fields; empty for anything else."""
    match node:
        case dict():
            return node
        case Record(kind="FrozenDict", arguments=(dict(items),)):
            return items
        case Record(kind="FrozenDict", state=(_, {"_dict": dict(items)})):  # early Flax
            return items
        case Record(state=dict(items)):
            return items
    return node.items if isinstance(node, Record) else {}


def _parts(root: Any) -> tuple[Any, Any]:
    """The statistics, if there are any, and the policy network's parameters."""
    table = _fields(root)
    if isinstance(table.get("params"), tuple | list):
        root = table["params"]
    if isinstance(root, tuple | list) and len(root) in (2, 3):
        normaliser, parameters = root[:2]
    elif "policy_params" in table or "normalizer_params" in table:
        normaliser = table.get("normalizer_params")
        parameters = table["policy_params" if "policy_params" in table else "params"]
    elif table.keys() == {"params"}:
        normaliser, parameters = None, root
    else:
        raise ValueError("it is not the (statistics, policy, …) that training returns")
    return normaliser, _fields(parameters).get("policy", parameters)  # PPO's pair of networks


def _arrays(tree: Any) -> dict[str, Floats]:
    """The arrays by their dotted paths. A pickle may refer to one part many times over."""
    found, pending, count, size = {}, [("", tree)], 0, 0
    while pending:
        name, node = pending.pop()
        fields = _fields(node)
        count = count + len(fields)
        if count > _MAX_ENTRIES:
            raise ValueError(f"it has more than the limit of {_MAX_ENTRIES:,} arrays")
        pending += [(f"{name}.{str(key)[:200]}", each) for key, each in fields.items()]
        if fields:
            continue
        with np.errstate(over="ignore"):
            found[name[1:]] = values = array(node).astype(np.float32)
        size = size + values.nbytes
        if size > MAX_BYTES:
            raise ValueError(f"its arrays pass the limit of {MAX_BYTES >> 20:,} MiB")
        if not np.isfinite(values).all():
            raise ValueError(f"{name[1:] or 'it'} holds numbers that are not finite")
    return dict(sorted(found.items()))


def _pop_dense(tensors: StateDict, name: str) -> Layer:
    kernel, bias = (tensors.remaining.pop(f"{name}.{part}") for part in ("kernel", "bias"))
    if kernel.ndim != 2:
        raise ValueError(f"{name} has the shape {kernel.shape}, as if saved for several devices")
    return Layer(kernel.T, bias)


def _pop_mlp(tensors: StateDict, prefix: str) -> list[Layer]:
    layers: list[Layer] = []
    while tensors.has(f"{prefix}hidden_{len(layers)}."):
        layers.append(_pop_dense(tensors, f"{prefix}hidden_{len(layers)}"))
    return layers


def _pop_log_sigma(tensors: StateDict) -> Array | None:
    sigma = tensors.remaining.pop("std_param.value", None)
    if sigma is not None:
        return np.log(np.maximum(np.abs(sigma), _MIN_SIGMA))  # nothing keeps it positive
    return tensors.remaining.pop("std_logparam.log_value")


def _sigma_function(path: Path, assumptions: Assumptions) -> dict[str, str]:
    reason = f"{path} does not say whether its network gives σ (scalar) or ln σ (log). "
    reason += "Brax's default, scalar, is taken."
    kind = assumptions.note("noise_std_type", "scalar", reason, ("scalar", "log"))
    return {"function": "exp" if kind == "log" else "identity"}


def _ask_about_mean_clip(path: Path, assumptions: Assumptions) -> None:
    reason = f"{path} does not say whether it was trained with a mean_clip_scale. None is taken."
    if assumptions.guess("mean_clip_scale", "none", reason).lower() != "none":
        raise InputError(f"distill cannot apply Brax's mean_clip_scale. {USE_A_FUNCTION}")


def _activation(path: Path, assumptions: Assumptions) -> Activation:
    missing = (
        f"{path} holds Brax's parameters, which do not name their activation. "
        "Brax's default is swish for PPO, and relu for SAC; JAX's gelu is gelu_tanh."
    )
    activation = mlp.activation_of(None, None, assumptions, "swish", missing)
    if activation != "gelu":
        return activation
    reason = "JAX approximates gelu unless it is told not to, so gelu_tanh is taken."
    is_approximate = assumptions.note("approximate", "true", reason, _FLAGS) == "true"
    return "gelu_tanh" if is_approximate else "gelu"


def _statistics(
    saved: dict[Any, Any], inputs: int, path: Path, assumptions: Assumptions
) -> Statistics | None:
    """Brax updates and saves them whether or not the network is given normalised inputs."""
    name = "normalize_observations"
    assumptions.default(OBSERVES, None)
    if not saved:
        reason = f"{path} holds no observation statistics, so its inputs are not normalised."
        if assumptions.lookup(name, _FLAGS) == "true":
            raise InputError(
                f"{path} holds no observation statistics. Save all that training returns."
            )
        assumptions.guess(name, "false", reason)
        return None
    means, sigmas = _arrays(saved["mean"]), _arrays(saved["std"])
    keys = [key for key, mean in means.items() if mean.shape == (inputs,)]
    if not keys:
        raise ValueError(f"none of its observation statistics fit its {inputs} inputs")
    key = keys[0]
    if len(keys) > 1:
        reason = f"{path} does not say which of the observations {', '.join(keys)} it takes."
        if "state" in keys:
            reason += " Brax's default, state, is taken."
            key = assumptions.guess("policy_obs_key", "state", reason, keys)
        else:
            key = assumptions.require("policy_obs_key", key, reason, keys)
    elif key:
        assumptions.state("policy_obs_key", key, path)
    assumptions.default(OBSERVES, key or None)
    statistics = Statistics(means[key], sigmas[key].reshape(inputs), np.array(np.inf))
    if not statistics.mean.any() and (statistics.sigma == 1).all():  # it makes no difference
        assumptions.lookup(name, _FLAGS)
        return None
    reason = (
        f"{path} holds observation statistics, but Brax saves them even when it does not use them. "
        "They are applied, as with normalize_observations=True."
    )
    return statistics if assumptions.guess(name, "true", reason, _FLAGS) == "true" else None
