// What makes calls faster: buffers from MPI_Alloc_mem, and calls that repeat.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdio>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "harness.hpp"

#ifdef __x86_64__
#include <x86intrin.h>
#endif

// The linker defines these, around the code.
extern const char program_start asm("__executable_start");
extern const char program_end asm("etext");

namespace sharp::test {
namespace {

constexpr int kSharedCount = 300001;

void check_shared_sum(std::span<int> input, std::span<int> output, int round) {
  const int ranks = size_of(MPI_COMM_WORLD);
  std::ranges::fill(input, rank_in(MPI_COMM_WORLD) + round);
  MPI_Allreduce(input.data() == output.data() ? MPI_IN_PLACE : input.data(), output.data(),
                kSharedCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(std::ranges::count(output, ranks * (ranks - 1) / 2 + ranks * round) == kSharedCount);
  expect_taken("allreduce");
}

std::atomic<long>& steps() {
  static std::atomic<long> count;
  return count;
}

// This program is not optimised, so its own instructions do not count.
void count_step(int /*signal*/, siginfo_t* trap, void* /*context*/) {
  const char* next = static_cast<const char*>(trap->si_addr);
  if (std::less<>()(next, &program_start) || std::less<>()(&program_end, next)) ++steps();
}

// The processor traps after each instruction while the flag is set, except in the handler.
void set_trap_flag([[maybe_unused]] bool is_set) {
#ifdef __x86_64__
  constexpr unsigned long long kTrapFlag = 0x100;
  __writeeflags(is_set ? __readeflags() | kTrapFlag : __readeflags() & ~kTrapFlag);
#endif
}

// Of rank 0, which comes late, so that the fewest are of a call that did not wait.
void count_instructions(const char* name, void (*call)()) {
  const bool counts = rank_in(MPI_COMM_WORLD) == 0;
  long fewest = LONG_MAX;
  for (int round = 0; round < 40; ++round) {
    if (counts) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    steps() = 0;
    set_trap_flag(counts && round >= 10);
    call();
    set_trap_flag(false);
    if (round >= 10) fewest = std::min<long>(fewest, steps());
  }
  if (counts) std::printf("%s: %ld\n", name, fewest);
}

}  // namespace

// On all ranks and then on one, apart and in place.
void shared_buffers() {
  int* memory = nullptr;
  require(MPI_Alloc_mem(2 * sizeof(int) * kSharedCount, MPI_INFO_NULL,
                        static_cast<void*>(&memory)) == MPI_SUCCESS);
  std::vector<int> ordinary(2UL * kSharedCount);
  for (int round = 0; round < 4; ++round) {
    int* buffers = round < 2 || rank_in(MPI_COMM_WORLD) == 0 ? memory : ordinary.data();
    check_shared_sum({buffers, kSharedCount},
                     {round % 2 == 0 ? buffers + kSharedCount : buffers, kSharedCount}, round);
  }
  require(MPI_Free_mem(memory) == MPI_SUCCESS);

  require(MPI_Alloc_mem(8, MPI_INFO_NULL, static_cast<void*>(&memory)) == MPI_SUCCESS);
  require(MPI_Free_mem(memory) == MPI_SUCCESS, "MPI gets back what it has allocated");
}

// Runs of the same call, each differing from the last in one argument.
void cached_calls() {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int ranks = size_of(MPI_COMM_WORLD);
  for (int call = 0; call < 2000; ++call) {
    const unsigned run = static_cast<unsigned>(call) / 5;
    const unsigned gray = run ^ run >> 1;
    const int count = (gray & 1) != 0 ? 1 : 100;
    const bool is_sum = (gray & 2) != 0;
    const bool in_place = (gray & 4) != 0;
    const int root = (gray & 8) != 0 ? 0 : ranks - 1;

    std::array<int, 101> input{};
    input.fill(call + rank);
    std::array<int, 101> output = input;
    MPI_Allreduce(in_place ? MPI_IN_PLACE : input.data(), output.data(), count, MPI_INT,
                  is_sum ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
    const int wanted = is_sum ? call * ranks + ranks * (ranks - 1) / 2 : call + ranks - 1;
    require(std::count(output.begin(), output.begin() + count, wanted) == count);
    require(output.at(static_cast<std::size_t>(count)) == call + rank, "the rest is untouched");

    MPI_Bcast(input.data(), count, MPI_INT, root, MPI_COMM_WORLD);
    require(std::count(input.begin(), input.begin() + count, call + root) == count);
  }
  expect_taken("allreduce", 2000);
  expect_taken("broadcast", 2000);
}

void load_library() {
  require(::dlopen("libanl.so.1", RTLD_LAZY | RTLD_NOLOAD) == nullptr, "it is a new one");
  require(::dlopen("libanl.so.1", RTLD_NOW) != nullptr);
}

// Of an allreduce on the stack, in static variables and in the heap, and of a barrier.
void instructions() {
  struct sigaction on_trap{};
  on_trap.sa_sigaction = count_step;
  on_trap.sa_flags = SA_SIGINFO;
  require(::sigaction(SIGTRAP, &on_trap, nullptr) == 0);
  count_instructions("allreduce", [] {
    const std::array<float, 2> input{1, 2};
    std::array<float, 2> output{};
    MPI_Allreduce(input.data(), output.data(), 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  });
  static std::array<float, 4> variables{};
  static float* buffers = nullptr;
  std::vector<float> on_heap(4);
  for (float* memory : {variables.data(), on_heap.data()}) {
    buffers = memory;
    count_instructions("allreduce", [] {
      MPI_Allreduce(buffers, buffers + 2, 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    });
  }
  count_instructions("barrier", [] { MPI_Barrier(MPI_COMM_WORLD); });
  require(std::fflush(stdout) == 0);
}

}  // namespace sharp::test
