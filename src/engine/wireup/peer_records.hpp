#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "lane/lane_types.hpp"

namespace sharp {

// The records that an endpoint keeps for each of its peers, for as long as it lives.
class PeerRecords {
 public:
  explicit PeerRecords(Tracer& tracer) : tracer_(&tracer) {}

  // For the lanes whose connections are made at join and never given up.
  void note_connection(LaneKind lane, std::uint64_t peer) {
    if (!tracer_->is_on() || connections_.contains({lane, peer})) return;
    connections_[{lane, peer}] =
        tracer_->begin(SHARP_TRACE_CONNECTION, tracer_->now(), [&](Record& record) {
          record.as.connection = {peer, record.begin, code(lane), SHARP_ENDING_CLOSED};
        });
  }

  // It replaces what an earlier join has measured, since clocks drift.
  void note_clock(std::uint64_t peer, std::int64_t least_delay) {
    Span& span = clocks_[peer];
    if (!span) {
      span = tracer_->begin(SHARP_TRACE_CLOCK, tracer_->now(),
                            [&](Record& record) { record.as.clock = {peer, least_delay}; });
    }
    span->as.clock.least_delay = least_delay;
  }

 private:
  Tracer* tracer_;
  std::map<std::pair<LaneKind, std::uint64_t>, Span> connections_;
  std::map<std::uint64_t, Span> clocks_;
};

}  // namespace sharp
