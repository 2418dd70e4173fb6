// The functions that make an intracommunicator from another.

#include "mpi/exports.hpp"
#include "mpi/recording.hpp"
#include "mpi/subgroups.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
// `comm` is for the trace: the communicator whose members all make the call, if there is one.
#define SHARP_RECORDED_CONSTRUCTOR(name, arity, comm, result) \
  SHARP_BOTH_FORMS(name, arity,                               \
                   RecordedCall("MPI_" #name, comm, CallClass::other).returning(result))
// The first argument is the parent, and `last` points to the new communicator.
#define SHARP_CONSTRUCTOR(name, arity, last) \
  SHARP_RECORDED_CONSTRUCTOR(                \
      name, arity, from_word<MPI_Comm>(a),   \
      make_child(from_word<MPI_Comm>(a), from_word<MPI_Comm*>(last), std::ref(pass_on)))
#define SHARP_DUPLICATOR(name, arity, child)                      \
  SHARP_RECORDED_CONSTRUCTOR(name, arity, from_word<MPI_Comm>(a), \
                             make_duplicate(from_word<MPI_Comm>(a), child, std::ref(pass_on)))

namespace sharp::mpi {

SHARP_DUPLICATOR(Comm_dup, 2, from_word<MPI_Comm*>(b))
SHARP_DUPLICATOR(Comm_dup_with_info, 3, from_word<MPI_Comm*>(c))
SHARP_DUPLICATOR(Comm_idup, 3, nullptr)
SHARP_DUPLICATOR(Comm_idup_with_info, 4, nullptr)
SHARP_RECORDED_CONSTRUCTOR(Comm_create_group, 4, MPI_Comm{},
                           make_child_of_subset(from_word<MPI_Comm>(a), from_word<int>(c),
                                                from_word<MPI_Comm*>(d), std::ref(pass_on)))
SHARP_CONSTRUCTOR(Comm_create, 3, c)
SHARP_CONSTRUCTOR(Comm_split, 4, d)
SHARP_CONSTRUCTOR(Comm_split_type, 5, e)
SHARP_CONSTRUCTOR(Cart_create, 6, f)
SHARP_CONSTRUCTOR(Cart_sub, 3, c)
SHARP_CONSTRUCTOR(Graph_create, 6, f)
SHARP_CONSTRUCTOR(Dist_graph_create, 9, i)
SHARP_CONSTRUCTOR(Dist_graph_create_adjacent, 10, j)

}  // namespace sharp::mpi
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
