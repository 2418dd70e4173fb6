"""The exchange of the endpoints' names through torch's store.

A store outlives a group, as when torchrun restarts its workers, so it may hold keys from an earlier
exchange. Rank 0 therefore posts a nonce, and takes only the entries that repeat it. Each other rank
takes only a table that has its own entry, which has a nonce too.

The ranks poll, because a wait inside the store cannot be interrupted and names no rank.
"""

import os
import secrets
import time
from collections.abc import Iterator

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

_LONGEST_PAUSE = 0.1
_MOST_NAMED = 8


def _attempts(seconds: float) -> Iterator[None]:
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(0.001 + waited / 8, _LONGEST_PAUSE))
        yield


def _read(store: Store, key: str) -> str:
    return store.get(key).decode() if store.check([key]) else ""


def _collect(store: Store, size: int, entry: str, seconds: float) -> list[str] | None:
    nonce = secrets.token_hex(8)
    store.set("nonce", nonce)
    keys = [f"entry/{rank}" for rank in range(1, size)]
    for _ in _attempts(seconds):
        if not store.check(keys):
            continue
        entries = [value.decode() for value in store.multi_get(keys)]
        if all(each.startswith(nonce) for each in entries):
            store.set("table", " ".join([entry, *entries]))
            return [entry, *entries]
    return None


def _contribute(store: Store, rank: int, entry: str, seconds: float) -> list[str] | None:
    posted = ""
    for _ in _attempts(seconds):
        if (nonce := _read(store, "nonce")) and not posted.startswith(nonce):
            posted = f"{nonce}:{entry}"
            store.set(f"entry/{rank}", posted)
        if posted in (table := _read(store, "table").split()):
            return table
    return None


def _describe_absent(store: Store, members: list[int]) -> str:
    nonce = _read(store, "nonce")
    absent = [
        str(member)
        for rank, member in enumerate(members)
        if nonce and rank > 0 and not _read(store, f"entry/{rank}").startswith(nonce)
    ] or [str(members[0])]
    more = f" and {len(absent) - _MOST_NAMED} more" if len(absent) > _MOST_NAMED else ""
    return f"rank{'s' if len(absent) > 1 else ''} {', '.join(absent[:_MOST_NAMED])}{more}"


def find_store_host(store: Store) -> str:
    """Where all ranks have reached the store. A store in a file has no such host."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else os.environ.get("MASTER_ADDR", "")


def exchange_names(
    store: Store, name: bytes, rank: int, members: list[int], seconds: float
) -> list[bytes]:
    """Returns the names by rank. `members` are the ranks in the job, for an error."""
    if len(members) == 1:
        return [name]
    entry = f"{secrets.token_hex(8)}:{len(members)}:{name.hex()}"
    if rank == 0:
        table = _collect(store, len(members), entry, seconds)
    else:
        table = _contribute(store, rank, entry, seconds)
    if table is None:
        absent = _describe_absent(store, members)
        raise dist.DistStoreError(f"sharp: {absent} did not make the group within {seconds:g} s")
    sizes, names = zip(*(each.split(":")[-2:] for each in table), strict=True)
    for other, size in enumerate(sizes):
        if int(size) != len(members):
            raise dist.DistStoreError(
                f"sharp: rank {members[other]} makes a group of {size} ranks, and this rank one of "
                f"{len(members)}; check WORLD_SIZE"
            )
    return [bytes.fromhex(each) for each in names]
