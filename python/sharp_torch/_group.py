"""torch's ProcessGroup, under the names that its releases have given to each method.

It is a subclass in Python, so that nothing here depends on torch's C++ ABI.
"""

# torch's stubs declare overloads that differ from release to release.
# mypy: disable-error-code="override, assignment"

import sys
import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store, _DistributedBackendOptions

from ._bootstrap import exchange_names, find_store_host
from ._collectives import Collectives
from ._endpoint import Endpoint
from ._library import ANY_SOURCE, check, lib, size_array
from ._queue import Queue
from ._work import Work

Tensors = Tensor | Sequence[Tensor]


def _only(tensors: Tensors) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"sharp: a rank gives one tensor to this call, and not {len(tensors)}")
    return tensors[0]


def _root(options: Any, default: int = 0) -> int:
    return default if options is None else int(getattr(options, "rootRank", options))


class ProcessGroupSharp(dist.ProcessGroup):
    supports_coalescing = False
    supports_splitting = False

    def __init__(self, options: _DistributedBackendOptions) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        self._store = options.store
        members = list(options.global_ranks_in_group or range(size))
        seconds = options.timeout.total_seconds()
        world = dist.group.WORLD
        self._owns_endpoint = not isinstance(world, ProcessGroupSharp)
        if isinstance(world, ProcessGroupSharp):
            endpoint, group = world._make_subgroup(members)
        else:
            endpoint = Endpoint(find_store_host(options.store))
            try:
                names = exchange_names(options.store, endpoint.name, rank, members, seconds)
                job_size = size if world is None else world.size()
                group = endpoint.join(names, members, job_size, seconds)
            except BaseException:
                endpoint.close()
                raise
        self._id = group
        self._queue = Queue(endpoint, group, seconds)
        self._run = Collectives(self._queue, rank, members)
        self._subgroups: Counter[tuple[int, ...]] = Counter()
        self._name = str(options.group_id)
        self._description = "undefined"

    def _make_subgroup(self, ranks: list[int]) -> tuple[Endpoint, int]:
        """It takes no communication. The members' nth groups of the same ranks match."""
        self._subgroups[tuple(ranks)] += 1
        key, endpoint = self._subgroups[tuple(ranks)], self._queue.endpoint
        array = size_array(ranks)
        return endpoint, check(
            lib.sharp_client_subgroup(endpoint.handle, self._id, array, len(ranks), key)
        )

    # Collectives.

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Work:
        work = self._run.barrier()
        timeout = timeout or getattr(opts, "timeout", opts)
        if timeout is not None and timeout.total_seconds() > 0:
            work.own_timeout = timeout.total_seconds()
        return work

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        """Any barrier that times out names a rank that has not called it."""
        self.barrier(timeout=timeout).wait()

    def broadcast(self, tensors: Tensors, opts: Any = None, *, root: int = 0) -> Work:
        return self._run.broadcast(_only(tensors), _root(opts, root))

    def allreduce(self, tensors: Tensors, opts: Any = None, *, op: Any = None) -> Work:
        tensor, opts = _only(tensors), op if opts is None else opts
        if tensor.is_sparse:
            return self._run.allreduce_sparse(tensor, opts)
        return self._run.allreduce([tensor], opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
        batches = [[tensor for tensor in tensors if tensor.dtype == dtype] for dtype in dtypes]
        return self._as_one([self._run.allreduce(batch, opts) for batch in batches], tensors)

    def reduce(self, tensors: Tensors, opts: Any = None, op: Any = None, *, root: int = 0) -> Work:
        options = opts if hasattr(opts, "reduceOp") else op
        return self._run.reduce(_only(tensors), _root(opts, root), options)

    def allgather(self, outputs: Sequence[Any], inputs: Tensors, opts: Any = None) -> Work:
        return self._run.allgather(self._by_rank(outputs), _only(inputs))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        by_input = zip(zip(*outputs, strict=True), inputs, strict=True)
        works = [
            self._run.allgather(self._by_rank(by_rank), tensor) for by_rank, tensor in by_input
        ]
        return self._as_one(works, [tensor for by_rank in outputs for tensor in by_rank])

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run.allgather([output], tensor)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._as_one([self.all_gather_single(*pair) for pair in pairs], outputs)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Any], opts: Any = None) -> Work:
        return self._run.reduce_scatter(_only(outputs), self._by_rank(inputs), opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run.reduce_scatter(output, [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._as_one([self.reduce_scatter_single(*pair, opts) for pair in pairs], outputs)

    def gather(self, outputs: Sequence[Any], inputs: Tensors, opts: Any = None) -> Work:
        return self._run.gather(self._by_rank(outputs, _root(opts)), _only(inputs), _root(opts))

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run.gather([output], tensor, _root(opts))

    def scatter(self, outputs: Tensors, inputs: Sequence[Any], opts: Any = None) -> Work:
        return self._run.scatter(_only(outputs), self._by_rank(inputs, _root(opts)), _root(opts))

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self._run.alltoall(self._by_rank(outputs), self._by_rank(inputs))

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        return self._run.alltoall([output], [tensor], output_split_sizes, input_split_sizes)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    def _by_rank(self, lists: Sequence[Any], root: int | None = None) -> list[Tensor]:
        """torch wraps a list in another, except in the short forms of its methods."""
        tensors = list(lists[0] if len(lists) == 1 and not isinstance(lists[0], Tensor) else lists)
        if len(tensors) != self.size() and root in (None, self.rank()):
            raise ValueError(
                f"sharp: a list has {len(tensors)} tensors, but the group has {self.size()} ranks"
            )
        return tensors

    def _as_one(self, works: list[Work], results: list[Tensor]) -> Work:
        if not works:
            raise ValueError("sharp: the list of tensors is empty")
        return works[-1].stand_for(works[:-1], results)

    # Messages.

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work:
        return self._run.send(_only(tensors), destination, tag)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Work:
        return self._run.receive(_only(tensors), source, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._run.receive(_only(tensors), ANY_SOURCE, tag)

    recvAnysource = recv_anysource

    # The end of the group.

    def shutdown(self) -> None:
        try:
            # During an exception, the other ranks may be waiting for what this one will never do.
            if sys.exc_info()[0] is None:
                self._queue.drain(time.monotonic() + self._queue.timeout)
        finally:
            self.abort()

    def abort(self) -> None:
        self._queue.close()
        if self._owns_endpoint:
            self._queue.endpoint.close()

    # What torch's own ProcessGroup asks of its C++ backends, of which this has none.

    def set_timeout(self, timeout: timedelta) -> None:
        self._queue.timeout = timeout.total_seconds()

    def get_group_store(self) -> Store:
        return self._store

    def getBackendName(self) -> str:
        return "sharp"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _get_backend_name = getBackendName

    def _get_backend(self, device: torch.device) -> "ProcessGroupSharp":
        if device.type != "cpu":
            raise RuntimeError(f"sharp: this backend takes only CPU tensors, and none on {device}")
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]
