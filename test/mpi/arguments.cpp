// Calls that the interposer must leave alone, or could easily get wrong.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <vector>

#include "harness.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kPage = 4096;

void* map_pages(std::size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED);
  return memory;
}

int& noted_error() {
  static int code = MPI_SUCCESS;
  return code;
}

void note_error(MPI_Comm* /*comm*/, int* code, ...) {
  noted_error() = *code;
}

int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

void reduce_an_unknown_type(int size) {
  MPI_Datatype real{};
  MPI_Type_create_f90_real(10, 30, &real);
  double one = 1;
  MPI_Allreduce(MPI_IN_PLACE, &one, 1, real, MPI_SUM, MPI_COMM_WORLD);
  require(one == size);
}

void gather_from_neighbours(int rank, int size) {
  MPI_Comm line{};
  const int is_periodic = 0;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &is_periodic, 0, &line);
  std::array neighbours{-1, size};
  MPI_Neighbor_allgather(&rank, 1, MPI_INT, neighbours.data(), 1, MPI_INT, line);
  require(neighbours == std::array{rank - 1, rank + 1});
  MPI_Comm_free(&line);
}

void use_an_intercommunicator(int rank, int size) {
  MPI_Comm side{};
  MPI_Comm inter{};
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? 0 : 1, rank, &side);
  MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0 ? 1 : 0, 7, &inter);
  const int one = 1;
  int others = 0;
  MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, inter);
  require(others == (rank == 0 ? size - 1 : 1));
  MPI_Barrier(inter);
  MPI_Request request{};
  MPI_Ibarrier(inter, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  MPI_Comm merged{};
  MPI_Intercomm_merge(inter, rank == 0 ? 1 : 0, &merged);
  sum_ranks(merged);
  expect_taken("allreduce");
  for (MPI_Comm* comm : {&merged, &inter, &side}) MPI_Comm_free(comm);
}

// MPI's own errors, and the communicator is still good afterwards.
void give_bad_arguments(int size) {
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  float in = 0;
  float out = 0;
  require(class_of(MPI_Bcast(&in, 1, MPI_FLOAT, size, comm)) == MPI_ERR_ROOT);
  require(class_of(MPI_Bcast(&in, -1, MPI_FLOAT, 0, comm)) == MPI_ERR_COUNT);
  require(class_of(MPI_Bcast(&in, 1, MPI_DATATYPE_NULL, 0, comm)) == MPI_ERR_TYPE);
  require(class_of(MPI_Allreduce(&in, &out, 1, MPI_FLOAT, MPI_OP_NULL, comm)) == MPI_ERR_OP);
  require(class_of(MPI_Allreduce(&in, &out, 1, MPI_FLOAT, MPI_BAND, comm)) == MPI_ERR_OP);
#ifdef OPEN_MPI
  std::vector<float> roomy(2 * static_cast<std::size_t>(size));
  require(MPI_Allgather(&in, 1, MPI_FLOAT, roomy.data(), 2, MPI_FLOAT, comm) == MPI_SUCCESS);
#endif
  sum_ranks(comm);
  expect_taken("allreduce");
  MPI_Comm_free(&comm);
}

}  // namespace

void handed_back() {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  reduce_an_unknown_type(size);
  gather_from_neighbours(rank, size);
  use_an_intercommunicator(rank, size);
  give_bad_arguments(size);
  sum_ranks(MPI_COMM_SELF);
}

