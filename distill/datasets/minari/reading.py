"""Reading a Minari data set: in HDF5, Arrow or Parquet, with its metadata."""

import json
import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from distill.arrays import Array
from distill.datasets import hdf5, pictures
from distill.datasets.arrow_file import open_arrow
from distill.datasets.hdf5_heaps import check_heaps
from distill.datasets.logs import Budget, Kind, Log, Part, files_in, in_natural_order
from distill.datasets.minari.spaces import space_from_json
from distill.datasets.parquet import open_parquet
from distill.errors import InputError
from distill.files import MIB, read_text, reading

FORMAT = "a Minari data set"
MAIN_FILE, METADATA = "main_data.hdf5", "metadata.json"
_LARGEST_METADATA = 128 * MIB  # it spells out the bounds of every pixel
_EPISODE = re.compile(r"episode_\d+")


class _Metadata(msgspec.Struct):
    data_format: str = "hdf5"
    observation_space: str | None = None  # each of these four is JSON within the JSON
    action_space: str | None = None
    env_spec: str | None = None
    eval_env_spec: str | None = None
    total_episodes: int | None = None


def data_folder_of(path: Path) -> Path | None:
    """The folder `data`, given that, the data set's own folder, or one of the two main files."""
    if not path.is_dir():
        is_described = path.name in (MAIN_FILE, METADATA) and path.with_name(METADATA).is_file()
        return data_folder_of(path.parent) if is_described else None
    for folder in (path / "data", path):
        has_tables = (folder / METADATA).is_file() and (folder / "0").is_dir()
        if (folder / MAIN_FILE).is_file() or has_tables:
            return folder
    return None


def minari_log(path: Path, data: Path) -> Log:
    if not (data / METADATA).is_file():
        return _hdf5_log(path, data / MAIN_FILE, None)
    with reading(data / METADATA, f"the description of {FORMAT}"):
        stored = json.loads(read_text(data / METADATA, _LARGEST_METADATA))
        metadata = msgspec.convert(stored, _Metadata)
    if metadata.data_format == "hdf5":
        return _hdf5_log(path, data / MAIN_FILE, metadata)
    if metadata.data_format not in ("arrow", "parquet"):
        raise InputError(
            f"{path} is stored as {metadata.data_format[:40]!r}. Of Minari's formats distill reads "
            "hdf5, arrow and parquet: save it as one of those."
        )
    found = files_in(data, f"*/part-0.{metadata.data_format}")
    files = [file for file in found if file.parent.name.isdecimal()]
    budget = Budget(path, files)
    open_part = open_arrow if metadata.data_format == "arrow" else open_parquet

    def parts() -> Generator[Part, None, None]:
        for file in files:
            with open_part(file, budget) as part:
                yield _Episode(part, len(part.read("rewards")) - 1, budget)

    return _described(Log(path, FORMAT, parts, budget), metadata)


def lone_file_log(path: Path) -> Log | None:
    """An HDF5 file that has been taken out of its data set's folder; None for any other."""
    with reading(path, hdf5.FORMAT), hdf5.opened(path) as root:
        names = list(root)
    is_minari = bool(names) and all(_EPISODE.fullmatch(name) for name in names)
    return _hdf5_log(path, path, None) if is_minari else None


def _hdf5_log(path: Path, file: Path, metadata: _Metadata | None) -> Log:
    budget = Budget(path, [file])
    if metadata is None:  # up to Minari 0.4 it was among the file's attributes
        with hdf5.opened(file) as root:
            check_heaps(root)
            metadata = _from_attributes(root.attrs)

    def parts() -> Generator[Part, None, None]:
        with hdf5.opened(file) as root:
            for name in sorted(filter(_EPISODE.fullmatch, root), key=in_natural_order):
                group = hdf5.member(root, name)
                if group is None:
                    raise hdf5.kept_elsewhere(str(file), name)
                part = hdf5.Hdf5Part(f"{file}, {name}", group, budget)
                yield _Episode(part, len(part.read("rewards")), budget)

    return _described(Log(path, FORMAT, parts, budget), metadata)


def _from_attributes(attributes: Mapping[str, Any]) -> _Metadata:
    stored = {key: attributes[key] for key in _Metadata.__struct_fields__ if key in attributes}
    return msgspec.convert(
        {key: np.asarray(each).item() for key, each in stored.items()}, _Metadata
    )


def _described(log: Log, metadata: _Metadata) -> Log:
    observations, actions = _space(metadata.observation_space), _space(metadata.action_space)
    if isinstance(actions, Dict | Tuple):
        raise InputError(
            f"{log.path} has a {type(actions).__name__} of actions, which is not supported. "
            "Save them as one Box, Discrete, MultiDiscrete or MultiBinary."
        )
    return replace(
        log,
        has_episodes_as_parts=True,
        observation_space=observations,
        action_space=actions,
        env_spec=metadata.eval_env_spec or metadata.env_spec,
        episodes=metadata.total_episodes,
    )


def _space(text: str | None) -> Space | None:
    return None if text is None else space_from_json(json.loads(text))


@dataclass(frozen=True)
class _Episode:
    """Without the observation after the last step, or the row that pads a table to hold it."""

    stored: Part
    steps: int
    budget: Budget

    @property
    def place(self) -> str:
        return self.stored.place

    def kinds(self) -> dict[str, Kind]:
        return self.stored.kinds()

    def read(self, name: str) -> Array:
        array = self.stored.read(name)
        if len(array) - self.steps not in (0, 1):
            raise ValueError(
                f"{self.place} has {self.steps:,} rewards, and {len(array):,} rows of {name}"
            )
        array = array[: self.steps]
        # JPEG files that happen to be of one length are stored as rows of bytes.
        has_bytes = array.dtype == np.uint8 and array.ndim == 2 and len(array) > 0
        if has_bytes and pictures.is_jpeg(array[0].tobytes()):
            files = (row.tobytes() for row in array)
            return pictures.decode(f"{self.place}: {name}", files, len(array), self.budget)
        return array
