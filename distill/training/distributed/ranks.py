"""Running one job on several ranks.

Rank 0 reads the arguments and the files, and hands the whole job to the others, so they need
nothing on their own disks but the code.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import cloudpickle
import numpy as np
import torch
import torch.distributed as dist

from distill import user_code
from distill.errors import InputError, LeaderStopped, RunError
from distill.runs.folder import Run
from distill.runs.sweep import Sweep
from distill.settings.schema import Settings
from distill.standard_streams import protect_standard_streams
from distill.torch_defaults import own_defaults
from distill.training.distributed import gpus
from distill.training.distributed.group import (
    SINGLE_PROCESS,
    ProcessGroup,
    RankError,
    TorchProcessGroup,
)
from distill.training.distributed.launch import LOOPBACK, Launch
from distill.training.distributed.rendezvous import joined, launchers_store

P = ParamSpec("P")
R = TypeVar("R", bound=Run | Sweep)
# What the ranks other than 0 run. It returns the path of the run's folder.
RankJob = Callable[[ProcessGroup], str]

_WORKER = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from distill.training.distributed.ranks import work; work(*sys.argv[1:4])"
)
_GAVE_UP = 3  # a worker's exit status when it has lost the others
_GRACE_SECONDS = 10.0  # for rank 0 to end by itself, once another rank has given up


class Leader:
    """Rank 0's handle on the other ranks, which wait for a job or else for an exit status."""

    def __init__(self, group: TorchProcessGroup) -> None:
        self.group, self.are_waiting = group, True

    def send_job(self, work: RankJob, settings: Settings) -> ProcessGroup:
        try:
            with user_code.by_value():
                packed = np.frombuffer(cloudpickle.dumps(work), np.uint8)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"the environment or the teacher cannot be sent to the other ranks ({error}). "
                "Name them as file.py:function instead."
            ) from None
        on_gpus = settings.device.startswith("cuda")
        options = settings.team.timeout, settings.team.mode == "gather", on_gpus
        # By now rank 0 has built any simulator, so this tells whether that is on a GPU.
        uses_cuda = on_gpus or torch.cuda.is_initialized()
        self.group.broadcast({"work": packed, "options": options, "uses_cuda": uses_cuda})
        self.are_waiting = False
        self.group.configure(*options)
        return self.group

    def dismiss(self, status: int, run: Run | Sweep | None = None) -> None:
        if self.are_waiting:
            with suppress(RankError):
                self.group.broadcast(
                    {"status": status, "run": None if run is None else str(run.path)}
                )


_leader: ContextVar[Leader | None] = ContextVar("leader", default=None)


def launched_group() -> ProcessGroup:
    leader = _leader.get()
    return leader.group if leader else SINGLE_PROCESS


def on_every_rank(train: Callable[P, R]) -> Callable[P, Run | R]:
    """Under a launcher, rank 0 makes the call and the others follow it."""

    @wraps(train)
    @own_defaults()
    def lead_or_follow(*args: P.args, **kwargs: P.kwargs) -> Run | R:
        launch = None if dist.is_initialized() else Launch.detect()
        if launch is None:
            return train(*args, **kwargs)
        if launch.rank:
            return follow(launch)
        with joined(launchers_store(launch), launch) as group:
            leader = Leader(group)
            token = _leader.set(leader)
            try:
                run = train(*args, **kwargs)
            except BaseException as error:
                leader.dismiss(2 if isinstance(error, InputError) else 1)
                raise
            finally:
                _leader.reset(token)
            leader.dismiss(0, run)
            return run

    return lead_or_follow


@contextmanager
def open_group(settings: Settings, work: RankJob) -> Iterator[ProcessGroup]:
    """On rank 0: the group of the launcher's ranks, or of new workers. The others run `work`."""
    with ExitStack() as opened:
        leader = _leader.get()
        size = leader.group.size if leader else settings.workers
        if size > settings.rollout.envs:
            raise InputError(
                f"{size} ranks cannot share {settings.rollout.envs} environments. "
                f"Give --set rollout.envs={size} or more."
            )
        if leader is None and size > 1:
            leader = Leader(opened.enter_context(_local_ranks(size)))
        yield leader.send_job(work, settings) if leader and leader.are_waiting else SINGLE_PROCESS


@own_defaults()
def follow(launch: Launch, store: dist.Store | None = None) -> Run:
    """What every rank but 0 does. The run's folder is on rank 0's machine."""
    with joined(store or launchers_store(launch), launch) as group:
        message = group.broadcast(None)
        if "work" in message:
            if message["uses_cuda"]:
                gpus.make_current(launch.local_rank)
            group.configure(*message["options"])
            return Run(Path(pickle.loads(message["work"].tobytes())(group)))
    if message["status"]:
        raise LeaderStopped(message["status"])
    return Run(Path(message["run"]))


def work(rank: str, size: str, store: str) -> None:
    """The main function of a process that `--workers` started. It prints only its own errors."""
    logging.getLogger("distill").setLevel(logging.ERROR)
    protect_standard_streams()
    try:
        follow(_local_launch(int(rank), int(size)), dist.FileStore(store, int(size)))
    except (LeaderStopped, KeyboardInterrupt):
        pass
    except RankError:
        sys.exit(_GAVE_UP)
    except (InputError, RunError) as error:
        sys.exit(f"error: on rank {rank}, {error}")


def _local_launch(rank: int, size: int) -> Launch:
    return Launch(rank, size, rank, size, LOOPBACK, 0)


@contextmanager
def _local_ranks(size: int) -> Iterator[TorchProcessGroup]:
    """The ranks find each other through a file, and use the loopback interface alone."""
    if dist.is_initialized():
        raise InputError(
            "this process is already in a torch.distributed group. Leave out --workers."
        )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        path, is_over = f"{folder}/store", threading.Event()
        for rank in range(1, size):
            command = [sys.executable, "-c", _WORKER, str(rank), str(size), path, *sys.path]
            # Its own session keeps Ctrl-C from it; rank 0 passes that on between iterations.
            process = subprocess.Popen(command, env=gpus.for_worker(rank), start_new_session=True)
            opened.callback(process.wait)
            opened.callback(process.kill)
            threading.Thread(target=_end_if_stuck, args=(process, is_over), daemon=True).start()
        opened.callback(is_over.set)
        yield opened.enter_context(joined(dist.FileStore(path, size), _local_launch(0, size)))


def _end_if_stuck(process: subprocess.Popen[bytes], is_over: threading.Event) -> None:
    """Exit if a worker gave up on rank 0 and rank 0 still hangs, since no launcher will end it."""
    if process.wait() == _GAVE_UP and not is_over.wait(_GRACE_SECONDS):
        message = "error: rank 0 has not answered within team.timeout. The last checkpoint is kept."
        print(message, file=sys.stderr, flush=True)
        os._exit(1)
