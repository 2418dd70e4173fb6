#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "algo/algorithms.hpp"
#include "base/platform.hpp"
#include "engine/proto/request.hpp"
#include "lane/verbs/options.hpp"
#include "trace/trace_file.hpp"
#include "trace/transfer.hpp"

namespace sharp {

// One item of FI_SHARP_ALGO.
struct AlgorithmRule {
  std::optional<Collective> collective;  // Empty for all that have an algorithm of that name.
  std::size_t min_bytes = 0;
  std::size_t max_bytes = SIZE_MAX;
  const Algorithm* algorithm = nullptr;

  bool covers(Collective called, std::size_t bytes) const {
    return collective.value_or(called) == called && min_bytes <= bytes && bytes <= max_bytes;
  }
};

struct Settings {
  std::string peer_provider;
  std::string iface;
  // Not UCX, which installs memory hooks and takes long to start, unless it is asked for.
  std::vector<LaneKind> lanes{LaneKind::shm, LaneKind::verbs, LaneKind::peer};
  std::string host_id;
  std::optional<Duration> timeout;
  // Long enough for a network to find another route.
  std::optional<Duration> cutoff = std::chrono::seconds(30);
  std::vector<AlgorithmRule> algorithm_rules;
  bool reproducible = false;
  std::vector<std::uint16_t> progress_cores;
  std::size_t streaming_threshold = SIZE_MAX;
  TraceOptions trace;
  verbs::Options verbs;
  // Up to the verbs lane's eager limit both lanes copy, and a short message would hold a place in
  // the pool only to save a little latency. Beyond it, RDMA saves the copies.
  std::size_t verbs_threshold = 8 * KiB + 1;
};

struct Setting {
  const char* name;  // In lower case, without the prefix.
  const char* meaning;
  std::string (*accepts)();
  // False if the value is not one of those. It is trimmed and not empty.
  bool (*parse)(std::string_view value, Settings& into);

  std::string variable() const;
};

// The one list of settings, from which `fi_info -e` and the error messages are made.
std::span<const Setting> setting_table();

// Throws Error for a bad value. An empty variable counts as unset.
Settings read_settings(Platform& platform);

// A message for each FI_SHARP_ variable that is not a setting.
std::vector<std::string> find_unknown_settings(Platform& platform);

}  // namespace sharp
