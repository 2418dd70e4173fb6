#pragma once

#include <cstdint>

#include "aggregation/wire.hpp"
#include "lane/lane.hpp"

// The frames of Kind::lane. Each end numbers the payloads that it sends from 0, and each takes:
//
//   sender ── announce ──> receiver, which places and exposes a buffer
//          <─── clear ───
//          ═ RDMA write ═>
namespace sharp::aggregation {

// In Frame::number.
enum class LaneStep : std::uint32_t {
  hello,      // With the address of the sender's lane, 8 bytes. It comes first, and once.
  handshake,  // With one of the lane's own set-up messages.
  announce,   // With an Announcement.
  clear,      // With a Clearance. They come in the order of the announcements.
  probe,      // The sender's transfers stand still, and it stops polling until it hears more.
  alive,      // The answer.
};

struct Announcement {
  Frame frame;
  // One more than the highest number among the payloads that the sender has received.
  std::uint64_t received;
};
static_assert(sizeof(Announcement) == 40);

struct Clearance {
  std::uint64_t number;
  ClearToSend cts;
};
static_assert(sizeof(Clearance) == 40);

inline constexpr std::uint32_t kMostLanePayload = 256;
// Announced and not yet received, in one direction.
inline constexpr std::uint32_t kMostTransfers = kFlows * kMostWindow;

inline Frame lane_frame(LaneStep step, Bytes payload) {
  return {.kind = Kind::lane,
          .size = static_cast<std::uint32_t>(payload.size()),
          .number = static_cast<std::uint32_t>(step)};
}

}  // namespace sharp::aggregation
