"""Where the arithmetic runs: in the kernels where they apply, otherwise in torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads the kernels' BLAS, so that its threads can be limited)
import torch
from threadpoolctl import threadpool_limits

from distill.arrays import Array, Floats
from distill.cpus import thread_count
from distill.errors import InputError, RunError
from distill.fused import layout
from distill.fused.inference import BLOCK, fastest_forward, inference
from distill.fused.update import run_epoch
from distill.policies.networks import Network
from distill.policies.policy import Forward, Policy
from distill.training.lesson import Lesson
from distill.training.sequences import PADDING

T = TypeVar("T")

_ROWS_PER_THREAD = 4 * BLOCK  # fewer are not worth waking a thread for
_WORK_FOR_THREADS = 2e7  # weights × rows; on a smaller step, torch's threads only slow it down


class Engine:
    def __init__(self, threads: int, device: torch.device, fused: bool) -> None:
        self.threads, self.device = threads, device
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

    def infer(self, network: Network, inputs: Floats) -> Floats:
        """The network's outputs for many rows."""
        infer = self._inference(network)
        shares = min(self.threads, len(inputs) // _ROWS_PER_THREAD)
        if shares < 2 or not self.fuses(network):
            return infer(inputs)
        # Cutting between the kernel's blocks gives the same bits on any number of threads.
        rows = BLOCK * math.ceil(len(inputs) / shares / BLOCK)
        calls = [partial(infer, inputs[i : i + rows]) for i in range(0, len(inputs), rows)]
        return np.concatenate(self._together(calls))

    def teach(self, lessons: Sequence[Lesson], lr: float) -> dict[str, float]:
        """Run lessons that share no weights. Returns the mean of each reported term."""
        # Kernels free the interpreter, so they run beside each other, and beside torch.
        fused = [lesson for lesson in lessons if self._has_kernel(lesson)]
        plain = [lesson for lesson in lessons if not self._has_kernel(lesson)]
        calls = [partial(self._epochs, group, lr) for group in (plain, *zip(fused)) if group]
        outcomes = [outcome for group in self._together(calls) for outcome in group]
        metrics: dict[str, float] = {}
        for lesson, (totals, norms) in zip(plain + fused, outcomes, strict=True):
            if not math.isfinite(norms):
                raise RunError(
                    f"the {lesson.learner.name}'s gradient is {norms}. "
                    "Lower optim.lr, or check the size of the observations and rewards."
                )
            metrics |= dict(zip(lesson.loss.terms, (totals / lesson.rows).tolist(), strict=True))
            steps = math.ceil(len(lesson.order) / lesson.minibatch)
            metrics[f"grad_norm_{lesson.learner.name}"] = norms / steps
        return metrics

    def _has_kernel(self, lesson: Lesson) -> bool:
        return self.fuses(lesson.learner.network) and lesson.loss.kernel() is not None

    def _epochs(self, lessons: Sequence[Lesson], lr: float) -> list[tuple[Array, float]]:
        return [
            (self._fused_epoch if self._has_kernel(lesson) else self._torch_epoch)(lesson, lr)
            for lesson in lessons
        ]

    def _fused_epoch(self, lesson: Lesson, lr: float) -> tuple[Array, float]:
        totals, loss = np.zeros(len(lesson.loss.terms)), lesson.loss.kernel()
        assert loss is not None
        mlp, adam = self._view(lesson.learner.network), lesson.learner.kernel_state()
        rows = (lesson.inputs, lesson.targets, lesson.order, lesson.minibatch)
        return totals, run_epoch(mlp, loss, adam, *rows, lr, totals)

    def _torch_epoch(self, lesson: Lesson, lr: float) -> tuple[Array, float]:
        totals, norms = torch.zeros(len(lesson.loss.terms), device=self.device), 0.0
        work = len(lesson.learner.weights) * lesson.order[: lesson.minibatch].size
        with _torch_threads(self.threads if work > _WORK_FOR_THREADS else 1):
            for picks in lesson.minibatches():
                outputs = lesson.learner.network(self._tensor(lesson.inputs[picks]))
                if picks.ndim == 2:
                    real = picks != PADDING
                    outputs, picks = outputs[self._tensor(real)], picks[real]
                loss, terms = lesson.loss(outputs, self._tensor(lesson.targets[picks]))
                lesson.learner.compute_gradient(loss)
                norms += lesson.learner.apply_gradient(lr)
                totals += torch.stack(terms).detach().sum(1)
                if not math.isfinite(norms):
                    break
        return totals.cpu().numpy(), norms

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def _together(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        if self.threads == 1:
            return [call() for call in calls]
        others = [self._pool.submit(call) for call in calls[1:]]
        return [calls[0](), *(other.result() for other in others)]


@contextmanager
def open_engine(threads: int = 0, device: str = "cpu", fused: bool = True) -> Iterator[Engine]:
    """Libraries' own thread pools only slow small matrices down, so they rest meanwhile."""
    engine = Engine(thread_count(threads), _usable_device(device), fused)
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
