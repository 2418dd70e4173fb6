// sharp-mpi-bench: times MPI_ calls, which the interposer takes, against the library's own.

#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "cases.hpp"
#include "floor.hpp"
#include "options.hpp"
#include "sides.hpp"

namespace sharp::mpi_bench {
namespace {

// One side's buffers.
struct Buffers {
  Buffers(Side side, bool allocates, std::size_t inputs, std::size_t outputs) {
    for (auto [span, count] : {std::pair(&in, inputs), std::pair(&out, outputs)}) {
      const std::size_t size = std::max<std::size_t>(count, 1) * sizeof(float);
      void* memory = nullptr;
      if (allocates) {
        SHARP_FUNCTION(side, Alloc_mem)(static_cast<MPI_Aint>(size), MPI_INFO_NULL,
                                        static_cast<void*>(&memory));
      }
      owners.push_back(allocates ? std::shared_ptr<void>(memory, SHARP_FUNCTION(side, Free_mem))
                                 : std::shared_ptr<void>(operator new(size),
                                                         [](void* p) { operator delete(p); }));
      *span = {static_cast<float*>(owners.back().get()), count};
    }
    std::ranges::fill(out, 0);
  }

  std::vector<std::shared_ptr<void>> owners;
  std::span<float> in;
  std::span<float> out;
};

// What is timed, and the input that is rewritten before each call: as in a real program, that is
// then fresh in this core's cache and in no other.
struct Contestant {
  Work work;
  std::span<float> input{};
  std::vector<double> times{};
};

void fill_with_pattern(std::span<float> input, int rank) {
  for (std::size_t i = 0; i < input.size(); ++i) {
    input[i] = static_cast<float>(i % 251) + static_cast<float>(rank);
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Collective.
void require_everywhere(bool holds, const std::string& error) {
  int all_hold = holds ? 1 : 0;
  PMPI_Allreduce(MPI_IN_PLACE, &all_hold, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (all_hold == 0) throw std::runtime_error(error);
}

class Bench {
 public:
  explicit Bench(const Options& options) : options_(options) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  void run() {
    for (const std::string& name : options_.cases) {
      if (name != "communicators" && name != "splits" && name != "alloc-mem" &&
          find_cases(name).empty()) {
        throw std::invalid_argument(fmt::format("there is no case {}; --help lists them", name));
      }
    }
    if (rank_ == 0 && !options_.json) {
      fmt::print("{:<26}{:>10}{:>14}{:>14}{:>10}{}\n", "Case", "Size", "sharp (us)", "MPI (us)",
                 "Speed-up", options_.has_floor ? "    Floor (us)  Over floor" : "");
    }
    for (const std::string& name : options_.cases) run(name);
  }

 private:
  void run(const std::string& name) {
    if (name == "alloc-mem") {
      for (const std::size_t bytes : options_.sizes) time_allocation(bytes);
    } else if (name == "communicators" || name == "splits") {
      for (const int calls : {1, 30, 1100, 30000}) time_communicators(name, calls);
    }
    for (const Case& each : find_cases(name)) {
      if (each.operation->name == "barrier") {
        time_collective(each, 0);
        continue;
      }
      // A pair takes the room of two floats.
      const std::size_t least = each.operation->name == "allreduce_maxloc" ? 8 : 0;
      for (const std::size_t bytes : options_.sizes) {
        if (bytes >= least) time_collective(each, bytes);
      }
    }
  }

  void time_collective(const Case& each, std::size_t bytes) {
    const std::string name = each.name();
    const std::size_t count = bytes / sizeof(float);
    const std::size_t all = count * static_cast<std::size_t>(size_);
    std::vector<Buffers> buffers;
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      const Buffers& own = buffers.emplace_back(side, options_.allocates,
                                                each.operation->sends_to_each ? all : count, all);
      fill_with_pattern(own.in, rank_);
      contestants.push_back(
          {each.prepare(side, own.in.data(), own.out.data(), static_cast<int>(count)), own.in});
    }
    std::optional<Floor> floor;
    if (options_.has_floor && (name == "allreduce" || name == "barrier")) {
      contestants.push_back(
          {[bare = &floor.emplace(count)] { bare->allreduce(); }, floor->input()});
      fill_with_pattern(floor->input(), rank_);
    }

    for (const Contestant& contestant : contestants) contestant.work();
    const bool has_result = each.operation->name != "exscan" || rank_ > 0;
    require_everywhere(
        std::ranges::equal(buffers[0].in, buffers[1].in) &&
            (!has_result || std::ranges::equal(buffers[0].out, buffers[1].out)) &&
            (!floor || std::ranges::equal(floor->result(), buffers[1].out.first(count))),
        fmt::format("{} of {} bytes differs from MPI's", name, bytes));
    compare(name, bytes, contestants);
  }

  void time_allocation(std::size_t bytes) {
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      contestants.push_back({[bytes, allocate = SHARP_FUNCTION(side, Alloc_mem),
                              release = SHARP_FUNCTION(side, Free_mem)] {
        void* memory = nullptr;
        allocate(static_cast<MPI_Aint>(bytes), MPI_INFO_NULL, static_cast<void*>(&memory));
        std::memset(memory, 1, bytes);
        release(memory);
      }});
    }
    compare("alloc-mem", bytes, contestants);
  }

  void time_communicators(std::string_view name, int calls) {
    bool is_right = true;
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      contestants.push_back(
          {[this, calls, &is_right, splits = name == "splits",
            duplicate = SHARP_FUNCTION(side, Comm_dup), split = SHARP_FUNCTION(side, Comm_split),
            allreduce = SHARP_FUNCTION(side, Allreduce),
            release = SHARP_FUNCTION(side, Comm_free)] {
            MPI_Comm comm{};
            splits ? split(MPI_COMM_WORLD, 0, -rank_, &comm) : duplicate(MPI_COMM_WORLD, &comm);
            const double one = 1;
            double sum = 0;
            for (int i = 0; i < calls; ++i) allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
            is_right &= sum == size_;
            release(&comm);
          }});
      contestants.back().work();
    }
    require_everywhere(is_right, "an allreduce on a new communicator is wrong");
    compare(name, static_cast<std::size_t>(calls), contestants);
  }

  // Microseconds a call on the slowest rank. Rewriting the input is left out, unless that takes
  // less than reading the clock.
  static double batch(const Contestant& contestant, int calls) {
    using Clock = std::chrono::steady_clock;
    const bool is_short = contestant.input.size_bytes() <= 1024;
    PMPI_Barrier(MPI_COMM_WORLD);
    std::chrono::duration<double, std::micro> total{};
    Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) {
      std::ranges::fill(contestant.input, static_cast<float>(1 + i % 2));
      if (!is_short) start = Clock::now();
      contestant.work();
      if (!is_short || i + 1 == calls) total += Clock::now() - start;
    }
    double each = total.count() / calls;
    PMPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return each;
  }

