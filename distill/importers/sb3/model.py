"""Reading a policy from a Stable-Baselines3 model, with its statistics and Zoo settings."""

import json
import zipfile
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.files import MIB, check_readable, reading
from distill.importers.mlp import USE_A_FUNCTION, Statistics, assemble, unbounded
from distill.importers.policy_file import Options, PolicyFile
from distill.importers.reading import MAX_BYTES, unpack
from distill.importers.sb3.actors import (
    Actor,
    choose_activation,
    is_maskable,
    read_actor,
    refuse_unsupported,
)
from distill.importers.sb3.contacts import FORCES, Contacts, contact_forces
from distill.importers.sb3.images import NatureCnn, one_frame
from distill.importers.sb3.spaces import is_image, keyed_columns, read_space
from distill.importers.sb3.statistics import LastObservation, find_statistics, read_statistics
from distill.importers.sb3.zoo import Zoo, read_zoo
from distill.importers.torch_file import TorchFile
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.inputs import Inputs
from distill.policies.masks import MASKS
from distill.policies.network_policy import NetworkPolicy
from distill.policies.scores import Q_VALUES, SCORES

NAME = "a Stable-Baselines3 model"
MEMBERS = {"data": 32 * MIB, "policy.pth": MAX_BYTES}  # the files that are read, and size limits
_TIMED_KEY = "observation"  # of a Dict: the one that TimeFeatureWrapper appends to


class _Model(NamedTuple):
    path: Path
    data: Tree
    zoo: Zoo
    actor: Actor
    observed: Space
    action_space: Space


def recognises(file: PolicyFile) -> bool:
    return "policy.pth" in file.members or is_unpacked(file.path)


def is_unpacked(path: Path) -> bool:
    """Other trainers' users also name a file policy.pth, so that alone is no sign."""
    others = ("data", "_stable_baselines3_version")
    return (path / "policy.pth").exists() and any((path / name).is_file() for name in others)


def read(file: PolicyFile, options: Options) -> NetworkPolicy:
    path, assumptions = file.path, options.assumptions
    zoo = read_zoo(path, assumptions, options.source)
    with reading(path, NAME):
        text, weights = _members(path)
        data, saved = json.loads(text), TorchFile(weights, path)
    observed = read_space(data["observation_space"])
    action_space = read_space(data["action_space"])
    refuse_unsupported(path, data, observed, action_space)
    actor = read_actor(path, saved, data, observed)
    assumptions.ignore([*actor.unknown, *zoo.unknown], path)
    if actor.family == "DQN":
        assumptions.state(SCORES, Q_VALUES, path)
    model = _Model(path, data, zoo, actor, observed, action_space)
    policy = _with_cnn(model, actor.cnn, options) if actor.cnn else _with_mlp(model, options)
    policy.format = f"stable-baselines3 ({actor.family})"
    policy.remarks[:0] = [*zoo.assumed, *actor.assumed]
    if is_maskable(data):
        policy.needs_masks = True
        assumptions.lookup(MASKS, ["none"])
    return policy


def _with_cnn(model: _Model, cnn: NatureCnn, options: Options) -> NetworkPolicy:
    path, data, zoo, actor, observed, action_space = model
    frame = one_frame(path, observed, zoo.frames)
    if zoo.time_limit or _statistics_file(model, options):
        raise InputError(
            f"{path} has VecNormalize or a time feature on an image, which distill cannot "
            f"reproduce. {USE_A_FUNCTION}"
        )
    image, convolutions = cnn.lowered(cast(Box, observed))
    is_scaled = is_image(observed) and (data.get("policy_kwargs") or {}).get(
        "normalize_images", True
    )
    policy = assemble(
        frame,
        _actions(action_space, actor.squash),
        actor.layers,
        actor.log_sigma,
        Statistics(np.array(0.0), np.array(255.0), np.array(np.inf)) if is_scaled else None,
        actor.cell,
        convolutions=convolutions,
        activation=choose_activation(path, data, actor.default_activation, options.assumptions),
        inputs={"frames": zoo.frames},
        image=msgspec.to_builtins(image),
        **actor.architecture,
    )
    policy.moves_channels_first, policy.source = True, zoo.source
    policy.files = [str(each) for each in (path, *zoo.files)]
    return policy


