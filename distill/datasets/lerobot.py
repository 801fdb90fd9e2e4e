"""LeRobot's data sets, v2 and v3: Parquet files in data/, which meta/info.json describes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from distill.datasets.logs import Log, files_in
from distill.datasets.parquet import SUFFIXES, parquet_log
from distill.errors import InputError
from distill.files import MIB, read_text, reading

FORMAT = "a LeRobot data set"
_INFO = "meta/info.json"
_NEWEST_VERSION = 3


class _Feature(msgspec.Struct):
    dtype: str
    names: Any = None


class _Info(msgspec.Struct):
    codebase_version: str = ""
    features: dict[str, _Feature] = {}
    total_episodes: int | None = None


def root_of(path: Path) -> Path | None:
    """The data set's folder, given that, its info.json, or any of its Parquet files or folders."""
    if path.is_file() and path.suffix.lower() not in SUFFIXES and not path.match(_INFO):
        return None
    folders = [path, *path.absolute().parents[:3]]
    return next((folder for folder in folders if (folder / _INFO).is_file()), None)


def lerobot_log(path: Path, root: Path) -> Log:
    with reading(root / _INFO, f"the description of {FORMAT}"):
        info = msgspec.json.decode(read_text(root / _INFO, 16 * MIB), type=_Info)
    version = re.match(r"v(\d{1,6})", info.codebase_version)
    if version and int(version[1]) > _NEWEST_VERSION:
        raise InputError(
            f"{root} is in LeRobot's format {info.codebase_version}, and distill reads those up "
            f"to v{_NEWEST_VERSION}. Copy its Parquet files to another folder, and name that."
        )
    # The description's `data_path` is a template that could lead anywhere, so it is not used.
    files = files_in(root / "data", "*.parquet", "*/*.parquet")
    chosen = [file for file in files if file.absolute().is_relative_to(path.absolute())]
    if not files:
        raise InputError(f"{root / 'data'} holds no Parquet files. Download them too.")
    is_whole = len(chosen) in (0, len(files))
    return replace(
        parquet_log(path, chosen or files),
        format=FORMAT,
        videos=[name for name, feature in info.features.items() if feature.dtype == "video"],
        element_names={name: _element_names(each.names) for name, each in info.features.items()},
        episodes=info.total_episodes if is_whole else None,
    )


def key_in_environment(key: str) -> str:
    """What LeRobot's simulators call the observation that its data sets call observation.KEY."""
    return {"state": "agent_pos", "image": "pixels"}.get(key, re.sub(r"^images_", "pixels_", key))


def _element_names(names: Any) -> list[str]:
    """Data sets give a list, or one under a heading such as "motors"."""
    if isinstance(names, dict) and len(names) == 1:
        (names,) = names.values()
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_list else []
