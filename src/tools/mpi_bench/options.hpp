#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace sharp::mpi_bench {

inline constexpr std::string_view kUsage =
    R"(Usage: mpirun ... sharp-run sharp-mpi-bench-ABI [OPTIONS] [CASE...]

Times sharp against MPI's own collectives, in alternating batches. The default case is allreduce.

  all            barrier, bcast, allreduce, reduce, reduce_scatter_block, allgather, gather,
                 scatter and alltoall, each of which is a case too
  extended       allgatherv, gatherv, scatterv, alltoallv, alltoallw, reduce_scatterv, scan,
                 exscan, allreduce_maxloc and allreduce_user_op, likewise
  nonblocking    all of those in the form of iallreduce: the call and its wait
  persistent     all of those in the form of allreduce_init: a start and its wait
  communicators  duplicates one, calls allreduce on it some number of times, and frees it
  splits         the same with MPI_Comm_split
  alloc-mem      allocates a buffer, fills it and frees it

  --sizes LIST   bytes of floats for each rank (default: 8,256,4k,64k,1m,16m)
  --sweep        sizes from 4 bytes to 48 MiB, two for each doubling, most of them odd
  --alloc-mem    buffers from MPI_Alloc_mem, each side's from its own
  --floor        on 2 ranks, time barrier and allreduce on bare shared memory too
  --batches N    batches for each side (default: 11)
  --calls N      calls in a batch; 1 times each alone (default: about 10 ms of them)
  --json         print a JSON object for each result
)";

struct Options {
  std::vector<std::string> cases;
  std::vector<std::size_t> sizes{8, 256, 4096, 65536, 1 << 20, 16 << 20};
  int calls = 0;  // In a batch. Zero for as many as take about 10 ms.
  int batches = 11;
  bool allocates = false;
  bool has_floor = false;
  bool json = false;
  bool help = false;
};

// Throws std::invalid_argument.
Options read_options(int argc, char** argv);

}  // namespace sharp::mpi_bench
