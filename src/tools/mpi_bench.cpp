// sharp-mpi-bench: times MPI_ calls, which the interposer takes, against their PMPI_ twins.

#include <dlfcn.h>
#include <fmt/core.h>
#include <getopt.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/parse.hpp"

namespace sharp::mpi_bench {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: mpirun ... sharp-run sharp-mpi-bench-ABI [OPTIONS] [CASE...]

Times sharp against MPI's own collectives, in alternating batches. The cases are barrier, bcast,
allreduce (the default), reduce, reduce_scatter_block, allgather, gather, scatter and alltoall;
all, for those nine; and communicators, which makes one, calls allreduce on it some number
of times, and frees it.

  --sizes LIST   bytes of floats for each rank (default: 8,256,4k,64k,1m,16m)
  --batches N    pairs of batches (default: 11)
  --json         print a JSON object for each result
)";

// The calls of one side.
struct Side {
  decltype(&MPI_Barrier) barrier;
  decltype(&MPI_Bcast) bcast;
  decltype(&MPI_Allreduce) allreduce;
  decltype(&MPI_Reduce) reduce;
  decltype(&MPI_Reduce_scatter_block) reduce_scatter_block;
  decltype(&MPI_Allgather) allgather;
  decltype(&MPI_Gather) gather;
  decltype(&MPI_Scatter) scatter;
  decltype(&MPI_Alltoall) alltoall;
};
constexpr Side kSharp{
    MPI_Barrier,   MPI_Bcast,  MPI_Allreduce, MPI_Reduce,  MPI_Reduce_scatter_block,
    MPI_Allgather, MPI_Gather, MPI_Scatter,   MPI_Alltoall};
constexpr Side kOwn{
    PMPI_Barrier,   PMPI_Bcast,  PMPI_Allreduce, PMPI_Reduce,  PMPI_Reduce_scatter_block,
    PMPI_Allgather, PMPI_Gather, PMPI_Scatter,   PMPI_Alltoall};

struct Case {
  std::string_view name;
  bool sends_to_each;
  void (*call)(const Side& side, float* in, float* out, int count);
};

#define SHARP_CASE(name, sends_to_each, ...)                                                     \
  Case {                                                                                         \
    #name, sends_to_each,                                                                        \
        [](const Side& side, [[maybe_unused]] float* in, [[maybe_unused]] float* out,            \
           [[maybe_unused]] int count) { side.name(__VA_ARGS__ __VA_OPT__(, ) MPI_COMM_WORLD); } \
  }
constexpr std::array kCases{
    SHARP_CASE(barrier, false),
    SHARP_CASE(bcast, false, in, count, MPI_FLOAT, 0),
    SHARP_CASE(allreduce, false, in, out, count, MPI_FLOAT, MPI_SUM),
    SHARP_CASE(reduce, false, in, out, count, MPI_FLOAT, MPI_SUM, 0),
    SHARP_CASE(reduce_scatter_block, true, in, out, count, MPI_FLOAT, MPI_SUM),
    SHARP_CASE(allgather, false, in, count, MPI_FLOAT, out, count, MPI_FLOAT),
    SHARP_CASE(gather, false, in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0),
    SHARP_CASE(scatter, true, in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0),
    SHARP_CASE(alltoall, true, in, count, MPI_FLOAT, out, count, MPI_FLOAT),
};

struct Options {
  std::vector<std::string> cases;
  std::vector<std::size_t> sizes{8, 256, 4096, 65536, 1 << 20, 16 << 20};
  int batches = 11;
  bool json = false;
  bool help = false;
};

std::vector<std::size_t> read_sizes(std::string_view list) {
  std::vector<std::size_t> sizes;
  for (const std::string& item : split(list, ',')) {
    sizes.push_back(parse_size(item).value_or(0));
    if (sizes.back() == 0 || sizes.back() % sizeof(float) != 0 || sizes.back() > 1U << 30) {
      throw std::invalid_argument("--sizes takes multiples of 4 up to 1g, such as 8,64k,1m");
    }
  }
  return sizes;
}

