#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/proto/envelope.hpp"
#include "engine/proto/signature.hpp"
#include "lane/lanes.hpp"

namespace sharp {

// An endpoint's latest collectives. It is kept whether or not tracing is on, so that a message
// about a stall or a failure can say what led up to it.
class History {
 public:
  void add(GroupId group, std::uint64_t sequence, const Arguments& call, Signature signature) {
    entries_[added_++ % kEntries] = {sequence, call.count, signature, call.root, group};
  }

  // Empty if it has been forgotten.
  std::optional<Arguments> find(GroupId group, std::uint64_t sequence) const {
    for (const Entry& entry : entries_) {
      if (entry.group == group && entry.sequence == sequence) return entry.arguments();
    }
    return std::nullopt;
  }

  // The calls of the group before `sequence`, and the endpoint's counters.
  std::string describe(GroupId group, std::uint64_t sequence, const Lanes& lanes) const {
    std::string text;
    std::size_t shown = 0;
    for (std::size_t back = 1; back <= std::min(added_, kEntries) && shown < kShown; ++back) {
      const Entry& entry = entries_[(added_ - back) % kEntries];
      if (entry.group != group || entry.sequence >= sequence) continue;
      text += fmt::format("{} {} ({})", shown++ == 0 ? "; before it came" : ",", entry.sequence,
                          entry.arguments().describe());
    }
    for (std::size_t i = 0; i < lane_types().size(); ++i) {
      const auto lane = static_cast<LaneKind>(i);
      const std::uint64_t sent = lanes.traffic(lane, Direction::send).transfers;
      const std::uint64_t received = lanes.traffic(lane, Direction::receive).transfers;
      if (sent + received == 0) continue;
      text += fmt::format("; messages on {}: {} sent, {} received", name(lane), sent, received);
    }
    if (lanes.tracer().has_file()) return text;
    return text + "; FI_SHARP_TRACE=DIR and `sharp-trace diagnose DIR` tell more";
  }

 private:
  static constexpr std::size_t kEntries = 32;
  static constexpr std::size_t kShown = 3;

  // Not a copy of the Arguments. That would load their fields together just after they were stored
  // apart, and such a load waits for all earlier stores, even that of a message to another core.
  struct Entry {
    std::uint64_t sequence;
    std::size_t count;
    Signature signature;  // It has the collective, the type and the op.
    Rank root;
    GroupId group;

    Arguments arguments() const { return signature.arguments(root, count); }
  };

  std::array<Entry, kEntries> entries_{};
  std::size_t added_ = 0;
};

}  // namespace sharp
