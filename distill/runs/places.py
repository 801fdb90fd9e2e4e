"""Where runs go, and finding the newest."""

import json
import logging
import os
import re
import shlex
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from distill import bundled
from distill.errors import InputError, did_you_mean
from distill.runs.folder import CONFIG, LOCK, METRICS, POLICY, SUMMARY, Run, StrPath
from distill.runs.sweep import Sweep

log = logging.getLogger(__name__)

TEACHERS, STUDENTS = Path("teachers"), Path("runs")
# For each of those two, a list of the runs that were trained from this folder, but lie elsewhere.
_ELSEWHERE = Path(".distill")
PRETRAINED = "pretrained:"
_BEFORE_A_RUN = {LOCK, f".{CONFIG}.partial"}  # left by a process killed as it started


def unused_folder(name: StrPath | None) -> Path | None:
    """--out as a path, refused if anything is there."""
    if name is None:
        return None
    out = Path(name).expanduser()
    if out.exists() and (not out.is_dir() or {path.name for path in out.iterdir()} - _BEFORE_A_RUN):
        command = f"distill resume {shlex.quote(str(out))}"
        is_ours = (out / CONFIG).exists() or Sweep.at(out) is not None
        resume = f", or continue it with `{command}`" if is_ours else ""
        raise InputError(
            f"{out} already exists, and is never overwritten. Choose another --out{resume}."
        )
    return out


def new_folder(out: Path | None, parent: Path, name: str) -> Path:
    """Create `out`, or else a new folder under `parent`, named by `name` and the time."""
    name = name.rpartition(":")[2]
    name = Path(name).name if Path(name).is_absolute() else name  # an id may hold a slash too
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")[-80:]
    stem += time.strftime("-%Y%m%d-%H%M%S")
    try:
        if out is not None:
            unused_folder(out)
            out.mkdir(parents=True, exist_ok=True)
            return out
        parent.mkdir(exist_ok=True)
        path, numbers = parent / stem, count(2)
        while True:
            with suppress(FileExistsError):  # mkdir is atomic, so two runs never share a folder
                path.mkdir()
                return path
            path = parent / f"{stem}-{next(numbers)}"
    except OSError as error:
        raise InputError(
            f"cannot create {out or parent}: {error.strerror}. Choose another place with --out."
        ) from None


def remember(run: Run, parent: Path) -> None:
    """Let a later command find a run that --out put outside `parent`, its usual place."""
    folder, here = run.path.resolve(), Path.cwd()
    name = folder.relative_to(here) if folder.is_relative_to(here) else folder
    if folder.parent == parent.resolve() or name in _listed(parent):
        return
    try:
        _ELSEWHERE.mkdir(exist_ok=True)
        (_ELSEWHERE / ".gitignore").write_text("*\n")
        with (_ELSEWHERE / parent).open("a", encoding="ascii") as file:
            file.write(json.dumps(str(name)) + "\n")  # one write, so runs side by side do not mix
    except OSError as error:
        log.info("Later commands must name this run, since %s: %s.", _ELSEWHERE, error.strerror)


def latest_run() -> Run:
    for run in _newest_first([TEACHERS, STUDENTS], METRICS):
        return run
    raise InputError(
        f"there is no run in ./{STUDENTS} or ./{TEACHERS}, and none was trained from this folder. "
        "Name a run's folder, or make one with `distill student`."
    )


def runs_here() -> list[Run]:
    """In ./teachers and ./runs, and those that were trained from this folder, newest first."""
    return _newest_first([TEACHERS, STUDENTS], CONFIG)


def finished_teachers() -> list[Run]:
    """Those in ./teachers, and those that were trained from this folder, newest first."""
    return [run for run in _newest_first([TEACHERS], SUMMARY) if run.has(POLICY)]


def unfinished_teachers() -> list[Run]:
    return [run for run in _newest_first([TEACHERS], CONFIG) if not run.has(SUMMARY)]


def pretrained_teachers() -> dict[str, Run]:
    """The teachers that come with distill, by environment id."""
    files = sorted(bundled.TEACHERS.glob(f"*/{POLICY}"))
    return {path.parent.name: Run(path.parent) for path in files}


def pretrained_teacher(env: str) -> Run:
    teachers = pretrained_teachers()
    if env not in teachers:
        raise InputError(
            f"there is no pretrained teacher for {env!r}.{did_you_mean(env, teachers)} "
            f"There are: {', '.join(teachers)}."
        )
    return teachers[env]


def _newest_first(parents: list[Path], marker: str) -> list[Run]:
    markers = [path for parent in parents for path in parent.glob(f"*/{marker}")]
    listed = (folder / marker for parent in parents for folder in _listed(parent))
    markers += filter(os.path.isfile, listed)
    markers.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return [run for run in (Run(path.parent) for path in markers) if run.has(CONFIG)]


def _listed(parent: Path) -> list[Path]:
    folders = []
    with suppress(OSError):
        for line in (_ELSEWHERE / parent).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a line that a crash cut short
                folders.append(Path(json.loads(line)))
    return folders
