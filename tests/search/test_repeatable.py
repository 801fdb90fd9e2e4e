"""A search's winner follows from its settings, whatever happens to the process."""

from pathlib import Path

import numpy as np
import pytest

import distill
from distill.evaluation.evaluator import Evaluator
from distill.search.search import Search
from tests.helpers import RANDOM_FLOOR, assert_same_weights

SETTINGS = RANDOM_FLOOR | {"steps": 2048, "optim.epochs": 60, "finetune.steps": 2048, "threads": 1}
SETTINGS |= {"policy.hidden": [16], "rollout.steps": 32, "finetune.epochs": 2, "shrink.keep": 0.9}
SETTINGS |= {"shrink.episodes": 8, "eval.episodes": 100, "shrink.budget": 50_000}
SETTINGS["log.checkpoint_seconds"] = 0


def shrink(**options):
    settings = SETTINGS | options.pop("settings", {})
    return distill.shrink("pretrained:Reacher-v5", settings=settings, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distill.search.proposing._UPDATES", 300)
        return shrink(out=tmp_path_factory.mktemp("whole") / "run")


def assert_same_search(one, other):
    assert_same_weights(one, other)
    for key in ("candidates", "score", "eval_seed", "steps", "ended_by"):
        assert one.summary[key] == other.summary[key]
    for column in ("steps", "candidate", "return_mean"):
        np.testing.assert_array_equal(one.metrics[column], other.metrics[column])


@pytest.mark.slow
def test_more_threads_and_a_slower_machine_give_the_same_winner(whole, monkeypatch):
    candidates = whole.summary["candidates"]
    assert whole.summary["passed"] and any(each["rounds"] for each in candidates)
    seconds = Search._seconds
    monkeypatch.setattr(Search, "_seconds", lambda search: 1e6 * seconds(search))
    monkeypatch.setattr("distill.training.engine.thread_count", lambda *_: 8)
    assert_same_search(shrink(), whole)


@pytest.mark.slow
def test_interrupts_in_training_screening_and_confirming_change_nothing(whole):
    moments = list(np.linspace(0.02, 0.98, 9) * whole.summary["steps"])

    def interrupt(iteration):
        if moments and iteration.steps >= moments[0]:
            moments.pop(0)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shrink(out="cut", callback=interrupt)
    while moments:
        with pytest.raises(KeyboardInterrupt):
            distill.resume("cut", callback=interrupt)
    assert_same_search(distill.resume("cut"), whole)


@pytest.mark.slow
def test_seconds_stop_it_with_a_confirmed_student_and_it_resumes_as_if_unbroken(
    whole, monkeypatch, cli
):
    def is_late(search):
        return len(search.history.candidates) >= 2

    with monkeypatch.context() as patch:
        patch.setattr(Search, "_is_out_of_time", is_late)
        options = "--config", whole.path / "config.toml", "--seconds", 5, "--out", "cut"
        out = " ".join(cli("shrink", *options).out.split())
    early = distill.Run(Path("cut")).summary
    assert early["passed"] and early["ended_by"] == "seconds" and early["winner"] == 1
    assert "--seconds stopped the search early" in out and "distill resume cut --seconds" in out
    assert_same_search(distill.resume("cut", seconds=0), whole)


@pytest.mark.slow
def test_a_confirmation_that_is_interrupted_replays_none_of_its_episodes(monkeypatch):
    seeds, play = [], Evaluator.play_quietly

    def counted(evaluator, *arguments, **keywords):
        seeds.append(evaluator.seed)
        if seeds.count(50) == 2 and seeds[-1] == 50:  # the teacher's second set of 50
            raise KeyboardInterrupt
        return play(evaluator, *arguments, **keywords)

    monkeypatch.setattr(Evaluator, "play_quietly", counted)
    with pytest.raises(KeyboardInterrupt):
        shrink(out="cut", seconds=0.001)
    seeds[:] = [50, 50]
    assert distill.resume("cut").summary["passed"]
    assert seeds[2:] == [50, 0, 0]  # and then the two floors


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_callback_sees_the_best_so_far_and_may_stop_the_search(whole, share):
    seen = []

    def callback(iteration):
        seen.append(iteration.status)
        if iteration.steps > share * whole.summary["steps"]:
            iteration.stop()

    summary = shrink(callback=callback).summary
    assert summary["passed"] and summary["ended_by"] == "callback"
    assert seen[0] == "no student is confirmed yet"
    assert ("best so far: 210 parameters confirmed" in seen[-1]) == bool(share)
