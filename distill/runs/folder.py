"""Reading a run folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import msgspec

from distill.arrays import Array, Tree
from distill.errors import InputError
from distill.files import MIB, read_text
from distill.runs import migrations, shapes
from distill.runs.metrics import read_metrics
from distill.settings.resolve import chosen_settings, flatten, kind_of_run, read_toml, resolve
from distill.settings.schema import Settings
from distill.storage import load_with_version
from distill.stored_paths import from_stored
from distill.trees import texts_in

LOCK = ".lock"
CONFIG = "config.toml"
POLICY = "policy.safetensors"
EARLIER_POLICIES = "policy-*.safetensors"  # a pattern, of those that `resume` has replaced
METRICS = "metrics.csv"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint.safetensors"
KEPT = "checkpoints"
VIDEOS = "videos"
BASELINE = "baseline.json"
TEACHER = "teacher.safetensors"
CASES = "teachers"
CANDIDATES = "candidates.csv"
HEADER = "policy.h"
SEARCH_PLOT = "shrink.png"
REPORT = "report.html"

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, init=False)
class Run:
    """A run's folder. It serves wherever a path or a policy is taken.

    Public: `path`, `summary` and `metrics`.
    """

    path: Path

    def __init__(self, path: StrPath) -> None:
        object.__setattr__(self, "path", Path(path).expanduser())

    @classmethod
    def at(cls, path: StrPath) -> "Run":
        folder = Path(path).expanduser()
        if not folder.exists():
            raise InputError(f"{folder} does not exist. Name a run's folder, such as runs/<name>.")
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder} is not a run: it holds no {CONFIG}. Name a run's folder.")
        return cls(folder)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        """For a notebook. Reports are built on runs, so that module is found only now."""
        return str(import_module("distill.reports.notebook").run_html(self))

    @property
    def summary(self) -> Tree:
        """What `--json` prints. Only a finished run has it."""
        with self._reading_json(SUMMARY) as content:
            stored = shapes.checked_summary(migrations.migrate_summary(content))
        return self.with_absolute_paths(stored, self.path) | {"run": str(self.path)}

    @property
    def outcome(self) -> shapes.Outcome | None:
        """What later commands need of its summary; None while it is unfinished."""
        return msgspec.convert(self.summary, shapes.Outcome) if self.has(SUMMARY) else None

    @property
    def teacher_return(self) -> float | None:
        return self._baseline().get("teacher_return_mean")

    @property
    def teacher_returns(self) -> list[float]:
        """Of each of its teacher's episodes; none in a run with several teachers."""
        return list(self._baseline().get("teacher_returns", ()))

    @property
    def teacher_examples(self) -> Tree | None:
        """Some observations with the teacher's actions, if the run holds no copy of the teacher."""
        return self._baseline().get("teacher_examples")

    @property
    def metrics(self) -> dict[str, Array]:
        """The columns of metrics.csv."""
        return read_metrics(self.path / METRICS)

    @property
    def settings(self) -> Settings:
        """As its config.toml has them. This imports none of the code that they name."""
        kind = kind_of_run(read_toml(self.path / CONFIG))
        stored = chosen_settings(kind, self.path / CONFIG, may_import=False)
        stored = migrations.migrate_settings(stored, kind)
        stored = migrations.follow_absolute_paths(stored, self.path / CHECKPOINT)
        return resolve(kind, stored, may_import=False)

    @property
    def policy_path(self) -> Path:
        return self.path / POLICY

    def case_folders(self) -> dict[str, "Run"]:
        """By the name of the case, the folders that hold a baseline. With one teacher, its own."""
        baselines = sorted((self.path / CASES).glob(f"*/{BASELINE}"))
        return {path.parent.name: Run(path.parent) for path in baselines} or {"": self}

    def kept_path(self, steps: int) -> Path:
        return self.path / KEPT / f"{steps}.safetensors"

    def kept_steps(self) -> list[int]:
        names = (path.stem for path in (self.path / KEPT).glob("*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def has(self, name: StrPath) -> bool:
        return (self.path / name).is_file()

    def load_checkpoint(self, path: Path | None = None) -> Tree:
        """The latest checkpoint, or the kept one at `path`. Its settings are a flat table."""
        tree, version = load_with_version(path or self.path / CHECKPOINT, "checkpoint")
        return from_stored(migrations.migrate_checkpoint(tree, version, self.path), self.path)

    def with_absolute_paths(self, tree: Tree, folder: Path) -> Tree:
        """A tree that was stored in `folder`, which is the run's or lies inside it."""
        absolute = from_stored(tree, folder, self._named_paths)
        return migrations.follow_absolute_paths(absolute, self.path / CHECKPOINT)

    def _named_paths(self) -> list[str]:
        with suppress(InputError):  # a policy file opens without its run
            return list(texts_in(flatten(self.settings)))
        return []

    def _baseline(self) -> Tree:
        if not self.has(BASELINE):
            return {}
        with self._reading_json(BASELINE) as content:
            msgspec.convert(content, shapes.BaselineFile)
        return content

    @contextmanager
    def _reading_json(self, name: str) -> Iterator[Tree]:
        """Gives the file's content. What goes wrong in checking that is reported as damage."""
        text = read_text(self.path / name, 256 * MIB)
        try:
            yield msgspec.convert(json.loads(text), Tree)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(
                f"{self.path / name} is damaged ({error}). Restore it, or delete it."
            ) from None
