"""This process's place in a job that torchrun, mpirun or srun started."""

import os
import re
import socket
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from distill.errors import InputError

# Each launcher's rank, number of ranks, and the same two within this machine.
_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPEN_MPI = tuple(f"OMPI_COMM_WORLD_{end}" for end in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
# MPICH's and Intel's mpirun set all four; `srun --mpi=pmi2` sets the first two.
_PMI = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
# Not SLURM_NTASKS, which a batch script has too, where only one process runs.
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE")
_VARIABLES = (_TORCHRUN, _OPEN_MPI, _PMI, _SRUN)  # the innermost launcher is first
_JOB_NAMES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID")
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Launch:
    rank: int
    size: int
    local_rank: int
    local_size: int
    host: str  # of the rendezvous store
    port: int
    has_store: bool = False  # torchrun's agent already serves the store

    @property
    def is_local(self) -> bool:
        return self.local_size == self.size or self.host in (LOOPBACK, "localhost")

    @classmethod
    def detect(cls, environment: Mapping[str, str] = os.environ) -> "Launch | None":
        """This process's place, from the launcher's variables. None unless there are several."""
        names = next((each for each in _VARIABLES if {*each[:2]} <= environment.keys()), None)
        if names is None:
            return None
        rank, size = (_number(environment, name, 0) for name in names[:2])
        if size < 2:
            return None
        if rank >= size:
            raise InputError(
                f"{names[0]} is {rank}, and {names[1]} only {size}. Check the launcher."
            )
        if names == _OPEN_MPI or (names == _PMI and names[3] in environment):
            environment = _without_slurm_step(environment, names)
        elif names != _TORCHRUN and not rank and _is_in_srun_shell(environment):
            return None
        local_rank = _number(environment, names[2], _number(environment, "SLURM_LOCALID", 0))
        tasks = _number(environment, "SLURM_STEP_TASKS_PER_NODE", 1)
        local_size = _number(environment, names[3], tasks)
        job = "".join(environment.get(name, "") for name in _JOB_NAMES)
        port = _number(environment, "MASTER_PORT", 20_000 + zlib.crc32(job.encode()) % 10_000)
        has_store = environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if local_size == size and not has_store:
            host = LOOPBACK
        else:
            host = environment.get("MASTER_ADDR") or _first_node(environment)
        if not host:
            raise InputError(
                "the ranks are on several machines, and do not know where rank 0 is. "
                "Give them MASTER_ADDR, as in: mpirun -x MASTER_ADDR=$(hostname) …"
            )
        return cls(rank, size, local_rank, max(1, local_size), host, port, has_store)


def torchrun_agent(environment: Mapping[str, str] = os.environ) -> str | None:
    """An id of the torchrun that started this process. It stays the same across restarts."""
    run = environment.get("TORCHELASTIC_RUN_ID")
    return None if run is None else f"{run} {socket.gethostname()} {os.getppid()}"


def _without_slurm_step(environment: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    """Drop the Slurm step's variables: only those of the whole job are the same for every rank.

    mpirun starts ranks on its own node directly, and on the others through an srun step.
    """
    of_step = ("SLURM_STEP_", "SLURM_LOCALID")
    kept = {name: value for name, value in environment.items() if not name.startswith(of_step)}
    if names != _OPEN_MPI:  # only Open MPI replaces the step's namespace by its own
        kept.pop("PMIX_NAMESPACE", None)
    return kept


def _is_in_srun_shell(environment: Mapping[str, str]) -> bool:
    """Whether the command was typed in the shell of `srun --pty`, whose other tasks do not run it.

    An srun typed in that shell passes SLURM_PTY_PORT on to its tasks, but gives them no terminal.
    """
    task = environment.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in environment or task == str(os.getpid()):
        return False
    try:
        return Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
    except OSError:
        return True


def _number(environment: Mapping[str, str], name: str, default: int) -> int:
    """The number that a variable starts with. Slurm may go on after it, as in 4(x2),3."""
    if name not in environment:
        return default
    match = re.match(r"\d{1,9}", environment[name].strip())
    if not match:
        raise InputError(f"the variable {name} is {environment[name]!r}. It must be a number.")
    return int(match[0])


def _first_node(environment: Mapping[str, str]) -> str:
    """The first host of a Slurm node list such as gpu[07-09,12],cpu3."""
    nodes = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_JOB_NODELIST", "")
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]
