// Checks that the interposer stages short CUDA buffers, with right results. Under Open MPI:
//
//     mpirun -n 2 sharp-run --strict gpu-mpi-buffers
//
// It takes no arguments, and exits with 0 only if all is well. Both ranks use device 0. It loads
// libcuda.so.1 after MPI_Init, so it runs on a GPU or on the stand-in of test/mpi. No device buffer
// is long, so the MPI need not be CUDA-aware. If it is, right results would prove nothing, and so
// the program asks for the interposer's report and reads it.

#include <mpi.h>

// Open MPI 4 has the persistent collectives only under other names.
#if MPI_VERSION < 4
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init  // NOLINT(readability-identifier-naming)
#endif

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <semaphore>
#include <string>
#include <vector>

#include "mpi/cuda_driver.hpp"

namespace sharp::cuda {
namespace {

using Ints = std::vector<int>;

constexpr int kRanks = 2;

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

// first, first + step, and so on.
Ints sequence(int count, int first, int step) {
  Ints values;
  for (int i = 0; i < count; ++i) values.push_back(first + i * step);
  return values;
}

struct IntBuffer : Buffer {
  IntBuffer(Memory memory, const Ints& values) : Buffer(memory, values.size() * sizeof(int)) {
    write(values.data());
  }
  Ints values() const {
    Ints values(size() / sizeof(int));
    read(values.data());
    return values;
  }
};

// Occupies the legacy default stream, as a kernel does that waits for the host.
class BusyStream {
 public:
  BusyStream() {
    const auto wait = [](void* self) {
      auto& busy = *static_cast<BusyStream*>(self);
      busy.has_given_up_ = !busy.released_.try_acquire_for(std::chrono::seconds(10));
    };
    succeed(driver().cuLaunchHostFunc(nullptr, wait, this), "cuLaunchHostFunc");
  }

  // Returns false if something has waited for the stream meanwhile.
  bool release() {
    released_.release();
    succeed(driver().cuStreamSynchronize(nullptr), "cuStreamSynchronize");
    return !has_given_up_;
  }

 private:
  std::binary_semaphore released_{0};
  bool has_given_up_ = false;
};

class Checks {
 public:
  explicit Checks(int rank) : rank_(rank) {}

  void run() {
    // The second of each is a cached call.
    for (const Memory memory :
         {Memory::device, Memory::pool, Memory::mapped, Memory::managed, Memory::pinned}) {
      for (const int count : {1, 1, 16384, 16384}) sum(memory, count);
    }
    sum_without_context();
    sum_beside_host();
    broadcast_column();
    gather_without_blocking();
    for (const bool is_persistent : {false, true}) sum_beside_busy_stream(is_persistent);
  }

  // Summed over the ranks, as the report has them.
  const std::map<std::string, int>& staged() const { return staged_; }

