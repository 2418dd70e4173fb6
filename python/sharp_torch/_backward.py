"""Who waits, and when, for the futures that are taken during a backward pass."""

from __future__ import annotations

import os
from types import FrameType
from typing import TYPE_CHECKING

import torch

from ._watcher import SLICE_MS

if TYPE_CHECKING:
    from ._queue import Queue
    from ._work import Work


def _is_ddp(frame: FrameType | None) -> bool:
    """Whether the caller is DDP's own C++ or a default hook, for a gradient that is ready."""
    while frame and frame.f_globals.get("__name__", "").endswith(".ddp_comm_hooks.default_hooks"):
        frame = frame.f_back
    is_engine = frame is not None and frame.f_globals.get("__name__") == "torch.autograd.graph"
    return is_engine and torch._C._current_autograd_node() is not None


def _has_spare_core(joined_ranks: int) -> bool:
    """Unless torchrun says otherwise, all the joined ranks are taken to share this host."""
    told = os.environ.get("LOCAL_WORLD_SIZE", "")
    local_ranks = max(int(told), 1) if told.isdecimal() else joined_ranks
    cores = min(len(os.sched_getaffinity(0)), (os.cpu_count() or 1) // local_ranks)
    return cores > torch.get_num_threads()


class BackwardPass:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._works: list[Work] = []

    def take(self, work: Work, caller: FrameType) -> bool:
        """Returns whether this will complete the future that `caller` is about to get."""
        if torch._C._current_graph_task_id() < 0 or work.message is not None:
            return False
        if not _is_ddp(caller):
            # Another hook may start collectives from the future's callback. If that ran later, in
            # another thread, they would mix with the next bucket's in another order on each rank.
            work.wait()
            return False
        # On shared memory a collective is all processor time, so overlap gains only with a spare
        # core. This wait has a limit, since the other ranks may be in another group's.
        if self._queue.is_on_one_host and not _has_spare_core(self._queue.endpoint.size):
            self._queue.poll(work, SLICE_MS)
        # DDP waits for its futures at the end of the pass, in C++, where no signal handler runs.
        # It asks for that after its last bucket, so this comes first.
        self._works.append(work)
        torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        return True

    def _finish(self) -> None:
        """It takes all the works, since a nested pass ends before the one that began them."""
        works, self._works = self._works, []
        try:
            for work in works:
                work.wait()
        except BaseException:
            for work in works:
                work.complete_future() if work.has_ended else work.leave_to_watcher()
            raise
