"""Work handles, futures, progress between calls, and messages."""

import atexit
import gc
import os
import threading
import weakref
from importlib import import_module

import pytest
import torch
import torch.distributed as dist
from ranks import LIMIT, announce, await_event, init, run, wait_until

LONG = 1_000_000


def futures(rank, size):
    tensor = torch.full((LONG,), rank + 1.0)
    if rank == 1:
        await_event("started")
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        assert not work.is_completed()
        assert not work.get_future().done()
        announce("started")

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert work.get_future().then(again).wait() is tensor
    assert work.is_completed()
    assert work.result()[0] is tensor
    assert tensor.unique().tolist() == [3 * size]

    # A callback waits for a later future.
    if rank == 1:
        await_event("chained")
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    chained = first.then(lambda _: second.wait()[0].item())
    announce("chained")
    assert chained.wait() == size

    tensors = [torch.full((1 + index * 37 % 5000,), index) for index in range(300)]
    torch.futures.wait_all([dist.all_reduce(each, async_op=True).get_future() for each in tensors])
    assert [each[-1].item() for each in tensors] == [index * size for index in range(300)]


@pytest.mark.parametrize("hosts", [1, 2])
def test_futures_complete_without_a_wait_and_may_chain(hosts):
    run(2, futures, hosts=hosts)


def opposite_orders(rank, _size):
    groups = [dist.new_group(), dist.new_group()]
    tensors = [torch.full((LONG,), 1.0), torch.full((LONG,), 2.0)]
    order = [rank, 1 - rank]
    works = [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]
    # Rank 0 makes no call until rank 1 has its results.
    if rank == 0:
        await_event("finished")
    for work in works:
        work.wait()
    announce("finished")
    assert [each.unique().item() for each in tensors] == [2, 4]


def test_groups_progress_in_any_order_and_between_calls():
    run(2, opposite_orders)


