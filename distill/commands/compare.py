"""Compare runs across their seeds."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from distill import outputs
from distill.arrays import Tree
from distill.errors import InputError
from distill.reports import seed_tables
from distill.reports.across_seeds import SeedComparison
from distill.reports.groups import method_words
from distill.runs.folder import SUMMARY, Run, StrPath
from distill.runs.places import STUDENTS, TEACHERS, runs_here
from distill.runs.sweep import runs_in
from distill.settings.resolve import flatten
from distill.sharing import without_folders

REACH = 0.9


def compare(
    runs: StrPath | Iterable[StrPath] | None = None,
    *,
    reach: float = REACH,
    out: StrPath | None = None,
    overwrite: bool = False,
) -> Tree:
    """Group finished runs, or folders of them, by what differs, and return what `--json` prints.

    `reach` is the score to which it counts steps. `out` is a .md, .csv or .tex file for the table.
    Without `runs`, it lists those that were trained from this folder.
    """
    return listed_here(out) if runs is None else compared(runs, reach, out, overwrite).describe()


def compared(
    runs: StrPath | Iterable[StrPath],
    reach: float = REACH,
    out: StrPath | None = None,
    overwrite: bool = False,
) -> SeedComparison:
    if not math.isfinite(reach):
        raise InputError("--reach must be a score, such as 0.9.")
    found, path = runs_in(runs), None if out is None else Path(out).expanduser()
    if path is not None:
        outputs.check_output(path, outputs.COMPARISON, found, overwrite=overwrite)
    comparison = SeedComparison.of(found, reach)
    if path is not None:
        seed_tables.save(comparison, path)
    return comparison


def listed_here(out: StrPath | None = None) -> Tree:
    if out is not None:
        raise InputError("--out is for the table of some runs. Name them, or their folder.")
    runs = runs_here()
    if not runs:
        raise InputError(
            f"there is no run in ./{STUDENTS} or ./{TEACHERS}. Make some: "
            "distill student --kl ts,st --seed 1,2,3"
        )
    return {"runs": list(map(_listed, runs))}


def _listed(run: Run) -> Tree:
    row: Tree = {"run": str(run.path), "env": "", "method": "damaged", "finished": run.has(SUMMARY)}
    summary: Tree = {}
    with suppress(InputError):  # naming that run says what is wrong with it
        settings, summary = flatten(run.settings), run.summary if run.has(SUMMARY) else {}
        row |= {"env": without_folders(settings["env"]), "method": method_words(settings)}
    return row | {key: summary.get(key) for key in ("score", "return_mean")}
