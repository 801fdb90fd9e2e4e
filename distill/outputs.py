"""What a command's output file may replace: only distill's earlier output of the same kind."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill.errors import InputError
from distill.files import prepare_output, sha256, write_text
from distill.runs import folder
from distill.runs.folder import Run
from distill.settings.resolve import flatten

PLOT_MARK = "distill curves"  # what a plot's metadata gives as its maker
TABLE_MARK = "Made by distill compare."
POLICY_IN_TORCHSCRIPT = "distill-policy.safetensors"  # a member of an export's zip archive
_OWN_MEMBERS = {".npz": "distill.npy", ".pt": POLICY_IN_TORCHSCRIPT}
_LARGEST_PDF = 2**26
_MARKED_BYTES = 8192  # a mark lies within this many of a file's first bytes


@dataclass(frozen=True)
class OutputKind:
    """What a command writes, and how such a file is recognised later.

    `marks` has, for each suffix, a pattern that the file's first bytes match. It is None where
    the format has no room for a mark: `note_written` then keeps a checksum beside the file.
    """

    noun: str
    marks: Mapping[str, bytes | None]


_PAGE = rb"(?s)<!doctype html>.*default-src 'none'.*: student report</title>"
EXPORT = OutputKind(
    "an export",
    {
        ".onnx": rb"(?s)\x08.\x12\x07distill",  # the fields ir_version and producer_name
        ".h": rb"/\* A policy.*, exported by distill\.",
        ".pt": rb"PK",
    },
)
RECORDING = OutputKind("a recording", {".npz": rb"PK", ".dat": None})
MINARI = OutputKind("a Minari data set", {".hdf5": None, ".json": None})
CURVES = OutputKind(
    "a file of curves",
    {
        ".png": rb"(?s)\x89PNG.*Software\0" + PLOT_MARK.encode(),
        ".svg": rb"(?s)<\?xml.*<dc:title>" + PLOT_MARK.encode(),
        ".csv": rb"run,(seeds|group),.*,teacher_return_mean\n",
        ".pdf": rb"%PDF",
    },
)
COMPARISON = OutputKind(
    "a table of runs",
    {
        ".md": rb"<!-- " + TABLE_MARK.encode(),
        ".csv": rb"group,env,.*,steps_to_reach,reached,parameters,seconds\n",
        ".tex": rb"% " + TABLE_MARK.encode(),
    },
)
REPORT = OutputKind("a report", {".html": _PAGE, ".htm": _PAGE})
SAMPLES = OutputKind("a table of samples", {".csv": None})
DRAWING = OutputKind("a drawing of samples", {".png": None})
TASK_FILE = OutputKind("an unedited task file", {".toml": None})
VIDEO = OutputKind("a video", {".mp4": None, ".gif": None, ".webm": None})


def check_output(path: Path, kind: OutputKind, *inputs: Any, overwrite: bool = False) -> None:
    """Refuse, before the work, a `path` that cannot be written or whose file must not be lost.

    `inputs` are what the command reads: paths, runs, loaded policies, or lists and tables of
    settings that name files. A run stands for the files that its settings name too.
    """
    prepare_output(path, tuple(kind.marks))
    if not os.path.lexists(path):
        return
    files = list(_files_among(inputs))
    runs = dict.fromkeys(filter(None, map(_run_around, files)))
    if any(_is_same_file(path, file) for file in files):
        raise InputError(
            f"{path} is an input of this command, so it is never replaced. Choose another name."
        )
    for run in runs:
        if any(_is_same_file(path, file) for file in _files_named_by(run)):
            raise InputError(
                f"{run.path} was trained with {path}, so that is never replaced. "
                "Choose another name."
            )
    is_ours = _is_earlier_output(path, kind)
    for place in (path.absolute(), Path(os.path.realpath(path))):
        owner = _run_around(place)
        if owner is None:
            continue
        is_read = any(_is_same_file(owner.path, run.path) for run in runs)
        if _is_written_by(owner, place, is_ours) or (place.name == folder.REPORT and not is_read):
            raise InputError(
                f"{path} is a file of the run {owner.path}, so it is never replaced. "
                "Choose another name."
            )
    if not (is_ours or overwrite):
        raise InputError(
            f"{path} already exists, and distill does not recognise it as {kind.noun} of its own. "
            "Choose another name, or replace it with --overwrite."
        )


def check_output_folder(
    path: Path, files: Sequence[Path], kind: OutputKind, *inputs: Any, overwrite: bool = False
) -> None:
    """As `check_output`, for `files` within the folder `path`. Nothing else there is replaced."""
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} is a file, and {kind.noun} is a folder. Choose another name.")
    existing = [file for file in files if os.path.lexists(file)]
    for file in existing:
        check_output(file, kind, *inputs, overwrite=overwrite)
    if path.is_dir() and any(path.iterdir()) and not (existing or overwrite):
        raise InputError(
            f"{path} already holds other files. Choose another name, or write {kind.noun} among "
            "them with --overwrite."
        )
    if not path.is_dir():  # whether a file could be made beside it
        prepare_output(path, (path.suffix.lower(),))


def note_written(path: Path, kind: OutputKind) -> None:
    """Let a later command recognise the file that was just written, if it carries no mark."""
    if kind.marks[path.suffix.lower()] is None:
        write_text(_checksum_path(path), _checksum_line(path, kind))


def _is_earlier_output(path: Path, kind: OutputKind) -> bool:
    if not path.is_file():  # a broken link, or a pipe
        return False
    suffix = path.suffix.lower()
    mark = kind.marks[suffix]
    try:
        if mark is None:
            return _checksum_path(path).read_bytes() == _checksum_line(path, kind).encode()
        with path.open("rb") as file:
            if not re.match(mark, file.read(_MARKED_BYTES)):
                return False
            if suffix == ".pdf":  # whose metadata is near its end
                return f"/Creator ({PLOT_MARK})".encode() in file.read(_LARGEST_PDF)
        if suffix in _OWN_MEMBERS:
            with zipfile.ZipFile(path) as archive:
                return any(Path(name).name == _OWN_MEMBERS[suffix] for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    return True


def _checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.distill")


def _checksum_line(path: Path, kind: OutputKind) -> str:
    return f"distill wrote {kind.noun} with the SHA-256 {sha256(path)}\n"


def _is_written_by(run: Run, path: Path, is_our_output: bool) -> bool:
    """Whether training wrote this file. Users may keep their exports and plots in a run too."""
    if path.name in (folder.HEADER, folder.SEARCH_PLOT):
        return run.has(folder.CANDIDATES)
    if path.suffix.lower() == ".csv" or path.parent.name == folder.VIDEOS:
        return not is_our_output
    return path.suffix in (".safetensors", ".toml", ".json")  # reached through a link


def _run_around(path: Path) -> Run | None:
    """The run that `path` is, or is a file of."""
    is_nested = path.parent.name in (folder.KEPT, folder.VIDEOS)
    for run in (Run(path), Run(path.parent.parent if is_nested else path.parent)):
        if run.has(folder.CONFIG) and (run.has(folder.POLICY) or run.has(folder.CHECKPOINT)):
            return run
    return None


def _files_named_by(run: Run) -> list[Path]:
    with suppress(InputError):  # the command that needs a damaged config.toml says so itself
        return list(_files_among(flatten(run.settings)))
    return []


def _files_among(value: Any) -> Iterator[Path]:
    if isinstance(value, str | os.PathLike):
        name = os.path.expanduser(value)  # noqa: PTH111  (never raises)
        if name and os.path.exists(name):  # noqa: PTH110  (never raises)
            yield Path(name)
    elif isinstance(value, Mapping):
        yield from _files_among(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _files_among(item)
    elif isinstance(getattr(value, "files", None), list):  # a policy
        yield from _files_among(value.files)


def _is_same_file(one: Path, other: Path) -> bool:
    """Links of both kinds count, and so do two spellings on a file system that ignores case."""
    with suppress(OSError):
        return one.samefile(other)
    return False
