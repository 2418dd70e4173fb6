// How communicators, threads and MPI itself begin and end.

#include <array>
#include <cstdint>
#include <filesystem>
#include <thread>
#include <vector>

#include "harness.hpp"

namespace sharp::test {
namespace {

MPI_Comm copy_of_world() {
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  return comm;
}

void sum_across(MPI_Comm inter, int high) {
  MPI_Comm merged{};
  MPI_Intercomm_merge(inter, high, &merged);
  sum_ranks(merged);
  MPI_Comm_free(&merged);
  MPI_Comm_disconnect(&inter);
}

const char* library_of_mpi() {
  Dl_info library{};
  require(::dladdr(::dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &library) != 0);
  return library.dli_fname;
}

// Long enough to join at the default settings.
int broadcast_on_delete(MPI_Comm comm, int /*keyval*/, void* /*value*/, void* /*state*/) {
  std::vector<char> data(4 << 20);
  if (size_of(comm) > 1) expect_taken("broadcast");
  return MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_BYTE, 0, comm);
}

}  // namespace

// With SHARP_MPI_JOIN_AFTER=10.
void short_lived_communicators() {
  for (int round = 0; round < 20; ++round) {
    MPI_Comm comm = copy_of_world();
    sum_ranks(comm, round);
    MPI_Comm_free(&comm);
  }
  MPI_Comm busy = copy_of_world();
  for (int call = 0; call < 13; ++call) sum_ranks(busy, call);
  expect_taken("allreduce", 3);

  MPI_Comm child{};
  MPI_Comm_dup(busy, &child);
  MPI_Comm_free(&busy);
  sum_ranks(child);
  std::vector<char> long_message(100000);
  MPI_Bcast(long_message.data(), 100000, MPI_CHAR, 0, child);
  expect_taken("broadcast");
  MPI_Comm_free(&child);
}

// MPI gives a freed handle to the next communicator, which here has other ranks.
void first_call_joins() {
  const int rank = rank_in(MPI_COMM_WORLD);
  for (int round = 0; round < 6; ++round) {
    MPI_Comm comm{};
    MPI_Comm_split(MPI_COMM_WORLD, 0, round % 2 == 0 ? rank : -rank, &comm);
    int root = rank;
    MPI_Bcast(&root, 1, MPI_INT, 0, comm);
    require(root == (round % 2 == 0 ? 0 : size_of(comm) - 1));
    MPI_Comm_free(&comm);
    expect_taken("broadcast");
  }
}

// The ranks start their threads in opposite orders, so that joins of the same members cross.
void threads() {
  constexpr int kThreads = 4;
  constexpr int kCalls = 50;
  std::array<MPI_Comm, kThreads> comms{};
  for (MPI_Comm& comm : comms) comm = copy_of_world();
  std::vector<std::jthread> running;
  for (int turn = 0; turn < kThreads; ++turn) {
    const int thread = rank_in(MPI_COMM_WORLD) % 2 == 0 ? turn : kThreads - 1 - turn;
    running.emplace_back([&comm = comms[static_cast<std::size_t>(thread)], thread] {
      for (int call = 0; call < kCalls; ++call) sum_ranks(comm, thread * kCalls + call);
      MPI_Comm_free(&comm);
      expect_taken("allreduce", kCalls);
    });
  }
}

// As libraries clean up: from an attribute of MPI_COMM_SELF.
void calls_in_finalize() {
  const auto clean_up = [](MPI_Comm, int, void*, void*) -> int {
    sum_ranks(MPI_COMM_WORLD);
    return MPI_SUCCESS;
  };
  int keyval = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &keyval, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, keyval, nullptr);
  expect_taken("allreduce");
}

// Each time, the next communicator has the same handle, and its ranks in the opposite order.
void collectives_in_callbacks() {
  const int rank = rank_in(MPI_COMM_WORLD);
  int keyval = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, broadcast_on_delete, &keyval, nullptr);
  for (int round = 0; round < 8; ++round) {
    MPI_Comm comm{};
    MPI_Comm_split(MPI_COMM_WORLD, 0, round % 2 == 0 ? rank : -rank, &comm);
    MPI_Comm_set_attr(comm, keyval, nullptr);
    if (round % 4 != 0) {
      broadcast_on_delete(comm, keyval, nullptr, nullptr);
      int root = rank;
      MPI_Bcast(&root, 1, MPI_INT, 0, comm);
      require(root == (round % 2 == 0 ? 0 : size_of(comm) - 1));
      expect_taken("broadcast");
    }
    // MPI's own function is how it frees the copies that it makes for files and windows.
    static const auto free_directly = reinterpret_cast<int (*)(MPI_Comm*)>(
        ::dlsym(::dlopen(library_of_mpi(), RTLD_NOW | RTLD_NOLOAD), "PMPI_Comm_free"));
    (round < 4 ? MPI_Comm_free : free_directly)(&comm);
  }

  // The interposer's attribute is the newer. MPICH deletes both only when rank 0's receive ends.
  MPI_Comm comm = copy_of_world();
  MPI_Comm_free_keyval(&keyval);
  const auto sum_on_delete = [](MPI_Comm dying, int, void*, void*) -> int {
    sum_ranks(dying);
    expect_taken("allreduce");
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_on_delete, &keyval, nullptr);
  MPI_Comm_set_attr(comm, keyval, nullptr);
  broadcast_on_delete(comm, keyval, nullptr, nullptr);
  MPI_Request request = MPI_REQUEST_NULL;
  int token = 0;
  if (rank == 0) MPI_Irecv(&token, 1, MPI_INT, 1, 0, comm, &request);
  if (rank == 1) MPI_Send(&token, 1, MPI_INT, 0, 0, comm);
  MPI_Comm_free(&comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*-MPI-Checker): it may be null.
  MPI_Comm_free_keyval(&keyval);
}

// The launcher starts the child without sharp-run.
void other_job() {
  MPI_Comm inter{};
  MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), MPI_ARGV_NULL, 1,
                 MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
  sum_across(inter, 0);
  sum_ranks(MPI_COMM_WORLD);
  expect_taken("allreduce");
}

void be_other_job(MPI_Comm parent) {
  sum_across(parent, 1);
}

void sessions(bool frees) {
  std::uintptr_t session = 0;  // Room for the handle of either ABI.
  MPI_Group group{};
  MPI_Comm comm{};
  call_by_name("MPI_Session_init", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  call_by_name("MPI_Group_from_session_pset", session, "mpi://WORLD", &group);
  call_by_name("MPI_Comm_create_from_group", group, "sharp", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
               &comm);
  sum_ranks(comm);
  MPI_Barrier(comm);
  expect_taken("allreduce");
  expect_taken("barrier");
  if (frees) MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  call_by_name("MPI_Session_finalize", &session);
}

}  // namespace sharp::test
