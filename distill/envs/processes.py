"""Slow environments, divided among worker processes, one for each core.

Gymnasium's AsyncVectorEnv takes a process for each copy; here each worker steps many. Workers are
fresh interpreters, so a user's script needs no `__main__` guard and no thread is forked.
"""

import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import numpy as np

from distill.arrays import Array, Flags, Floats, Tree
from distill.envs.base import Envs, Step
from distill.envs.interventions import Intervention
from distill.envs.source import EnvSource
from distill.envs.success import unreported
from distill.envs.vector import SerialEnvs
from distill.errors import InputError, RunError, counted
from distill.standard_streams import protect_standard_streams

_WORKER = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from distill.envs.processes import serve; serve(int(sys.argv[1]))"
)


class WorkerError(Exception):
    """An exception in a worker's environment; the message is its traceback."""


class ProcessEnvs(Envs):
    def __init__(self, source: EnvSource, count: int, workers: int) -> None:
        self.name, self.count = source.name, count
        self.backend = f"Gymnasium in {counted(workers, 'worker process', 'worker processes')}"
        self.shards = np.array_split(np.arange(count), workers)
        self.processes: list[subprocess.Popen[bytes]] = []
        self.connections: list[Connection] = []
        try:
            pickled = cloudpickle.dumps(source.portable())
            for _ in range(workers):
                self._start_worker()
            replies = self._request([(pickled, len(shard)) for shard in self.shards])
            self.observation_space, self.action_space, self.time_limit, self.simulator = replies[0]
        except BaseException:
            self.close()
            raise

    def _reset(self, seeds: Sequence[int]) -> Floats:
        requests = [("_reset", [seeds[i] for i in shard]) for shard in self.shards]
        return np.concatenate(self._request(requests))

    def _step(self, actions: Array) -> Step:
        steps = self._request([("_step", actions[shard]) for shard in self.shards])
        *arrays, _, infos, said = zip(*steps, strict=True)  # its copies never take a step to reset
        info = {key: np.concatenate([each[key] for each in infos]) for key in infos[0]}
        step = Step._make([*map(np.concatenate, arrays), None, info, None])
        if all(each is None for each in said):
            return step
        pairs = zip(said, self.shards, strict=True)
        parts = [unreported(len(shard)) if each is None else each for each, shard in pairs]
        return step._replace(success=np.concatenate(parts))

    def keep_only(self, needed: Flags) -> None:
        self._request([("keep_only", needed[shard]) for shard in self.shards])

    def intervene(self, intervention: Intervention) -> None:
        self._request([("intervene", intervention.of(shard)) for shard in self.shards])

    def snapshot(self) -> Tree | None:
        saved = self._request([("snapshot",)] * len(self.shards))
        if None in saved:
            return None
        return {"copies": [copy for shard in saved for copy in shard["copies"]]}

    def restore(self, saved: Tree) -> bool:
        if "copies" not in saved:
            return False
        shards = ({"copies": [saved["copies"][i] for i in shard]} for shard in self.shards)
        return all(self._request([("restore", shard) for shard in shards]))

    def close(self) -> None:
        for connection in self.connections:
            connection.close()
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)
            process.kill()
            process.wait()

    def _start_worker(self) -> None:
        parent, child = Pipe()
        self.connections.append(parent)
        with child:
            command = [sys.executable, "-c", _WORKER, str(child.fileno()), *sys.path]
            # A new session keeps Ctrl-C from the worker while the run writes its checkpoint.
            worker = subprocess.Popen(command, pass_fds=[child.fileno()], start_new_session=True)
        self.processes.append(worker)

    def _request(self, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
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
    """A worker's main loop: answer requests until the run closes the connection, or dies."""
    protect_standard_streams()
    connection = Connection(descriptor)
    envs: SerialEnvs | None = None
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv()
            try:
                if envs is None:
                    pickled, count = request
                    envs = SerialEnvs(cloudpickle.loads(pickled), count)
                    spaces = envs.observation_space, envs.action_space
                    reply: Any = *spaces, envs.time_limit, envs.simulator
                else:
                    reply = getattr(envs, request[0])(*request[1:])
            except InputError as error:
                reply = error
            except Exception:
                reply = WorkerError(f"in a worker process:\n{traceback.format_exc()}")
            connection.send(reply)
    if envs is not None:
        envs.close()
