"""Rendezvous: how the processes of a run find each other, at its start and after a restart."""

import math
import os
import secrets
import time
from datetime import timedelta

import torch.distributed as dist
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from impasto.core.errors import LostContact, UserError


def timeout() -> timedelta:
    """How long a silent process is waited for. The first compilation must fit into it."""
    text = os.environ.get("IMPASTO_TIMEOUT", "1800")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= 1e7:
        raise UserError(f"IMPASTO_TIMEOUT={text} is not possible. Give seconds, such as 1800.")
    return timedelta(seconds=seconds)


def init_process_group(backend: str) -> None:
    """Set up the default process group, from what the launcher has put in the environment."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    place = os.environ.get("IMPASTO_RENDEZVOUS", "env://")
    # Machines start far apart in time, however short the timeout is from then on.
    at_first = max(timeout(), timedelta(minutes=10))
    store, _, _ = next(rendezvous(place, rank, size, timeout=at_first))
    store.set_timeout(at_first)
    store = PrefixStore(_fresh_name(store, rank, size, at_first), store)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout())


def _fresh_name(store: Store, rank: int, size: int, wait: timedelta) -> str:
    """A name that these processes agree on, and that no earlier ones have used.

    torchrun keeps its store across restarts, with the addresses of the dead in it, and its agents
    count restarts differently. So each process calls with a token of its own, and believes only
    an answer to that token.
    """
    token = secrets.token_hex(8)
    if rank:
        store.set(f"impasto/call/{rank}", token)
        name = store.get(f"impasto/answer/{token}").decode()
        store.set(f"impasto/{name}/{rank}", "here")
        return name
    missing = set(range(1, size))
    deadline = time.monotonic() + wait.total_seconds()
    while True:
        missing = {other for other in missing if not store.check([f"impasto/{token}/{other}"])}
        if not missing:
            return token
        if time.monotonic() > deadline:
            raise LostContact(f"Process {min(missing)} has not started. See its own output.")
        for other in missing:
            store.set(f"impasto/answer/{store.get(f'impasto/call/{other}').decode()}", token)
        time.sleep(0.05)
