// The functions that a C program finds here instead of in MPI.

#include "mpi/calls.hpp"
#include "mpi/memory.hpp"

using namespace sharp::mpi;

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

int MPI_Init(int* argc, char*** argv) {
  return initialize(argc, argv, MPI_THREAD_SINGLE, nullptr);
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  int unwanted = 0;
  return initialize(argc, argv, required, provided != nullptr ? provided : &unwanted);
}

int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void* address) {
  return allocate_memory(size, info, address);
}

int MPI_Free_mem(void* memory) {
  return free_memory(memory);
}

int MPI_Barrier(MPI_Comm comm) {
  return barrier(comm);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_REDUCTION(name, kind, Count)                                             \
  int name(const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, \
           MPI_Comm comm) {                                                            \
    return reduce_for_all<Kind::kind>(send, receive, count, type, op, comm);           \
  }
#define SHARP_EXCHANGE(name, kind, Count)                                                          \
  int name(const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, \
           MPI_Datatype type, MPI_Comm comm) {                                                     \
    return exchange<Kind::kind>(send, send_count, send_type, receive, count, type, comm);          \
  }
#define SHARP_ROOTED(name, kind, Count)                                                            \
  int name(const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, \
           MPI_Datatype type, int root, MPI_Comm comm) {                                           \
    return exchange_with_root<Kind::kind>(send, send_count, send_type, receive, count, type, root, \
                                          comm);                                                   \
  }
#define SHARP_COLLECTIVES(suffix, Count)                                                         \
  int MPI_Bcast##suffix(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm) { \
    return bcast(buffer, count, type, root, comm);                                               \
  }                                                                                              \
  int MPI_Reduce##suffix(const void* send, void* receive, Count count, MPI_Datatype type,        \
                         MPI_Op op, int root, MPI_Comm comm) {                                   \
    return reduce(send, receive, count, type, op, root, comm);                                   \
  }                                                                                              \
  SHARP_REDUCTION(MPI_Allreduce##suffix, allreduce, Count)                                       \
  SHARP_REDUCTION(MPI_Reduce_scatter_block##suffix, reduce_scatter_block, Count)                 \
  SHARP_EXCHANGE(MPI_Allgather##suffix, allgather, Count)                                        \
  SHARP_EXCHANGE(MPI_Alltoall##suffix, alltoall, Count)                                          \
  SHARP_ROOTED(MPI_Gather##suffix, gather, Count)                                                \
  SHARP_ROOTED(MPI_Scatter##suffix, scatter, Count)
// NOLINTEND(bugprone-macro-parentheses)

SHARP_COLLECTIVES(, int)
// Not for Open MPI, which has none before release 6. Programs that look for them would find these.
#ifndef OPEN_MPI
SHARP_COLLECTIVES(_c, MPI_Count)
#endif
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
