"""The search's use of the reward, its early verdicts, and resuming it in the middle of a round."""

import threading
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.evaluation.evaluator import Evaluator
from distill.runs.shapes import Candidate
from distill.search import pausing
from distill.search.finetuning_plan import FinetuningPlan
from distill.search.judge import Judge, Screening
from distill.search.search import Search
from distill.training.open_run import OpenRun
from tests.helpers import RANDOM_FLOOR, assert_same_weights

SHAPES = [[()], *([(width,)] for width in range(1, 40))]  # a size is its width
PLAN = FinetuningPlan(SHAPES, needed=0.97, objective="parameters", can_prune=True)


def candidate(size, score, parent=None):
    verdict = "promising" if score >= 0.97 else "short" if score >= 0.7 else "hopeless"
    shape, is_tuned = SHAPES[size][0], parent is not None
    return Candidate(shape, size + 1, size, 0, score, score, score, 64, verdict, is_tuned, parent)


def searched(score_of, count, tried, plan=PLAN):
    """Follow the plan to its end. `score_of` takes a size, and its rounds of training so far."""
    while attempts := plan.next(tried, 0, count):
        assert len({each.size for each in attempts}) == len(attempts) <= count and len(tried) < 400
        for each in attempts:
            rounds = 1 + sum(c.finetuned and c.size == each.size for c in tried)
            tried.append(candidate(each.size, score_of(each.size, rounds), each.parent))
    return tried


@given(st.integers(0, 29), st.integers(1, 8), st.integers(1, 6))
def test_finetuning_finds_the_smallest_size_that_keeps_improving(edge, count, rounds_needed):
    def score_of(size, rounds):
        return min(1, 0.4 + 0.6 * rounds / rounds_needed) if size >= edge else 0.3

    tried = searched(score_of, count, [candidate(30, 1.0)])
    assert min(each.size for each in tried if each.passes) == edge


def test_finetuning_ends_soon_where_the_reward_does_not_help():
    tried = searched(lambda *_: 0.5, 2, [candidate(30, 1.0)])
    assert [each.size for each in tried[1:]] == [23, 27] * 3 + [29] * 3


def test_a_near_miss_is_pruned_before_a_larger_pass():
    attempts = PLAN.next([candidate(30, 1.0), candidate(12, 0.9), candidate(5, 0.2)], 0, 2)
    assert [(each.size, each.parent) for each in attempts] == [(11, 1), (23, 0)]


def test_a_network_that_cannot_be_pruned_is_finetuned_at_its_size():
    plan = FinetuningPlan(SHAPES, 0.97, "parameters", can_prune=False)
    tried = searched(lambda *_: 1.0, 2, [candidate(30, 1.0), candidate(12, 0.9)], plan)
    assert [(each.size, each.parent) for each in tried[2:]] == [(12, 1)]


@pytest.mark.parametrize("threads", [1, 2])
def test_work_is_still_at_each_pause_and_closed_if_abandoned(monkeypatch, threads):
    monkeypatch.setattr(pausing, "SECONDS_BETWEEN_PAUSES", 0)
    counts, closed, where = [0, 0], [], set()

    def work(number):
        try:
            for _ in range(3):
                counts[number] += 1
                where.add(threading.current_thread())
                yield
        finally:
            closed.append(number)

    slices = pausing.in_slices([work(0), work(1)], threads)
    seen = [tuple(counts) for _, _ in zip(range(2), slices, strict=False)]
    assert seen == ([(1, 0), (2, 0)] if threads == 1 else [(1, 1), (2, 2)])
    assert (where == {threading.main_thread()}) == (threads == 1)
    slices.close()
    assert sorted(closed) == list(range(threads))


QUICK = {
    "steps": 2048,
    "policy.hidden": [8],
    "optim.epochs": 40,
    "finetune.steps": 6144,
    "shrink.keep": 0.92,
    "shrink.episodes": 16,
    "shrink.efforts": 1,
    "eval.episodes": 100,
    "shrink.seconds": 10_000,  # so that the clock decides nothing
}


