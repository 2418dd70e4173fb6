"""The provider's endpoint, which a joined group shares with its subgroups."""

import atexit
import ctypes
import os
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

from torch.distributed import DistBackendError

from ._library import NAME_SIZE, check, lib, reason, size_array
from ._queue import Queue
from ._watcher import Watcher

# All ranks have just been seen in the store, so a join that takes longer has the wrong network.
_LONGEST_JOIN = 120.0
# For the work of a program that has not destroyed its groups. It may be exiting for an error.
_LONGEST_EXIT = 10.0

_open_endpoints: set["Endpoint"] = set()


class Endpoint:
    def __init__(self, member: str) -> None:
        """`member` is a host that all ranks reach, or empty."""
        self.handle = ctypes.c_void_p()
        name = ctypes.create_string_buffer(NAME_SIZE)
        size = lib.sharp_client_open(
            ctypes.byref(self.handle), name, member.encode(), b"GLOO_SOCKET_IFNAME"
        )
        if size < 0:
            raise DistBackendError(
                f"sharp: the provider cannot start: {reason()}. If an FI_SHARP_ setting is the "
                "cause, a warning on standard error names it. FI_LOG_LEVEL=info tells more."
            )
        self.name = name.raw[:size]
        self.size = 1  # Of the group that it has joined.
        self.watcher = Watcher(self.handle)
        self.queues: set[Queue] = set()  # Of the open groups.
        # What the provider may go on writing to until the endpoint closes.
        self.abandoned: list[object] = []
        # At exit, other threads may still make calls on the closed endpoint.
        weakref.finalize(self, lib.sharp_client_destroy, self.handle).atexit = False  # type: ignore[misc]
        _open_endpoints.add(self)

    def join(self, names: list[bytes], members: list[int], job_size: int, seconds: float) -> int:
        """Returns the group of the endpoints that have these names."""

        def join() -> int:
            return check(
                lib.sharp_client_join(
                    self.handle,
                    (ctypes.c_char_p * len(names))(*names),
                    size_array([len(name) for name in names]),
                    size_array(members),
                    len(names),
                    job_size,
                    min(seconds, _LONGEST_JOIN),
                )
            )

        self.size = len(names)
        # Another thread makes the call, so that this one can take a signal.
        with ThreadPoolExecutor(1, "sharp-join") as executor:
            try:
                return executor.submit(join).result()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        lib.sharp_client_close(self.handle)
        self.watcher.stop()
        self.abandoned.clear()
        self.queues.clear()
        _open_endpoints.discard(self)


@atexit.register
def _close_all() -> None:
    """The provider's thread must stop before the interpreter frees the tensors that it uses."""
    has_crashed = hasattr(sys, "last_value")
    deadline = time.monotonic() + (0 if has_crashed else _LONGEST_EXIT)
    try:
        for queue in [queue for endpoint in _open_endpoints for queue in endpoint.queues]:
            queue.drain(deadline)
    finally:
        for endpoint in list(_open_endpoints):
            endpoint.close()


def _disown_all() -> None:
    """A forked child, such as a DataLoader's, must neither use nor close its parent's endpoints."""
    for endpoint in _open_endpoints:
        endpoint.handle.value = None
    _open_endpoints.clear()


os.register_at_fork(after_in_child=_disown_all)
