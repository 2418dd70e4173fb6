// Ranks that disagree on a call. MPI itself may hang or corrupt memory on these, so they need
// sharp.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "calls.hpp"

namespace sharp::test {
namespace {

// Rank 0 and the others believe that rank 1's part has `expected` ints. Rank 1 says `actual`.
struct Mismatch {
  Kind kind;
  int expected;
  int actual;
};

constexpr int kUntouched = -1;

// Only the ranks that receive from the odd one need see it, but every rank must return.
void require_error(const Call& call, Form form, int witness) {
  MPI_Request request = MPI_REQUEST_NULL;
  int code = call_mpi(call, form, &request);
  if (form == Form::persistent && code == MPI_SUCCESS) code = MPI_Start(&request);
  // NOLINTNEXTLINE(*-MPI-Checker): it cannot see the call.
  if (code == MPI_SUCCESS) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (form == Form::persistent && request != MPI_REQUEST_NULL) MPI_Request_free(&request);

  const std::string what = name_of(call.kind, form) + " on rank " +
                           std::to_string(rank_in(call.comm)) + " gives " + std::to_string(code);
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  require(code == MPI_SUCCESS || form != Form::blocking || error_class == MPI_ERR_ARG, what);
  require(code != MPI_SUCCESS || rank_in(call.comm) != witness, what);
  PMPI_Barrier(MPI_COMM_WORLD);
}

MPI_Comm make_returning_communicator() {
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

void disagree_on_a_part(const Mismatch& mismatch, Form form) {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  const int room = std::max(mismatch.expected, mismatch.actual) + 2;
  const int believed = rank == 1 ? mismatch.actual : mismatch.expected;
  std::vector<int> input(static_cast<std::size_t>(room) * static_cast<std::size_t>(size), 1);
  std::vector<int> output(input.size(), kUntouched);
  const Side own{.count = rank == 1 ? believed : 2, .type = MPI_INT};
  Call call{mismatch.kind, make_returning_communicator(), own, own, MPI_SUM};
  call.send.address = input.data();
  call.receive.address = output.data();

  const int step = call.kind == Kind::alltoallw ? room * int{sizeof(int)} : room;
  for (int peer = 0; peer < size; ++peer) {
    // In an exchange, they disagree only on what rank 1 sends to rank 0.
    const bool sends_odd_part = exchanges(call.kind) ? rank == 1 && peer == 0 : peer == 1;
    const bool receives_odd_part = peer == 1 && (!exchanges(call.kind) || rank == 0);
    call.send.add_part(sends_odd_part ? believed : 2, peer * step, MPI_INT);
    call.receive.add_part(receives_odd_part ? believed : 2, peer * step, MPI_INT);
  }
  const bool scatters = call.kind == Kind::scatterv || call.kind == Kind::reduce_scatter;
  require_error(call, form, scatters ? 1 : 0);

  if (rank == (scatters ? 1 : 0)) {
    const auto part = output.begin() + (scatters ? 0 : room);
    require(std::count(part + believed, part + room, kUntouched) == room - believed,
            "nothing is written past the part");
  }
  MPI_Comm_free(&call.comm);
}

// The last rank calls `odd`, and the others `usual`.
void disagree_on_the_call(Kind usual, Kind odd, MPI_Op odd_op, int odd_count, Form form) {
  const int last = size_of(MPI_COMM_WORLD) - 1;
  const bool is_odd = rank_in(MPI_COMM_WORLD) == last;
  std::array input{1, 2};
  std::array output{0, 0};
  Call call{is_odd ? odd : usual,
            make_returning_communicator(),
            {.address = input.data()},
            {.address = output.data(), .count = is_odd ? odd_count : 1, .type = MPI_INT},
            is_odd ? odd_op : MPI_SUM};
  require_error(call, form, last);
  MPI_Comm_free(&call.comm);
}

}  // namespace

void mismatched_parts() {
  for (const Kind kind : {Kind::allgatherv, Kind::gatherv, Kind::scatterv, Kind::alltoallv,
                          Kind::alltoallw, Kind::reduce_scatter}) {
    for (const auto& [expected, actual] :
         {std::pair(2, 3), {3, 2}, {1, 0}, {0, 1}, {2, 100000}, {100001, 100000}}) {
      disagree_on_a_part({kind, expected, actual}, Form::blocking);
    }
  }
  sum_ranks(MPI_COMM_WORLD);
}

void mismatches() {
  // A library may report the error of a request on one of these.
  for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
  for (const Form form : kForms) {
    if (!is_taken(form)) continue;
    disagree_on_a_part({Kind::gatherv, 2, 3}, form);
    disagree_on_the_call(Kind::scan, Kind::exscan, MPI_SUM, 1, form);
    disagree_on_the_call(Kind::scan, Kind::scan, MPI_SUM, 2, form);
    disagree_on_the_call(Kind::allreduce, Kind::allreduce, MPI_MAX, 1, form);
    disagree_on_the_call(Kind::allreduce, Kind::allreduce, MPI_SUM, 0, form);
  }
  for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
  }
  sum_ranks(MPI_COMM_WORLD);
}

}  // namespace sharp::test
