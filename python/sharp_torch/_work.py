"""The handle of one operation."""

from __future__ import annotations

import errno
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor
from torch._C._distributed_c10d import Work as TorchWork
from torch.distributed import DistBackendError
from torch.futures import Future

from ._library import ANY_SOURCE

if TYPE_CHECKING:
    from ._queue import Queue

_futures_lock = threading.Lock()


class Message(NamedTuple):
    is_receive: bool
    peer: int  # In the group, or ANY_SOURCE.
    tag: int
    members: list[int]  # Their ranks in the job.

    def describe(self) -> str:
        peer = "any rank" if self.peer == ANY_SOURCE else f"rank {self.members[self.peer]}"
        return f"{'recv from' if self.is_receive else 'send to'} {peer} with tag {self.tag}"


class Work(TorchWork):
    # Most work is short and synchronous, so only what differs from these is set.
    request = -1  # Until the operation has started.
    has_ended = False
    is_given_up = False  # A wait for it was interrupted, or has timed out.
    message: Message | None = None
    own_timeout: float | None = None
    deadline = math.inf  # Of work that has a future, or is being polled.
    _error: str | None = None
    _earlier: Sequence[Work] = ()
    _source: int | None = None
    _future: Future[list[Tensor]] | None = None
    _trigger: Future[None] | None = None

    def __init__(
        self,
        queue: Queue,
        results: list[Tensor],
        buffers: object,
        finish: Callable[[], object] | None,
    ) -> None:
        """`buffers` are what the provider uses, and `finish` turns them into the results."""
        super().__init__()
        self._queue = queue
        self._results = results
        self._buffers = buffers
        self._finish = finish

    # torch's interface.

    def wait(self, timeout: timedelta | None = None) -> bool:
        """With a `timeout` it raises when that is over, but the operation goes on."""
        if not self.has_ended:
            if not timeout:
                self._await_end()
            elif not self._queue.wait(self, time.monotonic() + timeout.total_seconds()):
                why = self._queue.diagnose(self, times_out=False)
                raise self._exception(f"timed out after {timeout.total_seconds():g} s: {why}")
        if self._future is not None:
            self.complete_future()
        self._outcome()
        if self._future is not None:
            self._future.wait()  # The watcher may be completing it.
        return True

    def get_future(self) -> Future[list[Tensor]]:
        is_for_ddp = self._queue.backward.take(self, sys._getframe(1))
        with _futures_lock:
            if self._future is not None:
                return self._future
            # C++ takes the argument of Future.set_exception for a result. It sees an error only in
            # a future whose callback has raised one.
            self._trigger = Future()
            future = self._future = self._trigger.then(lambda _: self._outcome())
        if self.has_ended:
            self.complete_future()
        elif not is_for_ddp:
            self.leave_to_watcher()
        return future

    def is_completed(self) -> bool:
        # A receive may stay posted for ever, so only a wait gives a message a deadline.
        if not self.has_ended and not self._queue.poll(self, 0) and self.message is None:
            self._start_clock()
            if self.deadline <= time.monotonic():
                self.end_now()
        return self.has_ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self._outcome()
        except DistBackendError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self._await_end()
        return self._outcome()

    def source_rank(self) -> int:
        if self.message is None or not self.message.is_receive:
            raise ValueError("sharp: only a receive has a source")
        if self.message.peer != ANY_SOURCE:
            return self.message.peer
        self.wait()
        assert self._source is not None
        return self._source

    _source_rank = source_rank

    # For the rest of the package.

    def stand_for(self, earlier: list[Work], results: list[Tensor]) -> Work:
        """Makes this the handle of some earlier collectives too, which end before it does."""
        self._earlier = earlier
        self._results = results
        return self

    @property
    def is_receive(self) -> bool:
        return self.message is not None and self.message.is_receive

    def end(self, status: int, why: str | None) -> None:
        """The provider has given the buffers back. `why` is the reason if it has failed."""
        if self.message is not None and status == -errno.EINVAL:
            self.fail(f"{why}; both ends of a message must have the same size in bytes")
        elif why is not None:
            self.fail(why)
        elif not self.has_ended:
            self._source = status
            try:
                if self._finish is not None:
                    self._finish()
            except Exception as error:
                self.fail(f"cannot store the result: {error}")
            except BaseException:
                # Going through it again could divide an average twice.
                self.fail("interrupted while storing the result")
                raise
            self.has_ended = True
        self._buffers = self._finish = None

    def fail(self, why: str) -> None:
        if not self.has_ended:
            self._error = why
            self.has_ended = True

    def leave_to_watcher(self) -> None:
        self._start_clock()
        self._queue.endpoint.watcher.watch(self)

    def end_now(self) -> None:
        """Takes the outcome if there is one, and otherwise times out."""
        self._await_end(time.monotonic())

    def complete_future(self) -> None:
        """Runs its callbacks, unless another thread has begun to. The work must have ended."""
        with _futures_lock:
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(None)

    def _start_clock(self) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self._timeout())

    def _timeout(self) -> float:
        return self._queue.timeout if self.own_timeout is None else self.own_timeout

    def _await_end(self, deadline: float = math.inf) -> None:
        if not self._queue.wait(self, min(deadline, time.monotonic() + self._timeout())):
            self._queue.time_out(self, self._timeout())

    def _outcome(self) -> list[Tensor]:
        for work in self._earlier:
            work._outcome()
        if self._error is not None:
            raise self._exception(self._error)
        return self._results

    def _exception(self, why: str) -> Exception:
        subject = "" if self.message is None else f"{self.message.describe()}: "
        return DistBackendError(f"sharp: {subject}{why}")
