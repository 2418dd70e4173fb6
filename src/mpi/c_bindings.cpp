// The functions that a C program finds here instead of in MPI.
//
// Some have their PMPI_ form here too, since PMPI tools and MPI's Fortran bindings call that.

#include "mpi/calls.hpp"
#include "mpi/exports.hpp"
#include "mpi/lifetimes.hpp"
#include "mpi/memory.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define SHARP_COLLECTIVE(name, arity, kind, Count)                              \
  SHARP_EXPORT(MPI_##name, arity) {                                             \
    return call_collective<Collective::kind, Count>(SHARP_ARGUMENTS_##arity()); \
  }                                                                             \
  SHARP_EXPORT(PMPI_##name, arity) {                                            \
    return call_profiled<Collective::kind, Count>(SHARP_ARGUMENTS_##arity());   \
  }
#define SHARP_COLLECTIVES_WITH_DATA(suffix, Count)                         \
  SHARP_COLLECTIVE(Bcast##suffix, 5, broadcast, Count)                     \
  SHARP_COLLECTIVE(Reduce##suffix, 7, reduce, Count)                       \
  SHARP_COLLECTIVE(Allreduce##suffix, 6, allreduce, Count)                 \
  SHARP_COLLECTIVE(Reduce_scatter_block##suffix, 6, reduce_scatter, Count) \
  SHARP_COLLECTIVE(Allgather##suffix, 7, allgather, Count)                 \
  SHARP_COLLECTIVE(Alltoall##suffix, 7, alltoall, Count)                   \
  SHARP_COLLECTIVE(Gather##suffix, 8, gather, Count)                       \
  SHARP_COLLECTIVE(Scatter##suffix, 8, scatter, Count)

namespace sharp::mpi {

SHARP_WRAPPER(MPI_, Init, 2, call_next, initialize(std::ref(pass_on)))
SHARP_WRAPPER(MPI_, Init_thread, 4, call_next, initialize(std::ref(pass_on)))
SHARP_BOTH_FORMS(Session_init, 3, begin_session(std::ref(pass_on)))
SHARP_BOTH_FORMS(Session_finalize, 1, end_session(std::ref(pass_on)))
SHARP_BOTH_FORMS(Comm_free, 1, free_communicator(from_word<MPI_Comm*>(a), std::ref(pass_on)))
SHARP_BOTH_FORMS(Comm_disconnect, 1, free_communicator(from_word<MPI_Comm*>(a), std::ref(pass_on)))

SHARP_WRAPPER(MPI_, Alloc_mem, 3, call_next,
              allocate_shared(from_word<MPI_Aint>(a), from_word<MPI_Info>(b), from_word<void*>(c))
                  ? MPI_SUCCESS
                  : pass_on())
SHARP_WRAPPER(MPI_, Free_mem, 1, call_next,
              free_shared(from_word<void*>(a)) ? MPI_SUCCESS : pass_on())

SHARP_COLLECTIVE(Barrier, 1, barrier, int)
SHARP_COLLECTIVES_WITH_DATA(, int)
// Open MPI lacks these before release 6. Defining them would mislead programs that probe for them.
#ifndef OPEN_MPI
SHARP_COLLECTIVES_WITH_DATA(_c, MPI_Count)
#endif

}  // namespace sharp::mpi
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