@pytest.mark.parametrize(
    ("scores", "best"),
    [([0.2, 0.99], 1), ([0.2, 0.9, 0.5, 0.3], 1), ([0.8, 0.81, 0.79], 1)],
    ids=["one passes", "none passes", "none comes near"],
)
def test_a_candidate_is_its_best_cycle(monkeypatch, scores, best):
    screened = []

    def screen(judge, engine, policy, *_):
        score = 0.0
        if policy.architecture.hidden:
            score = scores[len(screened)]
            screened.append(float(policy.network.flat_weights().sum()))
        verdict = "promising" if score > 0.95 else "short" if score else "hopeless"
        return Screening(score, score, score, 16, verdict, "calm", "")
        yield

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Judge, "screen", screen)
    settings = {"steps": 320, "rollout.envs": 4, "rollout.steps": 4, "optim.epochs": 2}
    settings |= {"shrink.episodes": 8, "eval.episodes": 12, "shrink.keep": 0.3}
    monkeypatch.setattr(Judge, "needed", lambda *_: 0.95)
    monkeypatch.setattr(Search, "conclude", interrupt)  # so that no confirmation picks another
    with pytest.raises(KeyboardInterrupt):
        distill.shrink(
            "pretrained:Pendulum-v1", settings=settings, out="run", callback=distill.Iteration.stop
        )
    run = distill.Run(Path("run"))
    assert len(screened) == len(scores) == len(set(screened))
    assert float(distill.load_policy(run).network.flat_weights().sum()) == screened[best]
    iterations = 8 + sum([8, 40, 8, 8][: len(scores)])  # the linear policy's, and the network's
    np.testing.assert_array_equal(run.metrics["steps"], 16 * np.arange(1, iterations + 1))
    assert (np.diff(run.metrics["lr"]) > 0).sum() == len(scores)


@pytest.mark.slow
def test_a_search_interrupted_at_any_pause_gives_the_same_result(monkeypatch):
    # Iterations this short leave room for later cycles.
    settings = (
        QUICK | RANDOM_FLOOR | {"rollout.steps": 8, "finetune.steps": 1024, "finetune.epochs": 2}
    )
    whole = distill.shrink("pretrained:Reacher-v5", settings=settings)
    assert any(each["finetuned"] for each in whole.summary["candidates"])
    monkeypatch.setattr(pausing, "SECONDS_BETWEEN_PAUSES", 0)
    met = set()

    def stages(search):
        begun = [each for each in search.trials if each.rows]
        found = {(t.attempt.parent is None, bool(t.trained)) for t in begun}
        found |= {("second cycle", bool(t.trained)) for t in begun if t.cycles and not t.is_over}
        return found | {len(search.confirmations.begun.get("played", ()))} - {0}

    def interrupt_at_each_new_stage(run):
        if isinstance(search := run.training, Search) and (new := stages(search) - met):
            met.update(new)
            run.save()
            raise KeyboardInterrupt

    monkeypatch.setattr(OpenRun, "save_if_due", interrupt_at_each_new_stage)
    cut = distill.Run(Path("cut"))
    while not cut.has("summary.json"):
        try:
            if met:
                distill.resume("cut")
            else:
                distill.shrink("pretrained:Reacher-v5", settings=settings, out="cut")
        except KeyboardInterrupt:
            continue
    # Each kind of training, in its course and in screening; and two waves of both confirming plays.
    assert met == {*product([True, False, "second cycle"], [False, True]), 1, 2, 3, 4}
    assert_same_weights("cut", whole)
    assert cut.summary["candidates"] == whole.summary["candidates"]
    np.testing.assert_array_equal(cut.metrics["steps"], whole.metrics["steps"])


