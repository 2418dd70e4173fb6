// The Fortran procedures that would otherwise pass the C functions by: all of Open MPI's, and those
// of MPICH's mpi_f08 that take no buffer.
//
// A procedure of mpi_f08 has the same arguments as the older one, since a handle is an integer in a
// structure of its own, but the last may be absent.

#include "mpi/calls.hpp"

namespace sharp::mpi {
namespace {

#ifdef OPEN_MPI
struct Conversions {
  // NOLINTBEGIN(readability-identifier-naming)
  SHARP_PMPI(Comm_f2c);
  SHARP_PMPI(Op_f2c);
  SHARP_PMPI(Type_f2c);
  // NOLINTEND(readability-identifier-naming)
  void* in_place = find_symbol("mpi_fortran_in_place_");
  void* bottom = find_symbol("mpi_fortran_bottom_");
};

const Conversions& conversions() {
  static const Conversions found;
  return found;
}

void* c_address(void* address) {
  if (address == conversions().in_place) return MPI_IN_PLACE;
  return address == conversions().bottom ? MPI_BOTTOM : address;
}
#endif

// Every argument comes by reference. This becomes whatever C has in the place of an integer.
struct Integer {
  operator int() const { return *value; }
#ifdef OPEN_MPI
  operator MPI_Comm() const { return conversions().Comm_f2c(*value); }
  operator MPI_Op() const { return conversions().Op_f2c(*value); }
  operator MPI_Datatype() const { return conversions().Type_f2c(*value); }
#endif

  const MPI_Fint* value;
};

template <class Call>
void answer(MPI_Fint* error, Call call) {
  const int code = is_right_library() ? call() : MPI_ERR_OTHER;
  if (error != nullptr) *error = code;
}

}  // namespace
}  // namespace sharp::mpi

// Defines a procedure under each name that a compiler may give it.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_PROCEDURE(symbol, parameters, call)                    \
  extern "C" [[gnu::visibility("default")]] void symbol parameters { \
    using namespace sharp::mpi;                                      \
    answer(error, [&] { return call; });                             \
  }
#ifdef OPEN_MPI
#define SHARP_FORTRAN(name, NAME, parameters, call)    \
  SHARP_PROCEDURE(mpi_##name##_f08_, parameters, call) \
  SHARP_PROCEDURE(mpi_##name, parameters, call)        \
  SHARP_PROCEDURE(mpi_##name##_, parameters, call)     \
  SHARP_PROCEDURE(mpi_##name##__, parameters, call)    \
  SHARP_PROCEDURE(MPI_##NAME, parameters, call)
#else
#define SHARP_FORTRAN(name, NAME, parameters, call) \
  SHARP_PROCEDURE(mpi_##name##_f08_, parameters, call)
#endif
// NOLINTEND(bugprone-macro-parentheses)

using Fint = const MPI_Fint*;

// NOLINTBEGIN(readability-identifier-naming)
SHARP_FORTRAN(init, INIT, (MPI_Fint * error), initialize(nullptr, nullptr, 0, nullptr))
SHARP_FORTRAN(init_thread, INIT_THREAD, (Fint required, MPI_Fint* provided, MPI_Fint* error),
              initialize(nullptr, nullptr, *required, provided))
SHARP_FORTRAN(barrier, BARRIER, (Fint comm, MPI_Fint* error), barrier(Integer{comm}))

#ifdef OPEN_MPI
SHARP_FORTRAN(bcast, BCAST,
              (void* buffer, Fint count, Fint type, Fint root, Fint comm, MPI_Fint* error),
              bcast(c_address(buffer), *count, Integer{type}, *root, Integer{comm}))
SHARP_FORTRAN(reduce, REDUCE,
              (void* send, void* receive, Fint count, Fint type, Fint op, Fint root, Fint comm,
               MPI_Fint* error),
              reduce(c_address(send), c_address(receive), *count, Integer{type}, Integer{op}, *root,
                     Integer{comm}))

#define SHARP_FORTRAN_REDUCTION(name, NAME)                                                    \
  SHARP_FORTRAN(                                                                               \
      name, NAME,                                                                              \
      (void* send, void* receive, Fint count, Fint type, Fint op, Fint comm, MPI_Fint* error), \
      reduce_for_all<Kind::name>(c_address(send), c_address(receive), *count, Integer{type},   \
                                 Integer{op}, Integer{comm}))
#define SHARP_FORTRAN_EXCHANGE(name, NAME)                                               \
  SHARP_FORTRAN(name, NAME,                                                              \
                (void* send, Fint send_count, Fint send_type, void* receive, Fint count, \
                 Fint type, Fint comm, MPI_Fint* error),                                 \
                exchange<Kind::name>(c_address(send), *send_count, Integer{send_type},   \
                                     c_address(receive), *count, Integer{type}, Integer{comm}))
#define SHARP_FORTRAN_ROOTED(name, NAME)                                                         \
  SHARP_FORTRAN(name, NAME,                                                                      \
                (void* send, Fint send_count, Fint send_type, void* receive, Fint count,         \
                 Fint type, Fint root, Fint comm, MPI_Fint* error),                              \
                exchange_with_root<Kind::name>(c_address(send), *send_count, Integer{send_type}, \
                                               c_address(receive), *count, Integer{type}, *root, \
                                               Integer{comm}))

SHARP_FORTRAN_REDUCTION(allreduce, ALLREDUCE)
SHARP_FORTRAN_REDUCTION(reduce_scatter_block, REDUCE_SCATTER_BLOCK)
SHARP_FORTRAN_EXCHANGE(allgather, ALLGATHER)
SHARP_FORTRAN_EXCHANGE(alltoall, ALLTOALL)
SHARP_FORTRAN_ROOTED(gather, GATHER)
SHARP_FORTRAN_ROOTED(scatter, SCATTER)
#endif
// NOLINTEND(readability-identifier-naming)
