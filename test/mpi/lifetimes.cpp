// How communicators, threads and MPI itself begin and end.

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string_view>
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

int broadcast_on_delete(MPI_Comm comm, int /*keyval*/, void* /*value*/, void* /*state*/) {
  std::vector<char> data(4 << 20);
  if (size_of(comm) > 1) expect_taken("broadcast");
  return MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_BYTE, 0, comm);
}

// Checks who is in it and in what order, against what MPI says, and frees it.
void use_and_free(MPI_Comm comm) {
  if (comm == MPI_COMM_NULL) return;
  const int size = size_of(comm);
  const int own = rank_in(MPI_COMM_WORLD);
  std::vector<int> ours(static_cast<std::size_t>(size));
  std::vector<int> of_mpi = ours;
  MPI_Allgather(&own, 1, MPI_INT, ours.data(), 1, MPI_INT, comm);
  PMPI_Allgather(&own, 1, MPI_INT, of_mpi.data(), 1, MPI_INT, comm);
  require(ours == of_mpi, "the group has the communicator's members, in its order");
  if (size > 1) expect_taken("allgather");
  MPI_Comm_free(&comm);
}

// The ranks from `first` on, backwards.
MPI_Group last_ranks_of(MPI_Comm comm, int first) {
  std::vector<int> ranks(static_cast<std::size_t>(size_of(comm) - first));
  std::iota(ranks.rbegin(), ranks.rend(), first);
  MPI_Group all{};
  MPI_Group part{};
  MPI_Comm_group(comm, &all);
  MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &part);
  MPI_Group_free(&all);
  return part;
}

// The interposer counts a parent's children as MPI copies attributes. If that happened only as the
// request ends, members would count in different orders.
MPI_Comm duplicate_without_blocking(MPI_Comm parent) {
  const auto note_copy = [](MPI_Comm, int, void* has_copied, void*, void*, int* copies) -> int {
    *static_cast<bool*>(has_copied) = true;
    *copies = 0;
    return MPI_SUCCESS;
  };
  bool has_copied = false;
  int keyval = 0;
  MPI_Comm_create_keyval(note_copy, MPI_COMM_NULL_DELETE_FN, &keyval, &has_copied);
  MPI_Comm_set_attr(parent, keyval, nullptr);
  MPI_Comm comm{};
  MPI_Request request{};
  MPI_Comm_idup(parent, &comm, &request);
  require(has_copied, "MPI_Comm_idup copies attributes at once");
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*-MPI-Checker): it does not know MPI_Comm_idup.
  MPI_Comm_delete_attr(parent, keyval);
  MPI_Comm_free_keyval(&keyval);
  return comm;
}

std::vector<MPI_Comm> make_every_kind(MPI_Comm parent) {
  const int rank = rank_in(parent);
  const int size = size_of(parent);
  std::vector<MPI_Comm> made;
  const auto next = [&] { return &made.emplace_back(MPI_COMM_NULL); };

  made.push_back(duplicate_without_blocking(parent));
  MPI_Comm_dup(parent, next());
  MPI_Comm_dup_with_info(parent, MPI_INFO_NULL, next());
  MPI_Comm_split(parent, rank % 2, -rank, next());
  MPI_Comm_split(parent, rank == 0 ? MPI_UNDEFINED : 0, rank, next());
  MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, next());

  MPI_Group part = last_ranks_of(parent, 1);
  MPI_Comm_create(parent, part, next());
  for (int twice = 0; twice < 2 && rank > 0; ++twice) {
    MPI_Comm_create_group(parent, part, 7, next());
  }
  MPI_Group_free(&part);

  const std::array extents{size, 1};
  const std::array only_first{1, 0};
  MPI_Cart_create(parent, 2, extents.data(), only_first.data(), 1, next());
  MPI_Comm grid = made.back();
  MPI_Cart_sub(grid, only_first.data(), next());
  const std::array ends{1, 2};
  const std::array edges{1, 0};
  MPI_Graph_create(parent, 2, ends.data(), edges.data(), 0, next());
  const int left = (rank + size - 1) % size;
  const int right = (rank + 1) % size;
  const int one = 1;
  MPI_Dist_graph_create(parent, 1, &rank, &one, &right, &one, MPI_INFO_NULL, 0, next());
  MPI_Dist_graph_create_adjacent(parent, 1, &left, &one, 1, &right, &one, MPI_INFO_NULL, 0, next());
  return made;
}

}  // namespace

