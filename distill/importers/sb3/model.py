"""A saved model, with what lies beside it, as one whole policy."""

import json
import zipfile
from pathlib import Path

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from msgspec.structs import replace

from distill.envs.source import EnvSource
from distill.envs.spaces import flat_size
from distill.errors import InputError
from distill.files import MIB, check_readable
from distill.importers.mlp import (
    USE_A_FUNCTION,
    Statistics,
    Tensors,
    assemble,
    unbounded,
)
from distill.importers.reading import MAX_BYTES, reading, unpack
from distill.importers.sb3.actors import NOT_FOR_ACTING, take_actor
from distill.importers.sb3.contacts import FORCES, Contacts, contact_forces
from distill.importers.sb3.last_observation import LastObservation
from distill.importers.sb3.spaces import keyed_columns, read_space
from distill.importers.sb3.statistics import find_statistics, read_statistics
from distill.importers.sb3.support import choose_activation, refuse_unsupported, unknown_kwargs
from distill.importers.sb3.zoo import read_zoo
from distill.importers.torch_file import TorchFile
from distill.policies.actions import Actions, BoxActions, actions_for
from distill.policies.assumptions import Assumptions
from distill.policies.inputs import Inputs
from distill.policies.network_policy import NetworkPolicy

MEMBERS = {"data": 32 * MIB, "policy.pth": MAX_BYTES}  # with their limits


def read_model(
    path: Path, normalizer: str | None, asked: EnvSource | None, assumptions: Assumptions
) -> NetworkPolicy:
    """`asked` is the environment that the user chose, if any."""
    zoo = read_zoo(path, assumptions)
    with reading(path, "a Stable-Baselines3 model"):
        text, weights = _members(path)
        data, saved = json.loads(text), TorchFile(weights)
        seen, acted = (read_space(data[name]) for name in ("observation_space", "action_space"))
        refuse_unsupported(path, data, seen, acted)
        actor = take_actor(Tensors(path, saved.tensors(saved.content, NOT_FOR_ACTING)), data)
        if actor.input_weights.shape[1] != flat_size(seen):
            raise ValueError("its first layer does not fit its observation space")
        assumptions.ignore([*unknown_kwargs(data), *zoo.unknown], path)

        inputs = Inputs(0, zoo.time_limit, zoo.frames)
        size = _size_before_wrappers(path, seen, inputs)
        frame = seen if inputs.is_identity else unbounded(flat_size(seen) // inputs.frames)
        if normalizer:
            file = None if normalizer.lower() == "none" else Path(normalizer).expanduser()
        else:
            last = LastObservation.of(data, seen, actor.on_policy)
            file = find_statistics(path, zoo, last, assumptions)
        statistics = read_statistics(file, keyed_columns(frame)) if file else None

        contacts = Contacts(source=zoo.source)
        if isinstance(seen, Box) and len(seen.shape) == 1:
            sizes = size, flat_size(acted)
            contacts = contact_forces(path, sizes, statistics, zoo, asked, assumptions)
        if contacts.are_missing:
            inputs = replace(inputs, zeros=FORCES)
        elif contacts.are_zero:
            frames = np.arange(flat_size(seen)).reshape(inputs.frames, -1)
            actor.ignore_inputs(frames[:, size - FORCES : size].ravel())
        if statistics:
            statistics = Statistics(*(np.tile(values, inputs.frames) for values in statistics))

        # We flatten a Dict by sorted key, so the first layer's columns move to match.
        columns = keyed_columns(seen)
        order = np.concatenate([columns[key] for key in sorted(columns, key=str)])
        actor.reorder_inputs(order)
        policy = assemble(
            seen if inputs.is_identity else unbounded(size - inputs.zeros),
            _actions(acted, actor.squash),
            actor.layers,
            actor.log_sigma,
            Statistics(*(values[order] for values in statistics)) if statistics else None,
            actor.cell,
            activation=choose_activation(path, data, actor.default_activation, assumptions),
            inputs=msgspec.to_builtins(inputs),
            **actor.architecture,
        )
    policy.format, policy.source = f"stable-baselines3 ({actor.family})", contacts.source
    policy.files = [str(each) for each in (path, file, *zoo.files) if each]
    policy.assumed = [*zoo.assumed, *actor.assumed]
    if contacts.are_zero:
        policy.assumed.append("its contact forces were all zero in training, so it is given zeros")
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


def _size_before_wrappers(path: Path, seen: Space, inputs: Inputs) -> int:
    size = flat_size(seen) // inputs.frames - bool(inputs.time_limit)
    if not inputs.is_identity and not (
        isinstance(seen, Box) and seen.shape == (inputs.width(size),)
    ):
        raise InputError(
            f"{path} has {' and '.join(inputs.describe())} on {seen}; "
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