 private:
  void sum(Memory memory, int count) {
    const IntBuffer input(memory, sequence(count, rank_ + ++round_, 1));
    const IntBuffer output(memory, sequence(count, -1, 0));
    MPI_Allreduce(input.data(), output.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(output.values() == sequence(count, 1 + 2 * round_, 2),
            "a sum is wrong in memory of kind " + std::to_string(static_cast<int>(memory)));
    if (memory != Memory::pinned) staged_["Allreduce"] += kRanks;
  }

  void sum_without_context() {
    for (const Memory memory : {Memory::device, Memory::pool, Memory::mapped}) {
      const IntBuffer both(memory, {rank_ + 1});
      succeed(driver().cuCtxSetCurrent(nullptr), "cuCtxSetCurrent");
      MPI_Allreduce(MPI_IN_PLACE, both.data(), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
      Context left = nullptr;
      succeed(driver().cuCtxGetCurrent(&left), "cuCtxGetCurrent");
      require(left == nullptr, "the thread has been left with a context");
      driver().use_device(0);
      require(both.values() == Ints{3}, "a sum without a context is wrong");
      staged_["Allreduce"] += kRanks;
    }
  }

  void sum_beside_host() {
    const int own = rank_ + 1;
    const IntBuffer on_device(Memory::device, {own});
    int total = 0;
    MPI_Allreduce(rank_ == 0 ? &own : on_device.data(), &total, 1, MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
    require(total == 3, "a sum of host and device memory is wrong");
    ++staged_["Allreduce"];
  }

  void broadcast_column() {
    constexpr int kSide = 50;
    MPI_Datatype column{};
    MPI_Type_vector(kSide, 1, kSide, MPI_INT, &column);
    MPI_Type_commit(&column);
    Ints wanted = sequence(kSide * kSide, 0, rank_ == 0 ? 1 : -1);
    const IntBuffer matrix(Memory::device, wanted);
    MPI_Bcast(matrix.data(), 1, column, 0, MPI_COMM_WORLD);
    for (std::size_t i = 0; i < wanted.size(); i += kSide) wanted[i] = static_cast<int>(i);
    require(matrix.values() == wanted, "the broadcast of a column is wrong");
    MPI_Type_free(&column);
    staged_["Bcast"] += kRanks;
  }

  void gather_without_blocking() {
    constexpr int kPart = 100;
    const IntBuffer part(Memory::device, sequence(kPart, rank_ * kPart, 1));
    const IntBuffer all(Memory::device, sequence(kRanks * kPart, -1, 0));
    MPI_Request request{};
    MPI_Iallgather(part.data(), kPart, MPI_INT, all.data(), kPart, MPI_INT, MPI_COMM_WORLD,
                   &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(all.values() == sequence(kRanks * kPart, 0, 1), "a non-blocking allgather is wrong");
    staged_["Iallgather"] += kRanks;
  }

  // Rank 1 starts only once rank 0's stream is busy, so that the result arrives after that.
  void sum_beside_busy_stream(bool is_persistent) {
    const IntBuffer both(Memory::device, {0});
    MPI_Request request{};
    if (is_persistent) {
      MPI_Allreduce_init(MPI_IN_PLACE, both.data(), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                         MPI_INFO_NULL, &request);
    }
    for (int start = 0; start < 2; ++start) {
      both.write(&++round_);
      if (rank_ == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      is_persistent ? MPI_Start(&request)
                    : MPI_Iallreduce(MPI_IN_PLACE, both.data(), 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                                     &request);
      BusyStream busy;
      if (rank_ == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
      MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*-MPI-Checker)
      require(busy.release(), "a request has waited for work that came after its start");
      require(both.values() == Ints{kRanks * round_}, "a sum beside a busy stream is wrong");
      staged_[is_persistent ? "Allreduce_init" : "Iallreduce"] += kRanks;
    }
    if (is_persistent) MPI_Request_free(&request);
  }

  int rank_;
  int round_ = 0;
  std::map<std::string, int> staged_;
};

// Returns what is written to standard error meanwhile, which on rank 0 has the report.
std::string finalize() {
  const int file = ::memfd_create("report", 0);
  const int original = ::dup(STDERR_FILENO);
  require(::dup2(file, STDERR_FILENO) >= 0, "cannot redirect standard error");
  MPI_Finalize();
  ::dup2(original, STDERR_FILENO);
  std::array<char, 16384> text{};
  require(::pread(file, text.data(), text.size() - 1, 0) >= 0, "cannot read the report");
  static_cast<void>(std::fputs(text.data(), stderr));
  return text.data();
}

void run() {
  ::setenv("SHARP_MPI_REPORT", "1", 1);  // NOLINT(*-mt-unsafe)
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require(size == kRanks, "it needs 2 ranks");
  Checks checks(rank);
  checks.run();

  const std::string report = finalize();
  if (rank != 0) return;
  for (const auto& [call, count] : checks.staged()) {
    const std::string line = call + ": " + std::to_string(count) + " staged a short device buffer";
    require(report.find(line) != std::string::npos, "the report lacks \"" + line + '"');
  }
  require(report.find("voted") == std::string::npos, "the ranks have voted");
  std::puts("sharp staged the device buffers, and the results are right");
}

}  // namespace
}  // namespace sharp::cuda

int main() {
  try {
    sharp::cuda::run();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "gpu-mpi-buffers: %s\n", error.what()));
    return 1;
  }
}
