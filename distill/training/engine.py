"""Where the arithmetic runs: in the kernels where they apply, otherwise in torch."""

import math
import warnings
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
from distill.kernels import layout
from distill.kernels.convolutions import compiled_convolutions, has_convolutions
from distill.kernels.inference import BLOCK, fastest_forward, inference
from distill.policies.networks import Trainable
from distill.policies.policy import Forward, Policy
from distill.training.distributed import gpus
from distill.training.distributed.group import SINGLE_PROCESS, ProcessGroup
from distill.training.distributed.updates import all_reduced, gathered
from distill.training.steps import Steps, UpdateResult
from distill.training.update import Update

T = TypeVar("T")

_ROWS_PER_THREAD = 4 * BLOCK  # fewer are not worth waking a thread for
_WORK_FOR_THREADS = 2e7  # weights × rows; on a smaller step, torch's threads only slow it down


class Engine:
    def __init__(
        self, threads: int, device: torch.device, fused: bool, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.threads, self.device, self.group = threads, device, group
        self.fused = fused and device.type == "cpu"
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._view = cache(layout.view)
        self._inference = cache(partial(inference, fused=self.fused))
        self.fuses = cache(lambda network: self.fused and layout.is_supported(network))

    def another(self, threads: int) -> "Engine":
        """An engine with threads of its own, to work in parallel with others."""
        return Engine(threads, self.device, self.fused)

    def forward(self, policy: Policy) -> Forward:
        return fastest_forward(policy, self.fused)

    def infer(self, network: Trainable, inputs: Floats) -> Floats:
        """The network's outputs for many rows."""
        infer = self._inference(network)
        shares = min(self.threads, len(inputs) // _ROWS_PER_THREAD)
        # In blocks, or a rollout of images would take gigabytes.
        if not self.fuses(network) or network.state_size:
            return np.concatenate(
                [infer(block) for block in np.split(inputs, range(1024, len(inputs), 1024))]
            )
        if shares < 2:
            return infer(inputs)
        # Cutting between the kernel's blocks gives the same bits on any number of threads.
        rows = BLOCK * math.ceil(len(inputs) / shares / BLOCK)
        calls = [partial(infer, inputs[i : i + rows]) for i in range(0, len(inputs), rows)]
        return np.concatenate(self._together(calls))

    def optimise(self, updates: Sequence[Update], lr: float) -> dict[str, float]:
        """Run updates of networks that share no weights. Returns their metrics."""
        if self.group.size == 1:
            results = self._in_parallel(updates, lr)
        elif self.group.gathers:
            results = gathered(self.group, updates, partial(self._in_parallel, lr=lr))
        else:
            with self._threads_for(updates):
                results = all_reduced(self.group, [self._steps(update, lr) for update in updates])
        metrics: dict[str, float] = {}
        for update, result in zip(updates, results, strict=True):
            optimiser = update.optimiser
            if not math.isfinite(result.norm):
                remedy = "Lower optim.lr, or check the size of the observations and rewards."
                if getattr(update.loss, "is_users", False):
                    remedy = f"Check that your loss is finite. {remedy}"
                raise RunError(f"the {optimiser.name}'s gradient is {result.norm}. {remedy}")
            metrics |= result.metrics | {f"grad_norm_{optimiser.name}": result.norm}
            if optimiser.settings.weight_decay:
                metrics[f"loss_decay_{optimiser.name}"] = optimiser.decay_loss()
            if update.segments:
                metrics[f"dropped_{optimiser.name}"] = result.dropped
        return metrics

    def compiles_convolutions(self, network: Trainable) -> bool:
        return self.fused and has_convolutions(network)

    def _has_kernel(self, update: Update) -> bool:
        return self.fuses(update.optimiser.network) and update.kernel is not None

    def _steps(self, update: Update, lr: float) -> Steps:
        mlp = self._view(update.optimiser.network) if self._has_kernel(update) else None
        if self.compiles_convolutions(update.optimiser.network):
            return Steps(update, lr, mlp, True, partial(compiled_convolutions, self._together))
        return Steps(update, lr, mlp, self.fused)

    def _in_parallel(self, updates: Sequence[Update], lr: float) -> list[UpdateResult]:
        """Kernels release the GIL, so each runs on a thread; torch's updates share another."""
        # Prepared before the threads start, which would otherwise wait for each other's GIL.
        every = [self._steps(update, lr) for update in updates]
        fused, plain = [s for s in every if s.mlp], [s for s in every if not s.mlp]

        def in_turn(some: Sequence[Steps]) -> dict[Steps, UpdateResult]:
            with self._threads_for([steps.update for steps in some]):
                return {steps: steps.epoch() for steps in some}

        calls = [partial(in_turn, some) for some in (plain, *zip(fused)) if some]
        results = ChainMap(*self._together(calls))
        return [results[steps] for steps in every]

    def _threads_for(self, updates: Sequence[Update]) -> AbstractContextManager[None]:
        """Torch's own threads, if a step is large enough to gain from them."""
        is_heavy = any(
            len(each.optimiser.weights) * each.order[: each.minibatch].size > _WORK_FOR_THREADS
            for each in updates
            if not (self._has_kernel(each) or self.compiles_convolutions(each.optimiser.network))
        )
        return _torch_threads(self.threads) if is_heavy else nullcontext()

    def _together(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """This thread makes the first call, and then any that no other has begun."""
        if self.threads == 1:
            return [call() for call in calls]
        others = [self._pool.submit(call) for call in calls[1:]]
        made = {0: calls[0]()}
        for number in range(len(others), 0, -1):
            if others[number - 1].cancel():
                made[number] = calls[number]()
        return [made[n] if n in made else others[n - 1].result() for n in range(len(calls))]


@contextmanager
def open_engine(
    threads: int = 0, device: str = "cpu", fused: bool = True, group: ProcessGroup = SINGLE_PROCESS
) -> Iterator[Engine]:
    """Meanwhile torch and BLAS have one thread each: more only slow small matrices down."""
    if group.size > 1:
        device = gpus.for_rank(device, group.local_rank)
    engine = Engine(thread_count(threads, group.cpu_sharers), _usable_device(device), fused, group)
    cudnn = _exact_cudnn() if engine.device.type == "cuda" else nullcontext()
    with _torch_threads(1), threadpool_limits(1, "blas"), engine._pool, cudnn:
        yield engine


@contextmanager
def _exact_cudnn() -> Iterator[None]:
    """Repeatable and in full float32, so that resuming is exact and exports match the policy."""
    flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    with flags, warnings.catch_warnings():
        # Its remedy would move a cell's weights out of the vector that the optimiser updates.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
        yield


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
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise InputError(
            f"the device {name!r} cannot be used ({cause}). Try --device cpu."
        ) from None
    # Moving a network to "cpu:0" would copy it each time, and leave its optimiser the old copy.
    return probe.device if probe.is_cpu else torch.device(name)
