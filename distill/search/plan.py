"""Deciding what a search does next, from its candidates' sizes and scores. Nothing here trains.

The smallest candidate that passes is the parent of the next, smaller one. A *line* is a new
candidate, and those that trained on from it at the same size. It goes on while it may yet pass.
A *round* is one training with PPO. Where no size is left, the search begins another *pass* with
longer training; a candidate's `effort` is the number of its pass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distill.runs.shapes import Candidate
from distill.search.tried import (
    has_one_that_fits,
    have_fallen,
    is_disturbed,
    largest_rejected,
    lines,
    lines_below,
    rejections,
    smallest_passing,
    to_confirm,
)

_GROWTH = 2.0  # of the size, while none passes
# A new size, as a share of its parent's. The harder that was to get through, the smaller the step.
_BOLD_STEP, _USUAL_STEP, _SMALL_STEP = 0.5, 0.75, 0.87
_LEAST_SAVING = 0.04  # of the parent's size, for which to try again after a miss
_NEAR = 0.045  # below the score that is needed
_NARROW = 0.015  # above it; luck in screening may be all that passed such a candidate
_FAR_BACK = 1.3  # a winner this many times a rejected size leaves room for one in between
_FURTHER_TRIES = 2
_MOST_REJECTIONS = 2  # in one line, or of lines below the best; so many are not bad luck
_LAST_ROUNDS = 2  # after the last confirmation, in case it rejects a candidate that they can mend
# A line must close this share of its gap within this many rounds of PPO. Near the goal, one fall
# can hide a round's gain.
_PROGRESS, _PATIENCE = 0.35, 2
_PROGRESS_WHEN_NEAR, _PATIENCE_WHEN_NEAR = 0.2, 3
_BOLD_GAP, _LEAST_BOLDNESS = 0.15, 0.5  # with a smaller gap, PPO is the more cautious
_LEAST_GAP = 0.02  # a smaller gap counts as this, so that noise is not taken for progress
# Where students fall, noise teaches one to recover. One that stays up gains more with less of it.
_NOISE_AFTER_FALLS, _LEAST_NOISE = 1.5, 0.7


class Distil(NamedTuple):
    """A new design whose size is above `least` and at most `most`, made from the `parent`."""

    parent: int | None  # the first has none, and has the size of --hidden
    least: int = 0
    most: int = 0
    may_drop_inputs: bool = False
    effort: int = 0
    copies_parent: bool = False  # in place of the teacher


class TryAgain(NamedTuple):
    """A little more distillation. Small networks with one loss can score very differently."""

    parent: int
    effort: int


class Finetune(NamedTuple):
    """A round of PPO. Large updates go far, but their noise would keep a near miss from passing."""

    parent: int
    effort: int
    boldness: float = 1.0  # as a share of `finetune.target_kl`
    noise: float = 1.0  # as a share of the usual σ
    may_fall: bool = False  # whether any candidate has fallen so far


class Confirm(NamedTuple):
    candidate: int


Training = Distil | TryAgain | Finetune


@dataclass(frozen=True)
class Plan:
    needed: float  # about the lowest score that a confirmation passes
    finetunes: bool
    efforts: int
    round_steps: int  # about what training and screening a candidate takes
    confirmation_steps: int
    # The sizes up to a limit that have a candidate's inputs, and whether it has inputs to spare.
    sizes_like: Callable[[int, float], Sequence[int]]
    can_drop_inputs: Callable[[int], bool] = lambda number: False
    can_drop_history: bool = False  # which may be most of the first candidate's inputs

    def next(self, tried: Sequence[Candidate], steps_left: float) -> Training | Confirm | None:
        """None once the search is over."""
        if not tried:
            return Distil(None)
        if not has_one_that_fits(tried):
            return self._new_size(tried)
        waiting = to_confirm(tried)
        if waiting is not None and not any(each.verdict == "confirmed" for each in tried):
            return Confirm(waiting)
        step: Training | None = None
        if steps_left >= self.confirmation_steps + _LAST_ROUNDS * self.round_steps:
            step = self._training_on(tried)
            if step is None and (waiting is None or not self._is_a_gamble(tried, waiting)):
                step = self._new_size(tried)
        elif steps_left > 0:
            step = self._last_step(tried)
        if step is None and waiting is not None:
            return Confirm(waiting)
        return step

    def _last_step(self, tried: Sequence[Candidate]) -> Training | None:
        """The last few steps go to a near miss, or to making up for a rejection."""
        best, rejected = smallest_passing(tried), largest_rejected(tried)
        if to_confirm(tried) is not None and not rejected:
            return None
        step = self._training_on(tried, near_only=True)
        if step or not rejected or best is None or tried[best].verdict != "confirmed":
            return step
        return self._new_size(tried) if tried[best].size > _FAR_BACK * rejected else None

    def _is_a_gamble(self, tried: Sequence[Candidate], best: int) -> bool:
        """Whether to confirm it now, while a rejection would leave steps for larger sizes.

        It is if a smaller one has missed or a larger was rejected, and if no candidate near its
        size, itself included, has passed by more than a narrow margin.
        """
        size = tried[best].size
        sure = [each.size for each in tried if each.passes and not self._is_narrow(each)]
        smaller_has_missed = any(each.parent == best for each in tried)
        larger_was_rejected = any(c.verdict == "rejected" and c.size >= size for c in tried)
        is_in_doubt = smaller_has_missed or larger_was_rejected
        return is_in_doubt and min(sure, default=math.inf) > _FAR_BACK * size

    def _new_size(self, tried: Sequence[Candidate]) -> Distil | None:
        """Each pass ends where no size is left, and the next begins again with longer training."""
        best = smallest_passing(tried)
        if best is None and tried[-1].verdict == "too costly":
            best = len(tried) - 1
        for effort in range(tried[-1].effort, self.efforts):
            step = (
                self._larger(tried, effort) if best is None else self._smaller(tried, best, effort)
            )
            if step:
                return step
        return None

    def _smaller(self, tried: Sequence[Candidate], best: int, effort: int) -> Distil | None:
        """After a miss, a size halfway back to the parent's. If the miss had dropped inputs, the
        next keeps them instead."""
        parent, misses = tried[best], self._misses(tried, best, effort)
        least = max((each.size for each in misses if each.inputs == parent.inputs), default=0)
        may_drop = self.can_drop_inputs(best) and all(m.inputs == parent.inputs for m in misses)
        most = parent.size * (1 - _LEAST_SAVING) if misses else parent.size - 1
        sizes = [size for size in self.sizes_like(best, most) if size > least]
        copies = self._is_worth_copying(tried, best)
        if not sizes:
            return Distil(best, least, parent.size - 1, True, effort, copies) if may_drop else None
        share = self._share(tried, best, effort)
        wanted = max(share * parent.size, math.sqrt(least * parent.size))
        size = min(sizes, key=lambda each: abs(math.log(each / wanted)))
        return Distil(best, least, size, may_drop, effort, copies)

    def _misses(self, tried: Sequence[Candidate], best: int, effort: int) -> list[Candidate]:
        """The smaller designs of this pass that are not worth making again from the best.

        A better parent may get a size through, but not one that PPO left far from passing, nor
        where confirmations keep finding a fault that screening does not see.
        """
        below = lines_below(tried, best)
        rejected = [line for line in below if rejections(line, tried)]
        return [
            tried[line[0]]
            for line in below
            if tried[line[0]].effort == effort
            and (
                tried[line[0]].parent == best
                or (tried[line[-1]].rounds and not self._is_near(line, tried))
                or (line in rejected and len(rejected) >= _MOST_REJECTIONS)
            )
        ]

    def _is_worth_copying(self, tried: Sequence[Candidate], parent: int) -> bool:
        """A fine-tuned parent is, if PPO has cured its falls or raised its score a long way.
        Otherwise the teacher is the better model, since that knows what to do in more states."""
        if not tried[parent].finetuned:
            return False
        line = next(each for each in lines(tried) if parent in each)
        distilled = max((tried[i].score for i in line if not tried[i].finetuned), default=0.0)
        return have_fallen(tried) or distilled < self.needed - _BOLD_GAP

    def _larger(self, tried: Sequence[Candidate], effort: int) -> Distil | None:
        latest = lines(tried)[-1][0]
        size = tried[latest].size
        ceiling = min((c.size - 1 for c in tried if c.verdict == "too costly"), default=math.inf)
        most = max(self.sizes_like(latest, min(_GROWTH * size, ceiling)), default=size)
        if most <= size:  # the smallest sizes lie far apart
            larger = (each for each in self.sizes_like(latest, ceiling) if each > size)
            most = min(larger, default=size)
        if most > size:
            # The first has every input, which may be what holds it back.
            may_drop = self.can_drop_inputs(latest) and len(lines(tried)) == 1
            return Distil(latest, size, most, may_drop, effort)
        if tried[latest].effort < effort:
            return Distil(latest, size - 1, size, False, effort)
        return None

    def _training_on(
        self, tried: Sequence[Candidate], near_only: bool = False
    ) -> TryAgain | Finetune | None:
        """Of the lines below the best that may yet pass, that with the highest score."""
        best = smallest_passing(tried)
        if best is None:
            found = lines(tried)[-1:]
        else:
            # One made from a rejected candidate is smaller still, so is unlikely to be confirmed.
            rejected = {i for i, each in enumerate(tried) if each.verdict == "rejected"}
            below = lines_below(tried, best)
            found = [line for line in below if tried[line[0]].parent not in rejected]
        for line in sorted(found, key=lambda line: -max(tried[i].score for i in line)):
            last = tried[line[-1]]
            is_spent = last.verdict == "too costly" or rejections(line, tried) >= _MOST_REJECTIONS
            if is_spent or (near_only and not self._is_near(line, tried)):
                continue
            step = (self._next_round if last.rounds else self._after_distilling)(line, tried)
            if step:
                return step
        return None

    def _after_distilling(
        self, line: list[int], tried: Sequence[Candidate]
    ) -> TryAgain | Finetune | None:
        if self.finetunes and rejections(line, tried):  # for a fault that screening does not see
            return self._finetune(line[-1], tried)
        highest = max(line, key=lambda i: tried[i].score)
        top = tried[highest]
        is_worth_it = self._is_near(line, tried) if self.finetunes else top.verdict != "hopeless"
        is_fresh = line[-1] == len(tried) - 1 or tried[line[-1]].verdict == "rejected"
        if len(line) <= _FURTHER_TRIES and is_worth_it and is_fresh and not top.finetuned:
            return TryAgain(line[-1], tried[-1].effort)
        return None if self._has_an_alternative(line, tried) else self._finetune(highest, tried)

    def _has_an_alternative(self, line: list[int], tried: Sequence[Candidate]) -> bool:
        """PPO takes many steps, so it waits for a new design that distillation may get through."""
        best, first, effort = smallest_passing(tried), tried[line[0]], tried[-1].effort
        if best is None:
            is_poor = all(each.verdict == "hopeless" and not is_disturbed(each) for each in tried)
            is_poor |= self.can_drop_history and not self._is_near(line, tried)
            is_the_first = line[0] == 0
            return is_poor and is_the_first and bool(self._larger(tried, effort))
        if first.parent != best:  # the size may pass if it is made anew from the best
            return not self._is_near(line, tried)
        step = self._smaller(tried, best, effort)
        if step is None or tried[best].finetuned:
            return False
        has_missed_with_all_inputs = step.least > 0
        return first.inputs != tried[best].inputs and not has_missed_with_all_inputs

    def _next_round(self, line: list[int], tried: Sequence[Candidate]) -> Finetune | None:
        """It goes on while its score rises, and once after a rejection."""
        distilled = max((tried[i].score for i in line if not tried[i].rounds), default=-math.inf)
        scores = [distilled, *(tried[i].score for i in line if tried[i].rounds)]
        progress, patience = _PROGRESS, _PATIENCE
        if self._is_near(line, tried):
            progress, patience = _PROGRESS_WHEN_NEAR, _PATIENCE_WHEN_NEAR
        elif smallest_passing(tried) is None:  # so there is no better use for the steps
            progress = _PROGRESS_WHEN_NEAR
        before, since = max(scores[:-patience], default=-math.inf), max(scores[-patience:])
        is_rising = len(scores) <= patience or (
            since > before + progress * max(self.needed - before, _LEAST_GAP)
        )
        is_newly_rejected = tried[line[-1]].verdict == "rejected"
        return self._finetune(line[-1], tried) if is_rising or is_newly_rejected else None

    def _finetune(self, parent: int, tried: Sequence[Candidate]) -> Finetune | None:
        if not self.finetunes:
            return None
        gap, effort = self.needed - tried[parent].score, tried[-1].effort
        boldness = min(max(gap / _BOLD_GAP, _LEAST_BOLDNESS), 1)
        if not have_fallen(tried):  # a narrower σ also makes the updates smaller
            return Finetune(parent, effort, noise=boldness)
        noise = _NOISE_AFTER_FALLS if tried[parent].early_ends else max(boldness, _LEAST_NOISE)
        return Finetune(parent, effort, boldness, noise, may_fall=True)

    def _is_near(self, line: list[int], tried: Sequence[Candidate]) -> bool:
        return max(tried[i].score for i in line) >= self.needed - _NEAR

    def _is_narrow(self, passing: Candidate) -> bool:
        return passing.verdict == "promising" and passing.score < self.needed + _NARROW

    def _share(self, tried: Sequence[Candidate], parent: int, effort: int) -> float:
        best = tried[parent]
        if effort or best.rounds > 2 or best.verdict == "too costly":
            return _SMALL_STEP
        later = tried[next((i for i, each in enumerate(tried) if each.passes), 0) :]
        has_missed = any(each.size < best.size and not each.passes for each in later)
        # The first had to start from nothing, so its need of more training says little of its size.
        is_excused = later[0] is best and not is_disturbed(best)
        was_hard = self._is_narrow(best) or (best.trained_on and not is_excused)
        return _USUAL_STEP if has_missed or was_hard else _BOLD_STEP
