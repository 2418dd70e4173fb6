#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "base/bytes.hpp"
#include "plan/plan.hpp"
#include "topo/shape.hpp"

namespace sharp {

// For each byte of each operand of a reduction, some of which another core has just written.
inline constexpr std::uint64_t kOperandBytePs = 40;
// With its input, an output this long fills a core's share of any last-level cache.
inline constexpr std::size_t kShortestUncached = 4 * MiB;

struct NetworkUse {
  Rank senders;  // The ranks of a host that share its port.
  Rank relays;   // The hosts that pass the data on, beyond those that rank 0 talks to.
  // Of a scan along a chain of all ranks: its steps within hosts, and those between them.
  Rank local_hops = 0;
  Rank remote_hops = 0;
};

// Estimates how long a collective takes, from the plan of a rank that has as much work as any
// other. Except in a scan, that is rank 0 as the root. It uses whole numbers, so that all members
// agree.
class CostModel {
 public:
  CostModel(Plan plan, const Shape& shape, NetworkUse use, Rank rank = 0);

  // In picoseconds, for a count of elements that makes `bytes`.
  std::uint64_t time(std::size_t bytes) const;

 private:
  // Of one chunk's messages on one lane that have the same number of blocks.
  struct Messages {
    std::uint64_t sent = 0;
    std::uint64_t written = 0;  // Those of them whose data is not shared with the one before.
    std::uint64_t received = 0;
    std::uint64_t rounds = 0;  // In which they take longest to arrive.
  };

  Layout layout_;
  const Shape* shape_;
  NetworkUse use_;
  std::map<std::pair<bool, std::uint32_t>, Messages> messages_;  // By remoteness and blocks.
  std::uint64_t operand_blocks_ = 0;
  std::uint64_t reread_blocks_ = 0;  // Of the output.
  std::uint64_t copied_blocks_ = 0;
  std::uint64_t copies_ = 0;
};

}  // namespace sharp
