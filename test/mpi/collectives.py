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

# Loading libfabric has left Python's signal handlers alone.
try:
    signal.raise_signal(signal.SIGINT)
    time.sleep(60)
    sys.exit("SIGINT was lost")
except KeyboardInterrupt:
    pass

sys.stdout.write(json.dumps({"allreduce": 1, "alltoall": 1, "broadcast": 2, "barrier": 1}) + "\n")
