#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aggregation/options.hpp"
#include "base/platform.hpp"
#include "engine/exec/plan_cache.hpp"
#include "lane/lane_types.hpp"
#include "topo/link_speed.hpp"
#include "trace/trace_file.hpp"

namespace sharp {

struct Settings : PlanOptions {
  std::string peer_provider;
  std::string iface;
  // Not UCX, which installs memory hooks and takes long to start, unless it is asked for.
  std::vector<LaneKind> lanes{LaneKind::shm, LaneKind::verbs, LaneKind::peer};
  std::string host_id;
  std::optional<Duration> timeout;
  // Long enough for a network to find another route.
  std::optional<Duration> cutoff = std::chrono::seconds(30);
  std::vector<unsigned> progress_cores;
  std::optional<std::vector<unsigned>> cores;  // In place of the affinity, in ascending order.
  SingleCopyOptions single_copy;
  LinkSpeed link;  // What the user states, in place of what the lanes find.
  TraceOptions trace;
  verbs::Options verbs;
  std::optional<std::size_t> verbs_threshold;
  aggregation::Options aggregation;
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