def unawaited(rank, size):
    strided = torch.ones(LONG // 2, 2).t()
    dist.all_reduce(strided, dist.ReduceOp.SUM, async_op=True)
    dropped = torch.ones(LONG)
    reference = weakref.ref(dropped)
    dist.all_reduce(dropped, async_op=True)
    del dropped
    gc.collect()
    dist.barrier()
    assert strided.unique().item() == size
    assert reference() is None

    last = torch.ones(LONG)
    dist.all_reduce(last, async_op=True)
    if rank == 0:
        dist.isend(torch.full((LONG,), 7), 1)
    else:
        dist.recv(received := torch.zeros(LONG, dtype=torch.int64), 0)
        assert received.unique().item() == 7
    dist.destroy_process_group()
    assert last.unique().item() == size


def test_work_that_nobody_waits_for_still_ends():
    run(2, unawaited)


def sends_behind_a_receive(rank, _size):
    if rank == 0:
        standing = dist.irecv(torch.ones(1), 1, tag=1)
    references = []
    for _ in range(300):
        references.append(weakref.ref(tensor := torch.ones(50_000)))
        (dist.isend if rank == 0 else dist.recv)(tensor, 1 - rank)
        dist.barrier()
    assert sum(each() is not None for each in references) < 100
    standing.wait() if rank == 0 else dist.send(torch.ones(1), 0, tag=1)


def test_sends_that_nobody_waits_for_are_freed():
    run(2, sends_behind_a_receive)


def exits_early(rank, size):
    work = dist.all_reduce(tensor := torch.ones(LONG), async_op=True)
    if rank == 0:
        atexit._run_exitfuncs()
    work.wait()
    assert tensor.unique().item() == size


def test_work_ends_before_an_exit():
    run(2, exits_early)


def threads(rank, size):
    groups = [dist.new_group() for _ in range(3)]
    sums = []
    # No wait may return to Python, and so give up the GIL that way, before the test is over.
    import_module("sharp_torch._queue").SLICE_MS = 1000 * LIMIT

    def loop(group):
        for turn in range(100):
            tensor = torch.full((1 + turn * 211,), turn)
            dist.all_reduce(tensor, group=group)
            sums.append(tensor[-1].item())

    if rank == 1:
        await_event("ran")
    workers = [threading.Thread(target=loop, args=(group,)) for group in groups]
    for worker in workers:
        worker.start()
    # This thread needs the GIL, while the others wait for rank 1.
    workers[0].join(0.1)
    announce("ran")
    for worker in workers:
        worker.join()
    assert sum(sums) == 3 * size * sum(range(100))


def test_threads_wait_at_once_and_without_the_gil():
    run(2, threads)


def messages(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in (0, 1, 3000, LONG):
        sent = torch.arange(2 * count).view(count, 2).t() + rank
        received = torch.zeros(count, 2, dtype=torch.int64).t()
        ring = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, received, before)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert received.equal(sent - rank + before)

    # Tags are independent, and each keeps its order.
    tags = [5, 0, 5, 2**31 - 1]
    sends = [dist.isend(torch.tensor(i), after, tag=tag) for i, tag in enumerate(tags)]
    tensor = torch.tensor(-1)
    for index in (3, 1, 0, 2):
        assert dist.recv(tensor, before, tag=tags[index]) == before
        assert tensor.item() == index
    for work in sends:
        work.wait()

    pair = dist.new_group([1, 3])
    if rank == 3:
        dist.send_object_list(["from", 3], 1, pair)
        dist.send(tensor, 1, pair)
    elif rank == 1:
        dist.recv_object_list(objects := [None, None], 3, pair)
        assert objects == ["from", 3]
        assert dist.recv(tensor, group=pair) == 3


@pytest.mark.parametrize("hosts", [1, 2])
def test_messages(hosts):
    run(4, messages, hosts=hosts)


def any_source(rank, size):
    for count in (1, LONG):
        tensor = torch.full((count,), rank)
        sources = []
        for _ in range(2 * (size - 1) if rank == 0 else 0):
            sources.append(dist.recv(tensor, tag=count))
            assert tensor.unique().item() == sources[-1]
        for _ in range(2 if rank > 0 else 0):
            dist.send(tensor, 0, tag=count)
        assert sorted(sources) == ([1, 1, 2, 2, 3, 3] if rank == 0 else [])

    # The earlier receive gets the earlier message, and both match while rank 0 makes no call.
    first, second = torch.zeros(LONG), torch.zeros(LONG)
    if rank == 0:
        works = [dist.irecv(first), dist.irecv(second, 2)]
        announce("posted")
        await_event("sent")
        wait_until(lambda: all(work.is_completed() for work in works))
        assert (first[-1], second[-1], works[0]._source_rank()) == (1, 2, 2)
    elif rank == 2:
        await_event("posted")
        dist.send(first + 1, 0)
        dist.send(second + 2, 0)
        announce("sent")
    dist.barrier()


@pytest.mark.parametrize("hosts", [1, 3])
def test_receives_from_any_source(hosts):
    run(4, any_source, hosts=hosts)


def forks(_rank, size):
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except RuntimeError as error:
            dist.destroy_process_group()
            os._exit(7 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    dist.all_reduce(tensor := torch.ones(LONG))
    assert tensor[-1] == size


def test_a_forked_child_is_refused_and_harms_nothing():
    run(2, forks)


def restarts(rank, size):
    for turn in range(3):
        # Whichever rank comes first finds the keys of the turn before.
        if rank == turn:
            threading.Event().wait(0.2)
        init(rank, size)
        dist.all_reduce(tensor := torch.tensor(turn))
        assert tensor == turn * size
        world = dist.group.WORLD
        dist.destroy_process_group()
        with pytest.raises(RuntimeError, match="closed"):
            world.barrier()


def test_a_store_can_be_used_again():
    run(3, restarts, backend=None)
