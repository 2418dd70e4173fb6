"""Lets `env://` work under mpirun and srun, which set none of the variables that it reads."""

import ctypes
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlparse

import torch.distributed as dist
from torch._C._distributed_c10d import Store

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_TORCHS_PORT = 29500
_PORTS = range(20000, 29000)  # Below the ephemeral ones.


def first_host(hostlist: str) -> str:
    """The first name in one of Slurm's lists, such as "rack[1-2]n[07,09-12],login"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hostlist).split(",")[0]


def _find_master(size: int) -> str:
    if address := os.environ.get("MASTER_ADDR"):
        return address
    # Inside an allocation, mpirun's ranks inherit the variables of the step that runs its daemons.
    if "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ:
        local = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ.get("MPI_LOCALNRANKS")
        if local == str(size):
            return "localhost"
    elif hostlist := os.environ.get("SLURM_STEP_NODELIST"):
        return first_host(hostlist)
    raise ValueError(
        "the ranks are on several hosts, so set MASTER_ADDR to the host of rank 0, as with "
        "`mpirun -x MASTER_ADDR=HOST` or `mpiexec -genv MASTER_ADDR HOST`"
    )


def _url_from_launcher(url: str) -> str | None:
    """A tcp:// URL with what the launcher knows and the user has not given, or None."""
    from ._library import lib

    rank, size, job = ctypes.c_uint32(), ctypes.c_uint32(), ctypes.c_uint64()
    lib.sharp_client_launch(ctypes.byref(rank), ctypes.byref(size), ctypes.byref(job))
    if size.value == 0:
        return None
    query = {
        "rank": os.environ.get("RANK") or str(rank.value),
        "world_size": os.environ.get("WORLD_SIZE") or str(size.value),
        **dict(parse_qsl(urlparse(url).query)),
    }
    # Each job has its own port, so that several can share a host.
    port = _PORTS[job.value % len(_PORTS)] if job.value else _TORCHS_PORT
    host = _find_master(int(query["world_size"]))
    address = f"[{host}]" if ":" in host else host
    return f"tcp://{address}:{os.environ.get('MASTER_PORT') or port}?{urlencode(query)}"


def extend_env_rendezvous() -> None:
    """Wraps torch's handler. It acts only where that one would fail for a missing variable."""
    handlers = import_module("torch.distributed.rendezvous")._rendezvous_handlers
    torchs = handlers["env"]

    def rendezvous(
        url: str, timeout: timedelta = dist.default_pg_timeout, **options: Any
    ) -> Iterator[tuple[Store, int, int]]:
        given = {name.upper() for name, _ in parse_qsl(urlparse(url).query)}
        is_complete = all(name in given or os.environ.get(name) for name in _VARIABLES)
        if not is_complete and (tcp_url := _url_from_launcher(url)):
            yield from handlers["tcp"](tcp_url, timeout=timeout, **options)
        else:
            yield from torchs(url, timeout=timeout, **options)

    handlers["env"] = rendezvous
