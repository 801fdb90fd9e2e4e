"""The one training loop: collect, optimise, report."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from msgspec.structs import replace

from distill.arrays import Tree
from distill.envs.base import Envs
from distill.envs.make import make_envs
from distill.envs.source import EnvSource, Sources
from distill.errors import InputError, counted
from distill.policies.network_policy import NetworkPolicy
from distill.policies.policy import Policy
from distill.seeds import Stream
from distill.settings.schema import Settings
from distill.state import Stateful
from distill.training.collector import Collector, Collectors, RolloutSource, TeacherForcing, Turn
from distill.training.distributed import gpus
from distill.training.engine import Engine
from distill.training.method import Method, Setup
from distill.training.progress import Progress, iteration_steps
from distill.training.rollout import Rollout
from distill.training.update import Update

log = logging.getLogger(__name__)


@dataclass
class Iteration:
    """What a callback receives after each iteration."""

    number: int
    steps: int
    total_steps: int
    seconds: float
    metrics: Mapping[str, float]  # its row of metrics.csv
    policy: Policy | None = field(default=None, repr=False)  # as it trains; a search has none
    status: str = ""  # of a search: its best student so far
    stopped: bool = field(default=False, init=False)

    def stop(self) -> None:
        """End the run here, with its evaluation and summary."""
        self.stopped = True


Callback = Callable[[Iteration], object]


class Monitor(Stateful):
    """Looks at the policy between iterations, without changing how it trains."""

    def after(self, before: int, steps: int) -> dict[str, float]:
        """Called when the steps have gone from `before` to `steps`. Returns more metrics."""
        raise NotImplementedError


@contextmanager
def open_loop(
    build: Callable[[Setup[Any]], Method],
    settings: Settings,
    source: EnvSource | Sources | RolloutSource | None,
    engine: Engine,
    rng: np.random.Generator,
) -> Iterator["Loop"]:
    """Opens this rank's environments, and builds the method. A data set's method has no source."""
    group, rollout, count = (
        engine.group,
        settings.rollout,
        engine.group.share(settings.rollout.envs),
    )
    named = {"": source} if isinstance(source, EnvSource) else source
    sources = named if isinstance(named, Mapping) else {}
    with ExitStack() as opened:
        case_envs = {
            name: opened.enter_context(make_envs(each, count, engine.threads, rollout.backend))
            for name, each in sources.items()
        }
        first, envs = next(iter(sources.values()), None), next(iter(case_envs.values()), None)
        if envs is not None:
            if envs.is_only_copy:  # an iteration keeps its size
                rollout = replace(rollout, steps=rollout.steps * rollout.envs // group.size)
            count = envs.count  # a user's vector environment decides that
            settings = replace(settings, rollout=replace(rollout, envs=int(group.sum(count)[0])))
            gpus.refuse_a_crowded_gpu(envs.device, group)
        counts = {each.count for each in case_envs.values()}
        if len(counts) > 1:
            raise InputError(
                f"the vector environments have {sorted(counts)} copies. Make them equal."
            )
        optim = replace(settings.optim, minibatch=math.ceil(settings.optim.minibatch / group.size))
        share = replace(settings, rollout=replace(rollout, envs=count), optim=optim)
        method = build(Setup(share, settings, engine, rng, first, envs, case_envs=case_envs))
        yield Loop(method, source if isinstance(source, RolloutSource) else None)


class Loop:
    def __init__(self, method: Method, source: RolloutSource | None = None) -> None:
        """Without a `source`, it collects from the method's environments, if there are any."""
        self.method, self.settings, self.source = method, method.setup.run_settings, source
        self.engine, self.rng, self.envs = method.engine, method.rng, method.setup.envs
        self.progress, self.monitors = Progress(), dict[str, Monitor]()
        # All ranks were set up from one seed, so that they hold out the same rows of a data set.
        if self.engine.group.rank:
            self._use_rank_stream()
        case_envs = method.setup.case_envs
        if len(case_envs) > 1:
            self.source = Collectors({k: self._collector(k, v) for k, v in case_envs.items()})
        elif self.envs is not None:
            self.source = self._collector("", self.envs)

    def _collector(self, case: str, envs: Envs) -> Collector:
        policy, window = self.method.policy.in_case(case), self.settings.log.window
        asked = self.settings.rollout.stagger
        staggers = asked == "always" or (asked == "auto" and not envs.resets_together)
        return Collector(envs, policy, self.engine.forward(policy), self.rng, window, staggers)

    @property
    def policy(self) -> NetworkPolicy:
        return self.method.policy

    def __iter__(self) -> Iterator[Iteration]:
        """Train to the end, reporting each iteration."""
        while self.progress.remaining(self.settings) > 0:
            yield self.step()

    def step(self) -> Iteration:
        started, done, before = perf_counter(), self.progress, self.progress.steps
        group, talked = self.engine.group, self.engine.group.seconds
        metrics, taken = self._iterate()
        episodes = self.source.episodes.count if self.source else 0
        if group.size > 1:
            metrics = _merged(group.gather(metrics), {"episodes", *self.method.counts})
            metrics["talk_seconds"] = group.seconds - talked
            taken, episodes = map(int, group.sum(taken, episodes))
        done.iterations, done.episodes = done.iterations + 1, episodes
        # Without rollouts, an iteration counts as many steps as one would have had.
        done.steps += taken or iteration_steps(self.settings)
        for monitor in self.monitors.values():
            metrics |= monitor.after(before, done.steps)
        done.seconds += group.barrier(0 if group.rank else perf_counter() - started)[0]
        row = {"steps": done.steps, "seconds": done.seconds, **metrics}
        expected = round(done.steps / (1 - done.remaining(self.settings)))
        return Iteration(done.iterations, done.steps, expected, done.seconds, row, self.policy)

    def snapshot(self) -> Tree:
        """On rank 0: all of its own state, and what differs on the other ranks."""
        group, components = self.engine.group, self._components().items()
        states = {
            name: each.snapshot() for name, each in components if not group.rank or each.per_rank
        }
        ours = {"rng": self.rng.bit_generator.state, "parts": states}
        return {"used": asdict(self.progress), **ours, "other_ranks": group.gather(ours)[1:]}

    def start(self, saved: Tree | None) -> None:
        """On every rank: from rank 0's checkpoint, or else from its initial weights."""
        group = self.engine.group
        group.barrier()
        saved = group.broadcast(saved)
        if saved is not None:
            self._restore(saved)
        elif group.size > 1:
            shared = {n: each for n, each in self.method.components().items() if not each.per_rank}
            states = group.broadcast({name: each.snapshot() for name, each in shared.items()})
            for name, component in shared.items():
                component.restore(states[name])

    def _components(self) -> dict[str, Stateful]:
        collector = {} if self.source is None else {"collector": self.source}
        return {**self.method.components(), **self.monitors, **collector}

    def _restore(self, saved: Tree) -> None:
        group, ranks = self.engine.group, [saved, *saved["other_ranks"]]
        self.progress, is_same_size = Progress(**saved["used"]), len(ranks) == group.size
        if is_same_size:
            self.rng.bit_generator.state = ranks[group.rank]["rng"]
        else:
            had = counted(len(ranks), "rank")
            log.info("The run was on %s, so its episodes start afresh.", had)
            self._use_rank_stream()
        for name, component in self._components().items():
            if name not in saved["parts"]:  # a monitor or an environment that is new
                continue
            if not component.per_rank:
                component.restore(saved["parts"][name])
            elif is_same_size:
                component.restore(ranks[group.rank]["parts"][name])
            else:
                states = [each["parts"][name] for each in ranks]
                component.redistribute(states, group.rank, group.size)

    def _use_rank_stream(self) -> None:
        """In place, since the method holds the same generator."""
        stream = Stream.RANK.generator(
            self.settings.seed, self.engine.group.rank, self.progress.steps
        )
        self.rng.bit_generator.state = stream.bit_generator.state

    def _iterate(self) -> tuple[dict[str, float], int]:
        """This rank's metrics, and the steps that it took."""
        started, waits, source = perf_counter(), list[float](), self.source
        steps_before = source.steps if source else 0

        def collect(
            sample: bool = True, forcing: TeacherForcing | None = None, turn: Turn | None = None
        ) -> Rollout:
            assert source is not None
            asked = perf_counter()
            if turn and isinstance(source, Collectors):
                rollout = source.take(turn, sample, forcing)
            else:
                rollout = source.collect(self.settings.rollout.steps, sample, forcing)
            waits.append(perf_counter() - asked)
            return rollout

        lr = self.method.begin(self.progress.steps, self.progress.remaining(self.settings))
        self.method.gather(collect)
        for envs in self.method.setup.case_envs.values():
            envs.refuse_if_unstable()
        by_epoch: dict[str, list[float]] = {}
        for epoch in self.method.epochs():
            updates = [epoch] if isinstance(epoch, Update) else epoch
            for name, value in self.engine.optimise(updates, lr).items():
                by_epoch.setdefault(name, []).append(value)
        method_metrics = self.method.finish() or {}
        for name, value in method_metrics.items():
            if name in ("steps", "seconds") or np.ndim(value):
                raise InputError(f"finish() gave {name!r}, which is an array or a reserved name.")
        return {
            **(source.metrics() if source else {"return_mean": math.nan}),
            **method_metrics,
            **{name: sum(values) / len(values) for name, values in by_epoch.items()},
            "lr": lr,
            "collect_seconds": sum(waits, 0.0),
            "update_seconds": perf_counter() - started - sum(waits),
        }, source.steps - steps_before if source else 0


def _merged(rows: Sequence[Mapping[str, float]], counts: set[str]) -> dict[str, float]:
    """The ranks' metrics: `counts` add up, and the rest are averaged where they exist."""
    merged = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]
        merged[name] = sum(values) / (1 if name in counts else len(values)) if values else math.nan
    return merged
