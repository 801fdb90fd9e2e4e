import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

import distill
from distill.commands.compare import compared
from distill.reports.seed_tables import in_terminal


@pytest.fixture
def folder(student_runs):
    """Two seeds of each KL, with scores that can be worked by hand."""
    scores = {("ts", 0): 0.90, ("ts", 1): 0.91, ("st", 0): 0.50, ("st", 1): 0.52}
    for (kl, seed), run in student_runs.items():
        copied = Path(shutil.copytree(run.path, f"runs/kl/{kl}{seed}"))
        summary = json.loads((copied / "summary.json").read_text()) | {"score": scores[kl, seed]}
        (copied / "summary.json").write_text(json.dumps(summary))
    return "runs/kl"


def test_groups_have_students_interval_and_a_verdict(folder):
    result = distill.compare(folder)
    groups = {each["label"]: each for each in result["groups"]}
    forward = groups["forward KL"]
    assert groups.keys() == {"forward KL", "reverse KL"} and forward["seeds"] == [0, 1]
    due = stats.t.interval(0.95, 1, 0.905, stats.sem([0.90, 0.91]))
    np.testing.assert_allclose(forward["score_interval"], due)
    (difference,) = result["differences"]
    assert (difference["higher"], difference["significant"]) == ("forward KL", True)
    assert difference["difference"] == pytest.approx(0.395)


def test_the_tables_hold_the_same_figures(cli, folder):
    for name in ("t.md", "t.csv", "t.tex"):
        printed = cli("compare", folder, "--out", name).out
    assert "± 0.064" in printed and "more than chance" in printed
    assert "| forward KL | 2 | 0.905 ± 0.064 |" in Path("t.md").read_text()
    assert r"forward KL & 2 & 0.905 $\pm$ 0.064 &" in Path("t.tex").read_text()
    rows = {row["group"]: row for row in csv.DictReader(Path("t.csv").read_text().splitlines())}
    assert float(rows["reverse KL"]["score_mean"]) == pytest.approx(0.51)
    Path("mine.tex").write_text("my paper")
    cli("compare", folder, "--out", "mine.tex").refused("mine.tex")
    assert Path("mine.tex").read_text() == "my paper"


def test_one_seed_gives_no_verdict_and_an_unfinished_run_is_left_out(cli, folder):
    Path(folder, "st1/summary.json").unlink()
    result = cli("compare", folder)
    assert "One seed gives no interval" in result.out and "chance" not in result.out
    assert "unfinished" in result.out + result.err


def test_with_no_argument_it_lists_the_runs_here(cli, student_runs):
    cli("compare").refused("there is no run")
    shutil.copytree(student_runs["st", 0].path, "runs/one")
    (listed,) = cli("compare", "--json").json["runs"]
    assert (listed["run"], listed["method"]) == ("runs/one", "reverse KL")


def test_a_figure_keeps_its_text_and_a_run_shows_itself(folder):
    figure = distill.curves(folder, label=["A & B", "$5"], size="7x3", smooth=3, out="f.svg")
    assert tuple(figure.get_size_inches()) == (7, 3)
    assert ">A &amp; B (2 seeds)<" in Path("f.svg").read_text()
    distill.curves(folder, out="f.pdf")
    assert b"/Type3" not in Path("f.pdf").read_bytes()
    assert "Reacher-v5" in distill.Run(Path(folder, "ts0"))._repr_html_()


@pytest.mark.parametrize("width", [80, 120])
def test_a_narrow_terminal_breaks_no_word_of_the_table(folder, width):
    console = Console(width=width, record=True)
    console.print(in_terminal(compared(folder)))
    text = console.export_text()
    assert "forward KL" in text and "± 0.064" in text
    assert ("0.905 ± 0.064" in text) == (width == 120)
