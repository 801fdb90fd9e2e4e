import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from scipy import stats

import distill
from distill.reports import figure, terminal_plot
from distill.reports.curves import gather
from tests.helpers import QUICK


def test_seeds_become_a_band_and_directions_overlay(cli, student_runs):
    assert cli("curves", *(run.path for run in student_runs.values()), "--out", "c.csv").status == 0
    rows = list(csv.DictReader(Path("c.csv").read_text().splitlines()))
    for (kl, seed), run in student_runs.items():
        group = {"ts": "forward KL", "st": "reverse KL"}[kl]
        own = [row for row in rows if (row["group"], row["seed"]) == (group, str(seed))]
        np.testing.assert_allclose([float(row["kl_ts"]) for row in own], run.metrics["kl_ts"], 1e-6)
    runs = [student_runs["st", seed] for seed in (0, 1)]
    seeds = np.array([run.metrics["loss"] for run in runs])
    (group,) = gather(runs, ["loss"]).groups
    due = stats.t.interval(0.95, 1, seeds.mean(0), stats.sem(seeds))
    np.testing.assert_allclose([group.bands["loss"].low, group.bands["loss"].high], due, 1e-6)
    teacher_return = student_runs["ts", 0].summary["teacher_return_mean"]
    assert float(rows[0]["teacher_return_mean"]) == pytest.approx(teacher_return)


@pytest.mark.slow
def test_terminal_png_and_svg(cli, student_runs, teacher_run):
    runs = [run.path for run in (*student_runs.values(), teacher_run)]
    out = cli("curves", *runs, "--x", "seconds").out
    for words in (
        "return against seconds",
        "KL(student ‖ teacher)",
        "reverse KL (2 seeds)",
        "teacher:",
    ):
        assert words in out
    assert "\x1b" not in out
    cli("curves", *runs, "--out", "new/c.png"), cli("curves", *runs, "--out", "c.svg")
    assert imread("new/c.png").std() > 0.05
    assert ElementTree.parse("c.svg").getroot().tag.endswith("svg")


@pytest.mark.slow
@pytest.mark.parametrize("out", [[], ["--out", "c.png"]])
def test_the_latest_run_is_drawn_while_it_runs_and_before_any_episode_ends(cli, out):
    distill.train_teacher(steps=256, settings=QUICK)
    seen = []

    def look(_):
        seen.append(cli("curves", "--json", *out).json["curves"][0])

    distill.train_teacher("Pendulum-v1", steps=512, settings=QUICK, callback=look)
    assert [curve["steps"] for curve in seen] == [[256], [256, 512]]
    assert "Pendulum" in seen[0]["runs"][0] and seen[1]["return_mean"] == [None, None]


def test_metrics_cut_short_or_saved_by_a_spreadsheet(teacher_run, cli):
    run = distill.Run(shutil.copytree(teacher_run, Path("run")))
    path = run.path / "metrics.csv"
    text = path.read_text()
    european = "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n")
    for variant in (text + "1280,0.5", european):
        path.write_text(variant)
        np.testing.assert_equal(run.metrics, teacher_run.metrics)
    path.write_text(text.replace("\n512,", "\nabc,"))
    cli("curves", "run").refused("line 3", "abc")


def test_a_name_stays_text(cli):
    names = ["=1+1", "$_{$"]
    distill.train_teacher(steps=256, out=names[0], settings=QUICK)
    others = {"ppo.entropy_weight": 0.123456, "optim.lr": 0.000123456, "ppo.value_weight": 0.123456}
    distill.train_teacher(steps=256, out=names[1], settings=QUICK | others)
    assert cli("curves", *names, "--out", "c.png").status == 0
    cli("curves", *names, "--out", "c.csv")
    assert Path("c.csv").read_text().splitlines()[1].startswith("'=1+1,")


def test_bad_requests(cli, teacher_run):
    cli("curves").refused("there is no run")
    cli("curves", "nowhere").refused("nowhere does not exist")
    cli("curves", teacher_run.path, "--metric", "entropi").refused("Did you mean entropy?")
    cli("curves", teacher_run.path, "--out", "c.gif").refused(".png or .svg or .csv")


@pytest.mark.parametrize("steps", ["", "inf", "-1", "0"])
def test_a_row_with_impossible_steps_is_named(teacher_run, cli, steps):
    shutil.copytree(teacher_run.path, "run")
    Path("run/metrics.csv").write_text(f"steps,seconds,return_mean\n1,1,0\n{steps},2,0\n")
    cli("curves", "run").refused("line 3", "its steps")


