"""Collectives through mpi4py, which loads MPI late and privately. Prints what main.cpp does."""

import json
import signal
import sys
import time

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size

total = numpy.full(100_000, rank, dtype=numpy.float32)
world.Allreduce(MPI.IN_PLACE, total)
assert (total == sum(range(size))).all()

columns = numpy.empty(size, dtype=numpy.int64)
world.Alltoall(numpy.arange(size, dtype=numpy.int64) + 10 * rank, columns)
assert (columns == 10 * numpy.arange(size) + rank).all()

# An object goes as two broadcasts: its length, and its pickle.
assert world.bcast({"from": rank}, root=1) == {"from": 1}
world.Barrier()

# Other objects go as their lengths, and then in a vector collective.
names = ["x" * peer for peer in range(size)]
assert world.allgather(names[rank]) == names
assert world.alltoall(names) == [names[rank]] * size
assert world.gather(names[rank], root=1) == (names if rank == 1 else None)
assert world.scatter(names, root=2) == names[rank]

part = numpy.empty(rank, dtype=numpy.float64)
world.Reduce_scatter(numpy.ones(sum(range(size))), part, recvcounts=list(range(size)))
assert (part == size).all()


def append(left, right, datatype):
    """An op that does not commute: it joins the digits of its operands."""
    assert datatype == MPI.INT64_T
    left, right = (numpy.frombuffer(each, dtype=numpy.int64) for each in (left, right))
    right[0] = int(f"{left[0]}{right[0]}")


op = MPI.Op.Create(append, commute=False)
digit = [numpy.array([rank + 1], dtype=numpy.int64), MPI.INT64_T]
prefixes = numpy.zeros((3, 1), dtype=numpy.int64)
world.Scan(digit, [prefixes[0], MPI.INT64_T], op)
highest = numpy.array([rank % 2, rank], dtype=numpy.intc)
copy = world.Dup()
MPI.Request.Waitall(
    [
        copy.Iexscan(digit, [prefixes[1], MPI.INT64_T], op),
        world.Iallreduce(MPI.IN_PLACE, [highest, MPI.TWOINT], MPI.MAXLOC),
        copy.Iallreduce(digit, [prefixes[2], MPI.INT64_T], op),
        copy.Ibarrier(),
    ]
)
assert prefixes[0] == int("123456789"[: rank + 1])
assert prefixes[2] == int("123456789"[:size])
assert rank == 0 or prefixes[1] == int("123456789"[:rank])
assert list(highest) == [1, 1]
copy.Free()
op.Free()

# Loading libfabric has left Python's signal handlers alone.
try:
    signal.raise_signal(signal.SIGINT)
    time.sleep(60)
    sys.exit("SIGINT was lost")
except KeyboardInterrupt:
    pass

once = "allgather allgatherv alltoallv gather gatherv scatter scatterv reduce_scatterv scan exscan"
calls = dict.fromkeys(once.split(), 1) | {
    "allreduce": 3,
    "alltoall": 2,
    "broadcast": 2,
    "barrier": 2,
}
sys.stdout.write(json.dumps(calls) + "\n")
