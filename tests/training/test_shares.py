"""Each rank's own GPU and CPUs. The number of GPUs is pretended, and nothing runs on one."""

import pytest
import torch

import distill
from distill import cpus
from distill.cpus import Binding, ranks_sharing, thread_count
from distill.training import engine
from distill.training.distributed import gpus
from distill.training.distributed.group import ProcessGroup


def rank_of_four(local_rank):
    group = ProcessGroup()
    group.size, group.local_rank = 4, local_rank
    return group


@pytest.mark.parametrize(
    ("asked", "visible", "expected"),
    [
        ("cuda", 1, "cuda:0"),
        ("cuda", 4, "cuda:3"),
        ("cuda:0", 4, "cuda:3"),  # as a run takes it from its simulator
        ("cuda:4", 8, "cuda:7"),
        ("cpu", 4, "cpu"),
    ],
)
def test_a_rank_trains_on_its_own_gpu(monkeypatch, asked, visible, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(engine, "_usable_device", torch.device)
    with engine.open_engine(1, asked, group=rank_of_four(3)) as opened:
        assert str(opened.device) == expected


def test_a_worker_sees_only_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [gpus.for_worker(rank)["CUDA_VISIBLE_DEVICES"] for rank in (1, 2, 3)] == ["1", "2", "0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert gpus.for_worker(1)["CUDA_VISIBLE_DEVICES"] == "6"


def test_a_simulator_on_another_ranks_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for device, local_rank in (("cuda:0", 0), ("cuda:2", 2), ("cuda", 2), ("cpu", 2)):
        gpus.refuse_a_crowded_gpu(device, rank_of_four(local_rank))
    with pytest.raises(distill.InputError, match="current_device"):
        gpus.refuse_a_crowded_gpu("cuda:0", rank_of_four(2))


@pytest.mark.parametrize(
    ("masks", "available", "threads"),
    [
        ([range(4 * i, 4 * i + 4) for i in range(4)], 4, 4),  # srun --cpus-per-task=4
        ([range(8), range(8), range(8, 16), range(8, 16)], 8, 4),  # mpirun --bind-to socket
        ([range(16)] * 4, 16, 4),
        ([range(16)] * 4, 8, 2),  # in a container with a quota of 8
    ],
)
def test_cpus_are_divided_once(monkeypatch, masks, available, threads):
    monkeypatch.setattr(cpus, "available_cpus", lambda: available)
    every = [Binding(host, mask) for host in ("here", "there") for mask in masks]
    assert thread_count(0, ranks_sharing(every[0], every)) == threads
