"""HDF5 files, read without opening any other file or loading a plug-in."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distill.arrays import Array
from distill.datasets import pictures
from distill.datasets.hdf5_heaps import check_heaps
from distill.datasets.logs import MAX_COLUMNS, MAX_DEPTH, Budget, Kind, Log, Part, refuse_pointer
from distill.errors import InputError
from distill.extras import require
from distill.files import reading

FORMAT = "an HDF5 file"
MAGIC, SUFFIXES = b"\x89HDF\r\n\x1a\n", (".hdf5", ".h5")
# gzip, shuffle, checksum, szip, n-bit, scale-offset and LZF. For others HDF5 loads a plug-in.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_SMALLEST_CHUNK = 8  # the bytes that a stored chunk takes in its file, at the least
_CHUNKS_AT_ONCE = 1024  # HDF5 takes some kilobytes for each chunk that one read touches


def hdf5_log(path: Path, files: Sequence[Path]) -> Log:
    budget = Budget(path, files)

    def parts() -> Generator[Part, None, None]:
        for file in files:
            with opened(file) as root:
                yield Hdf5Part(str(file), root, budget)

    return Log(path, FORMAT, parts, budget)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's root group."""
    h5py = require("h5py", "logs", f"reading {path}")
    refuse_pointer(path)
    with reading(path, FORMAT):
        file = h5py.File(path, "r", locking="best-effort")  # a network's file system may have none
    with file:
        yield file


def member(group: Any, name: str, depth: int = 0) -> Any:
    """The group or array of that name, or None if the way to it leads to another file.

    h5py would follow any link on the way, so each step is looked at before it is taken.
    """
    import h5py

    if depth > MAX_DEPTH:
        raise ValueError(f"its links lead more than {MAX_DEPTH} deep")
    found = group.file if name.startswith("/") else group
    for step in name.split("/"):
        if step in ("", "."):
            continue
        if not found.id.links.exists(step.encode()):
            raise KeyError(name)
        link_type = found.id.links.get_info(step.encode()).type
        if link_type == h5py.h5l.TYPE_HARD:
            found = found[step]
        elif link_type == h5py.h5l.TYPE_SOFT:
            found = member(found, found.get(step, getlink=True).path, depth + 1)
        else:
            return None
        if found is None:
            return None
    # Even the shape of a virtual array may be read from its sources.
    is_elsewhere = isinstance(found, h5py.Dataset) and (found.is_virtual or found.external)
    return None if is_elsewhere else found


def kept_elsewhere(place: str, name: str) -> InputError:
    return InputError(
        f"{place}: {name} is a link to data in another file, which distill does not follow. "
        "Name that file, or copy the data into this one."
    )


@dataclass(frozen=True)
class Hdf5Part:
    place: str
    group: Any
    budget: Budget

    def kinds(self) -> dict[str, Kind]:
        import h5py

        kinds, waiting, seen = {}, list(self.group)[::-1], 0
        while waiting:
            name, seen = waiting.pop(), seen + 1
            if seen > MAX_COLUMNS or name.count("/") > MAX_DEPTH:
                raise InputError(
                    f"{self.place} passes the limit of {MAX_COLUMNS:,} arrays, in groups "
                    f"{MAX_DEPTH} deep. Save the observations and actions in a file of their own."
                )
            try:
                found = member(self.group, name)
            except KeyError:  # a link to nothing
                continue
            if isinstance(found, h5py.Group):
                waiting += [f"{name}/{key}" for key in found][::-1]
            else:
                kinds[name] = _kind(found)
        return kinds

    def read(self, name: str) -> Array:
        stored = member(self.group, name)
        if stored is None:
            raise kept_elsewhere(self.place, name)
        kind = _kind(stored)
        if kind == Kind.OTHER:
            raise InputError(f"{self.place}: {name} must hold numbers, a row a step.")
        self._check_storage(name, stored)
        if kind == Kind.PICTURES:
            check_heaps(stored.file)
            files = (stored[row].tobytes() for row in range(len(stored)))
            return pictures.decode(f"{self.place}: {name}", files, len(stored), self.budget)
        self.budget.spend(math.prod(stored.shape) * max(stored.dtype.itemsize, 4))
        chunks = stored.chunks or stored.shape
        if not stored.size:
            return np.zeros(stored.shape, stored.dtype)
        rows = chunks[0] * max(1, _CHUNKS_AT_ONCE // _chunk_count(stored.shape[1:], chunks[1:]))
        if rows >= len(stored):
            return stored[()]
        array = np.empty(stored.shape, stored.dtype)
        for start in range(0, len(array), rows):
            array[start : start + rows] = stored[start : start + rows]
        return array

    def _check_storage(self, name: str, stored: Any) -> None:
        properties = stored.id.get_create_plist()
        filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
        # A filter that is applied twice would pack further than the budget allows for.
        if not _BUILT_IN_FILTERS.issuperset(filters) or len(set(filters)) < len(filters):
            raise InputError(
                f"{self.place}: {name} is compressed by a plug-in of HDF5 (filters {filters}), "
                "which distill does not load. Save it with gzip or LZF, or uncompressed."
            )
        if stored.chunks:
            self.budget.check(math.prod(stored.chunks) * stored.dtype.itemsize)
            count = _chunk_count(stored.shape, stored.chunks)
            if count > _CHUNKS_AT_ONCE and count * _SMALLEST_CHUNK > stored.file.id.get_filesize():
                raise ValueError(f"most of {name} was never written")


def _chunk_count(shape: Sequence[int], chunks: Sequence[int]) -> int:
    return math.prod(-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True))


def _kind(stored: Any) -> Kind:
    import h5py

    if stored is None:
        return Kind.ELSEWHERE
    if not isinstance(stored, h5py.Dataset) or not stored.shape:
        return Kind.OTHER
    if stored.dtype.kind in "fiub":
        return Kind.NUMBERS
    has_files = stored.ndim == 1 and h5py.check_vlen_dtype(stored.dtype) == np.uint8
    return Kind.PICTURES if has_files else Kind.OTHER
