"""How the ranks find each other."""

import os
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache

import torch.distributed as dist

from distill.errors import RunError
from distill.settings.schema import DistributedSettings
from distill.training.distributed.group import TorchProcessGroup
from distill.training.distributed.launch import LOOPBACK, Launch

TIMEOUT = DistributedSettings().timeout  # until the run's own settings are known
_WAIT = timedelta(seconds=TIMEOUT)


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
    variable = "GLOO_SOCKET_IFNAME"
    with ExitStack() as undo:
        if launch.is_local and variable not in os.environ:
            os.environ[variable] = "lo" if sys.platform == "linux" else "lo0"
            undo.callback(os.environ.pop, variable)
        undo.callback(setattr, sys, "excepthook", sys.excepthook)  # torch wraps it for each group
        try:
            dist.init_process_group("gloo", None, _WAIT, launch.size, launch.rank, store)
        except RuntimeError as error:
            cause = str(error).splitlines()[0][:200]
            raise RunError(f"the ranks could not connect: {cause}") from None
        undo.callback(dist.destroy_process_group)
        yield TorchProcessGroup(launch.local_rank, TIMEOUT)


@cache
def _store(launch: Launch) -> dist.Store:
    """The rendezvous store. It lasts as long as the process, since a script may train again."""
    serves, listener = not launch.rank and not launch.has_store, None
    if serves and launch.is_local:  # left to itself, it would listen on every interface
        listener = socket.create_server((LOOPBACK, launch.port)).detach()
    return dist.TCPStore(
        launch.host,
        launch.port,
        is_master=serves,
        timeout=_WAIT,
        wait_for_workers=False,
        master_listen_fd=listener,
        use_libuv=listener is None,  # in torch 2.7, that backend cannot take over a socket
    )


def _fresh_prefix(store: dist.Store, launch: Launch) -> str:
    """A new key prefix: torchrun's store outlives a restart, with the dead ranks' addresses.

    Rank 0 offers the prefix, and another rank trusts it once its greeting is answered.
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
