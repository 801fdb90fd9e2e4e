"""Reading input files within size limits, and writing output files atomically."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from charset_normalizer import from_bytes

from distill.errors import InputError, RunError

MIB = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class OverLimit(ValueError):
    """A file passes one of distill's limits, and may well be sound. `reading` names the file."""


def check_readable(path: Path, limit: int) -> None:
    """Refuse anything but a regular, readable file of at most `limit` bytes."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read. Check its permissions.")
    if path.stat().st_size > limit:
        raise InputError(
            f"{path} is larger than the limit of {limit // MIB:,} MiB for this kind of file. "
            "Check that it is the right one."
        )


def read_text(path: Path, limit: int = MIB) -> str:
    """The file's text with Unix line ends, from UTF-8, UTF-16 or Windows-1252, without a BOM."""
    check_readable(path, limit)
    content = path.read_bytes()
    # One empty sample turns off the library's scoring, which takes some UTF-8 for Windows-1252.
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def damaged_file(path: Path, what: str, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged, or is not {what} ({cause}). "
        "Check the path, or copy the file again from its source."
    )


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn any exception into an InputError that says that `path` is damaged, or not `what`."""
    with _refusing(lambda cause: damaged_file(path, what, cause)):
        try:
            yield
        except OverLimit as error:
            raise InputError(
                f"distill cannot read {path}: {error}. Save only what the policy needs."
            ) from None


@contextmanager
def interpreting(path: Path, what: str) -> Iterator[None]:
    """As `reading`, for a file that has been parsed, and so may well be sound."""
    remedy = "Check that it is the right file, and that the files beside it are from the same run."
    words = f"{path} seems to be {what}, but distill cannot read it"
    with _refusing(lambda cause: InputError(f"{words} ({cause}). {remedy}")):
        yield


@contextmanager
def _refusing(error_for: Callable[[str], InputError]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise error_for(" ".join(cause[:300].split())) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"could not write {path}: {error.strerror or error}. "
            "Check the free space and the permissions there."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def check_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}.")


def prepare_output(path: Path, suffixes: tuple[str, ...]) -> None:
    """Check, before any work, that `path` names a file of a known type that can be written."""
    check_suffix(path, suffixes)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def spreadsheet_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A negative number stays one."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not re.fullmatch(r"-[\d.]+(e[+-]?\d+)?", cell) else cell
