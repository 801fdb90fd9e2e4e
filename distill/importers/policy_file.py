"""What a reader is given: the file, parsed once for all readers, and the user's options."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from distill.envs.source import EnvSource
from distill.files import check_readable, reading
from distill.importers.inert_pickle import mapping
from distill.importers.reading import MAX_BYTES
from distill.importers.torch_file import TorchFile, is_stream_format
from distill.policies.assumptions import Assumptions
from distill.policies.policy import Policy


class PolicyFile:
    """A file that may be a policy. A folder has no content, and matches no format by it."""

    def __init__(self, path: Path) -> None:
        self.path, self.start = path, b""  # its first bytes
        if not path.is_dir():
            check_readable(path, MAX_BYTES)
            with path.open("rb") as file:
                self.start = file.read(1024)

    @cached_property
    def members(self) -> set[str]:
        """The names in a zip file, without their folders."""
        if not self.start.startswith((b"PK\3\4", b"PK\5\6")):
            return set()
        with reading(self.path, "a whole zip file"), zipfile.ZipFile(self.path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}

    @cached_property
    def is_torch(self) -> bool:
        """Whether `torch.save` or `torch.jit.save` wrote it."""
        return "data.pkl" in self.members or is_stream_format(self.start)

    @cached_property
    def torch(self) -> TorchFile:
        return TorchFile(self.path.read_bytes(), self.path)

    def table(self, *keys: str) -> dict[Any, Any]:
        """The dict that a torch file holds under these nested keys; empty if there is none."""
        found = self.torch.root if self.is_torch else None
        try:
            for key in keys:
                found = mapping(found)[key]
            return mapping(found)
        except (KeyError, TypeError):
            return {}


@dataclass(frozen=True)
class Options:
    assumptions: Assumptions
    normalizer: str | None = None
    source: EnvSource | None = None  # the environment that the user chose, if any


class Reader(Protocol):
    """A module that reads one format. `READERS` in detect.py lists them."""

    NAME: str  # completes "this file seems to be …"

    def recognises(self, file: PolicyFile) -> bool: ...

    def read(self, file: PolicyFile, options: Options) -> Policy: ...