@pytest.mark.slow
def test_the_reward_reaches_a_size_that_distillation_does_not_and_the_result_says_so(cli):
    flags = ["--teacher", "pretrained:Pendulum-v1", "--keep", 0.9, "--set", "shrink.efforts=1"]
    flags += ["--steps", 4096, "--set", "optim.epochs=40", "--set", "eval.episodes=100"]
    alone = cli("shrink", *flags, "--finetune", 0, "--out", "alone").out
    tuned = cli("shrink", *flags, "--finetune", "40k", "--out", "tuned").out
    before, after = (distill.Run(Path(name)).summary for name in ("alone", "tuned"))
    assert before["passed"] and not any(each["finetuned"] for each in before["candidates"])
    assert after["passed"] and after["finetuned"] and after["parameters"] < before["parameters"]
    assert "fine-tuned on the reward" in tuned and "reward" not in alone
    distill.report("tuned", "r.html", episodes=20)
    assert "fine-tuned on the reward" in Path("r.html").read_text()


@pytest.mark.slow
def test_a_clear_miss_is_rejected_without_playing_the_teacher_again(monkeypatch):
    settings = QUICK | {"finetune.steps": 0, "steps": 64, "optim.epochs": 1}
    plays, play = [], Evaluator.play_quietly

    def counted(evaluator, *arguments, **keywords):
        plays.append(evaluator.seed)
        return play(evaluator, *arguments, **keywords)

    monkeypatch.setattr(Evaluator, "play_quietly", counted)
    run = distill.shrink("pretrained:Pendulum-v1", seconds=0.01, settings=settings)
    summary, seed = run.summary, run.summary["eval_seed"]
    # The result is then played in full: the student again, the teacher and both floors.
    assert not summary["passed"] and plays.count(seed) == 1 + 4 and "is_estimate" not in summary
    again = distill.evaluate(run, episodes=summary["episodes"], seed=seed)
    assert again.return_mean == summary["return_mean"]


@pytest.mark.slow
def test_a_failed_search_resumes_within_its_last_episodes_and_replays_none(monkeypatch, caplog):
    settings = QUICK | {"finetune.steps": 0, "steps": 64, "optim.epochs": 1, "shrink.seconds": 0.01}
    whole = distill.shrink("pretrained:Pendulum-v1", settings=settings)
    monkeypatch.setattr(pausing, "SECONDS_BETWEEN_PAUSES", 0)

    def interrupt_before_the_teachers_last_wave(run):
        if any(len(each.get("played", ())) == 3 for each in run.training.confirmations.done):
            run.save()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OpenRun, "save_if_due", interrupt_before_the_teachers_last_wave)
        distill.shrink("pretrained:Pendulum-v1", settings=settings, out="cut")
    distill.export_policy("cut", "cut.h", episodes=2, min_score=-np.inf)
    assert "cut is unfinished" in caplog.text
    seeds, play = [], Evaluator.play_quietly
    monkeypatch.setattr(
        Evaluator, "play_quietly", lambda e, *a, **k: seeds.append(e.seed) or play(e, *a, **k)
    )
    summary, first = distill.resume("cut").summary, whole.summary["eval_seed"]
    assert seeds[0] == first + 50 and set(seeds[1:]) == {first}  # and then the floors
    for key in ("score", "return_mean", "teacher_return_mean", "candidates"):
        assert summary[key] == whole.summary[key]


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
def test_with_no_time_for_the_reward_it_distils_as_it_would_without(cli):
    settings = QUICK | {"policy.hidden": [16, 16], "shrink.keep": 0.93}
    slow, plain = (
        distill.shrink("pretrained:Reacher-v5", finetune=steps, settings=settings)
        for steps in (10**11, 0)
    )
    assert slow.summary["candidates"] == plain.summary["candidates"]
    assert len(plain.summary["candidates"]) > 2 and plain.settings.finetune.steps == 0
    cli("resume", slow.path, "--set", "ppo.critic_hidden=8").refused("ppo.critic_hidden")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_search_that_did_not_finetune_says_so(version):
    run = distill.Run(Path(__file__).parents[1] / "released" / version / "shrink")
    assert run.settings.finetune.steps == 0
