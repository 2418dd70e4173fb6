// The functions that a C program finds here instead of in MPI.

#include "mpi/calls.hpp"
#include "mpi/exports.hpp"
#include "mpi/lifetimes.hpp"
#include "mpi/memory.hpp"
#include "mpi/persistent.hpp"
#include "mpi/recording.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define SHARP_COLLECTIVE(symbol, arity, ...)                                  \
  SHARP_EXPORT(symbol, arity) {                                               \
    return call_collective<Function{__VA_ARGS__}>(SHARP_ARGUMENTS_##arity()); \
  }                                                                           \
  SHARP_EXPORT(P##symbol, arity) {                                            \
    return call_profiled(Function{__VA_ARGS__}, {SHARP_ARGUMENTS_##arity()}); \
  }
#define SHARP_THREE_FORMS(Name, name, NAME, blocking_arity, nonblocking_arity, persistent_arity) \
  SHARP_COLLECTIVE(MPI_##Name, blocking_arity, Kind::name, Form::blocking)                       \
  SHARP_COLLECTIVE(MPI_I##name, nonblocking_arity, Kind::name, Form::nonblocking)                \
  SHARP_COLLECTIVE(MPI_##Name##_init, persistent_arity, Kind::name, Form::persistent)
#define SHARP_LARGE_FORMS(Name, name, NAME, blocking_arity, nonblocking_arity, persistent_arity) \
  SHARP_COLLECTIVE(MPI_##Name##_c, blocking_arity, Kind::name, Form::blocking, true)             \
  SHARP_COLLECTIVE(MPI_I##name##_c, nonblocking_arity, Kind::name, Form::nonblocking, true)      \
  SHARP_COLLECTIVE(MPI_##Name##_init_c, persistent_arity, Kind::name, Form::persistent, true)
#define SHARP_EXTENSION_FORM(Name, name, NAME, blocking_arity, nonblocking_arity, arity) \
  SHARP_COLLECTIVE(MPIX_##Name##_init, arity, Kind::name, Form::persistent)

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

SHARP_BOTH_FORMS(Op_free, 1, free_op(from_word<MPI_Op*>(a), std::ref(pass_on)))
SHARP_BOTH_FORMS(Start, 1,
                 has_persistent_requests()
                     ? start_requests(1, from_word<MPI_Request*>(a), std::ref(pass_on))
                     : pass_on())
SHARP_BOTH_FORMS(Startall, 2,
                 has_persistent_requests()
                     ? start_requests(from_word<int>(a), from_word<MPI_Request*>(b),
                                      std::ref(pass_on))
                     : pass_on())
SHARP_BOTH_FORMS(Request_free, 1,
                 has_persistent_requests() || Recording::is_on()
                     ? free_request(from_word<MPI_Request*>(a), std::ref(pass_on))
                     : pass_on())

SHARP_FOR_BARRIER(SHARP_THREE_FORMS)
SHARP_FOR_KINDS_WITH_DATA(SHARP_THREE_FORMS)
#ifdef OPEN_MPI
// Release 4 has the persistent forms under these names. No release before 6 has the forms with
// large counts, and defining them would mislead programs that probe for them.
SHARP_FOR_BARRIER(SHARP_EXTENSION_FORM)
SHARP_FOR_KINDS_WITH_DATA(SHARP_EXTENSION_FORM)
#else
SHARP_FOR_KINDS_WITH_DATA(SHARP_LARGE_FORMS)
#endif

}  // namespace sharp::mpi
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