// A broadcast's root that waited for the others would never reach the barrier. So each first call
// shows that the communicator has got its group with no exchange.
void every_constructor() {
  MPI_Comm reversed{};
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), &reversed);
  for (MPI_Comm parent : {MPI_COMM_WORLD, reversed}) {
    const std::vector<MPI_Comm> made = make_every_kind(parent);
    std::vector<int> values(made.size());
    for (const bool is_turn_of_roots : {true, false}) {
      // The roots go backwards, and the others forwards.
      for (std::size_t turn = 0; turn < made.size(); ++turn) {
        const std::size_t i = is_turn_of_roots ? made.size() - 1 - turn : turn;
        if (made[i] == MPI_COMM_NULL || (rank_in(made[i]) == 0) != is_turn_of_roots) continue;
        values[i] = is_turn_of_roots ? 1000 + size_of(made[i]) : 0;
        MPI_Bcast(&values[i], 1, MPI_INT, 0, made[i]);
        require(values[i] == 1000 + size_of(made[i]));
        if (size_of(made[i]) > 1) expect_taken("broadcast");
      }
      MPI_Barrier(MPI_COMM_WORLD);
      expect_taken("barrier");
    }
    std::ranges::for_each(made, use_and_free);
  }
  MPI_Comm_free(&reversed);
}

// Nothing shows where a merged communicator has come from, and its children outlive it.
void merged_communicator() {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Comm half{};
  MPI_Comm inter{};
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &inter);
  for (int round = 0; round < 2; ++round) {
    MPI_Comm merged{};
    std::array<MPI_Comm, 3> children{};
    MPI_Intercomm_merge(inter, 1 - rank % 2, &merged);
    MPI_Comm_dup(merged, &children.at(0));
    sum_ranks(merged);
    expect_taken("allreduce");
    MPI_Comm_dup(merged, &children.at(1));
    MPI_Comm_split(merged, 0, -rank, &children.at(2));
    MPI_Comm_free(&merged);
    std::ranges::for_each(children, use_and_free);
  }
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

// Each is a duplicate of the one before, and some are never used.
void many_communicators() {
  std::vector<MPI_Comm> comms(120);
  MPI_Comm parent = MPI_COMM_WORLD;
  for (MPI_Comm& comm : comms) {
    MPI_Comm_dup(parent, &comm);
    parent = comm;
  }
  for (int round = 0; round < 2; ++round) {
    for (std::size_t i = 0; i < comms.size(); ++i) {
      if (i % 5 == 0) continue;
      sum_ranks(comms[i], static_cast<int>(i));
      expect_taken("allreduce");
    }
  }
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

// The next communicator gets the handle of one whose first collective was in its delete callback.
void handle_reused_after_callback() {
  const int rank = rank_in(MPI_COMM_WORLD);
  int keyval = 0;
  MPI_Comm half{};
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, broadcast_on_delete, &keyval, nullptr);
  MPI_Comm_set_attr(half, keyval, nullptr);
  MPI_Comm_free(&half);
  MPI_Comm_free_keyval(&keyval);
  use_and_free(copy_of_world());
}

// The error comes from the first call.
void disagreement_on_duplicate() {
  MPI_Comm comm = copy_of_world();
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  const bool is_astray = rank_in(comm) == 1;
  double value = 1;
  const int code = is_astray ? MPI_Barrier(comm)
                             : MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, comm);
  expect_taken(is_astray ? "barrier" : "allreduce");
  int kind = 0;
  MPI_Error_class(code, &kind);
  require(kind == MPI_ERR_ARG);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  // MPICH 4.0 cannot store the text, which then goes to standard error.
  const std::string_view said(text.data());
  require(
      said.find("MPI_") == std::string_view::npos || said.find("rank") != std::string_view::npos,
      "the error names a rank");
  MPI_Comm_free(&comm);
  use_and_free(copy_of_world());
}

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

// The ranks start their threads in opposite orders, so that they make the subgroups of the same
// members in different orders.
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
      for (int round = 0; round < 3; ++round) {
        MPI_Comm child{};
        MPI_Comm_dup(comm, &child);
        use_and_free(child);
        MPI_Comm_split(comm, 0, (rank_in(comm) + thread + round) % size_of(comm), &child);
        use_and_free(child);
      }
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
  std::array<MPI_Comm, 3> children{};
  MPI_Comm_dup(comm, &children.at(0));
  MPI_Comm_split(children.at(0), 0, -rank_in(comm), &children.at(1));
  MPI_Comm_split(children.at(1), 0, 0, &children.at(2));
  if (frees) MPI_Comm_free(&comm);
  std::ranges::for_each(children, use_and_free);
  MPI_Group_free(&group);
  call_by_name("MPI_Session_finalize", &session);
}

}  // namespace sharp::test
