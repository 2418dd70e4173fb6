// The Fortran procedures that would otherwise pass the C functions by: all of Open MPI's, and those
// of MPICH's mpi_f08 that take no buffer.
//
// A procedure of mpi_f08 has the same arguments as the older one, since a handle is an integer in a
// structure of its own, but the last may be absent.

#include "mpi/calls.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {
namespace {

// Every argument comes by reference. These give what C has in its place.
Word c_int(const MPI_Fint* value) {
  return to_word(*value);
}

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

Word c_address(void* address) {
  if (address == conversions().in_place) return to_word(MPI_IN_PLACE);
  return to_word(address == conversions().bottom ? MPI_BOTTOM : address);
}
Word c_comm(const MPI_Fint* handle) {
  return to_word(conversions().Comm_f2c(*handle));
}
Word c_op(const MPI_Fint* handle) {
  return to_word(conversions().Op_f2c(*handle));
}
Word c_type(const MPI_Fint* handle) {
  return to_word(conversions().Type_f2c(*handle));
}
#else
Word c_comm(const MPI_Fint* handle) {
  return c_int(handle);
}
#endif

template <class... Words>
int initialize_through(const char* name, Words... words) {
  return initialize([&] { return Successors(name).call_next(Word{}, Word{}, words...); });
}

}  // namespace
}  // namespace sharp::mpi

// Defines a procedure under each name that a compiler may give it. `parameters` and `arguments`
// have a comma after each, and leave out the last, which is for the error code.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_LIST(...) __VA_ARGS__
#define SHARP_PROCEDURE(symbol, parameters, arguments, call)                                     \
  extern "C" [[gnu::visibility("default")]] void symbol(SHARP_LIST parameters MPI_Fint* error) { \
    using namespace sharp::mpi;                                                                  \
    if (!is_right_library()) {                                                                   \
      static void* const next = is_strict() ? nullptr : find_function(#symbol);                  \
      if (next != nullptr)                                                                       \
        return reinterpret_cast<decltype(&symbol)>(next)(SHARP_LIST arguments error);            \
    }                                                                                            \
    const int code = is_right_library() ? call : MPI_ERR_OTHER;                                  \
    if (error != nullptr) *error = code;                                                         \
  }
#ifdef OPEN_MPI
#define SHARP_FORTRAN(name, NAME, parameters, arguments, call)      \
  SHARP_PROCEDURE(mpi_##name##_f08_, parameters, arguments, (call)) \
  SHARP_PROCEDURE(mpi_##name, parameters, arguments, (call))        \
  SHARP_PROCEDURE(mpi_##name##_, parameters, arguments, (call))     \
  SHARP_PROCEDURE(mpi_##name##__, parameters, arguments, (call))    \
  SHARP_PROCEDURE(MPI_##NAME, parameters, arguments, (call))
#else
#define SHARP_FORTRAN(name, NAME, parameters, arguments, call) \
  SHARP_PROCEDURE(mpi_##name##_f08_, parameters, arguments, (call))
#endif
#define SHARP_CALL(kind, ...) (call_collective<Kind::kind, int>(__VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)

using Fint = const MPI_Fint*;

// NOLINTBEGIN(readability-identifier-naming)
SHARP_FORTRAN(init, INIT, (), (), initialize_through("Init"))
SHARP_FORTRAN(init_thread, INIT_THREAD, (Fint required, MPI_Fint* provided, ),
              (required, provided, ),
              initialize_through("Init_thread", c_int(required), to_word(provided)))
SHARP_FORTRAN(barrier, BARRIER, (Fint comm, ), (comm, ), SHARP_CALL(barrier, c_comm(comm)))

#ifdef OPEN_MPI
SHARP_FORTRAN(bcast, BCAST, (void* buffer, Fint count, Fint type, Fint root, Fint comm, ),
              (buffer, count, type, root, comm, ),
              SHARP_CALL(bcast, c_address(buffer), c_int(count), c_type(type), c_int(root),
                         c_comm(comm)))
SHARP_FORTRAN(reduce, REDUCE,
              (void* send, void* receive, Fint count, Fint type, Fint op, Fint root, Fint comm, ),
              (send, receive, count, type, op, root, comm, ),
              SHARP_CALL(reduce, c_address(send), c_address(receive), c_int(count), c_type(type),
                         c_op(op), c_int(root), c_comm(comm)))

#define SHARP_FORTRAN_REDUCTION(name, NAME)                                                       \
  SHARP_FORTRAN(name, NAME,                                                                       \
                (void* send, void* receive, Fint count, Fint type, Fint op, Fint comm, ),         \
                (send, receive, count, type, op, comm, ),                                         \
                SHARP_CALL(name, c_address(send), c_address(receive), c_int(count), c_type(type), \
                           c_op(op), c_comm(comm)))
#define SHARP_FORTRAN_EXCHANGE(name, NAME)                                               \
  SHARP_FORTRAN(name, NAME,                                                              \
                (void* send, Fint send_count, Fint send_type, void* receive, Fint count, \
                 Fint type, Fint comm, ),                                                \
                (send, send_count, send_type, receive, count, type, comm, ),             \
                SHARP_CALL(name, c_address(send), c_int(send_count), c_type(send_type),  \
                           c_address(receive), c_int(count), c_type(type), c_comm(comm)))
#define SHARP_FORTRAN_ROOTED(name, NAME)                                                          \
  SHARP_FORTRAN(                                                                                  \
      name, NAME,                                                                                 \
      (void* send, Fint send_count, Fint send_type, void* receive, Fint count, Fint type,         \
       Fint root, Fint comm, ),                                                                   \
      (send, send_count, send_type, receive, count, type, root, comm, ),                          \
      SHARP_CALL(name, c_address(send), c_int(send_count), c_type(send_type), c_address(receive), \
                 c_int(count), c_type(type), c_int(root), c_comm(comm)))

SHARP_FORTRAN_REDUCTION(allreduce, ALLREDUCE)
SHARP_FORTRAN_REDUCTION(reduce_scatter_block, REDUCE_SCATTER_BLOCK)
SHARP_FORTRAN_EXCHANGE(allgather, ALLGATHER)
SHARP_FORTRAN_EXCHANGE(alltoall, ALLTOALL)
SHARP_FORTRAN_ROOTED(gather, GATHER)
SHARP_FORTRAN_ROOTED(scatter, SCATTER)
#endif
// NOLINTEND(readability-identifier-naming)