def sweep(run, count):
    """Long names, and an environment and a teacher each. Run i's return rises to i."""
    config, baseline = (run.path / "config.toml").read_text(), run.path / "baseline.json"
    runs, steps = [], np.arange(1, 21)
    for i in np.random.default_rng(0).permutation(count):
        folder = Path(f"{'a-long-name-' * 6}{i:03}{'-and-its-tail' * 6}")
        folder.mkdir()
        env = f'env = "my_package.environments:Robot{i}-v0"'
        (folder / "config.toml").write_text(re.sub(r"(?m)^env = .*", env, config))
        teacher = json.loads(baseline.read_text()) | {"teacher_return_mean": 300 + int(i)}
        (folder / "baseline.json").write_text(json.dumps(teacher))
        rows = np.column_stack([steps, steps, i * steps / 20, (1 + i) / steps])
        header = "steps,seconds,return_mean,kl_ts"
        np.savetxt(folder / "metrics.csv", rows, "%g", ",", header=header, comments="")
        runs.append(distill.Run(folder))
    return runs


@pytest.mark.slow
@pytest.mark.parametrize(("count", "metrics"), [(200, []), (10, ["return_mean"])])
def test_the_legend_of_many_runs_leaves_the_plots_their_room(student_runs, count, metrics):
    drawing = figure.draw(gather(sweep(student_runs["ts", 0], count), metrics))
    drawing.draw_without_rendering()
    (legend,) = drawing.legends
    for artist in (legend, *drawing.texts):
        box = artist.get_window_extent()
        assert box.x0 >= 0 and box.x1 <= drawing.bbox.x1 and box.y0 >= 0
        assert not any(box.overlaps(axes.get_tightbbox()) for axes in drawing.axes)
    assert all(axes.bbox.height > 2.5 * drawing.dpi for axes in drawing.axes)
    labels = [text.get_text() for text in legend.texts]
    styles = {(line.get_color(), line.get_linestyle()) for line in legend.get_lines()}
    assert len(styles) == len(set(labels)) == len(labels) == 12
    for label, entry in zip(labels[:9], legend.get_lines(), strict=False):
        (line,) = (each for each in drawing.axes[0].lines if each.get_color() == entry.get_color())
        assert f"{line.get_ydata()[-1]:03.0f}" in label
    if count == 200:
        assert all(str(199 - i) in labels[i] for i in range(9)) and labels[9] == "191 other runs"
        assert [line.get_ydata()[0] for line in drawing.axes[0].lines[200:]] == [499, 300]


@pytest.mark.slow
@pytest.mark.parametrize("colour", [False, True])
def test_many_runs_fit_a_terminal(student_runs, colour):
    curves = gather(sweep(student_runs["ts", 0], 200))
    text = terminal_plot.plain(terminal_plot.draw(curves, 80, colour))
    assert len(lines := text.splitlines()) < 45 and max(map(len, lines)) <= 80
    assert "200 environments: return against steps" in text and "195 other runs" in text
    assert re.findall(r"(\d{3})-and", text) == ["199", "198", "197", "196", "195"]
    assert "highest of 200 teachers: 499" in text and len(curves.describe()["curves"]) == 200


def test_the_teachers_line_shows_its_margin(student_runs):
    run = student_runs["ts", 0]
    returns = distill.evaluate("pretrained:Reacher-v5", episodes=4).returns
    margin, curves = 1.96 * stats.sem(returns), gather([run])
    assert curves.describe()["curves"][0]["teacher_return_margin"] == pytest.approx(margin)
    assert f"± {margin:.2g} (95%)" in terminal_plot.draw(curves, 80, False)
    (band,) = figure.draw(curves).axes[0].patches
    assert band.get_height() == pytest.approx(2 * margin)


def test_a_plot_holds_no_folder_and_no_arguments_value(teacher_run, tmp_path):
    runs = []
    for i, token in enumerate(["hunter2", "swordfish"]):
        runs.append(distill.Run(shutil.copytree(teacher_run, tmp_path / f"secret{i}" / "run")))
        config = runs[-1].path / "config.toml"
        text = re.sub(r"(?m)^env = .*", f'env = "{tmp_path}/secret/a.py:Arm"', config.read_text())
        config.write_text(f'{text}\n[env_kwargs]\ntoken = "{token}"\n')
    curves = gather(runs)
    assert curves.title == "a.py:Arm"
    assert [group.label for group in curves.groups] == ["run (1)", "run (2)"]


@pytest.mark.slow
def test_each_task_has_panels_of_its_own(student_runs):
    drawing = figure.draw(gather(sweep(student_runs["ts", 0], 3), ["return_mean"]))
    finals = [axes.lines[0].get_ydata()[-1] for axes in drawing.axes if axes.lines]
    assert sorted(finals) == [0, 1, 2]
