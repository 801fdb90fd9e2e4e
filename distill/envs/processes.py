"""Slow environments, shared out among one worker process a core.

Gymnasium's AsyncVectorEnv takes a process for each copy; here each worker steps many. Workers are
fresh interpreters, so a user's script needs no `__main__` guard and no thread is forked.
"""

import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from distill.arrays import Array, Floats, Tree
from distill.envs.base import Envs, Step
from distill.envs.source import EnvSource
from distill.envs.vector import SerialEnvs
from distill.errors import InputError, RunError
from distill.standard_streams import protect_standard_streams

_SHARED_FACTS = ("observation_space", "action_space", "time_limit")
_WORKER = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from distill.envs.processes import serve; serve(int(sys.argv[1]))"
)


class WorkerError(Exception):
    """An exception in a worker's environment; the message is its traceback."""


class ProcessEnvs(Envs):
    def __init__(self, source: EnvSource, count: int, workers: int) -> None:
        self.name, self.count = source.name, count
        self.backend = f"Gymnasium in {workers} worker process{'es' * (workers > 1)}"
        self.shares = np.array_split(np.arange(count), workers)
        self.processes: list[subprocess.Popen[bytes]] = []
        self.connections: list[Connection] = []
        try:
            recipe = cloudpickle.dumps(source.portable())
            for _ in range(workers):
                self._start_worker()
            facts = self._ask([(recipe, len(share)) for share in self.shares])[0]
            self.observation_space, self.action_space, self.time_limit = facts
        except BaseException:
            self.close()
            raise

    def _reset(self, seeds: Sequence[int]) -> Floats:
        requests = [("_reset", [seeds[i] for i in share]) for share in self.shares]
        return np.concatenate(self._ask(requests))

    def _step(self, actions: Array) -> Step:
        steps = self._ask([("_step", actions[share]) for share in self.shares])
        *arrays, _, infos = zip(*steps, strict=True)  # a worker's copies never take a step to reset
        info = {key: np.concatenate([each[key] for each in infos]) for key in infos[0]}
        return Step._make([*map(np.concatenate, arrays), None, info])

    def snapshot(self) -> Tree | None:
        saved = self._ask([("snapshot",)] * len(self.shares))
        if None in saved:
            return None
        return {"copies": [copy for share in saved for copy in share["copies"]]}

    def restore(self, saved: Tree) -> bool:
        if "copies" not in saved:
            return False
        shares = ({"copies": [saved["copies"][i] for i in share]} for share in self.shares)
        return all(self._ask([("restore", share) for share in shares]))

    def close(self) -> None:
        for connection in self.connections:
            connection.close()
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)
            process.kill()
            process.wait()

    def _start_worker(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _WORKER, str(theirs.fileno()), *sys.path]
            # Its own session keeps Ctrl-C from the worker while the run writes its checkpoint.
            self.processes.append(
                subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
            )
        self.connections.append(Connection(ours.detach()))

    def _ask(self, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            for connection, request in zip(self.connections, requests, strict=True):
                connection.send(request)
            replies = [connection.recv() for connection in self.connections]
        except (EOFError, OSError):
            raise RunError(
                f"a worker process of {self.name} died. "
                "To find out why, run it in one process with --set rollout.backend=serial."
            ) from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


def serve(descriptor: int) -> None:
    """A worker's life: answer requests until the run closes the connection, or dies."""
    protect_standard_streams()
    connection = Connection(descriptor)
    envs: SerialEnvs | None = None
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv()
            try:
                if envs is None:
                    recipe, count = request
                    envs = SerialEnvs(cloudpickle.loads(recipe), count)
                    reply: Any = [getattr(envs, fact) for fact in _SHARED_FACTS]
                else:
                    reply = getattr(envs, request[0])(*request[1:])
            except InputError as error:
                reply = error
            except Exception:
                reply = WorkerError(f"in a worker process:\n{traceback.format_exc()}")
            connection.send(reply)
    if envs is not None:
        envs.close()
