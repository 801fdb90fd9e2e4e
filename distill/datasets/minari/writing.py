"""Writing a Minari data set, in its HDF5 storage."""

import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from distill.arrays import Array
from distill.datasets.minari.environment import env_spec_of
from distill.datasets.minari.reading import MAIN_FILE, METADATA
from distill.datasets.minari.spaces import space_as_json
from distill.envs.source import EnvSource
from distill.envs.spaces import subspaces, unflatten
from distill.envs.traits import traits_of
from distill.extras import require
from distill.files import replacing, write_text, writing

log = logging.getLogger(__name__)

# Minari refuses a data set of a later version than its own, so the earliest that will do is given.
# Version 0.5.3 takes every picture for a JPEG file, and ours are stored as they are.
_VERSION, _VERSION_WITH_PICTURES = "0.5.0", "0.6.0"


@dataclass(frozen=True)
class Episode:
    observations: Array  # flat
    last_observation: Array  # after the last step
    actions: Array
    rewards: Array
    terminated: bool
    truncated: bool
    seed: int


def is_minari_name(path: Path) -> bool:
    """Whether it ends as the id of a Minari data set must, with its version."""
    return re.fullmatch(r"[-\w]+-v\d+", path.name) is not None


def files_of(folder: Path) -> tuple[Path, Path]:
    return folder / "data" / MAIN_FILE, folder / "data" / METADATA


def h5py_module() -> Any:
    return require("h5py", "logs", "writing a Minari data set")


def save_minari(folder: Path, episodes: Sequence[Episode], source: EnvSource) -> None:
    traits, (main_file, metadata_file) = traits_of(source), files_of(folder)
    metadata = {
        "dataset_id": _dataset_id(folder),
        "minari_version": _VERSION_WITH_PICTURES
        if _has_pictures(traits.observation_space)
        else _VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(episodes),
        "total_steps": sum(len(episode.rewards) for episode in episodes),
        "observation_space": json.dumps(space_as_json(traits.observation_space)),
        "action_space": json.dumps(space_as_json(traits.action_space)),
        "description": "Recorded by distill.",
    }
    env_spec = env_spec_of(source)
    if env_spec is None:
        log.info("The data set names no environment, since an id and numbers do not describe it.")
    else:
        metadata["env_spec"] = env_spec
    with writing(folder):
        main_file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(main_file) as partial, h5py_module().File(partial, "w") as file:
        for number, episode in enumerate(episodes):
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=len(episode.rewards))
            if traits.has_seeds:
                group.attrs["seed"] = episode.seed
            flat = np.vstack([episode.observations, episode.last_observation])
            _write(group, "observations", unflatten(traits.observation_space, flat))
            _write(group, "actions", episode.actions.astype(traits.action_space.dtype))
            _write(group, "rewards", episode.rewards)
            is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            _write(group, "terminations", is_last & episode.terminated)
            _write(group, "truncations", is_last & episode.truncated)
            group.create_group("infos")
    metadata["dataset_size"] = round(main_file.stat().st_size / 1e6, 1)
    write_text(metadata_file, json.dumps(metadata))


def _write(group: Any, name: str, values: Any) -> None:
    if isinstance(values, tuple):
        values = {f"_index_{i}": each for i, each in enumerate(values)}
    if isinstance(values, dict):
        nested = group.create_group(name)
        for key, each in values.items():
            _write(nested, str(key), each)
    else:
        group.create_dataset(name, data=values)


def _has_pictures(space: Space) -> bool:
    if isinstance(space, Dict | Tuple):
        return any(_has_pictures(each) for _, each in subspaces(space))
    return isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) > 1


def _dataset_id(folder: Path) -> str:
    """Within the folder where Minari looks for data sets, the folders above are a namespace."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    place = folder.parent.resolve() / folder.name
    return place.relative_to(home).as_posix() if home in place.parents else folder.name
