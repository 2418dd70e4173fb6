"""The thread that ends the work for which no Python code may be waiting."""

from __future__ import annotations

import ctypes
import threading
import time
import weakref
from typing import TYPE_CHECKING

from ._library import IN_PROGRESS, lib

if TYPE_CHECKING:
    from ._work import Work

# How long a wait stays in the library. Python runs signal handlers only between those calls.
SLICE_MS = 50


class Watcher:
    """Completes futures, and matches receives from any source. It starts at its first work."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._changed = threading.Condition()
        self._works: dict[int, Work] = {}  # By request.
        self._is_stopping = False
        self._thread: threading.Thread | None = None
        self._callback_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._may_go_on = threading.Event()

    def watch(self, work: Work) -> None:
        with self._changed:
            self._works[work.request] = work
            lib.sharp_client_watch(self._handle, work.request)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="sharp-watcher", daemon=True)
                self._thread.start()
            self._changed.notify()
        if threading.current_thread() in self._callback_threads:
            self._may_go_on.set()  # The callback may be about to wait for this work.

    def stop(self) -> None:
        """Called once the endpoint has closed, so that all work fails at once."""
        with self._changed:
            self._is_stopping = True
            watcher = self._thread
            self._changed.notify()
        if watcher is not None and watcher is not threading.current_thread():
            watcher.join()
        for thread in set(self._callback_threads) - {threading.current_thread()}:
            thread.join()

    def _run(self) -> None:
        next_check = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._works or self._is_stopping)
                if not self._works:
                    self._thread = None
                    return
                oldest = next(iter(self._works))
            request = lib.sharp_client_wait_watched(self._handle, SLICE_MS)
            if request != IN_PROGRESS:
                self._end(request if request > 0 else oldest)
            if (now := time.monotonic()) >= next_check:
                next_check = now + SLICE_MS / 1000
                for request, work in self._works.copy().items():
                    if work.deadline <= now:
                        self._end(request)

    def _end(self, request: int) -> None:
        with self._changed:
            work = self._works.pop(request, None)
        if work is not None:
            work.end_now()
            self._run_callbacks(work)

    def _run_callbacks(self, work: Work) -> None:
        """They keep their order, unless one is slow: it may be waiting for a later future."""
        may_go_on = self._may_go_on = threading.Event()

        def run() -> None:
            work.complete_future()
            may_go_on.set()

        thread = threading.Thread(target=run, name="sharp-callback", daemon=True)
        self._callback_threads.add(thread)
        try:
            thread.start()
        except RuntimeError:  # The interpreter is exiting, or has too many threads.
            self._callback_threads.discard(thread)
            run()
        may_go_on.wait(SLICE_MS / 1000)
