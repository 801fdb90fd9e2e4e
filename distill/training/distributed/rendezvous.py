"""How the ranks find each other."""

import os
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import torch.distributed as dist

from distill.errors import RunError
from distill.settings.schema import DistributedSettings
from distill.training.distributed.group import TorchProcessGroup
from distill.training.distributed.launch import LOOPBACK, Launch

TIMEOUT = DistributedSettings().timeout  # until the run's own settings are known


def launchers_store(launch: Launch) -> dist.Store:
    try:
        store = _store(launch)
        return dist.PrefixStore(_fresh_prefix(store, launch), store)
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"rank {launch.rank} of {launch.size} could not meet the others at {launch.host}:"
            f"{launch.port} ({str(error).splitlines()[0][:160]}). Check MASTER_ADDR and "
            "MASTER_PORT."
        ) from None


@contextmanager
def joined(store: dist.Store, launch: Launch) -> Iterator[TorchProcessGroup]:
    variable, hook = "GLOO_SOCKET_IFNAME", sys.excepthook
    sets_interface = launch.is_local and variable not in os.environ
    if sets_interface:
        os.environ[variable] = "lo" if sys.platform == "linux" else "lo0"
    try:
        try:
            dist.init_process_group(
                "gloo", None, timedelta(seconds=TIMEOUT), launch.size, launch.rank, store
            )
        except RuntimeError as error:
            raise RunError(
                f"the ranks could not connect: {str(error).splitlines()[0][:200]}"
            ) from None
        try:
            yield TorchProcessGroup(launch.local_rank, launch.local_size, TIMEOUT)
        finally:
            dist.destroy_process_group()
            sys.excepthook = hook  # torch wraps it anew for each group
    finally:
        if sets_interface:
            del os.environ[variable]


@cache
def _store(launch: Launch) -> dist.Store:
    """One for the process's life, since a script may train several times."""
    serves, listener = not launch.rank and not launch.has_store, None
    if serves and launch.is_local:  # left to itself, it would listen on every interface
        listener = socket.create_server((LOOPBACK, launch.port)).detach()
    timeout = timedelta(seconds=TIMEOUT)
    return dist.TCPStore(
        launch.host,
        launch.port,
        None,
        serves,
        timeout,
        wait_for_workers=False,
        master_listen_fd=listener,
    )


def _fresh_prefix(store: dist.Store, launch: Launch) -> str:
    """torchrun's store outlives a restart, and still holds the dead ranks' addresses.

    So rank 0 offers a new key prefix, which another rank trusts once its greeting is answered.
    """
    token = uuid.uuid4().hex
    if not launch.rank:
        store.set("distill/offer", token)
        for rank in range(1, launch.size):
            store.set(f"distill/answer/{store.get(f'{token}/greeting/{rank}').decode()}", token)
        return token
    deadline = time.monotonic() + TIMEOUT
    while not store.check([f"distill/answer/{token}"]):
        if time.monotonic() > deadline:
            raise TimeoutError(f"rank 0 did not answer within {TIMEOUT:g} s")
        store.set(f"{store.get('distill/offer').decode()}/greeting/{launch.rank}", token)
        time.sleep(0.05)
    return store.get(f"distill/answer/{token}").decode()
