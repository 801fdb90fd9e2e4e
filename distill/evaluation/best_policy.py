"""Evaluating a policy as it trains, and keeping the best."""

from collections.abc import Callable
from dataclasses import dataclass, field

from distill.arrays import Array, Tree
from distill.envs.source import EnvSource
from distill.evaluation.evaluator import Evaluator
from distill.evaluation.score import is_ahead
from distill.policies.file import policy_tree, rebuild_policy
from distill.policies.network_policy import NetworkPolicy
from distill.seeds import SELECTION_SEED
from distill.settings.schema import Settings
from distill.training.engine import Engine
from distill.training.loop import Monitor


@dataclass
class BestPolicy(Monitor):
    """Keeps the best policy so far, by seeds that training and the final evaluation never use."""

    policy: NetworkPolicy
    source: EnvSource
    engine: Engine
    settings: Settings
    is_due: Callable[[int, int], bool]  # given the step counts before and after an iteration
    kept: Tree = field(default_factory=dict)  # the first and best policies, and their returns

    def __post_init__(self) -> None:
        self.source.require_factory()

    def after(self, before: int, steps: int) -> dict[str, float]:
        return self.measure(steps) if self.is_due(before, steps) else {}

    def measure_last(self, steps: int) -> None:
        """Evaluate the final policy too, unless it has just been evaluated."""
        if self.kept.get("latest_steps") != steps:
            self.measure(steps)

    def measure(self, steps: int) -> dict[str, float]:
        mean = float(self._returns(self.policy, SELECTION_SEED).mean())
        # A resumed run may play other episodes, on which the best so far must be measured again.
        episodes = [self.settings.eval.episodes, self.settings.eval.max_steps]
        if self.kept.setdefault("episodes", episodes) != episodes:
            again = float(self._returns(self.policy_of("best"), SELECTION_SEED).mean())
            self.kept |= {"episodes": episodes, "best": self.kept["best"] | {"return_mean": again}}
        entry = {"steps": steps, "return_mean": mean, "policy": policy_tree(self.policy)}
        self.kept.setdefault("first", entry)
        if "best" not in self.kept or mean > self.kept["best"]["return_mean"]:
            self.kept["best"] = entry
        self.kept["latest_steps"] = steps
        return {"eval_return": mean}

    def policy_of(self, which: str) -> NetworkPolicy:
        """The `first` or `best` policy; before any evaluation, the one in training."""
        if which not in self.kept:
            return self.policy
        policy = rebuild_policy(self.kept[which]["policy"])
        policy.source, policy.case_sources = self.policy.source, self.policy.case_sources
        return policy

    def proven_best(self) -> tuple[NetworkPolicy, Tree]:
        """The first policy measured, unless the best clearly beats it on further episodes."""
        seed = SELECTION_SEED + self.settings.eval.episodes
        first, best = self.policy_of("first"), self.policy_of("best")
        before, after = self._returns(first, seed), self._returns(best, seed)
        is_later = self.kept["best"]["steps"] != self.kept["first"]["steps"]
        helped = is_later and is_ahead(after, before)
        facts = {
            "kept": helped,
            "return_before": float(before.mean()),
            "return_after": float(after.mean()),
        }
        return best if helped else first, facts

    def snapshot(self) -> Tree:
        return self.kept

    def restore(self, saved: Tree) -> None:
        self.kept = saved

    def _returns(self, policy: NetworkPolicy, seed: int) -> Array:
        with Evaluator(self.source, self.engine, self.settings, seed=seed) as evaluator:
            return evaluator.returns(policy)
