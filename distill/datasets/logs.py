"""A log of steps as named columns, whatever format holds it."""

import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from gymnasium import Space

from distill.arrays import Array
from distill.datasets.arrays import MAX_BYTES, MAX_COMPRESSION
from distill.errors import InputError
from distill.files import MIB

MAX_COLUMNS = 100_000
MAX_DEPTH = 32  # of groups within groups
_ALWAYS_ALLOWED = 128 * MIB  # a small file of constant columns can pack further than deflate does


class Kind(StrEnum):
    """What a column holds. The value is shown beside the name of one that is unused."""

    NUMBERS = "numbers"
    PICTURES = "pictures"  # a PNG or JPEG file for each step
    VIDEO = "video"
    ELSEWHERE = "kept in another file"
    OTHER = "not numbers"


class Part(Protocol):
    """A file, or one episode of a data set. The names of nested columns are joined by slashes."""

    @property
    def place(self) -> str:
        """Where it is, for messages."""

    def kinds(self) -> dict[str, Kind]: ...

    def read(self, name: str) -> Array:
        """That column, with a row for each step."""


@dataclass(frozen=True)
class Log:
    path: Path
    format: str  # as in "this file is not …"
    parts: Callable[[], Generator[Part, None, None]]  # each can be read until the next is asked for
    budget: "Budget"
    has_episodes_as_parts: bool = False
    # The rest is what only some formats say.
    observation_space: Space | None = None
    action_space: Space | None = None
    env_spec: str | None = None  # Gymnasium's EnvSpec, as JSON
    videos: Sequence[str] = ()  # columns that are kept beside the parts
    element_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    episodes: int | None = None  # how many it should have


class Budget:
    """The memory that a data set may unpack to. It is asked before anything is unpacked."""

    def __init__(self, path: Path, files: Iterable[Path]) -> None:
        self.path, self.spent = path, 0
        size = sum(file.stat().st_size for file in files)
        self.limit = min(MAX_BYTES, _ALWAYS_ALLOWED + MAX_COMPRESSION * size)

    def check(self, size: int) -> None:
        """Refuse what would take more than the limit by itself."""
        if size <= self.limit:
            return
        if self.limit == MAX_BYTES:
            raise InputError(
                f"{self.path} unpacks to more than the limit of {MAX_BYTES // MIB:,} MiB, as "
                "float32. Save fewer episodes, or smaller pictures."
            )
        raise InputError(
            f"{self.path} unpacks to more than the limit of {MAX_COMPRESSION:,} times its size. "
            "If it is not damaged, save it with less compression."
        )

    def spend(self, size: int) -> None:
        self.spent += size
        self.check(self.spent)


def in_natural_order(name: str) -> list[str]:
    """A key for sorting, by which episode_2 comes before episode_10."""
    return [each.zfill(20) if each.isdecimal() else each for each in re.split(r"(\d+)", name)]


def refuse_pointer(file: Path) -> None:
    """A data set that was cloned without Git LFS has these in place of its files."""
    with file.open("rb") as opened:
        if opened.read(64).startswith(b"version https://git-lfs"):
            raise InputError(f"{file} is only a pointer of Git LFS. Fetch it with: git lfs pull")


def files_in(folder: Path, *patterns: str) -> list[Path]:
    """The files that match, in natural order, without hidden ones such as macOS's ._NAME."""
    found = [file for pattern in patterns for file in folder.glob(pattern)]
    shown = [file for file in found if file.is_file() and not file.name.startswith(".")]
    return sorted(shown, key=lambda file: in_natural_order(str(file)))
