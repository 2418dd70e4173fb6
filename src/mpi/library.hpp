#pragma once

#if SHARP_MPI_HAS_STANDARD_ABI
#include <mpi_abi.h>
#else
#include <mpi.h>
#endif

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// The MPI library of the host program.
//
// The interposer is not linked with it. It is preloaded into shells and launchers too, serves
// several libraries of one ABI, and in Python must find one that is loaded late and privately.
namespace sharp::mpi {

// The variable as MPI itself sees it, or null.
void* find_symbol(const char* name) noexcept;
// The next definition after the interposer's own, or null.
void* find_function(const char* name) noexcept;
// In the order of their loading. The program's own name is empty.
std::vector<std::string> list_loaded_libraries() noexcept;

}  // namespace sharp::mpi

// Open MPI's constants are addresses of its variables. With this definition each use is a dlsym, so
// the path of a collective must not use one.
#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) static_cast<type>(::sharp::mpi::find_symbol(#global))
#endif

namespace sharp::mpi {

// An error that has yet to be passed to the communicator's error handler.
struct Failure : std::runtime_error {
  Failure(int kind, const std::string& text) : std::runtime_error(text), error_class(kind) {}

  int error_class;
};

// An error code of MPI's, which has been through the error handler already.
struct Reported {
  int code;
};

inline void check(int code) {
  if (code != MPI_SUCCESS) [[unlikely]] {
    throw Reported{code};
  }
}

// Turns the exception that is being handled into a return code.
int report_current(MPI_Comm comm) noexcept;

// Writes a line to standard error.
void say(std::string_view text);

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define SHARP_PMPI_AS(name, Type) Type name = reinterpret_cast<Type>(find_function("PMPI_" #name))
#define SHARP_PMPI(name) SHARP_PMPI_AS(name, decltype(&::PMPI_##name))

struct Library {
  // Calls the error handler, and gives the code to return. The failure's text is that of
  // MPI_Error_string, and goes to standard error if it cannot be or if the handler ends the job.
  int report(MPI_Comm comm, const Failure& failure) const;
  // The same for a request's failure, whose handler MPI calls. It always writes the text.
  int announce(const Failure& failure) const;
  bool are_errors_fatal(MPI_Comm comm) const;

  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Comm self = MPI_COMM_SELF;
  MPI_Datatype byte = MPI_BYTE;
  MPI_Datatype no_type = MPI_DATATYPE_NULL;
  MPI_Info no_info = MPI_INFO_NULL;

  SHARP_PMPI(Add_error_code);
  SHARP_PMPI(Add_error_string);
  SHARP_PMPI(Allgather);
  SHARP_PMPI(Allreduce);
  SHARP_PMPI(Bcast);
  SHARP_PMPI(Cancel);
  SHARP_PMPI(Comm_call_errhandler);
  SHARP_PMPI(Comm_create);
  SHARP_PMPI(Comm_create_group);
  SHARP_PMPI(Comm_create_keyval);
  SHARP_PMPI(Comm_free);
  SHARP_PMPI(Comm_free_keyval);
  SHARP_PMPI(Comm_get_attr);
  SHARP_PMPI(Comm_get_errhandler);
  SHARP_PMPI(Comm_get_name);
  SHARP_PMPI(Comm_group);
  SHARP_PMPI(Comm_rank);
  SHARP_PMPI(Comm_set_attr);
  SHARP_PMPI(Comm_set_errhandler);
  SHARP_PMPI(Comm_set_name);
  SHARP_PMPI(Comm_size);
  SHARP_PMPI(Comm_test_inter);
  SHARP_PMPI(Errhandler_free);
  SHARP_PMPI(Error_class);
  SHARP_PMPI(Error_string);
  SHARP_PMPI(Finalized);
  SHARP_PMPI(Get_count);
  SHARP_PMPI(Grequest_complete);
  SHARP_PMPI(Grequest_start);
  SHARP_PMPI(Group_compare);
  SHARP_PMPI(Group_free);
  SHARP_PMPI(Group_incl);
  SHARP_PMPI(Group_size);
  SHARP_PMPI(Group_translate_ranks);
  SHARP_PMPI(Iallreduce);
  SHARP_PMPI(Ibarrier);
  SHARP_PMPI(Initialized);
  SHARP_PMPI(Iprobe);
  SHARP_PMPI(Irecv);
  SHARP_PMPI(Isend);
  SHARP_PMPI(Op_commutative);
  SHARP_PMPI(Op_free);
  SHARP_PMPI(Pack);
  SHARP_PMPI(Query_thread);
  SHARP_PMPI(Recv_init);
  SHARP_PMPI(Reduce_local);
  SHARP_PMPI(Request_free);
  SHARP_PMPI(Sendrecv);
  SHARP_PMPI(Status_set_cancelled);
  SHARP_PMPI(Status_set_elements);
  SHARP_PMPI(Test);
  SHARP_PMPI(Test_cancelled);
  SHARP_PMPI(Testsome);
  SHARP_PMPI(Type_commit);
  SHARP_PMPI(Type_contiguous);
  SHARP_PMPI(Type_create_hindexed);
  SHARP_PMPI(Type_create_struct);
  SHARP_PMPI(Type_free);
  SHARP_PMPI(Type_get_contents);
  SHARP_PMPI(Type_get_envelope);
  SHARP_PMPI(Type_get_extent_x);
  SHARP_PMPI(Type_get_true_extent_x);
  SHARP_PMPI(Type_size_x);
  SHARP_PMPI(Unpack);

  // From MPI 4, and null before it.
  using LargeEnvelope = int (*)(MPI_Datatype, MPI_Count*, MPI_Count*, MPI_Count*, MPI_Count*, int*);
  using LargeContents = int (*)(MPI_Datatype, MPI_Count, MPI_Count, MPI_Count, MPI_Count, int*,
                                MPI_Aint*, MPI_Count*, MPI_Datatype*);
  SHARP_PMPI_AS(Type_get_envelope_c, LargeEnvelope);
  SHARP_PMPI_AS(Type_get_contents_c, LargeContents);

 private:
  int make_code(int error_class, const std::string& text) const;
};
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

inline const Library& library() {
  static const Library found;
  return found;
}

}  // namespace sharp::mpi
