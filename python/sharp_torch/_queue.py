"""The operations in flight on one group."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from torch.distributed import DistBackendError

from ._backward import BackwardPass
from ._library import IN_PROGRESS, check, lib, reason
from ._watcher import SLICE_MS

if TYPE_CHECKING:
    from ._endpoint import Endpoint
    from ._work import Work

# Beyond this many, starting an operation also looks whether the oldest have ended, since a program
# need not wait for any.
_REAP_ABOVE = 64
# How long the provider may take to give the buffers back after a time-out.
_GRACE_MS = 5000


class Queue:
    """Holds each work, and so its tensors, for as long as the provider may touch them."""

    def __init__(self, endpoint: Endpoint, group: int, timeout: float) -> None:
        self.endpoint = endpoint
        self.timeout = timeout
        self.is_on_one_host = check(lib.sharp_client_is_on_one_host(endpoint.handle, group)) == 1
        self.backward = BackwardPass(self)
        self._handle = endpoint.handle
        self._group = group
        self._lock = threading.RLock()
        self._collectives: OrderedDict[Work, None] = OrderedDict()
        self._messages: OrderedDict[Work, None] = OrderedDict()
        endpoint.queues.add(self)

    def start(self, work: Work, call: Callable[..., int], *arguments: object) -> Work:
        works = self._collectives if work.message is None else self._messages
        with self._lock:
            if len(works) > _REAP_ABOVE:
                self._reap(works)
            # This comes first, since KeyboardInterrupt may be raised as soon as the call returns.
            works[work] = None
            try:
                work.request = check(call(self._handle, self._group, *arguments))
            except (DistBackendError, ctypes.ArgumentError):
                del works[work]
                raise
            if work.request == 0:
                self._retire(work, 0)
        return work

    def poll(self, work: Work, milliseconds: int) -> bool:
        """Waits for at most that long, and returns whether the work has ended."""
        status = lib.sharp_client_wait(self._handle, work.request, milliseconds)
        if status == IN_PROGRESS:
            return False
        with self._lock:
            self._retire(work, status)
        return True

    def wait(self, work: Work, deadline: float) -> bool:
        """Returns False at the deadline. Signal handlers run meanwhile."""
        has_ended = False
        try:
            while not (has_ended := work.has_ended):
                left_ms = int((deadline - time.monotonic()) * 1000) + 1
                if not self.poll(work, max(0, min(left_ms, SLICE_MS))) and left_ms <= 0:
                    break
        finally:
            work.is_given_up = not has_ended
        return has_ended

    def diagnose(self, work: Work, *, times_out: bool) -> str:
        """Says whom the work is waiting for. With `times_out`, it then fails on all ranks."""
        lib.sharp_client_diagnose(self._handle, work.request, times_out)
        return reason()

    def time_out(self, work: Work, seconds: float) -> None:
        diagnosis = self.diagnose(work, times_out=True)
        status = lib.sharp_client_wait(self._handle, work.request, _GRACE_MS)
        with self._lock:
            if status < 0:
                work.fail(f"timed out after {seconds:g} s: {diagnosis}")
            if status != IN_PROGRESS:
                self._retire(work, status)

    def drain(self, deadline: float) -> None:
        """Waits for the collectives and sends that the program has left in flight."""
        works = [*self._collectives, *self._messages]
        if any(work.is_given_up for work in works):
            return
        for work in works:
            if work.request > 0 and not work.is_receive:
                self.wait(work, deadline)

    def close(self) -> None:
        self.endpoint.abandoned += [*self._collectives, *self._messages]
        self.endpoint.queues.discard(self)
        lib.sharp_client_leave(self._handle, self._group)

    def _reap(self, works: OrderedDict[Work, None]) -> None:
        for oldest in list(itertools.islice(works, 2)):
            has_ended = oldest.request > 0 and self.poll(oldest, 0)
            if not has_ended and works is self._messages:
                works.move_to_end(oldest)

    def _retire(self, work: Work, status: int) -> None:
        works = self._collectives if work.message is None else self._messages
        if work not in works:
            return
        why = reason() if status < 0 else None
        # Collectives end in order, so a program that has waited for one may read the results of all
        # before it.
        while works is self._collectives and (earlier := next(iter(works))) is not work:
            self.poll(earlier, SLICE_MS)
        work.end(status, why)
        del works[work]
        if work.request > 0:
            lib.sharp_client_release(self._handle, work.request)
