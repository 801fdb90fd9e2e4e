"""Which format a data set is in, by its content or by the layout of its folder."""

import os
from pathlib import Path

from distill.datasets import hdf5, lerobot, parquet
from distill.datasets.arrays import is_numpy
from distill.datasets.logs import Log, files_in
from distill.datasets.minari import reading as minari
from distill.datasets.npz import npz_log
from distill.errors import InputError, listed
from distill.files import check_readable, reading

_ANY_SIZE = 1 << 62  # only the columns that are used count against the limit


def open_log(path: Path) -> Log | None:
    """None for a table in a text file. No steps are read yet."""
    if not path.is_dir():
        check_readable(path, _ANY_SIZE)
    with reading(path, "a data set"):
        data = minari.data_folder_of(path)
        if data is not None:
            return minari.minari_log(path, data)
        root = lerobot.root_of(path)
        if root is not None:
            return lerobot.lerobot_log(path, root)
        return _of_folder(path) if path.is_dir() else _of_file(path)


def _of_file(path: Path) -> Log | None:
    with path.open("rb") as file:
        start = file.read(len(hdf5.MAGIC))
    # A table's header may begin with the letters PAR1 too; a Parquet file goes on in binary.
    is_parquet = start.startswith(parquet.MAGIC) and not start.decode("latin-1").isprintable()
    if is_parquet or path.suffix.lower() in parquet.SUFFIXES:
        return parquet.parquet_log(path, [path])
    if start == hdf5.MAGIC or path.suffix.lower() in hdf5.SUFFIXES:
        return minari.lone_file_log(path) or hdf5.hdf5_log(path, [path])
    return npz_log(path) if is_numpy(path) else None


def _of_folder(path: Path) -> Log:
    hdf5_files = files_in(path, *(f"*{suffix}" for suffix in hdf5.SUFFIXES))
    parquet_files = files_in(path, *(f"*{suffix}" for suffix in parquet.SUFFIXES))
    if hdf5_files and parquet_files:
        raise InputError(f"{path} holds both HDF5 and Parquet files. Give each kind a folder.")
    if hdf5_files:
        return hdf5.hdf5_log(path, hdf5_files)
    if parquet_files:
        return parquet.parquet_log(path, parquet_files)
    marks = ("data/metadata.json", "meta/info.json")
    within = files_in(path, *(f"{above}/{mark}" for above in ("*", "*/*") for mark in marks))
    if within:
        names = [os.path.relpath(file.parents[1], path) for file in within]
        raise InputError(f"{path} is a folder of data sets. Name one of them: {listed(names, 6)}.")
    raise InputError(
        f"{path} is a folder with no Minari or LeRobot data set, and no HDF5 or Parquet files. "
        "Name a data set's own folder, or a file."
    )
