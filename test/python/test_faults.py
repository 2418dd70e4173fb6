"""Ranks that die, disagree, are late or are interrupted."""

import json
import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import announce, await_event, init, run, sharp_trace, wait_until
from torch.nn.parallel import DistributedDataParallel

LONG = 1_000_000
SHORT = timedelta(seconds=1)


def raises(words):
    return pytest.raises(RuntimeError, match=words)


def meet(rank, size, event):
    announce(f"{event}{rank}")
    for other in range(size):
        await_event(f"{event}{other}")


def dies(rank, _size):
    group = dist.new_group([1, 3])
    model = DistributedDataParallel(torch.nn.Linear(4, 4), broadcast_buffers=False)
    loss = model(torch.ones(4)).sum()
    meet(rank, 4, "ready")
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    elif rank == 1:
        future = dist.all_reduce(torch.ones(3), group=group, async_op=True).get_future()
        with raises("on rank 1 failed: rank 3 .*has died"):
            future.wait()
    elif rank == 2:
        with raises("recv from rank 3 with tag 4: .*rank 3 .*has died"):
            dist.recv(torch.ones(3), 3, tag=4)
    with raises("rank 3 .*has died"):
        loss.backward()
    meet(rank, 3, "failed")


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_dead_rank_is_named_by_its_global_rank(hosts):
    run(4, dies, hosts=hosts, killed=[3])


def disagree(rank, _size):
    one = torch.ones(1)
    calls = {
        "the count": lambda g: dist.all_reduce(torch.ones(rank), group=g),
        "the datatype": lambda g: dist.all_reduce(one.int() if rank == 1 else one, group=g),
        "the collective": lambda g: dist.barrier(g) if rank == 1 else dist.all_reduce(one, group=g),
    }
    for difference, call in calls.items():
        group = dist.new_group([1, 2])
        if rank > 0:
            with raises(
                f"rank [12] called it with other arguments: {difference} differs"
            ) as caught:
                call(group)
            assert "rank 0" not in str(caught.value)
    if rank == 2:
        dist.send(torch.ones(3), 1)
    elif rank == 1:
        with raises("recv from rank 2 .*other arguments: .*same size in bytes"):
            dist.recv(torch.ones(4), 2)
    dist.barrier()


def test_ranks_that_disagree_are_named():
    run(3, disagree)


def late(rank, _size):
    groups = [dist.new_group([1, 2], timeout=SHORT) for _ in range(2)]
    three = dist.new_group(timeout=SHORT)
    tensor = torch.ones(3)
    if rank == 0:
        with raises("recv from any rank with tag 0: timed out after 1 s: no rank has sent"):
            dist.recv(tensor, group=three)
        with raises("recv from rank 2 with tag 9: timed out after 1 s: .*waiting for rank 2"):
            dist.recv(tensor, 2, three, tag=9)
    elif rank == 1:
        future = dist.all_reduce(torch.ones(3), group=groups[1], async_op=True).get_future()
        with raises("timed out after 1 s: .*on rank 1 is still waiting for rank 2"):
            dist.all_reduce(torch.ones(LONG), group=groups[0])
        with raises("timed out after 1 s: .*waiting for rank 2"):
            future.wait()

        # A wait with a limit of its own does not end the operation.
        work = dist.all_reduce(tensor.fill_(1), async_op=True)
        with raises("timed out after 0.1 s: .*waiting for rank [02]"):
            work.wait(timedelta(seconds=0.1))
        announce("timed out")
        work.wait()
    else:
        await_event("timed out")
        with raises("timed out: .*on rank 1 is still waiting for rank 2"):
            dist.all_reduce(torch.ones(LONG), group=groups[0])
    if rank != 1:
        dist.all_reduce(tensor.fill_(1))
    assert tensor.tolist() == [3, 3, 3]

    if rank == 1:
        with raises("timed out after 0.2 s: .*waiting for rank"):
            dist.group.WORLD.monitored_barrier(timedelta(seconds=0.2))
        announce("done")
    await_event("done")


def test_time_outs_name_the_late_rank():
    run(3, late)


def polls(rank, _size):
    group = dist.new_group(timeout=SHORT)
    if rank == 0:
        work = dist.barrier(group, async_op=True)
        wait_until(work.is_completed)
        assert "timed out after 1 s" in str(work.exception())
        announce("timed out")
    await_event("timed out")


