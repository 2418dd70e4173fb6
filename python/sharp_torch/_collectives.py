"""Each of torch's operations as one call of the provider's.

Where an operation has a section for each rank, it takes a list of one tensor for each, or of one
tensor for all.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from . import _tensors
from ._library import ANY_SOURCE, Collective, lib, size_array
from ._queue import Queue
from ._tensors import Finish, for_reading, for_updating, for_writing
from ._work import Message, Work


class Collectives:
    def __init__(self, queue: Queue, rank: int, members: list[int]) -> None:
        self.queue = queue
        self.members = members  # Their ranks in the job.
        self._rank = rank
        self._size = len(members)

    def barrier(self) -> Work:
        return self._start(Collective.BARRIER, [], None, None, None, datatype=0, count=0)

    def broadcast(self, tensor: Tensor, root: int) -> Work:
        if self._is_root(root):
            buffer, finish = for_reading([tensor]), None
        else:
            buffer, finish = for_writing([tensor])
        datatype, width = _tensors.datatype(tensor.dtype)
        count = buffer.numel() * width
        return self._start(
            Collective.BROADCAST, [tensor], buffer, buffer, finish, datatype, count, root=root
        )

    def allreduce(self, tensors: list[Tensor], options: object) -> Work:
        datatype, width, op, averages = _tensors.reduction(tensors[0].dtype, options)
        buffer, finish = for_updating(tensors, self._size if averages else 1)
        count = buffer.numel() * width
        return self._start(
            Collective.ALLREDUCE, tensors, buffer, buffer, finish, datatype, count, op
        )

    def allreduce_sparse(self, tensor: Tensor, options: object) -> Work:
        """Gathers all entries, and sums them here. It first waits for the other ranks' counts."""
        if _tensors.reduction(tensor.dtype, options) != _tensors.reduction(tensor.dtype, None):
            raise TypeError("sharp: sparse tensors can be reduced only with ReduceOp.SUM")
        own = tensor.detach().coalesce()
        indices, values = own.indices().t(), own.values()
        _tensors.is_buffer(values)
        all_counts = indices.new_empty(self._size)
        self.allgather([all_counts], indices.new_tensor([len(values)])).wait()
        counts = all_counts.tolist()
        all_indices = [indices.new_empty(count, *indices.shape[1:]) for count in counts]
        all_values = [values.new_empty(count, *values.shape[1:]) for count in counts]
        first = self.allgather(all_indices, indices)

        def finish() -> None:
            entries = torch.cat(all_indices).t(), torch.cat(all_values)
            total = torch.sparse_coo_tensor(*entries, tensor.shape, check_invariants=True)
            with torch.no_grad():
                tensor.copy_(total.coalesce())

        return self.allgather(all_values, values, then=finish).stand_for([first], [tensor])

    def reduce(self, tensor: Tensor, root: int, options: object) -> Work:
        datatype, width, op, averages = _tensors.reduction(tensor.dtype, options)
        output = finish = None
        if self._is_root(root):
            output, finish = for_updating([tensor], self._size if averages else 1)
        buffer = for_reading([tensor]) if output is None else output
        count = buffer.numel() * width
        return self._start(
            Collective.REDUCE, [tensor], buffer, output, finish, datatype, count, op, root
        )

    def allgather(self, outputs: list[Tensor], tensor: Tensor, then: Finish = None) -> Work:
        counts = self._sections(outputs, tensor)
        output, unpack = for_writing(outputs)
        finish = unpack if then is None else _tensors.in_turn(unpack, then)
        # FSDP gathers into the tensor that holds its own shard.
        is_in_place = (
            len(outputs) == 1
            and _tensors.is_buffer(tensor)
            and tensor.data_ptr() == output.data_ptr() + self._rank * tensor.nbytes
        )
        buffer = tensor if is_in_place else for_reading([tensor], output)
        datatype, width = _tensors.datatype(tensor.dtype)
        kind = Collective.ALLGATHER if counts is None else Collective.ALLGATHERV
        count = tensor.numel() * width
        receive = counts and [each * width for each in counts]
        return self._start(kind, outputs, buffer, output, finish, datatype, count, receive=receive)

    def reduce_scatter(self, tensor: Tensor, inputs: list[Tensor], options: object) -> Work:
        counts = self._sections(inputs, tensor)
        datatype, width, op, averages = _tensors.reduction(tensor.dtype, options)
        output, finish = for_writing([tensor], self._size if averages else 1)
        buffer = for_reading(inputs, output)
        kind = Collective.REDUCE_SCATTER if counts is None else Collective.REDUCE_SCATTERV
        count = tensor.numel() * width
        receive = counts and [each * width for each in counts]
        return self._start(
            kind, [tensor], buffer, output, finish, datatype, count, op, receive=receive
        )

    def gather(self, outputs: list[Tensor], tensor: Tensor, root: int) -> Work:
        output = finish = None
        if self._is_root(root):
            self._check_equal_sections(outputs, tensor)
            output, finish = for_writing(outputs)
        datatype, width = _tensors.datatype(tensor.dtype)
        buffer, count = for_reading([tensor], output), tensor.numel() * width
        return self._start(
            Collective.GATHER, outputs, buffer, output, finish, datatype, count, root=root
        )

    def scatter(self, tensor: Tensor, inputs: list[Tensor], root: int) -> Work:
        output, finish = for_writing([tensor])
        buffer = None
        if self._is_root(root):
            self._check_equal_sections(inputs, tensor)
            buffer = for_reading(inputs, output)
        datatype, width = _tensors.datatype(tensor.dtype)
        count = tensor.numel() * width
        return self._start(
            Collective.SCATTER, [tensor], buffer, output, finish, datatype, count, root=root
        )

    def alltoall(
        self,
        outputs: list[Tensor],
        inputs: list[Tensor],
        output_rows: Sequence[int] = (),
        input_rows: Sequence[int] = (),
    ) -> Work:
        """Always with counts, since one rank's may be equal while another's are not."""
        datatype, width = _tensors.datatype(inputs[0].dtype)
        _tensors.check_dtypes(inputs[0], outputs[0])
        send = [count * width for count in self._parts(inputs, input_rows)]
        receive = [count * width for count in self._parts(outputs, output_rows)]
        if send[self._rank] != receive[self._rank]:
            raise ValueError(
                f"sharp: this rank sends itself {send[self._rank] // width} elements, but expects "
                f"{receive[self._rank] // width}"
            )
        output, finish = for_writing(outputs)
        buffer = for_reading(inputs, output)
        return self._start(
            Collective.ALLTOALLV, outputs, buffer, output, finish, datatype, 0, 0, 0, send, receive
        )

    def send(self, tensor: Tensor, peer: int, tag: int) -> Work:
        buffer = for_reading([tensor])
        work = Work(self.queue, [tensor], buffer, None)
        work.message = Message(False, peer, tag, self.members)
        return self.queue.start(
            work, lib.sharp_client_send, peer, tag, buffer.data_ptr(), buffer.nbytes
        )

    def receive(self, tensor: Tensor, peer: int, tag: int) -> Work:
        if peer == ANY_SOURCE and self._size == 2:
            peer = 1 - self._rank
        buffer, finish = for_writing([tensor])
        work = Work(self.queue, [tensor], buffer, finish)
        work.message = Message(True, peer, tag, self.members)
        self.queue.start(
            work, lib.sharp_client_receive, peer, tag, buffer.data_ptr(), buffer.nbytes
        )
        if peer == ANY_SOURCE:
            self.queue.endpoint.watcher.watch(work)
        return work

    def _start(
        self,
        kind: Collective,
        results: list[Tensor],
        buffer: Tensor | None,
        output: Tensor | None,
        finish: Finish,
        datatype: int,
        count: int,
        op: int = 0,
        root: int = 0,
        send: list[int] | None = None,
        receive: list[int] | None = None,
    ) -> Work:
        return self.queue.start(
            Work(self.queue, results, (buffer, output), finish),
            lib.sharp_client_collective,
            kind,
            datatype,
            op,
            root,
            None if buffer is None else buffer.data_ptr(),
            None if output is None else output.data_ptr(),
            count,
            send and size_array(send),
            receive and size_array(receive),
        )

    def _is_root(self, root: int) -> bool:
        if not 0 <= root < self._size:
            raise ValueError(f"sharp: a group of {self._size} has no rank {root}")
        return root == self._rank

    def _sections(self, whole: list[Tensor], own: Tensor) -> list[int] | None:
        """The elements in each rank's section of `whole`, or None if all have as many as `own`."""
        if len(whole) == 1 and whole[0].numel() != own.numel() * self._size:
            raise ValueError(
                f"sharp: the larger tensor has {whole[0].numel()} elements, and should have "
                f"{own.numel()} for each of {self._size} ranks"
            )
        counts = [] if len(whole) == 1 else [tensor.numel() for tensor in whole]
        if counts and counts[self._rank] != own.numel():
            raise ValueError(
                f"sharp: this rank's tensor has {own.numel()} elements, but its entry in the list "
                f"has {counts[self._rank]}"
            )
        _tensors.check_dtypes(whole[0], own)
        return counts if len(set(counts)) > 1 else None

    def _check_equal_sections(self, whole: list[Tensor], own: Tensor) -> None:
        if self._sections(whole, own) is not None:
            raise ValueError("sharp: the tensors of a gather or scatter must have equal sizes")

    def _parts(self, tensors: list[Tensor], rows: Sequence[int]) -> list[int]:
        """The elements for each rank: in a list, or in these rows of one tensor."""
        if len(tensors) != 1:
            return [tensor.numel() for tensor in tensors]
        height, *row = tensors[0].shape or (1,)
        split = list(rows) or [height // self._size] * self._size
        if len(split) != self._size or sum(split) != height or min(split) < 0:
            raise ValueError(
                f"sharp: cannot split {height} rows among {self._size} ranks "
                f"{f'as {split}' if rows else 'equally'}"
            )
        return [count * math.prod(row) for count in split]
