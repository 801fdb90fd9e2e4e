"""Giving each rank on a machine a GPU of its own, for its networks and for its simulator."""

import os

import torch

from distill.errors import InputError
from distill.training.distributed.group import ProcessGroup


def for_rank(device: str, local_rank: int) -> str:
    """Rank 0's device, moved on by the local rank. A launcher may show each rank only its own."""
    kind, _, index = device.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        return device
    return f"cuda:{(int(index or 0) + local_rank) % max(1, torch.cuda.device_count())}"


def for_worker(rank: int) -> dict[str, str]:
    """The variables of a process that `--workers` starts. Its own GPU is its `cuda:0`."""
    variables = dict(os.environ)
    count = torch.cuda.device_count()
    if count > 1:
        listed = variables.get("CUDA_VISIBLE_DEVICES")
        visible = listed.split(",") if listed else [str(i) for i in range(count)]
        variables["CUDA_VISIBLE_DEVICES"] = visible[rank % count].strip()
    return variables


def make_current(local_rank: int) -> None:
    """So that a simulator which is built on "cuda" is on this rank's GPU."""
    count = torch.cuda.device_count()
    if count > 1:
        torch.cuda.set_device(local_rank % count)


def refuse_a_crowded_gpu(simulators_device: str, group: ProcessGroup) -> None:
    """Under a launcher, a factory that names `cuda:0` would put every rank's simulator there."""
    is_misplaced = simulators_device == "cuda:0" and for_rank("cuda", group.local_rank) != "cuda:0"
    if group.sum(is_misplaced)[0]:
        raise InputError(
            "several ranks have built their simulators on cuda:0, though each has a GPU of its "
            'own. In the factory, use the device f"cuda:{torch.cuda.current_device()}". Or start '
            "the ranks with --workers, or with srun --gpus-per-task=1."
        )
