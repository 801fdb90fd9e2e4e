"""The collective operations of a job's ranks. All ranks must make the same calls in order."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from safetensors.numpy import load, save

from distill.arrays import Array
from distill.cpus import Binding, ranks_sharing
from distill.errors import RunError
from distill.storage import put_arrays, take_arrays


class ProcessGroup:
    """A group of one process, whose collective operations have nothing to do."""

    rank, size, local_rank = 0, 1, 0
    cpu_sharers = 1  # the ranks that run on this one's CPUs, itself included
    gathers = False  # rank 0 gathers all samples and optimises alone
    seconds = 0.0  # spent in these calls so far, waiting included

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` by its sum over the ranks."""

    def broadcast_tensor(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` by rank 0's."""

    def sum(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        self.all_reduce(totals)
        return totals.tolist()

    def mean(self, value: float, weight: float = 1.0) -> float:
        if self.size == 1:
            return value
        total, weights = self.sum(value * weight, weight)
        return total / weights

    def all_gather(self, values: Array) -> Array:
        """Every rank's vector, a row each."""
        table = torch.zeros((self.size, len(values)), dtype=torch.float64)
        table[self.rank] = torch.as_tensor(values)
        self.all_reduce(table)
        return table.numpy()

    def barrier(self, first: float = 0, second: float = 0) -> list[float]:
        """Wait for all ranks, and sum two numbers. Rank 0's `heartbeat` keeps off the timeout."""
        while True:
            is_heartbeat, *totals = self.sum(0, first, second)
            if not is_heartbeat:
                return totals

    def heartbeat(self) -> None:
        """Rank 0 calls this during long work, so that ranks in `barrier` do not time out."""

    def disband(self) -> None:
        """Training is over: the other ranks exit, and rank 0 evaluates alone."""

    def gather(self, tree: Any) -> list[Any]:
        """On rank 0, every rank's tree of arrays and JSON values; elsewhere, none."""
        return [tree]

    def broadcast(self, tree: Any) -> Any:
        """On every rank, rank 0's tree of arrays and JSON values."""
        return tree

    def share(self, count: int) -> int:
        """This rank's part of `count`."""
        return count // self.size + (self.rank < count % self.size)


SINGLE_PROCESS = ProcessGroup()


class TorchProcessGroup(ProcessGroup):
    """The processes of torch.distributed's default group."""

    def __init__(self, local_rank: int, timeout: float) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.local_rank, self.timeout = local_rank, timeout
        self.handle, self.quiet_until = None, 0.0

    def configure(self, timeout: float, gathers: bool, on_gpus: bool) -> None:
        with self._communicating():
            backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
            self.handle = dist.new_group(timeout=timedelta(seconds=timeout), backend=backend)
        self.timeout, self.gathers = timeout, gathers
        own = Binding.own()
        every = self.broadcast(self.gather(list(own)))
        self.cpu_sharers = ranks_sharing(own, [Binding(*each) for each in every])

    def all_reduce(self, tensor: torch.Tensor) -> None:
        with self._communicating():
            dist.all_reduce(tensor, group=self.handle)

    def broadcast_tensor(self, tensor: torch.Tensor) -> None:
        with self._communicating():
            dist.broadcast(tensor, 0, group=self.handle)

    def heartbeat(self) -> None:
        if perf_counter() > self.quiet_until:
            self.sum(1, 0, 0)
            self.quiet_until = perf_counter() + min(1, self.timeout / 4)

    def disband(self) -> None:
        self.quiet_until = math.inf

    def gather(self, tree: Any) -> list[Any]:
        packed = _packed(tree if self.rank else None)
        lengths = self.all_gather(np.array([len(packed)]))[:, 0].astype(int).tolist()
        padded = torch.nn.functional.pad(packed, (0, max(lengths) - len(packed)))
        received = None if self.rank else [torch.empty_like(padded) for _ in lengths]
        with self._communicating():
            dist.gather(padded, received, 0, group=self.handle)
        if received is None:
            return []
        others = zip(received[1:], lengths[1:], strict=True)
        return [tree, *(_unpacked(each[:length]) for each, length in others)]

    def broadcast(self, tree: Any) -> Any:
        packed = _packed(None if self.rank else tree)
        length = torch.tensor([len(packed)])
        self.broadcast_tensor(length)
        if self.rank:
            packed = torch.empty(int(length), dtype=torch.uint8)
        self.broadcast_tensor(packed)
        return _unpacked(packed) if self.rank else tree

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        started = perf_counter()
        try:
            yield
        except RuntimeError as error:
            if "Duplicate GPU" in str(error):  # NCCL's words
                raise RunError(
                    "two ranks are on one GPU. Start no more ranks on a machine than it has GPUs."
                ) from error
            cause = "has died"
            if re.search("timed out|timeout", str(error).lower()):
                cause = f"has not answered for {self.timeout:g} s (team.timeout)"
            message = f"another rank {cause}, so rank {self.rank} of {self.size} stops."
            raise RankError(message) from error
        finally:
            self.seconds += perf_counter() - started


class RankError(RunError):
    """Another rank has died, or does not answer."""


def _packed(tree: Any) -> torch.Tensor:
    arrays: dict[str, Array] = {}
    header = json.dumps(take_arrays(tree, ".", arrays)).encode()
    content = save({"header": np.frombuffer(header, np.uint8), **arrays})
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _unpacked(packed: torch.Tensor) -> Any:
    arrays = {name: array.copy() for name, array in load(packed.numpy().tobytes()).items()}
    return put_arrays(json.loads(arrays["header"].tobytes()), arrays)