def test_polled_work_times_out():
    run(2, polls)


def fails_with_a_send_pending(rank, _size):
    if rank == 0:
        dist.isend(torch.ones(LONG), 1)
        try:
            raise OSError
        except OSError:
            dist.destroy_process_group()
    else:
        with raises("rank 0 .*closed"):
            dist.barrier()


def test_a_rank_that_is_handling_an_exception_leaves_at_once():
    run(2, fails_with_a_send_pending)


def never_comes(rank, size):
    if rank == 0:
        await_event("waiting")
        with raises("rank 2 did not make the group within 3 s"):
            init(rank, size, timeout=3)
    elif rank == 1:
        # It says that it is waiting when it first pauses.
        sleep = time.sleep
        time.sleep = lambda seconds: announce("waiting") or sleep(seconds)
        with raises("rank 2 did not make the group within 5 s"):
            init(rank, size, timeout=5)


def test_a_rank_that_never_starts_is_named():
    run(3, never_comes, backend=None)


def other_sizes(rank, _size):
    with raises(f"rank {1 - rank} makes a group of {3 - rank} ranks.*WORLD_SIZE"):
        init(rank, 2 + rank)


def test_ranks_that_differ_in_the_world_size_are_named():
    run(2, other_sizes, backend=None)


def misconfigured(rank, size, log):
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    with raises("cannot start.*FI_SHARP_"):
        init(rank, size)


def test_a_bad_setting_is_named(tmp_path):
    run(1, misconfigured, tmp_path / "log", backend=None, FI_SHARP_IFACE="nonesuch0")
    assert 'FI_SHARP_IFACE="nonesuch0" is not valid' in (tmp_path / "log").read_text()


def with_gloos_interface(rank, size, is_valid):
    if is_valid:
        init(rank, size)
        return
    with raises('GLOO_SOCKET_IFNAME="nonesuch0" is not valid.* lo '):
        init(rank, size)


def test_gloos_interface_applies_unless_sharp_has_its_own():
    for own, gloos, is_valid in [
        ("", "lo", True),
        ("lo", "nonesuch0", True),
        ("", "nonesuch0", False),
    ]:
        settings = {"FI_SHARP_IFACE": own, "GLOO_SOCKET_IFNAME": gloos}
        run(1, with_gloos_interface, is_valid, backend=None, **settings)


def interrupt(call):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call()


def interrupted(rank, size):
    # While libfabric loads, a library of PSM's may have SIGINT, and end the process on it.
    init(rank, size)
    dist.barrier()
    dist.destroy_process_group()
    interrupt(lambda: init(rank, size + 1))
    init(rank, size)
    model = DistributedDataParallel(torch.nn.Linear(4, 4), process_group=dist.new_group())
    loss = model(torch.ones(4)).sum()
    if rank == 0:
        interrupt(lambda: dist.all_reduce(torch.ones(LONG)))
        interrupt(lambda: dist.recv(torch.ones(1), 1))
        interrupt(loss.backward)
        dist.destroy_process_group()
        announce("destroyed")
    await_event("destroyed")


def test_ctrl_c_ends_any_wait():
    run(2, interrupted, backend=None)


def hangs(rank, _size, folder):
    group = dist.new_group([1, 3])
    if rank == 1:
        dist.all_reduce(torch.ones(3), group=group, async_op=True)
    elif rank == 2:
        dist.irecv(torch.ones(3), 3)
    announce(f"started{rank}")
    if rank == 0:
        await_event("started1")
        await_event("started2")

        def diagnose():
            findings = json.loads(sharp_trace("diagnose", folder, "--json"))["findings"]
            return [each for each in findings if each["subject"] == "collective"]

        findings = wait_until(diagnose)
        announce("diagnosed")
    await_event("diagnosed")
    if rank == 1:
        group.abort()
    return findings if rank == 0 else None


def test_a_diagnosis_has_torchs_ranks(tmp_path):
    # The launcher's numbers are not the script's.
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "9"}
    findings = run(4, hangs, tmp_path, FI_SHARP_TRACE=str(tmp_path), **slurm)[0]
    roles = [{each["part"]: each["ranks"] for each in f["statements"]} for f in findings]
    assert sorted(roles, key=lambda each: each["waiting"]) == [
        {"never_entered": [3], "waiting": [1]},
        {"never_entered": [3], "waiting": [2]},
    ]