  // sharp, MPI, and perhaps the floor.
  void compare(std::string_view name, std::size_t size, std::span<Contestant> contestants) const {
    constexpr double kBatchTime = 10000;  // Microseconds.
    int calls = options_.calls > 0 ? options_.calls : 100000;
    for (const Contestant& contestant : contestants) {
      if (options_.calls > 0) continue;
      batch(contestant, 3);
      calls = std::min(calls,
                       static_cast<int>(std::clamp(kBatchTime / batch(contestant, 3), 3.0, 1e5)));
    }
    for (int round = 0; round < options_.batches; ++round) {
      for (std::size_t turn = 0; turn < contestants.size(); ++turn) {
        Contestant& contestant = contestants[round % 2 == 0 ? turn : contestants.size() - 1 - turn];
        contestant.times.push_back(batch(contestant, calls));
      }
    }
    if (rank_ != 0) return;

    const auto ratio = [&](std::size_t over, std::size_t under) {
      std::vector<double> ratios = contestants[over].times;
      for (std::size_t i = 0; i < ratios.size(); ++i) ratios[i] /= contestants[under].times[i];
      return median(ratios);
    };
    fmt::print(
        fmt::runtime(
            options_.json
                ? R"({{"case": "{}", "size": {}, "sharp_us": {:.4f}, "mpi_us": {:.4f}, "speedup": {:.3f})"
                : "{:<26}{:>10}{:>14.3f}{:>14.3f}{:>10.2f}"),
        name, size, median(contestants[0].times), median(contestants[1].times), ratio(1, 0));
    if (contestants.size() > 2) {
      fmt::print(fmt::runtime(options_.json ? R"(, "floor_us": {:.4f}, "over_floor": {:.3f})"
                                            : "{:>14.3f}{:>12.2f}"),
                 median(contestants[2].times), ratio(0, 2));
    }
    fmt::print("{}\n", options_.json ? "}" : "");
  }

  const Options& options_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace
}  // namespace sharp::mpi_bench

int main(int argc, char** argv) {
  using namespace sharp::mpi_bench;
  ::setenv("SHARP_MPI_STRICT", "1", 1);  // NOLINT(concurrency-mt-unsafe)
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int status = 0;
  try {
    const Options options = read_options(argc, argv);
    if (!options.help) {
      require_interposer();
      Bench(options).run();
    } else if (rank == 0) {
      fmt::print("{}", kUsage);
    }
  } catch (const std::bad_alloc&) {
    static_cast<void>(std::fputs("sharp-mpi-bench: out of memory\n", stderr));
    MPI_Abort(MPI_COMM_WORLD, 1);
  } catch (const std::exception& error) {  // On all ranks alike.
    if (rank == 0) static_cast<void>(std::fprintf(stderr, "sharp-mpi-bench: %s\n", error.what()));
    status = dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
  MPI_Finalize();
  return status;
}
