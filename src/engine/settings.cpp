#include "engine/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "aggregation/address_list.hpp"
#include "base/collective.hpp"
#include "base/parse.hpp"
#include "plan/cost.hpp"

namespace sharp {
namespace {

constexpr std::string_view kPrefix = "FI_SHARP_";
constexpr unsigned kLastCore = 1023;

template <std::string Settings::* Field>
bool parse_text(std::string_view value, Settings& into) {
  into.*Field = value;
  return true;
}

bool parse_provider(std::string_view value, Settings& into) {
  const std::vector<std::string> layers = split(value, ';');
  into.peer_provider = fmt::format("{}", fmt::join(layers, ";"));
  const auto is_name = [](const std::string& layer) {
    return !layer.empty() && layer != "sharp" && layer.find_first_of(", ^") == std::string::npos;
  };
  return layers.size() <= 2 && std::ranges::all_of(layers, is_name);
}

bool parse_lanes(std::string_view value, Settings& into) {
  into.lanes.clear();
  for (const std::string& item : list_items(value)) {
    const std::optional<LaneKind> kind = find_lane(item);
    if (!kind) return false;
    // The self lane is always on, but those used to UCX_TLS will list it.
    if (kind != LaneKind::self && std::ranges::count(into.lanes, *kind) == 0) {
      into.lanes.push_back(*kind);
    }
  }
  return !into.lanes.empty();
}

std::string lane_syntax() {
  std::vector<const char*> names;
  for (const LaneType& type : std::span(lane_types()).subspan(1)) names.push_back(type.name);
  return fmt::format("a list of {} and {}", fmt::join(names.begin(), names.end() - 1, ", "),
                     names.back());
}

bool parse_timeout(std::string_view value, Settings& into) {
  if (to_lower(value) == "none") return true;
  const std::optional<Duration> timeout = parse_duration(value);
  if (timeout > Duration::zero()) into.timeout = timeout;
  return timeout.has_value();
}

bool parse_cutoff(std::string_view value, Settings& into) {
  into.cutoff = parse_duration(value);
  if (into.cutoff) into.verbs.recovery_time = *into.cutoff;
  return to_lower(value) == "none" ||
         (into.cutoff >= std::chrono::seconds(4) && into.cutoff <= std::chrono::hours(24));
}

bool parse_link_rate(std::string_view value, Settings& into) {
  const std::uint64_t megabits = parse_rate(value).value_or(0) / 1'000'000;
  into.link.endpoint_megabits = into.link.host_megabits = static_cast<std::uint32_t>(megabits);
  return megabits >= 1 && megabits <= 100'000'000;
}

bool parse_link_latency(std::string_view value, Settings& into) {
  const Duration latency = parse_duration(value).value_or(Duration::zero());
  into.link.latency_ns = static_cast<std::uint32_t>(latency.count());
  return latency >= Duration(100) && latency <= std::chrono::seconds(1);
}

bool parse_bytes(std::string_view value, std::size_t max, std::size_t& into) {
  into = parse_size(value).value_or(SIZE_MAX);
  return into <= max;
}

bool parse_ports(std::string_view value, Settings& into) {
  for (const std::string& item : list_items(value)) {
    const std::vector<std::string> parts = split(item, ':');
    verbs::PortName& name = into.verbs.ports.emplace_back(verbs::PortName{parts.front(), {}});
    if (name.device.empty() || parts.size() > 2) return false;
    if (parts.size() == 2 &&
        !parse_number<std::uint8_t>(parts.back(), 1, UINT8_MAX, name.port.emplace())) {
      return false;
    }
  }
  return true;
}

// Tools print partition keys in hexadecimal, so a bare number is read that way too.
bool parse_pkey(std::string_view value, Settings& into) {
  const std::string text = to_lower(value);
  const char* end = text.data() + text.size();
  std::uint16_t& key = into.verbs.pkey.emplace();
  const auto [rest, error] =
      std::from_chars(text.data() + (text.starts_with("0x") ? 2 : 0), end, key, 16);
  return error == std::errc() && rest == end && (key & 0x7fff) != 0;
}

template <std::uint8_t verbs::PathOptions::* Field, std::uint8_t Least, std::uint8_t Most>
constexpr Setting path_setting(const char* name, const char* meaning) {
  return {name, meaning, [] { return fmt::format("a number from {} to {}", Least, Most); },
          [](std::string_view value, Settings& into) {
            return parse_number(value, Least, Most, into.verbs.path.*Field);
          }};
}

bool parse_cores(std::string_view value, Settings& into) {
  into.cores.emplace();
  return to_lower(value) == "none" || parse_core_list(value, kLastCore, *into.cores);
}

bool parse_single_copy(std::string_view value, Settings& into) {
  using Use = SingleCopyOptions::Use;
  bool is_on = false;
  if (parse_boolean(value, is_on) || to_lower(value) == "none") {
    into.single_copy.use = is_on ? Use::asked_for : Use::never;
    return true;
  }
  into.single_copy.use = Use::asked_for;
  return parse_bytes(value, 1024 * MiB, into.single_copy.threshold) &&
         into.single_copy.threshold >= 64 * KiB;
}

bool parse_range(std::string_view text, AlgorithmRule& rule) {
  const std::vector<std::string> ends = split(text, '-');
  if (ends.size() > 2 || text.empty()) return false;
  const auto min = ends.front().empty() ? 0 : parse_size(ends.front());
  const auto max = ends.back().empty() || ends.back() == "inf" ? SIZE_MAX : parse_size(ends.back());
  if (!min || !max || *min > *max) return false;
  rule.min_bytes = *min;
  rule.max_bytes = *max;
  return true;
}

bool parse_algorithms(std::string_view value, Settings& into) {
  for (const std::string& item : list_items(value)) {
    const std::vector<std::string> parts = split(item, ':');
    AlgorithmRule rule;
    std::span qualifiers = std::span(parts).first(parts.size() - 1);
    if (!qualifiers.empty()) rule.collective = find_collective(qualifiers.front());
    for (const Collective collective : kAllCollectives) {
      if (rule.algorithm == nullptr && rule.collective.value_or(collective) == collective) {
        rule.algorithm = find_algorithm(parts.back(), collective);
      }
    }
    if (rule.collective) qualifiers = qualifiers.subspan(1);
    if (rule.algorithm == nullptr || qualifiers.size() > 1) return false;
    if (!qualifiers.empty() && !parse_range(qualifiers.front(), rule)) return false;
    into.algorithm_rules.push_back(rule);
  }
  return true;
}

std::string algorithm_syntax() {
  std::string text = "a list of [COLLECTIVE:][MIN-MAX:]ALGORITHM, as in allreduce:0-4k:flat,ring";
  for (const Collective collective : kCollectivesWithData) {
    std::vector<std::string_view> names;
    for (const Algorithm& algorithm : algorithms(collective)) names.emplace_back(algorithm.name);
    if (collective == Collective::allreduce) {
      for (const Algorithm& algorithm : aggregated_algorithms()) names.emplace_back(algorithm.name);
    }
    text += fmt::format("; for {}{}, {}", collective == Collective::allreduce ? "barrier and " : "",
                        name(collective), fmt::join(names, ", "));
  }
  return text;
}

bool parse_aggregation(std::string_view value, Settings& into) {
  using aggregation::Mode;
  const std::string mode = to_lower(value);
  // Not "on", which could mean either of the other two.
  bool is_on = true;
  if (parse_boolean(mode, is_on) && !is_on) into.aggregation.mode = Mode::off;
  if (mode == "require") into.aggregation.mode = Mode::require;
  return mode == "auto" || into.aggregation.mode != Mode::automatic;
}

bool parse_aggregators(std::string_view value, Settings& into) try {
  // Turning aggregation off must help when the file is gone too.
  if (into.aggregation.mode != aggregation::Mode::off) {
    into.aggregation.aggregators = aggregation::read_address_list(value);
  }
  return true;
} catch (const Error& error) {
  throw Error(Status::invalid, "FI_SHARP_AGGREGATORS is not valid: {}", error.what());
}

bool parse_aggregator_timeout(std::string_view value, Settings& into) {
  const Duration timeout = parse_duration(value).value_or(Duration::zero());
  into.aggregation.timeout = timeout;
  return timeout >= std::chrono::milliseconds(100) && timeout <= std::chrono::hours(24);
}

std::string boolean_syntax() {
  return kBooleanSyntax;
}

constexpr auto kSettings = std::to_array<Setting>({
    {"peer_provider",
     "Provider of the inner endpoint (default: the first of efa, cxi, opx, verbs;ofi_rxm, psm3, "
     "tcp, tcp;ofi_rxm and net that works)",
     []() -> std::string { return "the name of one other provider, such as tcp or tcp;ofi_rxm"; },
     parse_provider},
    {"iface",
     "Network interfaces to choose from (default: the one most likely to reach other hosts)",
     []() -> std::string {
       return "names, addresses or subnets, such as ib0, 10.0.0.0/8 or ^docker0";
     },
     parse_text<&Settings::iface>},
    {"lanes", "Lanes that may carry data between ranks, best first (default: shm,verbs,peer)",
     lane_syntax, parse_lanes},
    {"host_id", "Overrides which ranks count as being on one host (default: detected)",
     []() -> std::string { return "any text"; }, parse_text<&Settings::host_id>},
    {"cores",
     "Overrides the cores that plans take this rank to be pinned to (default: its affinity)",
     []() -> std::string { return "a list of cores up to 1023, such as 3 or 0,4-7, or none"; },
     parse_cores},
    {"timeout",
     "Fails a join or collective that has waited this long without progress (default: none)",
     []() -> std::string { return "a time such as 500ms, 30s or 5m, or none"; }, parse_timeout},
    {"cutoff", "How long a host may be unreachable before its members count as lost (default: 30s)",
     []() -> std::string { return "a time from 4s to 24h, or none to open no TCP port for this"; },
     parse_cutoff},
    {"algo",
     "Forces algorithms, by collective and size; the first match wins (default: by cost model)",
     algorithm_syntax, parse_algorithms},
    {"link_rate",
     "Rate of this host's links to others, which plans are made for (default: that of its ports)",
     []() -> std::string { return "a rate from 1mbit to 100tbit, such as 400mbit or 25Gb/s"; },
     parse_link_rate},
    {"link_latency",
     "Time that a short message takes to another host, for the same (default: by lane)",
     []() -> std::string { return "a time from 100ns to 1s, such as 30us"; }, parse_link_latency},
    {"reproducible",
     "Gives floating-point reductions the same bits whatever the size, lanes and placement "
     "(default: no)",
     boolean_syntax,
     [](std::string_view value, Settings& into) {
       return parse_boolean(value, into.reproducible);
     }},
    // Before the list, which is not read if this is off.
    {"aggregation",
     "Whether a job may carry on without its aggregators, after a warning (default: auto, it may)",
     []() -> std::string { return "auto, require or off"; }, parse_aggregation},
    {"aggregators", "The sharp-aggregator daemons that share in long allreduces (default: none)",
     []() -> std::string { return "a list of HOST:PORT or [IPv6]:PORT, or a file of them"; },
     parse_aggregators},
    {"secret_file", "Private file with the secret that the aggregators have too (default: none)",
     []() -> std::string { return "a path"; },
     [](std::string_view value, Settings& into) {
       into.aggregation.secret_file = value;
       return true;
     }},
    {"aggregator_timeout", "An aggregator that is silent for this long is dropped (default: 5s)",
     []() -> std::string { return "a time from 100ms to 24h"; }, parse_aggregator_timeout},
    {"progress_cores",
     "Cores for the thread of FI_PROGRESS_AUTO (default: those of the thread that opens the "
     "domain)",
     []() -> std::string { return "a list of cores up to 1023, such as 3 or 0,4-7"; },
     [](std::string_view value, Settings& into) {
       return parse_core_list(value, kLastCore, into.progress_cores);
     }},
    {"single_copy",
     "Size from which the kernel copies data between the ranks of a host (default: 1m, but "
     "never on AMD processors or under a seccomp filter)",
     []() -> std::string { return "a size from 64k to 1g, yes or no"; }, parse_single_copy},
    {"streaming_threshold",
     "Results this long are written past the caches (default: on AMD processors 4m, or 8m "
     "up to 4 ranks a host; else none)",
     []() -> std::string { return "a size such as 16m, or none"; },
     [](std::string_view value, Settings& into) {
       into.is_streaming_threshold_default = false;
       return parse_bytes(value, SIZE_MAX - 1, into.streaming_threshold) ||
              to_lower(value) == "none";
     }},
    {"trace", "Folder, made if missing, that receives one trace file per process (default: none)",
     []() -> std::string { return "a path, or 0, no, false, off or none"; },
     [](std::string_view value, Settings& into) {
       bool is_on = true;
       const bool is_off = (parse_boolean(value, is_on) && !is_on) || to_lower(value) == "none";
       if (!is_off) into.trace.folder = value;
       return true;
     }},
    {"trace_size", "Bounds each trace file, which then keeps the latest records (default: 256m)",
     []() -> std::string { return "a size from 64k to 64g"; },
     [](std::string_view value, Settings& into) {
       return parse_bytes(value, 65536 * MiB, into.trace.size) &&
              into.trace.size >= TraceFile::kLeastSize;
     }},
    {"trace_stacks", "Records the caller's stack with each traced collective (default: no)",
     boolean_syntax,
     [](std::string_view value, Settings& into) {
       return parse_boolean(value, into.trace.stacks);
     }},
    {"max_connections",
     "Peers to which the verbs lane keeps a connection (default: 32 to 1024, by the device)",
     []() -> std::string { return "a number from 2 to 4096"; },
     [](std::string_view value, Settings& into) {
       return parse_number<std::size_t>(value, 2, 4096, into.verbs.max_connections.emplace());
     }},
    {"verbs_ports",
     "RDMA ports to use, of which a rank takes the nearest four (default: the fastest active ones)",
     []() -> std::string { return "a list of DEVICE[:PORT], such as mlx5_0:1,mlx5_1"; },
     parse_ports},
    {"verbs_gid", "GID index of those ports (default: RoCE v2 on IPv4, then on IPv6)",
     []() -> std::string { return "a number from 0 to 255"; },
     [](std::string_view value, Settings& into) {
       return parse_number<std::uint8_t>(value, 0, UINT8_MAX, into.verbs.gid_index.emplace());
     }},
    {"verbs_pkey", "Partition key of those ports (default: the first with full membership)",
     []() -> std::string { return "a hexadecimal key such as 0x8001"; }, parse_pkey},
    path_setting<&verbs::PathOptions::service_level, 0, 15>(
        "verbs_sl", "Service level of the verbs lane's packets (default: 0)"),
    {"verbs_traffic_class",
     "Traffic class of the verbs lane's packets (default: 106 on RoCE v2, else 0)",
     []() -> std::string { return "a number from 0 to 255"; },
     [](std::string_view value, Settings& into) {
       return parse_number<std::uint8_t>(value, 0, UINT8_MAX,
                                         into.verbs.path.traffic_class.emplace());
     }},
    path_setting<&verbs::PathOptions::timeout, 1, 31>(
        "verbs_timeout",
        "A packet is sent again after 4.096 us times 2 to this power (default: 19, or 2.1 s)"),
    path_setting<&verbs::PathOptions::retries, 0, 7>(
        "verbs_retries",
        "How often a packet is sent again before its connection fails (default: 7)"),
    {"verbs_relaxed_ordering", "Registers buffers for PCIe relaxed ordering (default: yes)",
     boolean_syntax,
     [](std::string_view value, Settings& into) {
       return parse_boolean(value, into.verbs.path.relaxed_ordering);
     }},
    {"verbs_threshold",
     "Messages shorter than this stay on the peer lane, if that is listed (default: 0, or 8193 "
     "under an owner on RDMA)",
     []() -> std::string { return "a size up to 1g, such as 0 or 64k"; },
     [](std::string_view value, Settings& into) {
       return parse_bytes(value, 1024 * MiB, into.verbs_threshold.emplace());
     }},
    {"verbs_cache",
     "Memory that stays registered although fi_mr_reg has not been called on it (default: 1g)",
     []() -> std::string {
       return "a size such as 256m, or 0 to stage such memory and start no memory monitor";
     },
     [](std::string_view value, Settings& into) {
       return parse_bytes(value, SIZE_MAX - 1, into.verbs.cache_bytes);
     }},
});

}  // namespace

std::string Setting::variable() const {
  std::string variable(kPrefix);
  for (const char c : std::string_view(name)) {
    variable += c == '_' ? c : static_cast<char>(c - 'a' + 'A');
  }
  return variable;
}

std::span<const Setting> setting_table() {
  return kSettings;
}

Settings read_settings(Platform& platform) {
  const Environment environment = platform.environment(kPrefix);
  Settings settings;
  if (platform.gains_by_streaming()) {
    settings.streaming_threshold = kShortestUncached;
    settings.is_streaming_threshold_default = true;
    // Two copies that can stream are then faster than the kernel's one, which cannot.
    settings.single_copy.use = SingleCopyOptions::Use::not_by_default;
  }
  for (const Setting& setting : kSettings) {
    const auto entry = environment.find(setting.variable());
    const std::string_view value = entry == environment.end() ? "" : trim(entry->second);
    if (!value.empty() && !setting.parse(value, settings)) {
      throw Error(Status::invalid, "{}", describe_invalid(entry->first, value, setting.accepts()));
    }
  }
  if (settings.aggregation.mode == aggregation::Mode::require && !settings.aggregation.is_on()) {
    throw Error(Status::invalid,
                "FI_SHARP_AGGREGATION is require, but FI_SHARP_AGGREGATORS names no aggregator");
  }
  return settings;
}

std::vector<std::string> find_unknown_settings(Platform& platform) {
  std::vector<std::string> variables;
  for (const Setting& setting : kSettings) variables.push_back(setting.variable());
  const std::vector<std::string_view> known(variables.begin(), variables.end());

  std::vector<std::string> messages;
  for (const auto& [variable, value] : platform.environment(kPrefix)) {
    if (std::ranges::count(known, variable) > 0) continue;
    messages.push_back(describe_unknown(variable, known));
  }
  return messages;
}

}  // namespace sharp
