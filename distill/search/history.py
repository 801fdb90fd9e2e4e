"""What a search has done so far. With its settings, that decides all that it does next."""

from dataclasses import dataclass, field, replace

import msgspec
from msgspec import Struct

from distill.arrays import Tree
from distill.evaluation.rounds import MOST_TIMES
from distill.policies.file import policy_tree, rebuild_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.shapes import Candidate
from distill.search.verdicts import unconfirmed
from distill.settings.schema import ShrinkSettings


class Confirmed(Struct):
    """A confirmation that is over, whether or not the candidate passed."""

    candidate: int
    seed: int
    episodes: int  # `eval.episodes` at the time; that many seeds are used up
    passed: bool
    figures: Tree | None  # for the summary; None if it stopped at a failure
    header: str | None = None
    teacher_returns: dict[str, list[float]] = {}  # by `Situation.key`, as far as it played


@dataclass
class History:
    candidates: list[Candidate] = field(default_factory=list)
    policies: list[NetworkPolicy] = field(default_factory=list)  # one for each candidate
    confirmations: list[Confirmed] = field(default_factory=list)
    critic: Tree | None = None  # of the last fine-tuning
    steps: int = 0  # of training and of scoring

    def copy(self) -> "History":
        return replace(self, candidates=[*self.candidates], confirmations=[*self.confirmations])

    def next_seed(self, settings: ShrinkSettings) -> int:
        """Each confirmation's result guides the search, so no other may have its seeds."""
        times = MOST_TIMES if settings.robust.enabled else 1
        return settings.eval.seed + times * sum(each.episodes for each in self.confirmations)

    def confirmation_of(self, candidate: int, settings: ShrinkSettings) -> Confirmed | None:
        """On the current `eval.episodes`, which resuming may change."""
        valid = (each for each in self.confirmations if each.episodes == settings.eval.episodes)
        return next((each for each in valid if each.candidate == candidate), None)

    def teacher_returns(self, key: str) -> list[float]:
        """Of all confirmations. Their seeds are spent, so they may sharpen the screening."""
        return [value for each in self.confirmations for value in each.teacher_returns.get(key, ())]

    def winner(self, objective: str) -> int | None:
        """The confirmed candidate that costs least."""
        confirmed = (i for i, each in enumerate(self.candidates) if each.verdict == "confirmed")
        return min(confirmed, key=lambda i: self.candidates[i].cost(objective), default=None)

    def snapshot(self) -> Tree:
        return {
            "candidates": msgspec.to_builtins(self.candidates),
            "policies": list(map(policy_tree, self.policies)),
            "confirmations": list(map(msgspec.structs.asdict, self.confirmations)),
            "critic": self.critic,
            "steps": self.steps,
        }

    @classmethod
    def restored(cls, saved: Tree, settings: ShrinkSettings) -> "History":
        history = cls(
            msgspec.convert(saved["candidates"], list[Candidate]),
            list(map(rebuild_policy, saved["policies"])),
            msgspec.convert(saved["confirmations"], list[Confirmed]),
            saved["critic"],
            saved["steps"],
        )
        for number, each in enumerate(history.candidates):
            if history.confirmation_of(number, settings) is None:
                history.candidates[number] = unconfirmed(each, settings.shrink.keep)
        return history
