#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "harness.hpp"

// Any of MPI's collectives, in any of its forms, from one description of its arguments.
namespace sharp::test {

enum class Kind : std::uint8_t {
  barrier,
  bcast,
  allgather,
  gather,
  scatter,
  alltoall,
  allgatherv,
  gatherv,
  scatterv,
  alltoallv,
  alltoallw,
  allreduce,
  reduce,
  reduce_scatter_block,
  reduce_scatter,
  scan,
  exscan,
};
inline constexpr int kKinds = 17;
inline constexpr std::array kMovers{Kind::bcast, Kind::allgather, Kind::gather, Kind::scatter,
                                    Kind::alltoall};
inline constexpr std::array kVectorMovers{Kind::allgatherv, Kind::gatherv, Kind::scatterv,
                                          Kind::alltoallv, Kind::alltoallw};
inline constexpr std::array kReducers{
    Kind::allreduce,      Kind::reduce, Kind::reduce_scatter_block,
    Kind::reduce_scatter, Kind::scan,   Kind::exscan};

constexpr bool reduces(Kind kind) {
  return kind >= Kind::allreduce;
}

constexpr bool exchanges(Kind kind) {
  return kind == Kind::alltoall || kind == Kind::alltoallv || kind == Kind::alltoallw;
}

enum class Form : std::uint8_t { blocking, nonblocking, persistent };
inline constexpr std::array kForms{Form::blocking, Form::nonblocking, Form::persistent};

template <class Count, class Displacement>
struct Arrays {
  std::vector<Count> counts;
  std::vector<Displacement> displacements;
};

// The arguments for one buffer. As it starts, they are what a rank gives that does not use it.
struct Side {
  void add_part(int part_count, int displacement, MPI_Datatype part_type);

  void* address = nullptr;
  int count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  Arrays<int, int> narrow{};
  Arrays<MPI_Count, MPI_Aint> wide{};  // The same, for the _c forms.
  std::vector<MPI_Datatype> types{};
};

// A broadcast has only `receive`. A reduction takes its counts and its datatype from there.
struct Call {
  Kind kind;
  MPI_Comm comm;
  Side send{};
  Side receive{};
  MPI_Op op = MPI_OP_NULL;
  int root = 0;
};

// Through the MPI_ function. `is_wide` asks for the _c form, where the ABI has one.
int call_mpi(const Call& call, Form form, MPI_Request* request, bool is_wide = false);
// Through the blocking PMPI_ function, which defines the result of every form.
int call_twin(const Call& call);

// Whether the text of MPI_Get_library_version begins so.
bool is_library(std::string_view name);

// Such as Iallreduce or Allreduce_init.
std::string name_of(Kind kind, Form form);

// Whether the interposer is loaded, and should take such a call. It hands requests back to a
// library that has no hook with which to advance them.
bool is_taken(Form form, MPI_Comm comm = MPI_COMM_WORLD);

// The persistent collectives of MPICH and Intel MPI fail in mixed arrays and in crossed orders, so
// where those would run, this gives the non-blocking form instead.
Form sound_form(Form form);

// Notes one call, or one start, if the interposer should take it.
void expect_call(Kind kind, Form form, MPI_Comm comm);

}  // namespace sharp::test
