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
from typing import ParamSpec

import cloudpickle
import numpy as np
import torch.distributed as dist

from distill import user_code
from distill.errors import InputError, LeaderStopped, RunError
from distill.launch import LOOPBACK, Launch
from distill.runs.folder import Run
from distill.settings.schema import Settings
from distill.streams import protect_standard_streams
from distill.training.rendezvous import joined, launchers_store
from distill.training.team import SOLO, Ranks, Team, TeamError

P = ParamSpec("P")
Work = Callable[[Team], str]  # another rank's part of a job; it gives the name of the run's folder

_WORKER = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from distill.jobs.ranks import work; work(*sys.argv[1:4])"
)
_GAVE_UP = 3  # a worker's exit status when it has lost the others
_GRACE_SECONDS = 10.0  # for rank 0 to end by itself, once another rank has given up


class Leading:
    """Rank 0's side. The others wait either for work, or for word that there is none."""

    def __init__(self, team: Ranks) -> None:
        self.team, self.are_waiting = team, True

    def hand_out(self, work: Work, settings: Settings) -> Team:
        try:
            with user_code.by_value():
                packed = np.frombuffer(cloudpickle.dumps(work), np.uint8)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"the environment or the teacher cannot be sent to the other ranks ({error}). "
                "Name them as file.py:function instead."
            ) from None
        terms = [
            settings.team.timeout,
            settings.team.mode == "gather",
            settings.device.startswith("cuda"),
        ]
        self.team.announce({"work": packed, "terms": terms})
        self.are_waiting = False
        self.team.configure(*terms)  # type: ignore[arg-type]
        return self.team

    def dismiss(self, status: int, run: Run | None = None) -> None:
        if self.are_waiting:
            with suppress(TeamError):
                self.team.announce({"status": status, "run": run and str(run.path)})


_leading: ContextVar[Leading | None] = ContextVar("leading", default=None)


def launched_team() -> Team:
    return leading.team if (leading := _leading.get()) else SOLO


def on_every_rank(train: Callable[P, Run]) -> Callable[P, Run]:
    """Under a launcher, rank 0 makes the call and the others follow it."""

    @wraps(train)
    def lead_or_follow(*args: P.args, **kwargs: P.kwargs) -> Run:
        launch = None if dist.is_initialized() else Launch.detect()
        if launch is None:
            return train(*args, **kwargs)
        if launch.rank:
            return follow(launch)
        with joined(launchers_store(launch), launch) as team:
            token = _leading.set(leading := Leading(team))
            try:
                run = train(*args, **kwargs)
            except BaseException as error:
                leading.dismiss(2 if isinstance(error, InputError) else 1)
                raise
            finally:
                _leading.reset(token)
            leading.dismiss(0, run)
            return run

    return lead_or_follow


@contextmanager
def open_team(settings: Settings, work: Work) -> Iterator[Team]:
    """On rank 0: the launcher's ranks, or `workers` of its own; the others do `work`."""
    with ExitStack() as opened:
        leading = _leading.get()
        size = leading.team.size if leading else settings.workers
        if size > settings.rollout.envs:
            raise InputError(
                f"{size} ranks cannot share {settings.rollout.envs} environments. "
                f"Give --set rollout.envs={size} or more."
            )
        if leading is None and size > 1:
            leading = Leading(opened.enter_context(_local_ranks(size)))
        yield (
            SOLO if leading is None or not leading.are_waiting else leading.hand_out(work, settings)
        )


def follow(launch: Launch, store: dist.Store | None = None) -> Run:
    """The life of any rank but 0. The run's folder is on rank 0's machine."""
    with joined(store or launchers_store(launch), launch) as team:
        word = team.announce(None)
        if "work" in word:
            team.configure(*word["terms"])
            return Run(Path(pickle.loads(word["work"].tobytes())(team)))
    if word["status"]:
        raise LeaderStopped(word["status"])
    return Run(Path(word["run"]))


def work(rank: str, size: str, store: str) -> None:
    """A process that `--workers` started. It speaks only of a fault of its own."""
    logging.getLogger("distill").setLevel(logging.ERROR)
    protect_standard_streams()
    try:
        follow(_local_launch(int(rank), int(size)), dist.FileStore(store, int(size)))
    except (LeaderStopped, KeyboardInterrupt):
        pass
    except TeamError:
        sys.exit(_GAVE_UP)
    except (InputError, RunError) as error:
        sys.exit(f"error: on rank {rank}, {error}")


def _local_launch(rank: int, size: int) -> Launch:
    return Launch(rank, size, rank, size, LOOPBACK, 0)


@contextmanager
def _local_ranks(size: int) -> Iterator[Ranks]:
    """They meet through a file, and talk on the loopback interface alone."""
    if dist.is_initialized():
        raise InputError(
            "this process is already in a torch.distributed group. Leave out --workers."
        )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        path, is_over = f"{folder}/store", threading.Event()
        for rank in range(1, size):
            command = [sys.executable, "-c", _WORKER, str(rank), str(size), path, *sys.path]
            # Its own session keeps Ctrl-C from it; rank 0 passes that on between iterations.
            process = subprocess.Popen(command, start_new_session=True)
            opened.callback(process.wait)
            opened.callback(process.kill)
            threading.Thread(target=_end_if_stuck, args=(process, is_over), daemon=True).start()
        opened.callback(is_over.set)
        yield opened.enter_context(joined(dist.FileStore(path, size), _local_launch(0, size)))


def _end_if_stuck(process: subprocess.Popen[bytes], is_over: threading.Event) -> None:
    """No launcher is there to end a rank 0 that hangs."""
    if process.wait() == _GAVE_UP and not is_over.wait(_GRACE_SECONDS):
        print(
            "error: rank 0 has not answered within team.timeout. The last checkpoint is kept.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)
