import csv
import shutil
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.policies.heads import Head
from distill.policies.networks import Network, Normaliser
from distill.policies.pruning import prune_into
from distill.runs.shapes import Candidate
from distill.search.plan import Sizes, may_reach, next_sizes, sizes_passed_over, unexplored
from tests.helpers import BRIEF, RANDOM_FLOOR, Counter, assert_same_weights

SMALL = {
    "steps": 4096,
    "optim.epochs": 40,
    "shrink.episodes": 16,
    "eval.episodes": 30,
    "shrink.efforts": 1,
    "finetune.steps": 0,
}


def mlp_size(inputs, outputs):
    return lambda hidden: sum((a + 1) * b for a, b in pairwise((inputs, *hidden, outputs)))


def test_the_sizes_rise_from_linear_to_just_under_the_teacher():
    sizes = Sizes(mlp_size(17, 6), ceiling=5702, cost=mlp_size(17, 6))
    counts = [[sizes.parameters(shape) for shape in size] for size in sizes.shapes()]
    assert (
        counts[0] == [108] and sizes.parameters((12, 12)) == 450 and 5000 < max(counts[-1]) < 5702
    )
    assert all(max(lower) < min(upper) for lower, upper in pairwise(counts))
    assert {len(shape) for size in sizes.shapes() for shape in size} == {0, 1, 2, 3}
    assert Sizes(mlp_size(4, 1), ceiling=5, cost=mlp_size(4, 1)).shapes() == [[()]]


@given(st.integers(0, 59), st.integers(1, 8))
def test_the_search_finds_the_edge_without_trying_every_size(edge, at_once):
    tried, rounds = [], 0
    while sizes := next_sizes(tried, 0, 60, at_once, left_open=0, keep=0.95):
        verdicts = ("promising" if size >= edge else "short" for size in sizes)
        tried += [
            Candidate((), r, r, 0, 0, 0, 0, 9, v) for r, v in zip(sizes, verdicts, strict=True)
        ]
        rounds += 1
    assert min(each.size for each in tried if each.passes) == edge and rounds <= 12
    assert len({each.size for each in tried}) == len(tried)
    assert all(size < edge for size in next_sizes(tried, 1, 60, at_once, left_open=0, keep=0.95))


def test_one_narrow_miss_does_not_rule_out_smaller_sizes_but_two_do():
    def after(scores):
        tried = [
            Candidate((), size, size, 0, score, 0, 0, 9, "promising" if score == 1 else "short")
            for size, score in scores.items()
        ]
        return next_sizes(tried, 0, 60, 60, left_open=0, keep=0.95)

    assert after({2: 0.5, 6: 0.94, 9: 1}) == [7, 8]
    assert after({2: 0.5, 6: 0.96, 9: 1}) == [3, 4, 5, 7, 8]
    assert min(after({2: 0.5, 6: 0.96})) == 7  # until one passes, the search goes up
    assert after({2: 0.5, 4: 0.96, 6: 0.96, 9: 1}) == [5, 7, 8]


def test_a_size_that_only_finetuning_failed_is_distilled_unless_a_larger_one_fell_short():
    def tried(size, verdict, finetuned=False):
        return Candidate((size,), size, size, 0, 0.9, 0.8, 1.0, 64, verdict, finetuned=finetuned)

    ended = [tried(5, "short"), tried(8, "promising")]
    ended += [tried(6, "short", finetuned=True), tried(7, "promising", finetuned=True)]
    assert sizes_passed_over(ended, 0, 2, 0.95) == [6]
    for last in (tried(6, "short"), tried(6, "promising"), tried(3, "promising", finetuned=True)):
        assert sizes_passed_over([*ended, last], 0, 2, 0.95) == []


def test_a_candidate_trains_on_while_its_scores_vary_enough_to_pass():
    assert may_reach(0.97, [0.1, 0.1]) and may_reach(0.97, [0.3, 0.6, 0.5])
    assert not may_reach(0.97, [0.9, 0.91, 0.9])


