#include <fmt/core.h>

#include <cstdlib>
#include <exception>
#include <vector>

#include "client/find_provider.hpp"
#include "doctor/doctor.hpp"
#include "launcher.hpp"
#include "measurement.hpp"
#include "options.hpp"
#include "report.hpp"
#include "tuning.hpp"

namespace sharp::bench {
namespace {

void time_sizes(const Options& options, Rendezvous& rendezvous) {
  Measurement measurement(options, rendezvous);
  const bool prints_table = options.rank == 0 && !options.json;

  if (prints_table) print_table_head(options);
  std::vector<Row> rows;
  for (const std::size_t bytes : options.sizes) {
    rows.push_back(measurement.measure(bytes));
    if (prints_table) print_table_row(options, rows.back());
  }
  if (prints_table) print_table_foot(options);
  if (options.rank == 0 && options.json) print_json(options, rows);
}

int run_rank(const Options& options, const Socket& listener) {
  try {
    if (options.is_doctor()) return doctor::run(options, listener);
    Rendezvous rendezvous(options.rendezvous_options(), listener);
    if (options.collective == "resources") {
      print_resources(options, measure_resources(options, rendezvous));
    } else if (options.collective == "startup") {
      print_startup(options, measure_startup(options, rendezvous));
    } else if (options.collective == "tune") {
      print_tuning(options, tune(options, rendezvous));
    } else {
      time_sizes(options, rendezvous);
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "sharp-bench: rank {}: {}\n", options.rank, error.what());
    return 1;
  }
}

int run(Options options) {
  client::add_provider_to_path();
  // Providers are asked for by name, and a filter could only hide one.
  ::unsetenv("FI_PROVIDER");  // NOLINT(concurrency-mt-unsafe)

  if (!options.rendezvous.empty()) {
    return run_rank(options, options.rank == 0 ? Socket::listen(options.rendezvous) : Socket());
  }

  const Socket listener = Socket::listen("127.0.0.1:0");
  options.rendezvous = "127.0.0.1:" + listener.local_name().second;
  return launch(options.ranks, options.bind, [&](std::size_t rank) {
    options.rank = rank;
    return run_rank(options, listener);
  });
}

}  // namespace
}  // namespace sharp::bench

int main(int argc, char** argv) {
  try {
    const auto parsed = sharp::bench::parse_options(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    return sharp::bench::run(std::get<sharp::bench::Options>(parsed));
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "sharp-bench: %s\n", error.what()));
    return 1;
  }
}
