// The Fortran procedures that would otherwise bypass the C functions: all of Open MPI's, and those
// of MPICH's mpi_f08 that take no buffer.
//
// A procedure of mpi_f08 has the same arguments as the older one, since a handle is an integer in a
// structure of its own, but the last may be absent.

#include <optional>
#include <string>

#include "mpi/calls.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {
namespace {

// Fortran passes every argument by reference. These convert one to its value in C.
Word c_int(const MPI_Fint* value) {
  return to_word(*value);
}

#ifdef OPEN_MPI
// The symbol is mangled by whichever Fortran compiler Open MPI was built with.
void* find_sentinel(const std::string& name, const char* in_capitals) {
  for (const std::string& symbol : {name + "_", name + "__", name, std::string(in_capitals)}) {
    if (void* sentinel = find_symbol(symbol.c_str())) return sentinel;
  }
  return nullptr;
}

struct Conversions {
  // NOLINTBEGIN(readability-identifier-naming)
  SHARP_PMPI(Comm_f2c);
  SHARP_PMPI(Op_f2c);
  SHARP_PMPI(Type_f2c);
  // NOLINTEND(readability-identifier-naming)
  void* in_place = find_sentinel("mpi_fortran_in_place", "MPI_FORTRAN_IN_PLACE");
  void* bottom = find_sentinel("mpi_fortran_bottom", "MPI_FORTRAN_BOTTOM");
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

// Passes a call to the next procedure of its name: that of a tool, or of an MPI that does not fit.
// `kind` is empty for those that start MPI.
int pass_to_procedure(std::optional<Collective> kind, const PassOn& pass_on) {
  if (!kind) return initialize(pass_on);
  const ToolCall passing(*kind);
  return pass_on();
}

void* find_next_procedure(const char* symbol) {
  return is_right_library() ? find_fortran_tool(symbol) : find_function(symbol);
}

}  // namespace
}  // namespace sharp::mpi

// Defines a procedure under each name that a compiler may give it. `parameters` and `arguments`
// have a comma after each, and leave out the last, which is for the error code.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARP_LIST(...) __VA_ARGS__
#define SHARP_PROCEDURE(symbol, kind, parameters, arguments, call)                               \
  extern "C" [[gnu::visibility("default")]] void symbol(SHARP_LIST parameters MPI_Fint* error) { \
    using namespace sharp::mpi;                                                                  \
    static const auto next = reinterpret_cast<decltype(&symbol)>(find_next_procedure(#symbol));  \
    const auto pass_on = [&] {                                                                   \
      MPI_Fint own = MPI_SUCCESS;                                                                \
      next(SHARP_LIST arguments error != nullptr ? error : &own);                                \
      return error != nullptr ? *error : own;                                                    \
    };                                                                                           \
    const int code = next != nullptr      ? pass_to_procedure(kind, std::ref(pass_on))           \
                     : is_right_library() ? call                                                 \
                                          : MPI_ERR_OTHER;                                       \
    if (error != nullptr) *error = code;                                                         \
  }
#ifdef OPEN_MPI
#define SHARP_FORTRAN(name, NAME, ...)            \
  SHARP_PROCEDURE(mpi_##name##_f08_, __VA_ARGS__) \
  SHARP_PROCEDURE(mpi_##name, __VA_ARGS__)        \
  SHARP_PROCEDURE(mpi_##name##_, __VA_ARGS__)     \
  SHARP_PROCEDURE(mpi_##name##__, __VA_ARGS__)    \
  SHARP_PROCEDURE(MPI_##NAME, __VA_ARGS__)
#else
#define SHARP_FORTRAN(name, NAME, ...) SHARP_PROCEDURE(mpi_##name##_f08_, __VA_ARGS__)
#endif
// The arguments after the last list are those of the C function.
#define SHARP_FORTRAN_COLLECTIVE(name, NAME, kind, parameters, arguments, ...) \
  SHARP_FORTRAN(name, NAME, sharp::Collective::kind, parameters, arguments,    \
                (call_collective<sharp::Collective::kind, int>(__VA_ARGS__)))
// NOLINTEND(bugprone-macro-parentheses)

using Fint = const MPI_Fint*;

// NOLINTBEGIN(readability-identifier-naming)
SHARP_FORTRAN(init, INIT, std::nullopt, (), (), initialize_through("Init"))
SHARP_FORTRAN(init_thread, INIT_THREAD, std::nullopt, (Fint required, MPI_Fint* provided, ),
              (required, provided, ),
              initialize_through("Init_thread", c_int(required), to_word(provided)))
SHARP_FORTRAN_COLLECTIVE(barrier, BARRIER, barrier, (Fint comm, ), (comm, ), c_comm(comm))

#ifdef OPEN_MPI
SHARP_FORTRAN_COLLECTIVE(bcast, BCAST, broadcast,
                         (void* buffer, Fint count, Fint type, Fint root, Fint comm, ),
                         (buffer, count, type, root, comm, ), c_address(buffer), c_int(count),
                         c_type(type), c_int(root), c_comm(comm))
SHARP_FORTRAN_COLLECTIVE(reduce, REDUCE, reduce,
                         (void* send, void* receive, Fint count, Fint type, Fint op, Fint root,
                          Fint comm, ),
                         (send, receive, count, type, op, root, comm, ), c_address(send),
                         c_address(receive), c_int(count), c_type(type), c_op(op), c_int(root),
                         c_comm(comm))

#define SHARP_FORTRAN_REDUCTION(name, NAME, kind)                                                  \
  SHARP_FORTRAN_COLLECTIVE(                                                                        \
      name, NAME, kind, (void* send, void* receive, Fint count, Fint type, Fint op, Fint comm, ),  \
      (send, receive, count, type, op, comm, ), c_address(send), c_address(receive), c_int(count), \
      c_type(type), c_op(op), c_comm(comm))
#define SHARP_FORTRAN_EXCHANGE(name, NAME)                                              \
  SHARP_FORTRAN_COLLECTIVE(name, NAME, name,                                            \
                           (void* send, Fint send_count, Fint send_type, void* receive, \
                            Fint count, Fint type, Fint comm, ),                        \
                           (send, send_count, send_type, receive, count, type, comm, ), \
                           c_address(send), c_int(send_count), c_type(send_type),       \
                           c_address(receive), c_int(count), c_type(type), c_comm(comm))
#define SHARP_FORTRAN_ROOTED(name, NAME)                                                      \
  SHARP_FORTRAN_COLLECTIVE(name, NAME, name,                                                  \
                           (void* send, Fint send_count, Fint send_type, void* receive,       \
                            Fint count, Fint type, Fint root, Fint comm, ),                   \
                           (send, send_count, send_type, receive, count, type, root, comm, ), \
                           c_address(send), c_int(send_count), c_type(send_type),             \
                           c_address(receive), c_int(count), c_type(type), c_int(root),       \
                           c_comm(comm))

SHARP_FORTRAN_REDUCTION(allreduce, ALLREDUCE, allreduce)
SHARP_FORTRAN_REDUCTION(reduce_scatter_block, REDUCE_SCATTER_BLOCK, reduce_scatter)
SHARP_FORTRAN_EXCHANGE(allgather, ALLGATHER)
SHARP_FORTRAN_EXCHANGE(alltoall, ALLTOALL)
SHARP_FORTRAN_ROOTED(gather, GATHER)
SHARP_FORTRAN_ROOTED(scatter, SCATTER)
#endif
// NOLINTEND(readability-identifier-naming)
