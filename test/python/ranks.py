"""Runs a function on the ranks of a job, each a real process."""

import faulthandler
import multiprocessing
import os
import pickle
import subprocess
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import sharp_torch  # noqa: F401
import torch
import torch.distributed as dist

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHARP_BUILD", ROOT / "build"))
LIMIT = 120

# Importing torch takes seconds, so it is done once.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "ranks",
        "pytest",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "torch.distributed.tensor.parallel",
    ]
)

# Where the ranks of this job leave files for each other.
_job = {}


def init(rank, size, backend="sharp", timeout=LIMIT):
    store = dist.FileStore(str(_job["folder"] / "store"), -1)
    limit = timedelta(seconds=timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=limit)


def announce(event):
    """Tells the other ranks of something, by other means than sharp."""
    (_job["folder"] / event).touch()


def await_event(event):
    wait_until((_job["folder"] / event).exists)


def wait_until(condition):
    deadline = time.monotonic() + LIMIT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def _main(function, arguments, rank, size, folder, backend, hosts, environment):
    _job["folder"] = folder
    os.environ.update(environment, FI_SHARP_HOST_ID=f"host{rank % hosts}")
    torch.set_num_threads(1)
    faulthandler.dump_traceback_later(LIMIT - 5)
    try:
        if backend:
            init(rank, size, backend)
        outcome = (True, function(rank, size, *arguments))
        if dist.is_initialized():
            # Gloo's destructor can deadlock with its own threads, so it must not run.
            _job["groups"] = list(dist.distributed_c10d._world.pg_map)
            dist.destroy_process_group()
    except BaseException:
        outcome = (False, traceback.format_exc())
    (folder / f"outcome{rank}").write_bytes(pickle.dumps(outcome))


def run(size, function, *arguments, backend="sharp", hosts=1, killed=(), **environment):
    """Returns what `function(rank, size, *arguments)` has returned on each rank."""
    environment = {"FI_SHARP_IFACE": "lo", "GLOO_SOCKET_IFNAME": "lo", **environment}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        common = (size, folder, backend, hosts, environment)
        processes = [
            _context.Process(target=_main, args=(function, arguments, rank, *common))
            for rank in range(size)
        ]
        deadline = time.monotonic() + LIMIT
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
            statuses = [process.exitcode for process in processes]
        finally:
            for process in processes:
                process.kill()
        files = [folder / f"outcome{rank}" for rank in range(size)]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (True, None) for f in files]
    failures = [f"rank {rank}: {text}" for rank, (ok, text) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    assert statuses == [-9 if rank in killed else 0 for rank in range(size)], statuses
    return [value for _, value in outcomes]


def command(*words, status=0, **environment):
    """Runs a program, and returns what it has printed."""
    result = subprocess.run(
        ["timeout", "-k", "5", str(LIMIT), *map(str, words)],
        env={**os.environ, "FI_SHARP_IFACE": "lo", "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout if status == 0 else result.stderr


def sharp_trace(*words):
    return command(BUILD / "src/tools/sharp-trace", *words)
