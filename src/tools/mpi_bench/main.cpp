// sharp-mpi-bench: times MPI_ calls, which the interposer takes, against their PMPI_ twins.

#include <dlfcn.h>
#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "floor.hpp"
#include "options.hpp"

namespace sharp::mpi_bench {
namespace {

// sharp is called through the MPI_ functions, and the library's own code through the PMPI_ ones.
enum class Side : std::uint8_t { sharp, mpi };
constexpr std::array kSides{Side::sharp, Side::mpi};
#define SHARP_CALL(side, name) ((side) == Side::sharp ? MPI_##name : PMPI_##name)

struct Case {
  std::string_view name;
  bool sends_to_each;
  void (*call)(Side side, float* in, float* out, int count);
};

#define SHARP_CASE(name, function, sends_to_each, ...)                           \
  Case {                                                                         \
    name, sends_to_each,                                                         \
        [](Side side, [[maybe_unused]] float* in, [[maybe_unused]] float* out,   \
           [[maybe_unused]] int count) {                                         \
          SHARP_CALL(side, function)(__VA_ARGS__ __VA_OPT__(, ) MPI_COMM_WORLD); \
        }                                                                        \
  }
constexpr std::array kCases{
    SHARP_CASE("barrier", Barrier, false),
    SHARP_CASE("bcast", Bcast, false, in, count, MPI_FLOAT, 0),
    SHARP_CASE("allreduce", Allreduce, false, in, out, count, MPI_FLOAT, MPI_SUM),
    SHARP_CASE("reduce", Reduce, false, in, out, count, MPI_FLOAT, MPI_SUM, 0),
    SHARP_CASE("reduce_scatter_block", Reduce_scatter_block, true, in, out, count, MPI_FLOAT,
               MPI_SUM),
    SHARP_CASE("allgather", Allgather, false, in, count, MPI_FLOAT, out, count, MPI_FLOAT),
    SHARP_CASE("gather", Gather, false, in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0),
    SHARP_CASE("scatter", Scatter, true, in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0),
    SHARP_CASE("alltoall", Alltoall, true, in, count, MPI_FLOAT, out, count, MPI_FLOAT),
};

std::vector<std::string_view> list_cases(const Options& options) {
  std::vector<std::string_view> names;
  for (const std::string& name : options.cases) {
    if (name == "all") {
      for (const Case& each : kCases) names.push_back(each.name);
    } else if (name == "communicators" || name == "alloc-mem") {
      names.emplace_back(name);
    } else if (const auto named = find_collective(name)) {
      const auto number_of = [](const Case& each) { return find_collective(each.name); };
      names.push_back(std::ranges::find(kCases, named, number_of)->name);
    } else {
      throw std::invalid_argument(fmt::format("there is no case {}; --help lists them", name));
    }
  }
  return names;
}

// One side's buffers.
struct Buffers {
  Buffers(Side side, bool allocates, std::size_t inputs, std::size_t outputs) {
    for (auto [span, count] : {std::pair(&in, inputs), std::pair(&out, outputs)}) {
      const std::size_t size = std::max<std::size_t>(count, 1) * sizeof(float);
      void* memory = nullptr;
      if (allocates) {
        SHARP_CALL(side, Alloc_mem)(static_cast<MPI_Aint>(size), MPI_INFO_NULL,
                                    static_cast<void*>(&memory));
      }
      owners.push_back(allocates ? std::shared_ptr<void>(memory, SHARP_CALL(side, Free_mem))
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
  std::function<void()> work;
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

class Bench {
 public:
  explicit Bench(const Options& options) : options_(options) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  void run() {
    const std::vector<std::string_view> names = list_cases(options_);
    if (rank_ == 0 && !options_.json) {
      fmt::print("{:<22}{:>10}{:>14}{:>14}{:>10}{}\n", "Case", "Size", "sharp (us)", "MPI (us)",
                 "Speed-up", options_.has_floor ? "    Floor (us)  Over floor" : "");
    }
    for (const std::string_view name : names) {
      const auto* found = std::ranges::find(kCases, name, &Case::name);
      if (name == "alloc-mem") {
        for (const std::size_t bytes : options_.sizes) time_allocation(bytes);
      } else if (found == kCases.end()) {
        for (const int calls : {1, 30, 1100, 30000}) time_communicators(calls);
      } else if (name == "barrier") {
        time_collective(*found, 0);
      } else {
        for (const std::size_t bytes : options_.sizes) time_collective(*found, bytes);
      }
    }
  }

 private:
  void time_collective(const Case& each, std::size_t bytes) {
    const std::size_t count = bytes / sizeof(float);
    const auto ranks = static_cast<std::size_t>(size_);
    std::vector<Buffers> buffers;
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      const Buffers& own = buffers.emplace_back(
          side, options_.allocates, each.sends_to_each ? count * ranks : count, count * ranks);
      contestants.push_back({[call = each.call, side, in = own.in.data(), out = own.out.data(),
                              count] { call(side, in, out, static_cast<int>(count)); },
                             own.in});
    }
    std::optional<Floor> floor;
    if (options_.has_floor && (each.name == "allreduce" || each.name == "barrier")) {
      contestants.push_back(
          {[bare = &floor.emplace(count)] { bare->allreduce(); }, floor->input()});
    }

    for (const Contestant& contestant : contestants) {
      fill_with_pattern(contestant.input, rank_);
      contestant.work();
    }
    int agrees =
        std::ranges::equal(buffers[0].in, buffers[1].in) &&
                std::ranges::equal(buffers[0].out, buffers[1].out) &&
                (!floor || std::ranges::equal(floor->result(), buffers[1].out.first(count)))
            ? 1
            : 0;
    PMPI_Allreduce(MPI_IN_PLACE, &agrees, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (agrees == 0) {
      throw std::runtime_error(fmt::format("{} of {} bytes differs from MPI's", each.name, bytes));
    }
    compare(each.name, bytes, contestants);
  }

  void time_allocation(std::size_t bytes) {
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      contestants.push_back({[=] {
        void* memory = nullptr;
        SHARP_CALL(side, Alloc_mem)(static_cast<MPI_Aint>(bytes), MPI_INFO_NULL,
                                    static_cast<void*>(&memory));
        std::memset(memory, 1, bytes);
        SHARP_CALL(side, Free_mem)(memory);
      }});
    }
    compare("alloc-mem", bytes, contestants);
  }

  void time_communicators(int calls) {
    std::vector<Contestant> contestants;
    for (const Side side : kSides) {
      contestants.push_back({[=] {
        MPI_Comm comm{};
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        const double one = 1;
        double sum = 0;
        for (int i = 0; i < calls; ++i) {
          SHARP_CALL(side, Allreduce)(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
        }
        MPI_Comm_free(&comm);
      }});
    }
    compare("communicators", static_cast<std::size_t>(calls), contestants);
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
    int calls = 100000;
    for (const Contestant& contestant : contestants) {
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
                : "{:<22}{:>10}{:>14.3f}{:>14.3f}{:>10.2f}"),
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

// Otherwise MPI would be timed against itself.
void require_interposer() {
  Dl_info library{};
  if (::dladdr(::dlsym(RTLD_NEXT, "MPI_Allreduce"), &library) == 0 ||
      std::string_view(library.dli_fname).find("libsharp-mpi") == std::string_view::npos) {
    throw std::invalid_argument("the interposer is not loaded; start it through sharp-run");
  }
}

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
