import csv
import shutil
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import distill
from distill.evaluation.evaluator import Evaluator
from distill.search.designs import Design, Designs
from distill.search.exported import CostModel
from distill.settings.resolve import resolve
from distill.settings.schema import ShrinkSettings
from tests.constructed import problem_of
from tests.helpers import BRIEF, QUICK, RANDOM_FLOOR, Counter

SMALL = {
    "steps": 4096,
    "optim.epochs": 40,
    "shrink.episodes": 16,
    "eval.episodes": 30,
    "shrink.efforts": 1,
    "finetune.steps": 0,
    "shrink.rounds": 40,
    "policy.hidden": [8, 8],
}


def test_designs_have_the_parameters_of_their_layers_and_stay_below_the_teacher():
    problem = problem_of(distill.load_policy("pretrained:HalfCheetah-v5"))
    designs = Designs(resolve(ShrinkSettings, {"policy.hidden": [999]}), problem, CostModel())
    view = designs.views.widest
    options = designs.between(view, 300, 460, like=(20, 10))
    assert [each.hidden for each in options] == [(15, 8), (18,), (12, 12), (14, 8), (11, 9, 9)]
    for each in options:
        layers = pairwise((17, *each.hidden, 6))
        assert designs.size(each) == sum((inputs + 1) * outputs for inputs, outputs in layers)
    assert designs.sizes(view, 1e9)[0] == designs.size(Design((), view)) == 108
    assert designs.size(designs.first()) == designs.sizes(view, 1e9)[-1]
    assert 0.95 < designs.size(designs.first()) / problem.teacher_parameters < 1