Options read_options(int argc, char** argv) {
  constexpr std::array<option, 5> kOptions{{{"sizes", required_argument, nullptr, 's'},
                                            {"batches", required_argument, nullptr, 'b'},
                                            {"json", no_argument, nullptr, 'j'},
                                            {"help", no_argument, nullptr, 'h'},
                                            {}}};
  Options options;
  opterr = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const auto next = [&] { return ::getopt_long(argc, argv, "s:h", kOptions.data(), nullptr); };
  for (int letter = 0; (letter = next()) >= 0;) {
    switch (letter) {
      case 's': options.sizes = read_sizes(optarg); break;
      case 'b':
        if (parse_number(optarg, 1, 10000, options.batches)) break;
        throw std::invalid_argument("--batches takes a number from 1 to 10000");
      case 'j': options.json = true; break;
      case 'h': options.help = true; break;
      default: throw std::invalid_argument(fmt::format("bad option {}", argv[optind - 1]));
    }
  }
  for (const std::string_view name : std::span(argv + optind, argv + argc)) {
    if (name == "all") {
      for (const Case& each : kCases) options.cases.emplace_back(each.name);
    } else if (name == "communicators" || std::ranges::count(kCases, name, &Case::name) > 0) {
      options.cases.emplace_back(name);
    } else {
      throw std::invalid_argument(fmt::format("there is no case {}; --help lists them", name));
    }
  }
  if (options.cases.empty()) options.cases = {"allreduce"};
  return options;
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
    if (rank_ == 0 && !options_.json) {
      fmt::print("{:<22}{:>10}{:>14}{:>14}{:>10}\n", "Case", "Size", "sharp (us)", "MPI (us)",
                 "Speed-up");
    }
    for (const std::string& name : options_.cases) {
      const auto* found = std::ranges::find(kCases, name, &Case::name);
      if (found == kCases.end()) {
        // The third is the worst case: it joins, and has few calls left to gain from that.
        for (const int calls : {1, 30, 1100, 30000}) time_communicators(calls);
      } else if (name == "barrier") {
        time_collective(*found, 0);
      } else {
        for (const std::size_t bytes : options_.sizes) time_collective(*found, bytes);
      }
    }
  }

 private:
  using Work = std::function<void(const Side&)>;

  void time_collective(const Case& each, std::size_t bytes) {
    const std::size_t count = bytes / sizeof(float);
    const auto ranks = static_cast<std::size_t>(size_);
    std::vector<float> in(each.sends_to_each ? count * ranks : count);
    std::vector<float> out(count * ranks);
    const Work call = [&](const Side& side) {
      each.call(side, in.data(), out.data(), static_cast<int>(count));
    };
    const auto outcome = [&](const Side& side) {
      for (std::size_t i = 0; i < in.size(); ++i) {
        in[i] = static_cast<float>(i % 251) + static_cast<float>(rank_);
      }
      std::ranges::fill(out, 0);
      call(side);
      return std::pair(in, out);
    };
    int agrees = outcome(kSharp) == outcome(kOwn) ? 1 : 0;
    PMPI_Allreduce(MPI_IN_PLACE, &agrees, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (agrees == 0) {
      throw std::runtime_error(fmt::format("{} of {} bytes differs from MPI's", each.name, bytes));
    }
    // As in a real program, the input is fresh in this core's cache and in no other.
    compare(each.name, bytes, call,
            [&, value = 0.0F]() mutable { std::ranges::fill(in, value = 1 - value); });
  }

  void time_communicators(int calls) {
    const Work lifetime = [&](const Side& side) {
      MPI_Comm comm{};
      MPI_Comm_dup(MPI_COMM_WORLD, &comm);
      const double one = 1;
      double sum = 0;
      for (int i = 0; i < calls; ++i) side.allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
      MPI_Comm_free(&comm);
    };
    compare("communicators", static_cast<std::size_t>(calls), lifetime, [] {});
  }

  // Microseconds a call on the slowest rank. Preparing is not timed.
  static double batch(const Side& side, int calls, const Work& work,
                      const std::function<void()>& prepare) {
    std::chrono::duration<double, std::micro> total{};
    PMPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < calls; ++i) {
      prepare();
      const auto start = std::chrono::steady_clock::now();
      work(side);
      total += std::chrono::steady_clock::now() - start;
    }
    double each = total.count() / calls;
    PMPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return each;
  }

  void compare(std::string_view name, std::size_t size, const Work& work,
               const std::function<void()>& prepare) const {
    constexpr double kBatchTime = 10000;  // Microseconds.
    const auto calls_for = [&](const Side& side) {
      batch(side, 3, work, prepare);
      return static_cast<int>(std::clamp(kBatchTime / batch(side, 3, work, prepare), 3.0, 1e5));
    };
    const int calls = std::min(calls_for(kSharp), calls_for(kOwn));
    std::vector<double> ours;
    std::vector<double> theirs;
    std::vector<double> ratios;
    for (int pair = 0; pair < options_.batches; ++pair) {
      if (pair % 2 == 0) ours.push_back(batch(kSharp, calls, work, prepare));
      theirs.push_back(batch(kOwn, calls, work, prepare));
      if (pair % 2 == 1) ours.push_back(batch(kSharp, calls, work, prepare));
      ratios.push_back(theirs.back() / ours.back());
    }
    if (rank_ != 0) return;
    fmt::print(fmt::runtime(options_.json ? R"({{"case": "{}", "size": {}, "sharp_us": {:.4f}, )"
                                            R"("mpi_us": {:.4f}, "speedup": {:.3f}}})"
                                            "\n"
                                          : "{:<22}{:>10}{:>14.2f}{:>14.2f}{:>10.2f}\n"),
               name, size, median(ours), median(theirs), median(ratios));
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
