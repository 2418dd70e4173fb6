#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "plan/fold_order.hpp"
#include "plan/plan.hpp"
#include "reduce/types.hpp"

// What a host and an aggregator say to each other, on one connection for each session.
//
// A session is one rank from each host of a group, and one aggregator. After the handshake, each
// host sends `open` and is answered `grant` or `end`. It then sends fragments on kFlows numbered
// flows. All hosts send the same fragments on a flow, in the same order. Fragment n takes slot
// n % window of its flow, and its result is the credit for fragment n + window.
//
// A host leaves by closing the connection, which ends the session for all.
namespace sharp::aggregation {

inline constexpr std::uint32_t kFlows = kChunksInFlight;

inline constexpr Rank kMostHosts = 4096;
inline constexpr std::uint32_t kLeastFragment = 4 * KiB;
inline constexpr std::uint32_t kMostFragment = 256 * KiB;
inline constexpr std::uint32_t kMostWindow = 16;
inline constexpr std::uint32_t kMostText = 1024;

enum class Kind : std::uint8_t {
  handshake,  // Either way: see handshake.hpp.
  open,       // From a host, with a Request.
  grant,      // To it, with a Grant.
  end,        // To it, with the reason as text. The aggregator then closes the connection.
  fragment,   // From a host, with its operand.
  result,     // To it, with the rest of the frame as in the fragment.
  ping,       // From a host that has been waiting for a while.
  pong,       // To it. `number` is a host that the session waits for, or kNoHost.
  status,     // In place of `open`.
  report,     // The answer, as JSON.
  lane,       // Either way, between the two ends of a connection whose payloads take RDMA.
};

inline constexpr Rank kNoHost = UINT32_MAX;

// The start of every message. All that comes after `size` is for fragments and results.
struct Frame {
  Kind kind{};
  std::uint8_t flow = 0;
  DataType type{};
  ReduceOp op{};
  std::uint32_t size = 0;       // Of the payload that follows.
  std::uint64_t signature = 0;  // Of the call, with its sequence number. The hosts must agree.
  std::uint64_t sequence = 0;   // Of the call in its group.
  std::uint32_t number = 0;     // Of the fragment on its flow.
  std::uint16_t first = 0;      // The host from which the fold starts.
  FoldOrder order{};
  std::uint8_t unused = 0;

  friend bool operator==(const Frame&, const Frame&) = default;
};
static_assert(sizeof(Frame) == 32);

// Random, and told only to a job's members and its aggregators. So no other job can enter its
// sessions, even with the same secret.
using JobKey = std::array<std::uint64_t, 2>;

struct Request {
  // These name the session.
  JobKey job{};
  std::uint64_t group = 0;  // Its identity.
  std::uint32_t team = 0;   // Among the group's sessions with this aggregator.
  // These must be the same from all its hosts.
  Rank hosts = 0;
  Rank ranks = 0;                   // Of the group.
  std::uint32_t fragment_size = 0;  // The most that it could use, as is the next.
  std::uint32_t window = 0;
  std::uint32_t wants_verbs = 0;
  // These describe the sender.
  Rank host = 0;
  Rank rank = 0;                     // In the group.
  std::array<char, 64> host_name{};  // Ends at a zero, if there is one.
};
static_assert(sizeof(Request) == 120);

// The same for all hosts of a session.
struct Grant {
  std::uint64_t session = 0;  // Random. It shows that the hosts have reached the same aggregator.
  std::uint32_t fragment_size = 0;
  std::uint32_t window = 0;
  std::uint32_t megabits = 0;  // Of the aggregator's link, a second. Zero if it is not known.
  std::uint32_t by_verbs = 0;  // Whether fragments and results take RDMA.
};
static_assert(sizeof(Grant) == 24);

// The nth host to be sent a result. Sessions start at random, so that not all aggregators send to
// one host at once.
inline Rank nth_recipient(const Grant& grant, Rank hosts, Rank n) {
  return static_cast<Rank>((grant.session % hosts + n) % hosts);
}

}  // namespace sharp::aggregation
