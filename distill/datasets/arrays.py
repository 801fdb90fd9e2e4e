"""NumPy's .npy and .npz files, read without pickle and within a size limit."""

import math
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from distill.arrays import Array, Floats
from distill.envs.spaces import first_non_finite
from distill.errors import InputError
from distill.files import MIB, check_readable

MAX_BYTES = 8 * 1024 * MIB  # of the arrays, unpacked
MAX_COMPRESSION = 1100  # the highest ratio that deflate can reach


def is_numpy(path: Path) -> bool:
    check_readable(path, MAX_BYTES)
    with path.open("rb") as file:
        return file.read(6).startswith((npy.MAGIC_PREFIX, b"PK"))


def read_arrays(
    path: Path, wanted: Collection[str] | None = None
) -> tuple[dict[str, Array], list[str]]:
    """The `wanted` arrays by lower-case name, and all the names. A .npy's array is named ""."""
    size = path.stat().st_size
    try:
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return {"": _read(path, "its array", file, size)}, [""]
        with zipfile.ZipFile(path) as archive:
            members = {
                member.filename.removesuffix(".npy").lower(): member
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
            if not members:
                raise InputError(
                    f"{path} is a zip file with no arrays in it. Save a spreadsheet as CSV."
                )
            chosen = {name: m for name, m in members.items() if wanted is None or name in wanted}
            if sum(m.file_size for m in chosen.values()) > min(MAX_BYTES, MAX_COMPRESSION * size):
                raise InputError(
                    f"{path} unpacks to more than its size allows, or than the limit of "
                    f"{MAX_BYTES // MIB:,} MiB. Save a part of the data."
                )
            arrays = {}
            for name, member in chosen.items():
                with archive.open(member) as packed:
                    arrays[name] = _read(path, name, packed, member.file_size)
            return arrays, list(members)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy each raise several kinds
        raise InputError(
            f"{path} is damaged, or is not a NumPy file ({str(error)[:120]}). Save it again."
        ) from None


def finite_rows(path: Path | str, name: str, array: Array) -> Floats:
    """The array as float32 [steps, columns]. Anything but finite numbers is refused."""
    if array.dtype.kind not in "fiub" or not array.ndim or not array.size:
        raise InputError(
            f"{path}: {name} is {array.dtype} of shape {array.shape}. It must hold numbers, a row "
            "a step."
        )
    with np.errstate(over="ignore"):
        rows = array.reshape(len(array), -1).astype(np.float32, order="C", copy=False)
    place = first_non_finite(rows)
    if place:
        value = array.reshape(rows.shape)[place]
        raise InputError(
            f"{path}: {name}[{place[0]}, {place[1]}] is {value}, which is not a finite float32. "
            "Mend or delete that row."
        )
    return rows


def _read(path: Path, name: str, file: IO[bytes], size: int) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns about headers written by Python 2
        is_v1 = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_v1 else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise InputError(
                f"{path}: {name} holds Python objects, as it would if its rows were ragged. "
                "Save a rectangular array of numbers."
            )
        if math.prod(shape) * max(dtype.itemsize, 1) > size:
            raise ValueError(f"{name} is cut short")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
