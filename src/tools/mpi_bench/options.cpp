#include "options.hpp"

#include <fmt/core.h>
#include <getopt.h>

#include <array>
#include <stdexcept>

#include "base/parse.hpp"

namespace sharp::mpi_bench {
namespace {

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

// Just over each power of two, where a class or a chunk ends, and halfway to the next.
std::vector<std::size_t> sweep() {
  std::vector<std::size_t> sizes{4};
  for (std::size_t size = 8; size <= 32 << 20; size *= 2) {
    sizes.insert(sizes.end(), {size + 4, size / 2 * 3 + 4});
  }
  return sizes;
}

}  // namespace

Options read_options(int argc, char** argv) {
  constexpr std::array<option, 9> kOptions{{{"sizes", required_argument, nullptr, 's'},
                                            {"batches", required_argument, nullptr, 'b'},
                                            {"calls", required_argument, nullptr, 'c'},
                                            {"sweep", no_argument, nullptr, 'w'},
                                            {"alloc-mem", no_argument, nullptr, 'a'},
                                            {"floor", no_argument, nullptr, 'f'},
                                            {"json", no_argument, nullptr, 'j'},
                                            {"help", no_argument, nullptr, 'h'},
                                            {}}};
  Options options;
  opterr = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const auto next = [&] { return ::getopt_long(argc, argv, "s:h", kOptions.data(), nullptr); };
  for (int flag = 0; (flag = next()) >= 0;) {
    switch (flag) {
      case 's': options.sizes = read_sizes(optarg); break;
      case 'b':
        if (parse_number(optarg, 1, 10000, options.batches)) break;
        throw std::invalid_argument("--batches takes a number from 1 to 10000");
      case 'c':
        if (parse_number(optarg, 1, 100000, options.calls)) break;
        throw std::invalid_argument("--calls takes a number from 1 to 100000");
      case 'w': options.sizes = sweep(); break;
      case 'a': options.allocates = true; break;
      case 'f': options.has_floor = true; break;
      case 'j': options.json = true; break;
      case 'h': options.help = true; break;
      default: throw std::invalid_argument(fmt::format("bad option {}", argv[optind - 1]));
    }
  }
  options.cases.assign(argv + optind, argv + argc);
  if (options.cases.empty()) options.cases = {"allreduce"};
  return options;
}

}  // namespace sharp::mpi_bench