def _statistics_file(model: _Model, options: Options) -> Path | None:
    normalizer = options.normalizer
    if normalizer:
        return None if normalizer.lower() == "none" else Path(normalizer).expanduser()
    last = LastObservation.of(model.data, model.observed, model.actor.on_policy)
    return find_statistics(model.path, model.zoo, last, options.assumptions)


def _with_mlp(model: _Model, options: Options) -> NetworkPolicy:
    (path, data, zoo, actor, observed, action_space), assumptions = model, options.assumptions
    if actor.input_weights.shape[1] != flat_size(observed):
        raise ValueError("its first layer does not fit its observation space")
    inputs = Inputs(0, zoo.time_limit, zoo.frames)
    size = _size_before_wrappers(path, observed, inputs)
    is_whole = inputs.is_identity or isinstance(observed, Dict)
    frame = observed if is_whole else unbounded(flat_size(observed) // inputs.frames)
    pickled = _statistics_file(model, options)
    statistics = read_statistics(pickled, keyed_columns(frame)) if pickled else None

    contacts = Contacts(source=zoo.source)
    if isinstance(observed, Box) and len(observed.shape) == 1:
        sizes = size, flat_size(action_space)
        contacts = contact_forces(path, sizes, statistics, zoo, options.source, assumptions)
    if contacts.are_missing:
        inputs = replace(inputs, zeros=FORCES)
    elif contacts.are_zero:
        frames = np.arange(flat_size(observed)).reshape(inputs.frames, -1)
        actor.input_weights[:, frames[:, size - FORCES : size].ravel()] = 0
    if statistics:
        statistics = Statistics(*(np.tile(values, inputs.frames) for values in statistics))

    # distill flattens a Dict by sorted key, so the first layer's columns move to match.
    columns = keyed_columns(observed)
    order = np.concatenate([columns[key] for key in sorted(columns, key=str)])
    own = observed if inputs.is_identity else unbounded(size - inputs.zeros)
    if isinstance(observed, Dict) and inputs.time_limit:  # distill appends that to all the keys
        *timeless, time = columns[_TIMED_KEY]
        order = np.append(order[order != time], time)
        own = Dict(observed.spaces | {_TIMED_KEY: unbounded(len(timeless))})
    actor.reorder_inputs(order)
    policy = assemble(
        own,
        _actions(action_space, actor.squash),
        actor.layers,
        actor.log_sigma,
        Statistics(*(values[order] for values in statistics)) if statistics else None,
        actor.cell,
        activation=choose_activation(path, data, actor.default_activation, assumptions),
        inputs=msgspec.to_builtins(inputs),
        **actor.architecture,
    )
    policy.source = contacts.source
    policy.files = [str(each) for each in (path, pickled, *zoo.files) if each]
    if contacts.are_zero:
        policy.remarks.append("its contact forces were all zero in training, so it is given zeros")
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


def _size_before_wrappers(path: Path, observed: Space, inputs: Inputs) -> int:
    size = flat_size(observed) // inputs.frames - bool(inputs.time_limit)
    is_flat_box = isinstance(observed, Box) and observed.shape == (inputs.width(size),)
    is_timed_dict = isinstance(observed, Dict) and _TIMED_KEY in observed.spaces
    if not (inputs.is_identity or is_flat_box or (is_timed_dict and inputs.frames == 1)):
        raise InputError(
            f"{path} has {' and '.join(inputs.describe())} on {observed}; "
            f"distill applies that only to a flat Box. {USE_A_FUNCTION}"
        )
    return size


def _actions(space: Space, squash: bool) -> Actions:
    if not isinstance(space, Box):
        return actions_for(space)
    if not squash:
        return BoxActions.unscaled(space)
    low, high = (side.ravel().astype(np.float32) for side in (space.low, space.high))
    return BoxActions(space, (low + high) / 2, (high - low) / 2, squash=True)
