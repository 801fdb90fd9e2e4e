"""A folder of runs, as a sweep makes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from distill.arrays import Tree
from distill.errors import RunError
from distill.runs.folder import CONFIG, SUMMARY, Run, StrPath


@dataclass(frozen=True)
class Sweep:
    """It serves wherever a folder of runs is taken.

    Public: `path`, `runs` and `summary`. Iterating it gives its runs.
    """

    path: Path
    runs: list[Run]
    failures: Mapping[Run, str] = field(default_factory=dict)  # why each of those failed

    @classmethod
    def at(cls, path: StrPath) -> "Sweep | None":
        """None unless this is a folder that is no run, and holds some."""
        folder = Path(path).expanduser()
        if not folder.is_dir() or (folder / CONFIG).is_file():
            return None
        paths = sorted((each.parent for each in folder.glob(f"*/{CONFIG}")), key=_in_number_order)
        return cls(folder, list(map(Run, paths))) if paths else None

    def __fspath__(self) -> str:
        return str(self.path)

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def summary(self) -> Tree:
        """What `--json` prints. A run that failed has `error` in place of its figures."""
        runs = [
            run.summary
            if run.has(SUMMARY) and run not in self.failures
            else {"run": str(run.path), "error": self.failures.get(run, "it is unfinished")}
            for run in self.runs
        ]
        return {"folder": str(self.path), "runs": runs}


class SweepFailed(RunError):
    """Some runs of a sweep failed. The others are finished."""

    def __init__(self, message: str, sweep: Sweep) -> None:
        super().__init__(message)
        self.sweep = sweep


class SweepProgress(NamedTuple):
    ended: int  # runs
    runs: int
    steps: int
    total_steps: int


@runtime_checkable
class SweepWatcher(Protocol):
    """A callback that follows a sweep as a whole, so that its runs may train in other processes."""

    def watch_sweep(self, progress: SweepProgress) -> None: ...


def runs_in(paths: StrPath | Iterable[StrPath]) -> list[Run]:
    """Each path is a run, or a folder of runs or of sweeps. A run named twice counts once."""
    found: list[Run] = []
    for path in [paths] if isinstance(paths, str | PathLike) else paths:
        folder = Path(path).expanduser()
        if (folder / CONFIG).is_file() or not folder.is_dir():
            found.append(Run.at(folder))
            continue
        inner = sorted(filter(Path.is_dir, folder.iterdir()), key=_in_number_order)
        sweeps = filter(None, map(Sweep.at, [folder, *inner]))
        found += [run for sweep in sweeps for run in sweep] or [Run.at(folder)]
    return list({run.path.resolve(): run for run in found}.values())


def _in_number_order(path: Path) -> list[int | str]:
    """So that hidden=4 comes before hidden=32, and the forward KL before the reverse."""
    parts = re.split(r"([0-9]+)", path.name.replace("kl=ts", "kl=forward"))
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