def test_pruning_loses_nothing_when_units_are_redundant():
    wide, narrow = (Network(Normaliser(3), hidden, "tanh", Head(2)) for hidden in ((6, 4), (3, 4)))
    wide.initialise(rng := np.random.default_rng(0), last_gain=1)
    with torch.no_grad():
        wide.linears[0].weight[:3] = -wide.linears[0].weight[3:]
    inputs = rng.normal(size=(500, 3)).astype(np.float32)
    prune_into(narrow, wide, inputs)
    np.testing.assert_allclose(narrow.infer(inputs), wide.infer(inputs), atol=1e-3)


@pytest.fixture(scope="module")
def reacher(tmp_path_factory):
    out = tmp_path_factory.mktemp("shrink") / "run"
    return distill.shrink("pretrained:Reacher-v5", keep=0.9, out=out, settings=SMALL)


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
    assert rows[0]["hidden"] == "linear" and rows[summary["winner"]]["verdict"] == "confirmed"
    assert (np.diff(reacher.metrics["steps"]) > 0).all() and (
        np.diff(reacher.metrics["seconds"]) > 0
    ).all()
    assert (reacher.path / "shrink.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.full_fits
def test_an_interrupted_search_resumes_to_the_same_winner(reacher, cli):
    def interrupt(iteration):
        if iteration.number >= 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        distill.shrink(config=reacher.path / "config.toml", out="cut", callback=interrupt)
    out = cli("resume", "cut").out
    assert "score against parameters" in out and "The smallest that keeps 0.9" in out
    assert_same_weights("cut", reacher)
    assert distill.Run(Path("cut")).summary["candidates"] == reacher.summary["candidates"]
    assert "is finished" in cli("resume", "cut").out
    assert "a search's candidates, in turn" in cli("curves", "cut").out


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
    result = cli("shrink", "--keep", 1.1, "--hidden", "48,48", *flags, "--out", "run", "--json")
    summary = distill.Run(Path("run")).summary
    assert (
        result.status == 1
        and "No student was confirmed" in result.err
        and '"passed": false' in result.out
    )
    assert summary["score"] > 0.99 and summary["parameters"] > 22
    assert distill.load_policy("run").parameters == summary["parameters"]


@pytest.mark.slow
def test_more_time_searches_on_and_a_cut_off_candidate_rules_nothing_out():
    run = distill.shrink("pretrained:Reacher-v5", keep=0.9, seconds=0.01, settings=SMALL)
    assert not run.summary["passed"] and "unfinished" in str(run.summary["candidates"])
    summary = distill.resume(run, seconds=1000).summary
    assert summary["passed"] and summary["parameters"] < 800


def test_a_teacher_with_no_lead_is_refused():
    with pytest.raises(distill.InputError, match="no better than the floor"):
        distill.shrink(lambda _: 0.0, Counter)
    with pytest.raises(distill.InputError, match="no score to keep"):
        distill.shrink(lambda _: 0.0, Counter, settings={"eval.check_teacher": False})
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_search_that_ran_out_of_time_names_the_sizes_it_never_tried(cli):
    flags = ["--set", "eval.episodes=30", "--set", "shrink.episodes=8"]
    out = cli(
        "shrink",
        "--teacher",
        "pretrained:Pendulum-v1",
        "--keep",
        0.5,
        "--seconds",
        0.01,
        *flags,
        "--out",
        "run",
    ).out
    summary = distill.Run(Path("run")).summary
    assert summary["passed"] and (summary["hidden"], len(summary["candidates"])) == ([32, 32], 2)
    assert summary["untried"][0] > 4 and 1000 < summary["untried"][-1] < summary["parameters"]
    assert f"Never tried: {len(summary['untried'])} sizes" in out and "The smallest" not in out


def test_sizes_are_undecided_until_they_or_a_larger_one_fall_short():
    verdicts = {0: "hopeless", 2: "promising", 4: "short", 6: "unfinished", 8: "confirmed"}
    tried = [Candidate((), 9, size, 0, 0, 0, 0, 9, verdict) for size, verdict in verdicts.items()]
    assert unexplored(tried, tried[-1], 0.95) == ([1, 3, 5, 7], [2, 5, 6, 7])
    assert unexplored(tried, tried[-1], 0.95, improving={4})[1] == [2, 4, 5, 6, 7]
    tried[2].score = 0.96
    assert unexplored(tried, tried[-1], 0.95)[1] == [1, 2, 3, 5, 6, 7]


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
    assert run.settings.rollout.envs == 4 and len(run.summary["candidates"]) == 2
