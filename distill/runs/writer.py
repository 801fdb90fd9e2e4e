"""Writing a run folder, so that a kill at any moment leaves one that resumes."""

import json
import math
import os
import shlex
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
from distill.runs.previous_result import PreviousResult
from distill.settings.resolve import flatten, to_toml
from distill.settings.schema import Settings, Table
from distill.sharing import shareable
from distill.storage import save_tree
from distill.stored_paths import is_stored_path, to_stored
from distill.trees import map_texts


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
        self.earlier: PreviousResult | None = None  # if the run had finished before

    def load_checkpoint(self) -> Tree | None:
        """The loop's saved state; None if the run was killed before its first iteration."""
        if not self.run.has(CHECKPOINT):
            if self.run.has(SUMMARY) or self.run.metrics:
                raise InputError(
                    f"{self.run.path} has no {CHECKPOINT}, so it cannot continue. "
                    f"Repeat it with --config {shlex.quote(str(self.run.path / CONFIG))}"
                )
            return None
        checkpoint = self.run.load_checkpoint()
        self.trained = checkpoint["settings"]
        self.env_identity = checkpoint["env_identity"]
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
        self.rows, self.env_identity = checkpoint["rows"], checkpoint["env_identity"]
        self.begin()
        self.save_checkpoint(checkpoint["loop"])

    def begin(self) -> None:
        """Drop the metrics that came after the checkpoint.

        A finished run stays whole until its first new checkpoint is on disk.
        """
        path = self.run.path / METRICS
        text = read_text(path, metrics.MAX_BYTES) if self.rows and path.exists() else ""
        kept = [line + "\n" for line in text.split("\n") if line.strip()][: 1 + self.rows]
        self.rows = max(0, len(kept) - 1)
        text = "".join(kept) if self.rows else ""
        self.columns = list(metrics.parse_metrics(text, path))
        with writing(self.run.path):
            for leftover in self.run.path.glob(".tmp??????"):  # safetensors', if a save was killed
                leftover.unlink()
        if not self.run.has(SUMMARY):
            self.write_settings(self.settings)
        write_text(path, text)

    def write_settings(self, settings: Settings) -> None:
        self.settings = settings
        write_text(self.run.path / CONFIG, to_toml(settings, self.run.path))

    def append_metrics(self, row: Mapping[str, float]) -> None:
        """Append a row to metrics.csv. It may lack columns, or bring new ones."""
        path = self.run.path / METRICS
        new = [name for name in row if name not in self.columns]
        if new:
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
        tree: Tree = {"settings": changes.as_stored(self.settings), "rows": self.rows, "loop": loop}
        tree["env_identity"] = self.env_identity
        path = self.run.path / CHECKPOINT if kept_at is None else self.run.kept_path(kept_at)
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        stored = to_stored(tree, self.run.path)
        if not self.run.has(SUMMARY):
            save_tree(path, "checkpoint", stored)
            return
        # The summary of a finished run goes last, so that a failed write leaves it finished.
        self.earlier = PreviousResult.copied_from(self.run)
        save_tree(path, "checkpoint", stored)
        self.write_settings(self.settings)
        self.earlier.take_summary()

    def write_summary(self, summary: Tree) -> None:
        """Mark the run finished. A summary may be handed on, so it does not say where it lies."""
        here, folder = Path.cwd(), self.run.path.resolve()
        name = folder.relative_to(here) if here in folder.parents else folder.name
        stored = to_stored(summary | {"run": str(name)}, folder, is_private=True)
        self.write_json(SUMMARY, _with_shareable_sentences(stored, self.settings))
        if self.earlier is not None:
            self.earlier.drop_if_unchanged()

    def write_json(self, name: str | Path, content: Tree) -> None:
        write_text(self.run.path / name, json.dumps(content, indent=2, allow_nan=False) + "\n")


def _with_shareable_sentences(summary: Tree, settings: Settings) -> Tree:
    def cleaned(text: str) -> str:
        is_sentence = " " in text and not is_stored_path(text) and text != summary["run"]
        return str(shareable(text, flatten(settings))) if is_sentence else text

    return dict(map_texts(summary, cleaned))
