// ULFM, under Open MPI 5.

#include <chrono>
#include <csignal>
#include <thread>

#include "harness.hpp"

namespace sharp::test {
namespace {

// The headers of Open MPI 4 lack these.
constexpr int kErrProcFailed = 75;
constexpr int kErrRevoked = 77;

int& calls_of_handler() {
  static int calls = 0;
  return calls;
}

// NOLINTNEXTLINE(*-variadic-functions): the type is MPI's.
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) {
  ++calls_of_handler();
}

MPI_Comm make_tolerant_communicator() {
  MPI_Comm comm{};
  MPI_Errhandler handler{};
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  for (int call = 0; call < 3; ++call) sum_ranks(comm);
  int flag = 1;
  call_by_name("MPIX_Comm_agree", comm, &flag);  // All have finished those.
  return comm;
}

void expect_fault(MPI_Comm comm, int code) {
  calls_of_handler() = 0;
  int value = 0;
  require(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) == code);
  require(calls_of_handler() == 1, "the error handler is called once");
}

void shrink_and_go_on(MPI_Comm comm, int survivors) {
  MPI_Comm shrunk{};
  call_by_name("MPIX_Comm_shrink", comm, &shrunk);
  require(size_of(shrunk) == survivors);
  sum_ranks(shrunk);
  require(MPI_Barrier(shrunk) == MPI_SUCCESS);
  expect_taken("barrier");
  MPI_Comm_free(&shrunk);
  MPI_Comm_free(&comm);
}

constexpr std::chrono::milliseconds kUntilOthersWait{300};

}  // namespace

// Rank 0 revokes instead of coming.
void revocation() {
  MPI_Comm comm = make_tolerant_communicator();
  if (rank_in(comm) == 0) {
    std::this_thread::sleep_for(kUntilOthersWait);
    call_by_name("MPIX_Comm_revoke", comm);
  }
  for (int call = 0; call < 2; ++call) expect_fault(comm, kErrRevoked);
  shrink_and_go_on(comm, size_of(comm));
}

void death() {
  MPI_Comm comm = make_tolerant_communicator();
  if (rank_in(comm) == 0) {
    std::this_thread::sleep_for(kUntilOthersWait);
    require(std::raise(SIGKILL) == 0);
  }
  for (int call = 0; call < 2; ++call) expect_fault(comm, kErrProcFailed);
  shrink_and_go_on(comm, size_of(comm) - 1);
}

}  // namespace sharp::test
