"""Where the arithmetic runs: in the kernels where they apply, otherwise in torch."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads its BLAS, so that its threads can be limited)
import torch
from threadpoolctl import threadpool_limits

from distill.arrays import Floats
from distill.cpus import thread_count
from distill.errors import InputError, RunError
from distill.fused import layout
from distill.fused.inference import BLOCK, fastest_forward, inference
from distill.policies.networks import Trainable
from distill.policies.policy import Forward, Policy
from distill.training.lesson import Lesson
from distill.training.replicas import all_reduced, gathered
from distill.training.steps import Outcome, Steps
from distill.training.team import SOLO, Team

T = TypeVar("T")

_ROWS_PER_THREAD = 4 * BLOCK  # fewer are not worth waking a thread for
_WORK_FOR_THREADS = 2e7  # weights × rows; on a smaller step, torch's threads only slow it down


class Engine:
    def __init__(self, threads: int, device: torch.device, fused: bool, team: Team = SOLO) -> None:
        self.threads, self.device, self.team = threads, device, team
        self.fused = fused and device.type == "cpu"
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._view = cache(layout.view)
        self._inference = cache(partial(inference, fused=self.fused))
        self.fuses = cache(lambda network: self.fused and layout.is_supported(network))

    def single(self) -> "Engine":
        """One for a thread of its own, to work beside others."""
        return Engine(1, self.device, self.fused)

    def forward(self, policy: Policy) -> Forward:
        return fastest_forward(policy, self.fused)

    def infer(self, network: Trainable, inputs: Floats) -> Floats:
        """The network's outputs for many rows."""
        infer = self._inference(network)
        shares = min(self.threads, len(inputs) // _ROWS_PER_THREAD)
        if not self.fuses(network):  # in blocks, or a rollout of images would take gigabytes
            return np.concatenate(
                [infer(block) for block in np.split(inputs, range(1024, len(inputs), 1024))]
            )
        if shares < 2:
            return infer(inputs)
        # Cutting between the kernel's blocks gives the same bits on any number of threads.
        rows = BLOCK * math.ceil(len(inputs) / shares / BLOCK)
        calls = [partial(infer, inputs[i : i + rows]) for i in range(0, len(inputs), rows)]
        return np.concatenate(self._together(calls))

    def teach(self, lessons: Sequence[Lesson], lr: float) -> dict[str, float]:
        """Run lessons that share no weights. Returns the mean of each reported term."""
        if self.team.size == 1:
            outcomes = self._side_by_side(lessons, lr)
        elif self.team.gathers:
            outcomes = gathered(self.team, lessons, partial(self._side_by_side, lr=lr))
        else:
            with self._threads_for(lessons):
                outcomes = all_reduced(self.team, [self._steps(lesson, lr) for lesson in lessons])
        metrics: dict[str, float] = {}
        for lesson, outcome in zip(lessons, outcomes, strict=True):
            learner = lesson.learner
            if not math.isfinite(outcome.norm):
                raise RunError(
                    f"the {learner.name}'s gradient is {outcome.norm}. "
                    "Lower optim.lr, or check the size of the observations and rewards."
                )
            metrics |= dict(zip(lesson.loss.terms, outcome.terms.tolist(), strict=True))
            metrics[f"grad_norm_{learner.name}"] = outcome.norm
            if learner.settings.weight_decay:
                metrics[f"loss_decay_{learner.name}"] = learner.decay_loss()
            if lesson.parts:
                metrics[f"dropped_{learner.name}"] = outcome.dropped
        return metrics

    def _has_kernel(self, lesson: Lesson) -> bool:
        return self.fuses(lesson.learner.network) and lesson.loss.kernel() is not None

    def _steps(self, lesson: Lesson, lr: float) -> Steps:
        mlp = self._view(lesson.learner.network) if self._has_kernel(lesson) else None
        return Steps(lesson, lr, mlp, self.fused)

    def _side_by_side(self, lessons: Sequence[Lesson], lr: float) -> list[Outcome]:
        """Kernels free the interpreter, so they run beside each other, and beside torch."""
        fused = [lesson for lesson in lessons if self._has_kernel(lesson)]
        plain = [lesson for lesson in lessons if not self._has_kernel(lesson)]

        def in_turn(group: Sequence[Lesson]) -> dict[int, Outcome]:
            with self._threads_for(group):
                return {id(lesson): self._steps(lesson, lr).epoch() for lesson in group}

        calls = [partial(in_turn, group) for group in (plain, *zip(fused)) if group]
        outcomes = ChainMap(*self._together(calls))
        return [outcomes[id(lesson)] for lesson in lessons]

    def _threads_for(self, lessons: Sequence[Lesson]) -> AbstractContextManager[None]:
        """Torch's own threads, if a step is large enough to gain from them."""
        is_heavy = any(
            len(each.learner.weights) * each.order[: each.minibatch].size > _WORK_FOR_THREADS
            for each in lessons
            if not self._has_kernel(each)
        )
        return _torch_threads(self.threads) if is_heavy else nullcontext()

    def _together(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        if self.threads == 1:
            return [call() for call in calls]
        others = [self._pool.submit(call) for call in calls[1:]]
        return [calls[0](), *(other.result() for other in others)]


@contextmanager
def open_engine(
    threads: int = 0, device: str = "cpu", fused: bool = True, team: Team = SOLO
) -> Iterator[Engine]:
    """Libraries' own thread pools only slow small matrices down, so they rest meanwhile."""
    if device == "cuda" and team.size > 1:
        # A launcher may show each rank only its own GPU, as srun --gpus-per-task=1 does.
        device = f"cuda:{team.local_rank % max(1, torch.cuda.device_count())}"
    engine = Engine(thread_count(threads, team.local_size), _usable_device(device), fused, team)
    with _torch_threads(1), threadpool_limits(1, "blas"), engine._pool:
        yield engine


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _usable_device(name: str) -> torch.device:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise InputError(
            f"the device {name!r} cannot be used ({cause}). Try --device cpu."
        ) from None
    return torch.device(name)
