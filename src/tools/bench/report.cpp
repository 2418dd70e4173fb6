#include "report.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <nlohmann/json.hpp>

namespace sharp::bench {
namespace {

using Json = nlohmann::ordered_json;

void print_either(const Options& options, const Json& json, const std::string& text) {
  if (options.rank == 0) fmt::print("{}", options.json ? json.dump(2) + '\n' : text);
}

bool has_data(const Options& options) {
  return options.collective != "barrier";
}

}  // namespace

std::string libfabric_version() {
  const std::uint32_t version = fi_version();
  return fmt::format("{}.{}", FI_MAJOR(version), FI_MINOR(version));
}

void print_table_head(const Options& options) {
  fmt::print("# sharp {} on {} rank{}, libfabric {}", options.collective, options.ranks,
             options.ranks == 1 ? "" : "s", libfabric_version());
  if (has_data(options)) {
    const bool reduces = options.collective.find("reduce") != std::string::npos;
    fmt::print(": {}{}{}", options.type, reduces ? " " + options.op : "",
               options.in_place ? ", in place" : "");
  }
  if (!options.against.empty()) fmt::print(", against {}", options.against);
  fmt::print("\n{:<10} {:>12} {:>13}  {:<20}{:<10}", "# Size", "Latency(us)", "Bus BW(GB/s)",
             "Algorithm", "Lane");
  if (!options.against.empty()) fmt::print(" {:>12} {:>8}", "Against(us)", "Speedup");
  fmt::print("\n");
}

void print_table_row(const Options& options, const Row& row) {
  fmt::print("{:<10} {:>12.3f} {:>13.3f}  {:<20}{:<10}", row.bytes, row.latency_us,
             row.bus_gb_per_s, row.algorithm, row.lanes);
  if (row.against) {
    fmt::print(" {:>12.3f} {:>8.2f}{}", row.against->latency_us, row.against->speedup,
               row.against->correct ? "" : "  (its result was wrong)");
  } else if (!options.against.empty()) {
    fmt::print(" {:>12} {:>8}", "-", "-");
  }
  if (row.offload && row.offload->share > 0) {
    fmt::print("  {:.1f}% through {} of {} aggregators, expected gain {:.2f}",
               100 * row.offload->share, row.offload->in_use, row.offload->listed,
               row.offload->expected_gain);
  } else if (row.offload) {
    fmt::print("  no aggregator used");
  }
  if (row.overlap) {
    fmt::print("  {:.1f}% overlapped, {:.2f}% of a core when idle", 100 * row.overlap->share,
               100 * row.overlap->idle_cpu);
  }
  fmt::print("\n");
  static_cast<void>(std::fflush(stdout));
}

void print_table_foot(const Options& options) {
  if (has_data(options) && !options.is_ping_pong()) {
    fmt::print("# Every result of sharp was checked on every rank, and was right.\n");
  }
}

void print_json(const Options& options, std::span<const Row> rows) {
  Json report{{"collective", options.collective},
              {"ranks", options.ranks},
              {"libfabric", libfabric_version()}};
  if (has_data(options)) {
    report.update({{"type", options.type}, {"op", options.op}, {"in_place", options.in_place}});
  }
  if (!options.against.empty()) report["against"] = options.against;

  for (const Row& row : rows) {
    Json result{{"size", row.bytes},
                {"latency_us", row.latency_us},
                {"bus_bandwidth_gb_s", row.bus_gb_per_s},
                {"algorithm", row.algorithm},
                {"lane", row.lanes},
                {"calls", row.calls},
                {"transfers_per_call", row.counts.transfers / row.calls},
                {"sent_bytes_per_call", row.counts.sent_bytes / row.calls}};
    if (!options.is_ping_pong()) {
      result.update({{"slowest_us", row.slowest_us}, {"estimate_us", row.estimate_us}});
    }
    if (row.lanes.find("verbs") != std::string::npos) {
      result["verbs"] = {{"copied_bytes", row.counts.copied_bytes},
                         {"registrations", row.counts.registrations},
                         {"connections", row.counts.connections}};
    }
    if (row.offload) {
      result["aggregation"] = {{"listed", row.offload->listed},
                               {"in_use", row.offload->in_use},
                               {"share", row.offload->share},
                               {"verbs_share", row.offload->verbs_share},
                               {"expected_gain", row.offload->expected_gain}};
    }
    if (row.against) {
      result["against"] = {{"latency_us", row.against->latency_us},
                           {"speedup", row.against->speedup},
                           {"correct", row.against->correct}};
    }
    if (row.overlap) {
      result.update({{"overlap", row.overlap->share}, {"idle_cpu", row.overlap->idle_cpu}});
    }
    report["results"].push_back(result);
  }
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_startup(const Options& options, const Startup& startup) {
  const Json json{{"ranks", options.ranks},         {"libfabric", libfabric_version()},
                  {"sizes", options.sizes},         {"time_us", startup.time_us},
                  {"memory_bytes", startup.memory}, {"address_space_bytes", startup.address_space}};
  print_either(
      options, json,
      fmt::format("# sharp on {} ranks, libfabric {}: a join, and an allreduce of each size\n"
                  "Time: {:.0f} us\nMemory for each rank: {} KiB\nAddress space, at most: {} KiB\n",
                  options.ranks, libfabric_version(), startup.time_us, startup.memory / 1024,
                  startup.address_space / 1024));
}

void print_resources(const Options& options, const Resources& resources) {
  const Json json{{"ranks", options.ranks},
                  {"libfabric", libfabric_version()},
                  {"first_join_rounds", resources.first_join_rounds},
                  {"later_join_rounds", resources.later_join_rounds},
                  {"later_join_us", resources.later_join_us},
                  {"sizes", options.sizes},
                  {"memory_bytes", resources.memory},
                  {"memory_bytes_per_group", resources.memory_per_group}};
  std::string text = fmt::format(
      "# sharp on {} ranks, libfabric {}: the most that any rank needs\n"
      "First join: {} rounds\nLater joins: {} rounds, {:.0f} us and {} bytes each\n",
      options.ranks, libfabric_version(), resources.first_join_rounds, resources.later_join_rounds,
      resources.later_join_us, resources.memory_per_group);
  for (std::size_t i = 0; i < options.sizes.size(); ++i) {
    text += fmt::format(
        "Memory, with the inner provider's, after every collective of {} bytes: {} KiB\n",
        options.sizes[i], resources.memory[i] / 1024);
  }
  print_either(options, json, text);
}

void print_tuning(const Options& options, const std::string& rules) {
  const std::string remark = rules.empty() ? "# Nothing clearly beats the model's choices.\n" : "";
  print_either(options, {{"ranks", options.ranks}, {"FI_SHARP_ALGO", rules}},
               fmt::format("{}FI_SHARP_ALGO={}\n", remark, rules));
}

}  // namespace sharp::bench
