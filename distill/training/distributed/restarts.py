"""torchrun restarts a job by repeating its command, which must then continue the run it began."""

import zlib
from contextlib import suppress
from pathlib import Path

from distill.errors import InputError
from distill.files import read_text, write_text
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.settings.resolve import to_toml
from distill.settings.schema import Settings
from distill.training.distributed.launch import torchrun_agent

_MARK = ".torchrun"


def mark_attempt(run: Run, settings: Settings) -> None:
    agent = torchrun_agent()
    if agent:
        write_text(run.path / _MARK, f"{_digest(settings)}\n{agent}\n")


def interrupted_attempt(out: StrPath | None, parent: Path, settings: Settings) -> Run | None:
    """A run of these settings that this torchrun began, or that any left unfinished in `out`."""
    agent = torchrun_agent()
    if not agent:
        return None
    marks = parent.glob(f"*/{_MARK}") if out is None else [Path(out).expanduser() / _MARK]
    for mark in marks:
        with suppress(InputError, ValueError):
            (digest, starter), run = read_text(mark).splitlines(), Run(mark.parent)
            if digest == _digest(settings) and (starter == agent or (out and not run.has(SUMMARY))):
                return run
    return None


def _digest(settings: Settings) -> str:
    return f"{zlib.crc32(to_toml(settings).encode()):08x}"