@pytest.fixture(scope="module")
def reacher(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("shrink") / "run", SMALL | {"policy.hidden": [16]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distill.search.proposing._UPDATES", 300)
        return distill.shrink("pretrained:Reacher-v5", keep=0.9, out=out, settings=settings)


@pytest.mark.slow
def test_the_winner_is_small_and_confirmed_on_the_seeds_that_it_names(reacher):
    summary = reacher.summary
    assert (
        summary["passed"]
        and summary["score_interval"][0] >= 0.9
        and 22 < summary["parameters"] < 800
    )
    again = distill.evaluate(reacher, episodes=summary["episodes"], seed=summary["eval_seed"])
    assert again.return_mean == summary["return_mean"]
    rows = list(csv.DictReader((reacher.path / "candidates.csv").read_text().splitlines()))
    assert rows[0]["hidden"] == "16" and rows[summary["winner"]]["verdict"] == "confirmed"
    assert (np.diff(reacher.metrics["steps"]) > 0).all() and (
        np.diff(reacher.metrics["seconds"]) > 0
    ).all()
    assert (reacher.path / "shrink.png").stat().st_size > 10_000


@pytest.mark.slow
def test_a_finished_search_says_so_and_more_time_takes_it_further(reacher, cli):
    shutil.copytree(reacher.path, "run")
    out = cli("resume", "run").out
    assert "score against parameters" in out and "The smallest that keeps 0.9" in out
    assert "is finished" in out and "a search's candidates, in turn" in cli("curves", "run").out
    first, later = reacher.summary, cli("resume", "run", "--seconds", 1000, "--json").json
    assert later["candidates"][-1]["effort"] == 2 and later["parameters"] <= first["parameters"]


@pytest.mark.slow
def test_a_search_can_be_reported_on(reacher):
    findings = distill.report(reacher, "r.html", settings=BRIEF)
    assert findings["score"] == reacher.summary["score"] and findings["min_score"] == 0.9
    few = distill.report(reacher, "r.html", episodes=20, settings=BRIEF)
    # Only the interval is below the bar.
    assert 0.9 < few["score"] < 1 and not few["passed"] and few["diagnosis"] is None
    assert "more episodes" in Path("r.html").read_text()


@pytest.mark.slow
def test_a_linear_policy_wins_where_it_can():
    summary = distill.shrink("pretrained:CartPole-v1", keep=0.85, settings=SMALL).summary
    assert (summary["hidden"], summary["parameters"], summary["passed"]) == ([], 10, True)


@pytest.mark.slow
def test_when_none_passes_the_best_is_kept(cli):
    flags = [
        word
        for key, value in (SMALL | RANDOM_FLOOR).items()
        for word in ("--set", f"{key}={value}")
    ]
    result = cli(
        "shrink", "--keep", 1.1, *flags, "--set", "shrink.budget=30k", "--out", "run", "--json"
    )
    summary = distill.Run(Path("run")).summary
    assert (
        result.status == 1
        and "No student was confirmed" in result.err
        and '"passed": false' in result.out
    )
    assert summary["score"] > 0.9 and summary["parameters"] > 22
    assert distill.load_policy("run").parameters == summary["parameters"]


def test_a_teacher_with_no_lead_is_refused():
    with pytest.raises(distill.InputError, match="no better than the floor"):
        distill.shrink(lambda _: 0.0, Counter)
    with pytest.raises(distill.InputError, match="no score to keep"):
        distill.shrink(lambda _: 0.0, Counter, settings={"eval.check_teacher": False})
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_search_that_has_spent_its_steps_says_how_to_go_on(cli):
    flags = [f"--set={key}={value}" for key, value in SMALL.items()]
    flags += ["--teacher", "pretrained:Pendulum-v1", "--keep", 0.5, "--set", "shrink.budget=1k"]
    out = " ".join(cli("shrink", *flags, "--out", "run").out.split())
    summary = distill.Run(Path("run")).summary
    assert summary["passed"] and (summary["hidden"], len(summary["candidates"])) == ([8, 8], 1)
    # Two layers of n units, from 3 inputs to 1 action.
    assert summary["untried"] == summary["undecided"] == [n * n + 6 * n + 1 for n in range(2, 8)]
    assert "The smallest" not in out and summary["ended_by"] == "budget"
    later = cli(*out.split("`distill ")[1].split("`")[0].split(), "--json").json
    assert later["parameters"] < summary["parameters"] and later["steps"] <= later["step_budget"]


@pytest.mark.slow
def test_a_search_plays_the_episodes_that_its_keep_needs(reacher, cli):
    # A failure costs about 5 here, so a keep of 0.9 allows a failure rate of 2%. With none of n
    # episodes failed, that is ruled out only if 0.98ⁿ < 2.5%.
    assert 0.98 ** reacher.summary["episodes"] < 0.025
    assert reacher.settings.eval.episodes == reacher.summary["episodes"]
    cli("shrink", "--keep", 0.99999).refused("cannot be shown", "eval.episodes")


@pytest.mark.slow
def test_more_episodes_confirm_a_finished_search_again(reacher, cli):
    shutil.copytree(reacher.path, "run")
    first = reacher.summary
    summary = cli("resume", "run", "--set", "eval.episodes=600", "--json").json
    assert summary["episodes"] == distill.Run(Path("run")).settings.eval.episodes == 600
    assert summary["eval_seed"] >= first["eval_seed"] + first["episodes"] and summary["passed"]
    config = Path("run/config.toml").read_text()
    cli("resume", "run", "--set", "eval.floor=idle").refused("eval.floor")
    assert "is finished" in cli("resume", "run", "--steps", 99).out
    assert Path("run/config.toml").read_text() == config


@pytest.mark.slow
def test_a_search_runs_on_a_vector_environment_of_fixed_size():
    run = distill.shrink(
        "pretrained:CartPole-v1",
        lambda: gymnasium.make_vec("CartPole-v1", 4, "sync"),
        keep=0.3,
        seconds=0.01,
        settings=SMALL | {"student.beta": 0.5, "eval.episodes": 12, "shrink.episodes": 4},
    )
    assert run.settings.rollout.envs == 4 and len(run.summary["candidates"]) == 1


@pytest.mark.slow
def test_steady_floors_are_played_once_and_give_the_score_that_fresh_ones_would(monkeypatch):
    seeds, random_returns = [], Evaluator.random_returns
    monkeypatch.setattr(
        Evaluator, "random_returns", lambda each: seeds.append(each.seed) or random_returns(each)
    )
    teacher, few = "pretrained:HalfCheetah-v5", {"eval.episodes": 12, "shrink.episodes": 8}
    settings = few | RANDOM_FLOOR | {"steps": 4096, "optim.epochs": 20, "finetune.steps": 0}
    run = distill.shrink(teacher, keep=0.5, seconds=0.01, settings=settings)
    episodes, seed = run.summary["episodes"], run.summary["eval_seed"]
    assert seeds and seed not in seeds
    rng = np.random.default_rng(0)
    ours, theirs, floor = (
        distill.evaluate(each, "HalfCheetah-v5", episodes=episodes, seed=seed).return_mean
        for each in (run, teacher, lambda _: rng.uniform(-1, 1, 6))
    )
    expected = (ours - floor) / (theirs - floor)
    assert run.summary["score"] == pytest.approx(expected, abs=0.01 * abs(1 - expected))


@pytest.mark.slow
def test_a_search_that_confirms_none_scores_its_best_on_all_the_episodes():
    settings = QUICK | {"finetune.steps": 0, "steps": 64, "optim.epochs": 1}
    run = distill.shrink("pretrained:Pendulum-v1", seconds=0.01, settings=settings)
    summary = run.summary
    again = distill.evaluate(run, episodes=run.settings.eval.episodes, seed=summary["eval_seed"])
    assert not summary["passed"] and again.return_mean == summary["return_mean"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_search_that_did_not_finetune_says_so(version):
    run = distill.Run(Path(__file__).parents[1] / "released" / version / "shrink")
    assert run.settings.finetune.steps == 0