// Nothing, said in two ways.
void no_data() {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Datatype empty{};
  MPI_Type_contiguous(0, MPI_INT, &empty);
  MPI_Type_commit(&empty);
  int untouched = rank;
  MPI_Bcast(&untouched, 1 + rank, empty, 0, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, nullptr, 0, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(untouched == rank);
  expect_taken("broadcast");
  expect_taken("allreduce");
  MPI_Type_free(&empty);
}

void keeps_mpi_moving() {
  constexpr int kDecoy = 32767;
  const int rank = rank_in(MPI_COMM_WORLD);
  std::vector<int> data(100000, rank);
  const int count = static_cast<int>(data.size());
  MPI_Request request = MPI_REQUEST_NULL;
  // A message that a probe could find for ever, and then one whose receive is posted first.
  if (rank == 1) MPI_Send(nullptr, 0, MPI_INT, 0, kDecoy, MPI_COMM_WORLD);
  if (rank == 0) {
    MPI_Probe(1, kDecoy, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(data.data(), count, MPI_INT, 1, 1, MPI_COMM_WORLD, &request);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) MPI_Ssend(data.data(), count, MPI_INT, 0, 1, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Recv(nullptr, 0, MPI_INT, 1, kDecoy, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  require(rank != 0 || data.back() == 1);

  // The same for a collective of MPI's own, which one rank finishes before the barrier.
  data.assign(data.size(), 1);
  PMPI_Iallreduce(MPI_IN_PLACE, data.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  require(data.back() == size_of(MPI_COMM_WORLD));
  expect_taken("barrier", 3);
}

void awkward_buffers() {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);

  // Absolute addresses, on all ranks but one.
  std::array<int, 3> cells{rank, -1, rank + 10};
  std::array<MPI_Aint, 2> addresses{};
  MPI_Get_address(&cells[2], addresses.data());
  MPI_Get_address(cells.data(), &addresses[1]);
  MPI_Datatype absolute{};
  MPI_Type_create_hindexed_block(2, 1, addresses.data(), MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  if (rank == 1) {
    MPI_Bcast(cells.data(), 2, MPI_INT, 0, MPI_COMM_WORLD);
    require(cells == std::array{10, 0, 11});
  } else {
    MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD);
    require(cells == std::array{0, -1, 10});
  }
  MPI_Type_free(&absolute);

  // A root that receives its part where it already is, among parts that are out of order.
  std::vector<int> parts(2 * static_cast<std::size_t>(size));
  std::iota(parts.begin(), parts.end(), 0);
  const std::vector<int> ones(static_cast<std::size_t>(size), 1);
  std::vector<int> places(ones.size());
  std::ranges::generate(places, [next = 2 * size]() mutable { return next -= 2; });
  for (int turn = 0; turn < 3; ++turn) {
    const int place = places[static_cast<std::size_t>(rank)];
    int part = -1;
    int* into = rank == 0 ? &parts[static_cast<std::size_t>(place)] : &part;
    MPI_Scatterv(parts.data(), ones.data(), places.data(), MPI_INT, into, 1, MPI_INT, 0,
                 MPI_COMM_WORLD);
    require(*into == place);
    expect_taken("scatterv");
  }

  // A root that may not be written to, and arguments that only the root need give.
  auto* constant = static_cast<int*>(map_pages(kPage));
  std::iota(constant, constant + size, 100);
  ::mprotect(constant, kPage, PROT_READ);
  int own = 0;
  if (rank == 1) {
    MPI_Scatter(constant, 1, MPI_INT, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, 1, MPI_COMM_WORLD);
  } else {
    MPI_Scatter(nullptr, -1, MPI_DATATYPE_NULL, &own, 1, MPI_INT, 1, MPI_COMM_WORLD);
    require(own == 100 + rank);
  }
  MPI_Bcast(rank == 0 ? constant : &own, 1, MPI_INT, 0, MPI_COMM_WORLD);
  require(rank == 0 || own == 100);

  // The input lies in another rank's part of the output.
  std::vector<int> gathered(static_cast<std::size_t>(size), rank);
  MPI_Allgather(gathered.data(), 1, MPI_INT, gathered.data(), 1, MPI_INT, MPI_COMM_WORLD);
  require(gathered.front() == 0 && gathered.back() == size - 1);

  // Values on which libraries have gone wrong, and so no twin can be trusted.
  std::vector<short> shorts(100, rank < 2 ? 16384 : 0);
  MPI_Allreduce(MPI_IN_PLACE, shorts.data(), 100, MPI_SHORT, MPI_SUM, MPI_COMM_WORLD);
  require(shorts == std::vector<short>(100, -32768));
  unsigned long least = rank == 0 ? 0 : ULONG_MAX;
  MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_UNSIGNED_LONG, MPI_MIN, MPI_COMM_WORLD);
  require(least == 0);
  int truth = -1;  // As some Fortran compilers write it.
  MPI_Allreduce(MPI_IN_PLACE, &truth, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD);
  require(truth == -1);

  expect_taken("broadcast", 2);
  expect_taken("scatter");
  expect_taken("allgather");
  expect_taken("allreduce", 3);
}

// Odd ranks use the calls of MPI 4, and even ones the old.
void large_counts() {
#if MPI_VERSION >= 4
  MPI_Comm world = MPI_COMM_WORLD;
  const int rank = rank_in(world);
  const int size = size_of(world);
  const auto ranks = static_cast<std::size_t>(size);
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> all(ranks, -1);
  int one = -1;
  MPI_Datatype wide{};
  MPI_Type_contiguous_c(1, MPI_INT, &wide);
  MPI_Type_commit(&wide);
#define EITHER(name, ...) (rank % 2 == 1 ? MPI_##name##_c(__VA_ARGS__) : MPI_##name(__VA_ARGS__))
  EITHER(Allgather, &rank, 1, wide, all.data(), 1, MPI_INT, world);
  require(all == order);
  EITHER(Alltoall, order.data(), 1, MPI_INT, all.data(), 1, wide, world);
  require(all == std::vector(ranks, rank));
  EITHER(Gather, &rank, 1, MPI_INT, all.data(), 1, MPI_INT, 1, world);
  require(rank != 1 || all == order);
  EITHER(Scatter, order.data(), 1, MPI_INT, &one, 1, MPI_INT, 1, world);
  require(one == rank);
  EITHER(Bcast, &one, 1, MPI_INT, 1, world);
  require(one == 1);
  EITHER(Allreduce, MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, world);
  require(one == size);
  EITHER(Reduce, &rank, &one, 1, MPI_INT, MPI_MAX, 1, world);
  require(rank != 1 || one == size - 1);
  EITHER(Reduce_scatter_block, order.data(), &one, 1, MPI_INT, MPI_SUM, world);
  require(one == rank * size);
  for (const char* collective : {"allgather", "alltoall", "gather", "scatter", "broadcast",
                                 "allreduce", "reduce", "reduce_scatter"}) {
    expect_taken(collective);
  }

  std::array located{-rank, rank};
  MPI_Allreduce_c(MPI_IN_PLACE, located.data(), 1, MPI_2INT, MPI_MINLOC, world);
  require(located[1] == size - 1);
  expect_taken("allreduce");
  MPI_Type_free(&wide);
#else
  require(false, "these headers have the calls of MPI 4");
#endif
}

// More than MPI_Pack can take. Before each, the ranks agree in an allreduce.
void huge_buffers() {
  constexpr int kBlock = 1 << 20;
  constexpr int kBlocks = 2049;
  constexpr std::size_t kSize = std::size_t{kBlock} * kBlocks;
  const int rank = rank_in(MPI_COMM_WORLD);
  auto* bytes = static_cast<char*>(map_pages(kSize + kBlocks));
  ::madvise(bytes, kSize, MADV_HUGEPAGE);
  MPI_Datatype block{};
  MPI_Datatype spaced{};
  MPI_Type_contiguous(kBlock, MPI_BYTE, &block);
  MPI_Type_create_resized(block, 0, kBlock + 1, &spaced);
  MPI_Type_commit(&block);
  MPI_Type_commit(&spaced);

  if (rank == 0) bytes[kSize - 1] = 'a';
  MPI_Bcast(bytes, kBlocks, block, 0, MPI_COMM_WORLD);
  require(bytes[kSize - 1] == 'a');
  MPI_Bcast(bytes, kBlocks, rank == 0 ? block : spaced, 0, MPI_COMM_WORLD);
  require(rank == 0 || bytes[kSize + kBlocks - 2] == 'a');
  expect_taken("allreduce", 2);
  expect_taken("broadcast");
  ::munmap(bytes, kSize + kBlocks);
}

// One rank's buffer is out of the processor's reach until somebody insists, as MPI will.
void device_memory() {
  const int rank = rank_in(MPI_COMM_WORLD);
  static auto* const page = static_cast<int*>(map_pages(kPage));
  const auto before = std::signal(SIGSEGV, [](int) {
    ::mprotect(page, kPage, PROT_READ | PROT_WRITE);  // NOLINT(bugprone-signal-handler)
  });
  for (const bool is_on_device : {true, false}) {
    *page = 1;
    if (rank == 1 && is_on_device) ::mprotect(page, kPage, PROT_NONE);
    int sum = 0;
    MPI_Allreduce(page, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(sum == size_of(MPI_COMM_WORLD));
  }
  static_cast<void>(std::signal(SIGSEGV, before));
  expect_taken("allreduce", 3);  // Two to agree, and one sum.
}

void disagreement_on_world() {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  for (int call = 0; call < 3; ++call) {
    const int code = rank_in(MPI_COMM_WORLD) % 2 == 0
                         ? MPI_Barrier(MPI_COMM_WORLD)
                         : MPI_Allreduce(MPI_IN_PLACE, &call, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    require(class_of(code) == MPI_ERR_ARG);
  }
}

void disagreement() {
  MPI_Comm comm{};
  MPI_Errhandler handler{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);

  int value = 1;
  const int code =
      MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, rank_in(comm) == 1 ? MPI_MAX : MPI_SUM, comm);
  require(class_of(code) == MPI_ERR_ARG && noted_error() == code);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  static_cast<void>(std::fprintf(stderr, "%s\n", text.data()));

  std::array<int, 2> pair{};
  std::vector<int> all(static_cast<std::size_t>(size_of(comm)));
  require(rank_in(comm) != 0 || class_of(MPI_Gather(pair.data(), 2, MPI_INT, all.data(), 1, MPI_INT,
                                                    0, comm)) == MPI_ERR_TRUNCATE);
  MPI_Comm_free(&comm);
  MPI_Errhandler_free(&handler);
  sum_ranks(MPI_COMM_WORLD);
  expect_taken("allreduce", 2);
}

}  // namespace sharp::test
