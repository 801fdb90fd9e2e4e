"""What a search decides, on constructed scores. A size is a number of parameters from 10 up."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distill.runs.shapes import Candidate
from distill.search.plan import Confirm, Distil, Finetune, Plan, TryAgain
from distill.search.tried import best_failure, lines, smallest_passing

SIZES = range(10, 5001, 10)
FIRST, NEEDED = 1000, 0.97


def plan(**changes):
    def sizes_like(number, most):
        return [size for size in SIZES if size <= most]

    rules = {"needed": NEEDED, "finetunes": True, "efforts": 1, "sizes_like": sizes_like}
    return Plan(**rules | {"round_steps": 1, "confirmation_steps": 4} | changes)


def candidate(size, score, effort=0, inputs=8, **more):
    verdict = "promising" if score >= NEEDED else "short" if score >= 0.7 else "hopeless"
    return Candidate((), size, effort, score, **{"verdict": verdict, "inputs": inputs} | more)


def searched(plan, score_of, budget=math.inf, confirms=lambda each: True):
    """`score_of` takes a size and its rounds of PPO. Gives the candidates, and each step."""
    tried, steps = [], []
    while step := plan.next(tried, budget):
        steps.append(step)
        assert len(steps) < 500
        if isinstance(step, Confirm):
            each = tried[step.candidate]
            assert each.verdict == "promising"
            each.verdict = "confirmed" if confirms(each) else "rejected"
            budget -= plan.confirmation_steps
            continue
        budget, is_new = budget - plan.round_steps, isinstance(step, Distil)
        size = (step.most or FIRST) if is_new else tried[step.parent].size
        rounds = tried[step.parent].rounds + 1 if isinstance(step, Finetune) else 0
        origin = {"parent": step.parent, "trained_on": not is_new, "rounds": rounds}
        tried.append(candidate(size, score_of(size, rounds), step.effort, **origin))
    return tried, steps


def winner(tried):
    return min(each.size for each in tried if each.verdict == "confirmed")


def with_edge(edge):
    return lambda size, rounds: 1.0 if size >= edge else 0.5


@given(st.sampled_from(SIZES), st.booleans())
def test_it_ends_next_to_the_smallest_size_that_passes(edge, finetunes):
    tried, _ = searched(plan(finetunes=finetunes), with_edge(edge))
    assert edge <= winner(tried) <= 1.05 * edge + 10


@given(st.sampled_from(SIZES[4:]))
def test_it_trains_no_size_far_below_the_answer(edge):
    tried, _ = searched(plan(), with_edge(min(edge, FIRST)))
    assert min(each.size for each in tried) >= 0.45 * min(edge, FIRST)


def test_the_first_that_passes_is_confirmed_at_once_and_then_only_the_last():
    tried, steps = searched(plan(), with_edge(100))
    confirmed = [step.candidate for step in steps if isinstance(step, Confirm)]
    assert steps[:2] == [Distil(None), Confirm(0)]
    assert confirmed == [0, smallest_passing(tried)]


@given(st.integers(1, 60), st.sampled_from(SIZES[:100]))
def test_any_budget_ends_with_its_best_confirmed_and_is_kept_to(budget, edge):
    tried, steps = searched(plan(), with_edge(edge), budget)
    spent = sum(4 if isinstance(step, Confirm) else 1 for step in steps)
    assert tried[smallest_passing(tried)].verdict == "confirmed"
    assert spent <= max(budget, 5)  # the first student and its confirmation are always taken


@given(st.sampled_from(SIZES[4:50]), st.integers(1, 5))
def test_a_size_is_finetuned_for_as_long_as_its_score_rises(edge, rounds_needed):
    def score_of(size, rounds):
        if size >= 600:
            return 1.0
        return 0.5 + 0.5 * min(rounds / rounds_needed, 1) if size >= edge else 0.3

    tried, _ = searched(plan(), score_of)
    assert winner(tried) <= 1.05 * edge + 10


def test_finetuning_that_does_not_help_soon_ends():
    tried, _ = searched(plan(), with_edge(500))
    assert max(each.rounds for each in tried) == 2


def test_a_near_miss_gets_further_tries_and_its_best_is_finetuned():
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(500, 0.95, parent=0)]
    assert plan().next(tried, 99) == TryAgain(1, 0)
    tried.append(candidate(500, 0.8, parent=1, trained_on=True))
    tried.append(candidate(500, 0.9, parent=2, trained_on=True))
    assert plan().next(tried, 99) == Finetune(1, 0, noise=0.5)
    assert plan(finetunes=False).next(tried, 99) == Distil(0, 500, 750)
    assert lines(tried) == [[0], [1, 2, 3]]


def test_a_far_miss_is_finetuned_at_once_and_with_more_noise_if_it_fell():
    first = candidate(1000, 1.0, verdict="confirmed", early_ends=0)
    assert plan().next([first, candidate(500, 0.8, parent=0)], 99) == Finetune(1, 0)
    fell = candidate(500, 0.8, parent=0, early_ends=3)
    assert plan().next([first, fell], 99) == Finetune(1, 0, noise=1.5, may_fall=True)


@pytest.mark.parametrize(
    ("distilled", "falls", "copies"), [(0.9, 0, False), (0.9, 2, True), (0.5, 0, True)]
)
def test_a_finetuned_parent_is_copied_where_the_teachers_way_did_not_do(distilled, falls, copies):
    tried = [
        candidate(1000, 1.0, verdict="confirmed"),
        candidate(500, distilled, parent=0, early_ends=falls),
        candidate(500, 1.0, parent=1, trained_on=True, rounds=1, finetuned=True),
    ]
    assert plan().next(tried, 99) == Distil(2, 0, 380, copies_parent=copies)


def test_the_last_confirmation_leaves_steps_to_mend_what_it_rejects():
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(500, 1.0, parent=0)]
    tried.append(candidate(250, 0.96, parent=1))
    assert plan().next(tried, 6) == TryAgain(2, 0)
    assert plan().next(tried, 5) == Confirm(1)
    tried[1].verdict, tried[2].score = "rejected", 0.8
    assert plan().next(tried, 1) == Finetune(1, 0, noise=0.5)
    assert plan(finetunes=False).next(tried, 1) == TryAgain(1, 0)


def test_without_the_reward_a_hopeless_size_is_left_at_once():
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(250, 0.1, parent=0)]
    assert plan(finetunes=False).next(tried, 99) == Distil(0, 250, 750)


def test_a_rejected_candidate_trains_on_and_another_is_confirmed_in_its_place():
    tried, _ = searched(plan(), with_edge(300), confirms=lambda c: c.size > 500 or c.rounds > 0)
    best = tried[smallest_passing(tried)]
    # After a miss, 300 would save under 4% of 310, so it is not tried.
    assert best.size == 310 and best.rounds == 1 and best.verdict == "confirmed"


def test_once_the_steps_are_spent_a_rejection_falls_back_on_the_next_larger():
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(500, 1.0, parent=0)]
    tried.append(candidate(300, 1.0, parent=1))
    assert plan().next(tried, 0) == Confirm(2)
    tried[2].verdict = "rejected"
    assert plan().next(tried, 0) == Confirm(1)


def with_a_lucky_pass(size, rounds):
    """Sizes from 600 keep the score. Those from 350 nearly do, and 500 passes its screening."""
    return 1.0 if size >= 600 else 0.975 if size == 500 else 0.955 if size >= 350 else 0.5


@given(st.integers(22, 80))
def test_a_lucky_pass_is_found_out_in_time_to_try_the_sizes_above_it(budget):
    tried, _ = searched(plan(), with_a_lucky_pass, budget, confirms=lambda c: c.size >= 600)
    assert winner(tried) <= 750


@pytest.mark.parametrize(
    ("score", "fallback", "is_confirmed"),
    [(0.975, 1000, True), (1.0, 1000, False), (0.975, 600, False)],
)
def test_after_a_miss_only_a_narrow_pass_with_much_at_stake_is_confirmed_early(
    score, fallback, is_confirmed
):
    tried = [candidate(fallback, 1.0, verdict="confirmed"), candidate(500, score, parent=0)]
    assert isinstance(plan(finetunes=False).next(tried, 99), Distil)
    tried.append(candidate(250, 0.1, parent=1))
    assert (plan(finetunes=False).next(tried, 99) == Confirm(1)) == is_confirmed


def test_a_size_above_a_rejected_one_comes_before_the_near_misses_made_from_it():
    tried = [candidate(1000, 1.0, verdict="confirmed")]
    tried.append(candidate(500, 0.95, parent=0, verdict="rejected"))
    tried += [candidate(500, 0.9, parent=i, trained_on=True) for i in (1, 2)]
    tried.append(candidate(400, 0.96, parent=1))
    assert plan(finetunes=False).next(tried, 99) == Distil(0, 500, 750)


def test_a_better_parent_may_get_a_size_through_that_was_rejected():
    tried, _ = searched(plan(), with_edge(100), confirms=lambda each: each.size != FIRST)
    assert [each.verdict for each in tried[:3]] == ["rejected", "rejected", "confirmed"]
    assert winner(tried) == 100


@pytest.mark.parametrize(("screened", "confirmed"), [(100, 600), (300, 400)])
def test_a_fault_that_only_confirmations_see_drives_it_up_to_the_sizes_without(screened, confirmed):
    tried, _ = searched(plan(), with_edge(screened), confirms=lambda each: each.size >= confirmed)
    assert winner(tried) <= 1.05 * confirmed + 10
    smallest = [each for each in tried if each.size == screened and not each.trained_on]
    assert len(smallest) <= 2


def test_a_rejected_candidate_gets_the_last_steps_before_a_larger_one_is_confirmed():
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(500, 1.0, parent=0)]
    tried.append(candidate(300, 0.96, parent=1, verdict="rejected"))
    assert plan().next(tried, 1) == Finetune(2, 0, noise=0.5)


@pytest.mark.parametrize(("score", "size"), [(1.0, 250), (0.975, 380)])
def test_a_narrow_pass_is_followed_by_a_smaller_step(score, size):
    tried = [candidate(1000, 1.0, verdict="confirmed"), candidate(500, score, parent=0)]
    assert plan().next(tried, 99) == Distil(1, 0, size)


def test_after_a_miss_with_fewer_inputs_the_next_keeps_its_parents():
    choosing = plan(finetunes=False, can_drop_inputs=lambda number: True)
    tried = [candidate(1000, 1.0, verdict="confirmed")]
    assert choosing.next(tried, 99).may_drop_inputs
    assert choosing.next([*tried, candidate(550, 0.1, parent=0)], 99).may_drop_inputs
    assert not choosing.next([*tried, candidate(550, 0.1, parent=0, inputs=5)], 99).may_drop_inputs


def test_a_linear_policy_may_still_lose_inputs():
    choosing = plan(finetunes=False, can_drop_inputs=lambda number: True)
    tried = [candidate(10, 1.0, verdict="confirmed")]
    assert choosing.next(tried, 99) == Distil(0, 0, 9, may_drop_inputs=True)
    assert choosing.next([*tried, candidate(6, 0.1, parent=0, inputs=5)], 99) is None


def test_a_later_pass_begins_just_below_the_best():
    tried, _ = searched(plan(finetunes=False, efforts=2), with_edge(300))
    later = [each.size for each in tried if each.effort == 1]
    assert later and all(250 < size < 300 for size in later)


@pytest.mark.parametrize("efforts", [1, 3])
def test_where_none_passes_it_grows_to_the_largest_and_tries_that_in_each_pass(efforts):
    tried, _ = searched(plan(finetunes=False, efforts=efforts), lambda size, rounds: size / 1e4)
    assert [each.size for each in tried] == [1000, 2000, 4000, *[5000] * efforts]
    assert tried[best_failure(tried)].size == 5000


def test_a_first_student_that_fails_only_when_disturbed_is_finetuned_before_a_larger_is_made():
    assert plan().next([candidate(1000, 0.5)], 99) == Distil(0, 1000, 2000)
    assert plan().next([candidate(1000, 0.5, worst_condition="rough")], 99) == Finetune(0, 0)


@pytest.mark.parametrize(("condition", "size"), [("calm", 500), ("rough", 750)])
def test_a_first_student_that_needed_the_reward_for_a_disturbance_is_not_halved(condition, size):
    tuned = {"parent": 0, "trained_on": True, "rounds": 1, "worst_condition": condition}
    tried = [candidate(1000, 0.9), candidate(1000, 1.0, verdict="confirmed", **tuned)]
    assert plan().next(tried, 99).most == size


def test_it_grows_across_a_gap_in_the_sizes():
    sparse = plan(sizes_like=lambda number, most: [size for size in (4, 9, 13) if size <= most])
    assert sparse.next([candidate(4, 0.1)], 99) == Distil(0, 4, 9)


def test_it_does_not_grow_again_to_a_size_that_was_too_costly():
    tried = [candidate(150, 1.0, verdict="too costly"), candidate(130, 0.1, parent=0)]
    assert plan(finetunes=False).next(tried, 99) == Distil(1, 130, 140)
    assert plan(finetunes=False).next([*tried, candidate(140, 0.1, parent=1)], 99) is None


def test_a_candidate_over_a_targets_budget_is_made_smaller_and_never_wins():
    tried = [candidate(1000, 1.0, verdict="too costly")]
    assert plan().next(tried, 99).most < 1000
    assert best_failure([*tried, candidate(500, 0.8)]) == 1
