#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "base/bytes.hpp"
#include "plan/plan.hpp"
#include "plan/split.hpp"
#include "topo/shape.hpp"

namespace sharp {

// For each byte of each operand of a reduction, some of which another core has just written.
inline constexpr std::uint64_t kOperandBytePs = 40;
// A fast kernel has one instruction for a vector of elements, and so keeps up with memory.
enum class KernelSpeed : bool { fast, slow };
// In a group on one host the lane's cost of a byte already covers reading an operand from its slot,
// and a fast kernel takes little longer than copying would.
inline std::uint64_t operand_byte_ps(HostIndex hosts, KernelSpeed kernel = KernelSpeed::fast) {
  return hosts == 1 && kernel == KernelSpeed::fast ? 6 : kOperandBytePs;
}
// With its input, an output this long fills a core's share of any last-level cache.
inline constexpr std::size_t kShortestUncached = 4 * MiB;
// Up to four ranks on a host have larger shares.
inline constexpr std::size_t kShortestUncachedOfFew = 8 * MiB;
inline std::size_t shortest_uncached(const Shape& shape) {
  return shape.largest_host() <= 4 ? kShortestUncachedOfFew : kShortestUncached;
}

struct NetworkUse {
  Rank senders;  // The ranks of a host that share its port, and the links between its domains.
  Rank relays;   // The hosts that pass the data on, beyond those that rank 0 talks to.
  // Of a scan along a chain of all ranks: its steps within hosts, and those between them.
  Rank local_hops = 0;
  Rank remote_hops = 0;
};

// Estimates how long a collective takes, from the plan of a rank that has as much work as any
// other. That is mostly rank 0, as the root. It uses whole numbers, so that all members
// agree.
class CostModel {
 public:
  CostModel(Plan plan, const Shape& shape, NetworkUse use, KernelSpeed kernel, Rank rank = 0);

  // In picoseconds, for a count of elements that makes `bytes`, in chunks whose longest message
  // has `transfer` bytes.
  std::uint64_t time(std::size_t bytes, std::size_t transfer) const {
    return time(bytes, transfer, {}, 0);
  }
  // For a plan with an Aggregation, if it were given so many stripes: the aggregators' best share,
  // which is zero unless they save time or it `is_forced`.
  Split split(std::size_t bytes, std::size_t transfer, std::uint32_t stripes,
              const AggregatorCapacity& aggregators, bool is_forced) const;
  // More would make the hosts' messages shorter, and no chunk longer.
  std::uint32_t most_stripes(std::size_t bytes, std::size_t transfer) const;
  bool has_relays_between_hosts() const { return use_.relays + use_.remote_hops > 0; }

 private:
  // Of one chunk's messages that cross the same level, and have the same number of blocks.
  struct Messages {
    std::uint64_t sent = 0;
    std::uint64_t written = 0;  // Those of them whose data is not shared with the one before.
    std::uint64_t received = 0;
    std::uint64_t rounds = 0;  // In which they take longest to arrive.
  };

  // What one chunk takes, in picoseconds.
  struct Load {
    std::uint64_t processor = 0;
    std::uint64_t port_out = 0;
    std::uint64_t port_in = 0;
    std::uint64_t aggregator_ports = 0;
    // The links out of and into the rank's domains on its host, by level.
    std::array<std::uint64_t, kLevels.size()> domain_out{};
    std::array<std::uint64_t, kLevels.size()> domain_in{};
    std::uint64_t travel = 0;

    std::uint64_t port() const {
      return std::max({port_out, port_in, aggregator_ports, std::ranges::max(domain_out),
                       std::ranges::max(domain_in)});
    }
    std::uint64_t alone() const { return processor + port() + travel; }
    std::uint64_t pace(std::uint64_t in_flight) const {
      return std::max({processor, port(), alone() / in_flight});
    }
  };

  std::uint64_t time(std::size_t bytes, std::size_t transfer, const AggregatorCapacity& aggregators,
                     std::uint32_t share) const;
  std::uint64_t striped_time(std::size_t bytes, std::size_t transfer, std::uint32_t stripes,
                             const AggregatorCapacity& aggregators, std::uint32_t share) const;
  // Of a chunk of so many bytes in a vector of `bytes`, without what goes to the aggregators.
  Load chunk_load(std::uint64_t chunk, std::size_t bytes, std::uint32_t share) const;
  std::uint64_t bytes_in(std::uint64_t chunk, std::uint64_t blocks) const {
    return chunk * blocks / (layout_.sectioned ? 1 : layout_.blocks);
  }
  void add_messages(Load& load, Level level, std::uint64_t size, const Messages& messages) const;
  void add_crossings(Load& load, Level level, std::uint64_t size, const Messages& messages) const;
  void add_fragments(Load& load, std::uint64_t bytes, bool has_rounds,
                     const AggregatorCapacity& aggregators) const;
  std::uint64_t port_byte_ps(const TransferCosts& lane) const;

  Layout layout_;
  const Shape* shape_;
  NetworkUse use_;
  std::uint64_t operand_ps_;  // For a byte.
  // The ranks that share the link of each of its domains, and use it as this rank does.
  std::array<Rank, kLevels.size()> sharers_;
  std::map<std::pair<Level, std::uint32_t>, Messages> messages_;  // By level and blocks.
  std::uint64_t operand_blocks_ = 0;
  std::uint64_t offloaded_blocks_ = 0;
  std::uint64_t offloaded_operand_blocks_ = 0;  // Among operand_blocks_.
  std::uint64_t offloaded_runs_ = 0;            // Each makes a fragment at least.
  std::uint64_t reread_blocks_ = 0;             // Of the output.
  std::uint64_t copied_blocks_ = 0;
  std::uint64_t copies_ = 0;
  std::uint64_t remote_peers_ = 0;
  // It receives from more than one other host. The chunks in flight are in different rounds.
  bool has_incast_ = false;
};

// That of the slowest of the ranks that `models` stand for.
std::uint64_t slowest_time(std::span<const CostModel> models, std::size_t bytes,
                           std::size_t transfer);

struct Price {
  std::uint64_t time = 0;
  std::size_t transfer = 0;
};

// The time at the best size of transfers. Shorter ones fill a chain of hosts sooner, and longer
// ones take fewer messages.
Price best_price(std::span<const CostModel> models, const Shape& shape, std::size_t bytes);

}  // namespace sharp
