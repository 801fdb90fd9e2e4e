"""Launchers inside one another, by the variables that each sets."""

import os
import pty
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from distill.training.distributed.launch import Launch

JOB = {"SLURM_JOB_ID": "81", "SLURM_JOB_NODELIST": "n[01-03]", "SLURM_PROCID": "0"}
DAEMONS = {  # the step in which mpirun starts its daemons, on the nodes other than its own
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "n[02-03]",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
    "SLURM_LOCALID": "0",
    "PMIX_NAMESPACE": "slurm.pmix.81.0",
}
PTY = JOB | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_TASKS_PER_NODE": "4",
    "SLURM_PTY_PORT": "45418",
}


def open_mpi(rank, size=6, namespace="prterun-n01-77@1"):
    numbers = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank % 2, "LOCAL_SIZE": 2}
    named = {f"OMPI_COMM_WORLD_{name}": str(number) for name, number in numbers.items()}
    return named | {"PMIX_NAMESPACE": namespace}


def mpich(rank, size=6):
    numbers = {"PMI_RANK": rank, "PMI_SIZE": size, "MPI_LOCALRANKID": rank % 2}
    return {name: str(number) for name, number in numbers.items()} | {"MPI_LOCALNRANKS": "2"}


@contextmanager
def slurm_task(has_terminal):
    """A process that stands for the one that Slurm started."""
    ends = pty.openpty() if has_terminal else os.pipe()[::-1]
    with subprocess.Popen(["sleep", "60"], stdin=ends[1]) as task:
        try:
            yield {"SLURM_TASK_PID": str(task.pid)}
        finally:
            task.kill()
            for end in ends:
                os.close(end)


@pytest.mark.parametrize("mpirun", [open_mpi, mpich])
def test_the_ranks_of_mpirun_inside_sbatch_choose_one_meeting_place(mpirun):
    found = [Launch.detect(JOB | (DAEMONS if rank > 1 else {}) | mpirun(rank)) for rank in range(6)]
    assert [(each.rank, each.local_rank) for each in found] == [(n, n % 2) for n in range(6)]
    assert {(each.host, each.port) for each in found} == {("n01", found[0].port)}


def test_launches_within_one_job_take_different_ports():
    one, other = (Launch.detect(JOB | open_mpi(0, namespace=name)) for name in "ab")
    assert one.port != other.port
    one, other = (Launch.detect(JOB | DAEMONS | {"SLURM_STEP_ID": step}) for step in "01")
    assert one.port != other.port and one.host == "n02"


def test_a_command_typed_in_the_shell_of_srun_pty_is_one_process():
    assert Launch.detect(PTY) is None
    with slurm_task(has_terminal=True) as shell:
        assert Launch.detect(PTY | shell) is None
        assert Launch.detect(PTY | shell | {"PMI_RANK": "0", "PMI_SIZE": "4"}) is None


def test_a_launcher_typed_in_that_shell_still_gives_ranks():
    torchrun = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    with slurm_task(has_terminal=True) as shell:
        for launcher in (torchrun, open_mpi(0, 2), mpich(0, 2)):
            assert Launch.detect(PTY | shell | launcher).size == 2
    assert Launch.detect(PTY | {"SLURM_TASK_PID": str(os.getpid())}).size == 4
    assert Launch.detect(PTY | {"SLURM_PROCID": "3"}).rank == 3
    if Path("/proc").is_dir():
        with slurm_task(has_terminal=False) as script:
            assert Launch.detect(PTY | script).size == 4
