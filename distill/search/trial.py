"""Training and scoring one candidate."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from gymnasium.vector import VectorEnv
from msgspec.structs import replace

from distill.arrays import Floats, Tree
from distill.methods.imitation.distillation import Distillation
from distill.methods.imitation.finetuning import finetuning
from distill.methods.imitation.labels import Labeller
from distill.methods.imitation.several_teachers import distillation
from distill.methods.ppo.method import Ppo
from distill.policies.file import copy_of, policy_tree, rebuild_policy
from distill.policies.network_policy import NetworkPolicy
from distill.runs.shapes import Candidate
from distill.search.judge import Judge, Screening
from distill.search.pausing import Pausable
from distill.search.plan import EFFORT_GROWTH, Attempt, may_reach
from distill.search.starting_point import StartingPoint
from distill.settings.schema import ShrinkSettings
from distill.training.buffer import Buffer
from distill.training.engine import Engine
from distill.training.loop import Loop, open_loop
from distill.training.method import Method, Setup
from distill.training.progress import Progress, iteration_steps

_POOL_STATES = 30_000  # taken from the pool; more would outnumber those that the candidate visits
_CALIBRATION_STATES = 4096
# Each cycle's steps, as a multiple of `steps`. A long one trains best, and short ones are quick
# tries at a luckier policy. The first round is often so wide that it can do without the long one.
_CYCLES, _FIRST_ROUND_CYCLES = (1, 0.2, 0.2, 0.2), (0.4, 2, 0.4, 0.4)


@dataclass(frozen=True)
class PastCandidates:
    """What earlier candidates have left. Trials only read it, so several may run at once."""

    tried: list[tuple[Candidate, NetworkPolicy]]
    pool: Buffer  # the states that they visited, with the teacher's labels
    critics: dict[str, Tree]  # by the number of a fine-tuned candidate


class Trial:
    """Distils a candidate from the teacher or, if it has a parent, fine-tunes it with PPO.

    Two small networks with the same loss can score very differently. So distillation is split into
    cycles, each of which restarts the learning rate's decay, and the policy is scored after each.
    """

    candidate: Candidate  # once `work` is done
    shortfall: str  # then too: why it fails, if not for its score
    policy: NetworkPolicy  # the one in training; and in the end, that of the best cycle

    def __init__(self, attempt: Attempt, number: int, judge: Judge, past: PastCandidates) -> None:
        self.attempt, self.number, self.judge, self.past = attempt, number, judge, past
        self.settings, self.problem = judge.settings, judge.problem
        self.rows: list[Mapping[str, float]] = []
        self.trained: Tree = {}  # what a cycle leaves for the search, once its training is over
        self.returns: Tree = {}  # of the cycle's screening, so far
        self.cycles: list[tuple[Screening, NetworkPolicy]] = []  # those that have been screened
        self.is_over = False
        self._loop: Loop | None = None
        self._saved: Tree | None = None  # the loop's snapshot, to resume from

    def work(self, engine: Engine, must_stop: Callable[[], bool]) -> Pausable[None]:
        if not self.is_over:
            with self._open_loop(engine) as loop:
                while not self.is_over:
                    yield from self._cycle(loop, must_stop)
        found, policy = max(self.cycles, key=lambda each: (each[0].passes, each[0].score))
        attempt, self.policy, figures = self.attempt, policy, found._asdict()
        self.shortfall = figures.pop("shortfall")
        self.candidate = candidate = Candidate(
            policy.architecture.hidden,
            policy.parameters,
            attempt.size,
            attempt.effort,
            finetuned=attempt.parent is not None,
            parent=attempt.parent,
            **figures,
        )
        if not self.trained["took_all_steps"] and not candidate.passes:
            candidate.verdict = "unfinished"
        form = self.judge.form
        if form.has_target:
            cost = form.cost(policy, self.trained["inputs"])
            candidate.flash_bytes, candidate.instructions = (
                cost["flash_bytes"],
                cost["instructions"],
            )
            candidate.verdict = candidate.verdict if form.fits(cost) else "too costly"

    def useful_states(self) -> list[Floats]:
        """The inputs that it visited and their labels, unless it was hopeless."""
        is_first = not self.attempt.has_pool and self.attempt.size > 0
        is_useful = self.candidate.verdict != "hopeless" or is_first
        return list(self.trained.get("states", [])) if is_useful else []

    def snapshot(self) -> Tree:
        saved = {"attempt": msgspec.to_builtins(self.attempt), "rows": self.rows}
        saved |= {"trained": self.trained, "returns": self.returns, "is_over": self.is_over}
        saved |= {"cycles": [[list(found), policy_tree(policy)] for found, policy in self.cycles]}
        saved |= {"loop": self._loop.snapshot() if self._loop else self._saved}
        return saved | {"policy": policy_tree(self.policy) if self.rows else None}

    def restore(self, saved: Tree) -> None:
        self.rows, self.trained, self.returns = saved["rows"], saved["trained"], saved["returns"]
        self.cycles = [(Screening(*found), rebuild_policy(p)) for found, p in saved["cycles"]]
        self.is_over = saved["is_over"]
        if self.rows:
            self.policy, self._saved = rebuild_policy(saved["policy"]), saved["loop"]

    def _cycle(self, loop: Loop, must_stop: Callable[[], bool]) -> Pausable[None]:
        while not self.trained:
            before = loop.progress.steps
            iteration = loop.step()
            row = dict(iteration.metrics)
            row["steps"] += (self.rows[-1]["steps"] if self.rows else 0) - before
            self.rows.append(row)
            is_done = iteration.steps >= iteration.total_steps
            if is_done or must_stop():
                self.trained = self._kept(loop.method, int(row["steps"]))
                self.trained["took_all_steps"] = is_done
            else:
                yield
        if self.trained["took_all_steps"] or not self.cycles:
            others = [candidate for candidate, _ in self.past.tried]
            found = yield from self.judge.screen(loop.engine, self.policy, others, self.returns)
            self.cycles.append((found, copy_of(self.policy)))
        self.is_over = not self._may_pass_later()
        if not self.is_over and must_stop():
            self.is_over, self.trained["took_all_steps"] = True, False
        if not self.is_over:
            self.trained, self.returns, loop.progress = {}, {}, Progress()
            loop.settings = replace(loop.settings, steps=self._cycle_steps()[len(self.cycles)])

    def _may_pass_later(self) -> bool:
        last = self.cycles[-1][0]
        if last.passes or len(self.cycles) >= len(self._cycle_steps()):
            return False
        if not self.attempt.size and last.verdict == "hopeless":  # a linear fit varies little
            return False
        return may_reach(self.judge.needed(), [found.score for found, _ in self.cycles])

    def _cycle_steps(self) -> list[int]:
        attempt, settings = self.attempt, self.settings
        if attempt.parent is not None:
            return [max(1, round(settings.finetune.steps * attempt.share))]
        steps = settings.steps * EFFORT_GROWTH**attempt.effort
        cycles = [round(steps * x) for x in (_CYCLES if attempt.has_pool else _FIRST_ROUND_CYCLES)]
        # Where it has the user's one simulator, a screening would restart the training episodes.
        is_shared = any(isinstance(each.given, VectorEnv) for each in self.problem.sources.values())
        can_decay = min(cycles) > 2 * iteration_steps(settings)
        return cycles if can_decay and self.judge.is_paired and not is_shared else [max(cycles)]

    @contextmanager
    def _open_loop(self, engine: Engine) -> Iterator[Loop]:
        rng, pool = np.random.default_rng([self.settings.seed, self.number]), self.past.pool
        picks = rng.permutation(len(pool))[:_POOL_STATES]
        start = StartingPoint(
            self.settings, self.problem, engine, rng, *(column[picks] for column in pool.columns)
        )
        if not self.rows:
            self.policy = self._first_weights(start)

        def build(setup: Setup[Any]) -> Method:
            is_distilled = self.attempt.parent is None
            return self._distillation(setup, start) if is_distilled else self._finetuning(setup)

        settings = self._training_settings()
        source = self.problem.disturbed_sources
        with open_loop(build, settings, source, engine, rng) as loop:
            self._loop = loop
            loop.start(self._saved)
            yield loop
            self._loop = self._saved = None

    def _first_weights(self, start: StartingPoint) -> NetworkPolicy:
        attempt, tried = self.attempt, self.past.tried
        if attempt.parent is None:
            ranked = sorted(tried, key=lambda each: (each[0].parameters, -each[0].score))
            trained = [p for c, p in ranked if c.verdict != "hopeless" and not c.finetuned]
            return start.to_distil(attempt.shapes, trained)
        parent, policy = tried[attempt.parent]
        if parent.finetuned and parent.size == attempt.size:
            return copy_of(policy)
        return start.to_finetune(attempt.shapes, policy)

    def _training_settings(self) -> ShrinkSettings:
        """The settings for the loop, whose `steps` are those of one cycle."""
        settings, is_first = self.settings, not self.attempt.has_pool
        steps, optim = self._cycle_steps()[len(self.cycles)], settings.optim
        if is_first and self.policy.network.is_mlp:  # no more gradient steps than a later one takes
            optim = replace(optim, epochs=math.ceil(optim.epochs / 2))
        finetune = replace(settings.finetune, steps=0)
        if str(self.attempt.parent) in self.past.critics:
            finetune = replace(finetune, critic_share=0.0)
        # Observation statistics stay fixed once weights have been fitted to them.
        policy = replace(settings.policy, normalize=settings.policy.normalize and is_first)
        return replace(settings, steps=steps, optim=optim, finetune=finetune, policy=policy)

    def _distillation(self, setup: Setup[Any], start: StartingPoint) -> Distillation:
        method = distillation(setup, self.policy, self.problem.labelling_teachers())
        if len(start.labels):
            method.buffer.add_episodes(start.inputs, start.labels, np.ones(len(start.labels), bool))
        return method

    def _finetuning(self, setup: Setup[Any]) -> Ppo:
        teacher = Labeller.of(self.problem.cases[0].teacher, setup.engine, setup.settings)
        method = finetuning(setup, self.policy, teacher)
        inherited = self.past.critics.get(str(self.attempt.parent))
        if inherited:
            method.critic.restore(inherited["critic"])
            method.reward_scaler.redistribute([inherited["reward_scaler"]], 0, 1)
        return method

    def _kept(self, method: Method, steps: int) -> Tree:
        if isinstance(method, Ppo):
            critic = {
                name: getattr(method, name).snapshot() for name in ("critic", "reward_scaler")
            }
            return {"inputs": method.experience.inputs[:_CALIBRATION_STATES], "critic": critic}
        assert isinstance(method, Distillation)
        buffer = method.buffer
        kept: Tree = {"inputs": buffer.newest(min(_CALIBRATION_STATES, len(buffer)))[0]}
        # A barely trained policy's states are of little use to other candidates, and one recurrent
        # cell cannot learn from another's.
        count = min(steps if self.attempt.has_pool else steps * 3 // 4, len(buffer))
        return kept if buffer.is_recurrent else kept | {"states": buffer.newest(count)[:2]}
