#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/platform.hpp"
#include "lane/copy_options.hpp"
#include "lane/message.hpp"
#include "lane/stable_memory.hpp"
#include "lane/verbs/options.hpp"
#include "trace/tracer.hpp"

namespace sharp {

class Lane;

// A lane's row in lane_types(), which is also its number in trace records and on the wire.
enum class LaneKind : std::uint8_t { self, shm, verbs, ucx, peer };
inline constexpr std::size_t kMaxLaneKinds = 8;

// What the engine may ask about a lane, like UCT's capability flags. A capability that brings calls
// of its own is an interface instead: see Link::zero_copy, Link::arrival_flag and
// Lane::shared_memory.
struct Capabilities {
  bool inter_host : 1 = false;  // It reaches other hosts.
  bool in_order : 1 = false;    // A link delivers messages in the order in which they were sent.
  // It moves only while it and the set-up lane are polled. Otherwise Link::receive is enough.
  bool needs_progress : 1 = false;
  bool tagged : 1 = false;  // Its eager messages are tagged ones, and not active messages.
  // A link keeps its connection from the join until the endpoint closes.
  bool keeps_connections : 1 = false;
  // Connections come from a bounded pool. FI_SHARP_VERBS_THRESHOLD keeps short messages out of it.
  bool pools_connections : 1 = false;
  // It has Link::poll_device, and needs the set-up lane only while Lane::awaits_setup_lane.
  bool polls_device : 1 = false;
};

// What a lane is opened with. It all outlives the lane, except the options.
struct LaneEnvironment {
  Platform* platform;
  Tracer* tracer;
  StableMemory* stable_memory;
  const verbs::Options* verbs;
  // The header for a lane's own set-up messages: see LaneControlQueue.
  Header (*control_header)(LaneKind);
  CopyOptions copying{};
};

struct LaneType {
  const char* name;  // As FI_SHARP_LANES has it.
  Capabilities capabilities;
  // Throws Error. Null if this build lacks the lane, or if the endpoint's owner supplies it.
  std::unique_ptr<Lane> (*open)(const LaneEnvironment&) = nullptr;
};

// The one list of lanes. Rows may be appended only while no endpoint is open.
std::vector<LaneType>& lane_types();

constexpr std::size_t index(LaneKind kind) {
  return static_cast<std::size_t>(kind);
}

inline const char* name(LaneKind kind) {
  return lane_types()[index(kind)].name;
}

inline Capabilities capabilities_of(LaneKind kind) {
  return lane_types()[index(kind)].capabilities;
}

std::optional<LaneKind> find_lane(std::string_view name);

}  // namespace sharp
