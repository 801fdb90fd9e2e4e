"""Taking the steps that the plan asks for: training and screening a candidate, or confirming one.

A step depends only on the settings and on the steps before it, and changes the history only as it
ends. So one that is interrupted is simply taken again.
"""

import logging
import math
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from distill.arrays import Tree
from distill.evaluation.episodes import Episodes
from distill.policies.file import copy_of
from distill.reports.results import scorecard_json
from distill.reports.search import candidate_words, verdict_words
from distill.runs.shapes import Candidate
from distill.search import plan
from distill.search.advance import Advancing
from distill.search.confirmation import Confirmation
from distill.search.designs import Designs
from distill.search.exported import ExportedForm
from distill.search.history import Confirmed, History
from distill.search.pool import Pool
from distill.search.proposing import Proposer, labelled_by
from distill.search.screening import screen
from distill.search.training import CandidateTrainer, Trained
from distill.search.verdicts import Bar
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_EFFORT_GROWTH = 1.25  # of a candidate's steps, from one pass to the next
# Of `steps`: for the first candidate, which has no pool to start from; for one that copies a
# fine-tuned parent; and for a further try.
_FIRST_SHARE, _COPYING_SHARE, _FURTHER_SHARE = 2.0, 0.5, 0.25
_FURTHER_LR_SHARE = 0.3
_CALIBRATION_STATES = 4096


@dataclass
class Worker:
    designs: Designs
    bar: Bar
    form: ExportedForm
    engine: Engine
    pool: Pool
    # The candidate whose confirmation is under way or was the last, and its episodes.
    confirming: int | None = None
    played: dict[str, Episodes] = field(default_factory=dict)

    def train(self, step: plan.Training, history: History) -> Advancing[None]:
        """Adds a candidate to the history."""
        rng = np.random.default_rng([self.designs.settings.seed, len(history.candidates)])
        trained = yield from self._training(step, history, rng)
        situations = self.bar.hardest_first(history.candidates)
        found = yield from screen(self.bar, self.engine, trained.policy, situations, history)
        candidate, cost = self._described(step, trained, history), None
        if self.form.has_target:
            cost = self.form.cost(trained.policy, trained.states.inputs[-_CALIBRATION_STATES:])
        fits = cost is None or self.form.fits(cost)
        candidate = self.bar.judged(_with_cost(candidate, cost), found, fits)
        log.info("%s: %s", candidate_words(candidate), verdict_words(candidate))
        if isinstance(step, plan.Finetune):  # whose noisy states help only those that copy it
            is_useful = candidate.passes
        else:
            is_useful = not candidate.finetuned and candidate.verdict != "hopeless"
        if (is_useful or not self.pool.visits) and not trained.policy.network.state_size:
            self.pool.add(self.designs.of(trained.policy).view, trained.states, rng)
        history.candidates.append(candidate)
        history.policies.append(copy_of(trained.policy))
        history.critic = trained.critic or history.critic

    def confirm(self, number: int, history: History, to_the_end: bool = False) -> Advancing[None]:
        """Adds a confirmation to the history; or finishes an earlier one, on its seeds."""
        settings, candidate = self.designs.settings, history.candidates[number]
        earlier = history.confirmation_of(number, settings)
        seed = earlier.seed if earlier else history.next_seed(settings)
        if self.confirming != number:
            self.confirming, self.played = number, {}
        name, count = candidate_words(candidate), settings.eval.episodes
        log.info("%s: confirming on %s fresh episodes", name, f"{count:,}")
        policy, built, cost = history.policies[number], None, None
        if self.form.is_confirmed:
            built, cost = self.form.built(policy, self.engine)
        confirmation = Confirmation(self.bar, self.engine, policy, built, seed, self.played)
        situations = self.bar.hardest_first([*history.candidates, candidate])
        found, scorecard = yield from confirmation.run(situations, to_the_end)
        fits = cost is None or self.form.fits(cost)
        candidate = self.bar.judged(_with_cost(candidate, cost), found, fits, is_confirmation=True)
        log.info("%s: %s", name, verdict_words(candidate))
        figures = None if scorecard is None else scorecard_json(scorecard)
        if figures and cost:
            figures["target"] = cost
        if figures and found.shortfall:
            where = f"in {found.situation.case}, " if found.situation.case else ""
            figures["shortfall"] = where + found.shortfall
        header = None if built is None else built.content.decode()
        returns = {each.key: confirmation.teacher_returns(each) for each in situations}
        passed = candidate.verdict == "confirmed"
        done = Confirmed(number, seed, count, passed, figures, header, returns)
        history.confirmations = [
            done if each is earlier else each for each in history.confirmations
        ]
        if earlier is None:
            history.confirmations.append(done)
        history.candidates[number] = candidate

    def _training(
        self, step: plan.Training, history: History, rng: np.random.Generator
    ) -> Advancing[Trained]:
        designs, settings = self.designs, self.designs.settings
        trainer, longer = CandidateTrainer(designs, self.engine, rng), _EFFORT_GROWTH**step.effort
        if step.parent is None:
            policy, steps = designs.untrained(designs.first(), rng), _FIRST_SHARE * settings.steps
            teachers = designs.problem.labelling_teachers()
            return trainer.distil(policy, teachers, round(steps), None, is_untrained=True)
        parent = history.policies[step.parent]
        states = self.pool.states(designs.of(parent).view, rng)
        if isinstance(step, plan.Finetune):
            steps = math.ceil(longer * settings.finetune.steps)
            baselines = self.bar.baselines.calm
            return trainer.finetune(parent, steps, step, states, history.critic, baselines)
        teachers, share = designs.problem.labelling_teachers(), 1.0
        if _copies_parent(step, history):
            teachers, share = {name: parent.in_case(name) for name in teachers}, _COPYING_SHARE
            states = states and labelled_by(parent, states, self.engine)
        if isinstance(step, plan.TryAgain):
            steps = math.ceil(_FURTHER_SHARE * longer * settings.steps)
            return trainer.distil(
                copy_of(parent), teachers, steps, states, lr_share=_FURTHER_LR_SHARE
            )
        proposer = Proposer(designs, self.engine, rng, parent, states)
        policy = proposer.propose(step.least, step.most, step.may_drop_inputs)
        states = states and proposer.states_in(designs.of(policy).view)
        steps = math.ceil(share * longer * settings.steps)
        return trainer.distil(policy, teachers, steps, states, is_untrained=states is None)

    def _described(self, step: plan.Training, trained: Trained, history: History) -> Candidate:
        """As yet without a score."""
        design = self.designs.of(trained.policy)
        parent = None if step.parent is None else history.candidates[step.parent]
        rounds = parent.rounds + 1 if parent and isinstance(step, plan.Finetune) else 0
        return Candidate(
            design.hidden,
            trained.policy.parameters,
            step.effort,
            finetuned=bool(rounds) or _copies_parent(step, history),
            parent=step.parent,
            trained_on=not isinstance(step, plan.Distil),
            rounds=rounds,
            inputs=trained.policy.network.inputs,
            expected_cost=self.designs.size(design) if self.form.has_target else None,
        )


def _copies_parent(step: plan.Training, history: History) -> bool:
    if isinstance(step, plan.TryAgain):
        return history.candidates[step.parent].finetuned
    return isinstance(step, plan.Distil) and step.copies_parent


def _with_cost(candidate: Candidate, cost: Tree | None) -> Candidate:
    if cost is None:
        return candidate
    return replace(candidate, flash_bytes=cost["flash_bytes"], instructions=cost["instructions"])
