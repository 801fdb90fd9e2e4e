"""A saved model, with what lies beside it, as one whole policy."""

import json
import zipfile
from pathlib import Path

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from distill.arrays import Tree
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.files import MIB, check_readable
from distill.importers.mlp import (
    USE_A_FUNCTION,
    Statistics,
    Tensors,
    activation_named,
    assemble,
    unbounded,
)
from distill.importers.reading import MAX_BYTES, reading, unpack
from distill.importers.sb3.actors import NOT_FOR_ACTING, Actor, take_actor
from distill.importers.sb3.spaces import is_image, keyed_columns, read_space
from distill.importers.sb3.statistics import find_statistics, read_statistics
from distill.importers.sb3.zoo import Zoo, read_zoo
from distill.importers.torch_file import TorchFile
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy

MEMBERS = {"data": 32 * MIB, "policy.pth": MAX_BYTES}  # with their limits
_ANT_BODY, _ANT_CONTACTS = 27, 84


def read_model(path: Path, normalizer: str | None, env_name: str | None) -> NetworkPolicy:
    zoo = read_zoo(path)
    with reading(path, "a Stable-Baselines3 model"):
        text, weights = _members(path)
        data, saved = json.loads(text), TorchFile(weights)
        seen = read_space(data["observation_space"])
        assumed = [*zoo.assumed, *_check_supported(path, data, seen)]
        actor = take_actor(Tensors(path, saved.tensors(saved.content, NOT_FOR_ACTING)), data)
        if actor.input_weights.shape[1] != flat_size(seen):
            raise ValueError("its first layer does not fit its observation space")

        inputs, observation_space = _undo_wrappers(path, seen, zoo, env_name)
        if inputs.zeros:
            assumed.append("its contact forces were all zero in training, so it is given zeros")
        frame = seen if inputs.is_identity else unbounded(flat_size(seen) // inputs.frames)
        file, doubt = _statistics_file(path, normalizer, zoo, actor, data)
        statistics = file and read_statistics(file, keyed_columns(frame))
        if statistics:
            statistics = Statistics(*(np.tile(values, inputs.frames) for values in statistics))

        # We flatten a Dict by sorted key, so the first layer's columns move to match.
        columns = keyed_columns(seen)
        order = np.concatenate([columns[key] for key in sorted(columns, key=str)])
        actor.reorder_inputs(order)
        activation = (data.get("policy_kwargs") or {}).get(
            "activation_fn", actor.default_activation
        )
        policy = assemble(
            observation_space,
            _actions(read_space(data["action_space"]), actor.squash),
            actor.layers,
            actor.log_sigma,
            Statistics(*(values[order] for values in statistics)) if statistics else None,
            actor.cell,
            activation=activation_named(activation, path),
            inputs=msgspec.to_builtins(inputs),
            **actor.architecture,
        )
    policy.format, policy.source = f"stable-baselines3 ({actor.family})", zoo.source
    policy.files = [str(each) for each in (path, file, *zoo.files) if each]
    policy.assumed = [*assumed, *actor.assumed, *filter(None, [doubt])]
    return policy


def _members(path: Path) -> list[bytes]:
    if path.is_dir():
        for name, limit in MEMBERS.items():
            check_readable(path / name, limit)
        return [(path / name).read_bytes() for name in MEMBERS]
    with zipfile.ZipFile(path) as archive:
        weights = min((n for n in archive.namelist() if Path(n).name == "policy.pth"), key=len)
        folder = weights.removesuffix("policy.pth")  # not empty if it was unpacked and zipped again
        return [unpack(archive, folder + name, limit) for name, limit in MEMBERS.items()]


def _check_supported(path: Path, data: Tree, seen: Space) -> list[str]:
    """Refuses what would act differently here; returns what must be taken on trust."""
    module = str(data["policy_class"].get("__module__"))
    extractor = str((data.get("policy_kwargs") or {}).get("features_extractor_class", "Flatten"))
    parts = seen.spaces.values() if isinstance(seen, Dict) else [seen]
    obstacles = {
        "needs action masks": "maskable" in module,
        f"uses the features extractor {extractor}": not any(
            word in extractor for word in ("Flatten", "torch_layers.CombinedExtractor")
        ),
        "takes images": any(map(is_image, parts)),
    }
    for words, applies in obstacles.items():
        if applies:
            raise InputError(f"{path} {words}, which distill cannot reproduce. {USE_A_FUNCTION}")
    is_stock = module.startswith(("stable_baselines3.", "sb3_contrib."))
    return (
        [] if is_stock else [f"its own policy class, from {module}, acts as the standard one does"]
    )


def _undo_wrappers(path: Path, seen: Space, zoo: Zoo, env_name: str | None) -> tuple[Inputs, Space]:
    """What the wrappers added, and the environment's own observation space."""
    size = flat_size(seen) // zoo.frames - bool(zoo.time_limit)
    names = (env_name, zoo.source and zoo.source.name)
    is_old_ant = "Ant-v4" in names and size == _ANT_BODY + _ANT_CONTACTS
    if zoo.source and zoo.source.kwargs.get("use_contact_forces"):
        is_old_ant = False
    inputs = Inputs(_ANT_CONTACTS * is_old_ant, zoo.time_limit, zoo.frames)
    if inputs.is_identity:
        return inputs, seen
    if not isinstance(seen, Box) or seen.shape != (inputs.width(size - inputs.zeros),):
        raise InputError(
            f"{path} has {' and '.join(inputs.describe())} on {seen}; "
            f"distill applies that only to a flat Box. {USE_A_FUNCTION}"
        )
    return inputs, unbounded(size - inputs.zeros)


def _statistics_file(
    path: Path, normalizer: str | None, zoo: Zoo, actor: Actor, data: Tree
) -> tuple[Path | None, str | None]:
    if normalizer:
        return None if normalizer.lower() == "none" else Path(normalizer).expanduser(), None
    were_used = zoo.normalises
    if were_used is None and actor.on_policy and "_last_original_obs" in data:
        were_used = data["_last_original_obs"] is not None  # off-policy models always fill it
    return find_statistics(path, zoo, were_used)


def _actions(space: Space, squash: bool) -> Actions:
    if not isinstance(space, Box):
        return actions_for(space)
    if not squash:
        return BoxActions.unscaled(space)
    low, high = (side.ravel().astype(np.float32) for side in (space.low, space.high))
    return BoxActions(space, (low + high) / 2, (high - low) / 2, squash=True)
