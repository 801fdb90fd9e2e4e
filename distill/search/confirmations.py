"""A search's confirmations: which seeds each gets, and which one is the result."""

import logging
from collections.abc import Iterator

from distill.arrays import Tree
from distill.evaluation.conditions import CALM
from distill.policies.network_policy import NetworkPolicy
from distill.reports.score_notes import score_words
from distill.reports.search import candidate_words, condition_words
from distill.runs.shapes import Candidate
from distill.search.judge import Judge
from distill.search.pausing import Pausable
from distill.search.plan import to_confirm
from distill.training.engine import Engine

log = logging.getLogger(__name__)

_LAST_ATTEMPTS = 3  # once the search is over and none has passed


class Confirmations:
    def __init__(
        self,
        judge: Judge,
        engine: Engine,
        tried: list[tuple[Candidate, NetworkPolicy]],
        objective: str,
    ) -> None:
        self.judge, self.engine, self.tried, self.objective = judge, engine, tried, objective
        self.settings, self.done = judge.settings, list[Tree]()
        self.begun: Tree = {}  # the one under way: its candidate, seed and episodes so far
        self.final: Tree = {}  # the one that is the search's result, after `choose_final`
        self._attempts_left = _LAST_ATTEMPTS

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for candidate, _ in self.tried]

    @property
    def valid(self) -> list[Tree]:
        """Those that used the current `eval.episodes`, which resuming may change."""
        episodes = self.settings.eval.episodes
        return [each for each in self.done if each["result"].get("episodes") == episodes]

    def restore(self, done: list[Tree], begun: Tree) -> None:
        self.done = done
        # Without seeds, a header is calibrated on other states this time, and so is another.
        is_same = self.judge.is_paired or not self.judge.form.is_confirmed
        is_same = is_same and begun.get("episodes") == self.settings.eval.episodes
        self.begun = begun if is_same else {}
        evaluated = {each["candidate"] for each in self.valid}
        for number, each in enumerate(self.candidates):
            if each.verdict in ("confirmed", "rejected") and number not in evaluated:
                each.verdict = "promising" if each.score >= self.settings.shrink.keep else "short"

    def confirm(self, number: int) -> Pausable[None]:
        """Score a candidate on seeds never used before, since each result guides the search."""
        seed = self.settings.eval.seed + sum(len(each["returns"]) for each in self.done)
        confirmation: Tree = {"candidate": number, "seed": seed}
        if self.begun.get("candidate") != number:
            self.begun = confirmation | {"episodes": self.settings.eval.episodes, "played": {}}
        name, episodes = candidate_words(self.candidates[number]), self.settings.eval.episodes
        log.info("%s: confirming on %s fresh episodes", name, f"{episodes:,}")
        yield from self._score_on(confirmation, self.begun["played"], to_the_end=False)
        self.done.append(confirmation)
        self.begun, candidate = {}, self.candidates[number]
        score = score_words(confirmation["result"]) + condition_words(candidate)
        if "is_estimate" in confirmation["result"]:
            score = f"about {score}"
        verdict: str = candidate.verdict
        if "shortfall" in confirmation["result"]:
            verdict += f": {confirmation['result']['shortfall']}"
        log.info("%s: score %s on fresh episodes, %s", name, score, verdict)

    def last_attempts(self) -> Iterator[int]:
        """While none has passed, the candidates that are still worth confirming."""
        while self._attempts_left and not any(each["passed"] for each in self.valid):
            self._attempts_left -= 1
            tried = self.candidates
            waiting = [i for i, each in enumerate(tried) if each.verdict != "rejected"]
            if any(each.verdict != "too costly" for each in tried):
                waiting = [i for i in waiting if tried[i].verdict != "too costly"]
            best = max(waiting, key=lambda i: (tried[i].passes, tried[i].low), default=None)
            scores = [each["result"]["score"] or 0 for each in self.valid]
            if best is not None and (
                tried[best].passes or all(tried[best].low > s for s in scores)
            ):
                cheapest = to_confirm(tried, self.objective)
                # The last chance goes to the candidate that is surest to pass.
                yield cheapest if cheapest is not None and self._attempts_left else best

    def choose_final(self) -> Pausable[None]:
        """That of the cheapest candidate that passed, or else of the best that failed."""
        passed = [each for each in self.valid if each["passed"]]
        if passed:
            self.final = min(
                passed, key=lambda each: self.candidates[each["candidate"]].cost(self.objective)
            )
            return

        def rank(each: Tree) -> tuple[bool, float]:
            result = each["result"]
            return self.judge.form.fits(result.get("target", {})), result["score"] or 0

        final = max(self.valid, key=rank)
        if not self.judge.is_complete(final["result"]):
            log.info("None was confirmed. Playing the remaining episodes, to score the best.")
            # Kept in the confirmation, so that a checkpoint has the episodes played so far.
            yield from self._score_on(final, final.setdefault("played", {}), to_the_end=True)
            del final["played"]
        self.final = final

    def _score_on(self, confirmation: Tree, played: Tree, to_the_end: bool) -> Pausable[None]:
        """Play the confirmation's candidate from its seed, and record the result in both."""
        candidate, policy = self.tried[confirmation["candidate"]]
        earlier = [*self.candidates, candidate]
        confirmation |= yield from self.judge.confirm(
            self.engine, policy, confirmation["seed"], earlier, to_the_end, played
        )
        result = confirmation["result"]
        candidate.verdict = "confirmed" if confirmation["passed"] else "rejected"
        cost = result.get("target")
        if cost:
            candidate.flash_bytes, candidate.instructions = (
                cost["flash_bytes"],
                cost["instructions"],
            )
            candidate.verdict = candidate.verdict if self.judge.form.fits(cost) else "too costly"
        interval = result["score_interval"]
        if interval is not None:
            candidate.score, (candidate.low, candidate.high) = result["score"], interval
            candidate.episodes = result["episodes"]
            candidate.worst_condition = result.get("worst_condition", CALM.kind)
            candidate.worst_teacher = result.get("worst_teacher", "")
