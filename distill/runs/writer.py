"""Writing a run folder, so that a kill at any moment leaves one that resumes."""

import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from distill.arrays import Tree
from distill.errors import InputError
from distill.files import read_text, write_text, writing
from distill.runs import changes, metrics
from distill.runs.folder import (
    BASELINE,
    CASES,
    CHECKPOINT,
    CONFIG,
    LOCK,
    METRICS,
    SUMMARY,
    TEACHER,
    Run,
)
from distill.settings.resolve import to_toml
from distill.settings.schema import Settings, Table
from distill.storage import load_tree, save_tree


@contextmanager
def locked(run: Run) -> Iterator[None]:
    """Hold the run's lock. The operating system frees it if the process dies."""
    lock = FileLock(run.path / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{run.path} is in use by another process. Wait for that to end, or stop it."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write in {run.path}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


class RunWriter:
    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.trained: Table = {}  # the settings of the checkpoint that was loaded
        self.env_identity: Tree | None = None  # as in `Envs`
        self.rows = 0
        self.columns: list[str] = []

    def load_checkpoint(self) -> Tree | None:
        """The loop's saved state; None if the run was killed before its first iteration."""
        if not self.run.has(CHECKPOINT):
            if self.run.has(SUMMARY) or self.run.metrics:
                raise InputError(
                    f"{self.run.path} has no {CHECKPOINT}, so it cannot continue. "
                    f"Repeat it with --config {self.run.path / CONFIG}."
                )
            return None
        checkpoint = load_tree(self.run.path / CHECKPOINT, "checkpoint")
        self.trained = json.loads(checkpoint["settings"])
        self.env_identity = checkpoint.get("env_identity")
        changes.refuse_changes(self.trained, self.settings)
        self.rows = checkpoint["rows"]
        return dict(checkpoint["loop"])

    def branch_from(self, parent: Run, checkpoint: Tree) -> None:
        """Fill a new folder as the parent's was at one of its checkpoints."""
        for name in (METRICS, TEACHER, BASELINE):
            if parent.has(name):
                with writing(self.run.path / name):
                    shutil.copyfile(parent.path / name, self.run.path / name)
        if (parent.path / CASES).is_dir():
            with writing(self.run.path / CASES):
                shutil.copytree(parent.path / CASES, self.run.path / CASES)
        self.rows, self.env_identity = checkpoint["rows"], checkpoint.get("env_identity")
        self.begin()
        self.save_checkpoint(checkpoint["loop"])

    def begin(self) -> None:
        """Mark the run unfinished, and drop the metrics that came after its checkpoint."""
        path = self.run.path / METRICS
        text = read_text(path, metrics.MAX_BYTES) if self.rows and path.exists() else ""
        kept = [line + "\n" for line in text.split("\n") if line.strip()][: 1 + self.rows]
        self.rows = max(0, len(kept) - 1)
        with writing(self.run.path):
            (self.run.path / SUMMARY).unlink(missing_ok=True)
            for leftover in self.run.path.glob(".tmp??????"):  # safetensors', if a save was killed
                leftover.unlink()
        self.write_settings(self.settings)
        write_text(path, "".join(kept) if self.rows else "")
        self.columns = list(self.run.metrics)

    def write_settings(self, settings: Settings) -> None:
        self.settings = settings
        write_text(self.run.path / CONFIG, to_toml(settings))

    def append_metrics(self, row: Mapping[str, float]) -> None:
        """Append a row to metrics.csv. It may lack columns, or bring new ones."""
        path = self.run.path / METRICS
        if new := [name for name in row if name not in self.columns]:
            self.columns += new
            write_text(path, metrics.format_table(self.columns, self.run.metrics))
        with writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(metrics.format_row(row.get(name, math.nan) for name in self.columns))
        self.rows += 1

    def save_checkpoint(self, loop: Tree, kept_at: int | None = None) -> None:
        """Save the latest checkpoint; or, with `kept_at` steps, one that is kept beside it."""
        path = self.run.path / METRICS
        with writing(path), path.open("ab") as file:
            os.fsync(file.fileno())  # the checkpoint must not count rows that a crash could lose
        settings = json.dumps(changes.as_stored(self.settings))
        folder = str(self.run.path.resolve())  # to find the files that move together with the run
        tree: Tree = {"settings": settings, "folder": folder, "rows": self.rows, "loop": loop}
        tree["env_identity"] = self.env_identity
        path = self.run.path / CHECKPOINT if kept_at is None else self.run.kept_path(kept_at)
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        save_tree(path, "checkpoint", tree)

    def write_json(self, name: str | Path, content: Tree) -> None:
        write_text(self.run.path / name, json.dumps(content, indent=2, allow_nan=False) + "\n")
