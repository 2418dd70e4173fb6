#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/collective.hpp"
#include "topo/levels.hpp"

namespace sharp {

// Hosts are numbered in the order of their first rank.
using HostIndex = std::uint32_t;

// What a message between two ranks costs, and how long it may be. Each lane states its own in
// lane/costs.hpp, and a group corrects them for its links: see LinkSpeed. They are integers and
// equal on all members, so all choose the same plan.
struct TransferCosts {
  std::uint64_t latency_ns = 0;      // From one rank's send to another's receive.
  std::uint64_t message_ns = 0;      // Processor time at either end of a message.
  std::uint64_t byte_ps = 0;         // The same for each byte, in picoseconds.
  std::uint64_t host_byte_ps = 0;    // What a byte takes of its host's ports. Zero for `byte_ps`.
  bool shares_writes = false;        // One write serves all the readers of a message.
  std::uint64_t incast_percent = 0;  // How much longer bytes take if several hosts send to one.
  std::size_t eager_limit = 0;       // A longer message waits for its receiver, a further latency.
  std::size_t best_transfer = 0;
  std::size_t max_transfer = 0;
  std::size_t max_connections = 0;  // Peers that stay connected. Zero if all do.
  std::uint64_t connect_ns = 0;     // To make a connection again.

  // Messages of fewer bytes than `below` take another lane, which has these costs.
  struct Diverted {
    std::size_t below = 0;
    std::uint64_t latency_ns = 0;
    std::uint64_t message_ns = 0;
    std::uint64_t byte_ps = 0;
    std::size_t eager_limit = 0;

    friend bool operator==(const Diverted&, const Diverted&) = default;
  } diverted{};

  // Those of the lane that carries a message of this size.
  TransferCosts for_message(std::size_t size) const {
    if (size >= diverted.below) return *this;
    return {.latency_ns = diverted.latency_ns,
            .message_ns = diverted.message_ns,
            .byte_ps = diverted.byte_ps,
            .eager_limit = diverted.eager_limit};
  }

  std::uint64_t port_ps() const { return host_byte_ps > 0 ? host_byte_ps : byte_ps; }

  friend bool operator==(const TransferCosts&, const TransferCosts&) = default;
};

// What a byte takes at one megabit a second.
inline constexpr std::uint64_t kByteMegabitPs = 8'000'000;

// The fast path takes messages up to this long, and does not cut them into chunks.
inline constexpr std::size_t kLeastTransfer = 16 * 1024UL;

// How the members of a group copy long vectors.
struct Copying {
  bool all_stream = false;  // Every member writes long results past the caches.
  // From this size they copy between each other's buffers: see PreparedCollective::is_single_copy.
  std::size_t single_copy_threshold = SIZE_MAX;

  friend bool operator==(const Copying&, const Copying&) = default;
};

// All that an algorithm may know of a group: which ranks share a cache, a NUMA node, a socket and a
// host, and what joins them.
class Shape {
 public:
  // `host_ids` has an entry for each rank, equal for ranks on the same host. Without `localities`,
  // each host is one domain.
  explicit Shape(std::span<const std::uint64_t> host_ids,
                 std::span<const Locality> localities = {});
  // That of some of its ranks, in their order. It has no costs yet.
  Shape part(std::span<const std::size_t> ranks) const;

  Rank size() const { return static_cast<Rank>(host_of_.size()); }
  HostIndex hosts() const { return hosts_; }
  HostIndex host_of(Rank rank) const { return host_of_[rank]; }
  Rank largest_host() const { return largest_host_; }
  bool has_shared_host() const { return hosts_ < size(); }
  // Whether some host has its ranks in several domains.
  bool has_domains() const { return !domains_.empty(); }
  Level crossing(Rank a, Rank b) const;
  // How many ranks are on the same side of that level as this one, with itself.
  Rank domain_size(Level level, Rank rank) const;
  // Each host's are domain by domain, and start with its lowest.
  std::vector<std::vector<Rank>> ranks_by_host() const;

  // `local` joins ranks of one host, and `remote` the others. A group that has no use for one of
  // them gets the other twice.
  void set_costs(const TransferCosts& local, const TransferCosts& remote) {
    local_ = hosts_ > 1 && !has_shared_host() ? remote : local;
    remote_ = hosts_ > 1 ? remote : local;
  }
  const TransferCosts& local_costs() const { return local_; }
  const TransferCosts& remote_costs() const { return remote_; }
  const TransferCosts& costs(Rank a, Rank b) const {
    return host_of_[a] == host_of_[b] ? local_ : remote_;
  }

  // The rate of a host's links, a second.
  std::uint64_t host_megabits() const {
    return kByteMegabitPs / std::max<std::uint64_t>(remote_.port_ps(), 1);
  }

  // The size of the longest message that a chunk should have.
  std::size_t transfer_size() const {
    return std::min({std::max(local_.best_transfer, remote_.best_transfer), local_.max_transfer,
                     remote_.max_transfer});
  }

  // The same, but so short on a slow link that a clear-to-send or a credit does not wait long
  // behind it.
  std::size_t pipelined_size() const {
    constexpr std::uint64_t kLongestTurnNs = 700'000;
    const std::uint64_t turn_ps = 1000 * std::max(kLongestTurnNs, remote_.latency_ns);
    const std::size_t size = std::bit_floor(turn_ps / std::max<std::uint64_t>(remote_.byte_ps, 1));
    return std::min(transfer_size(), std::max(size, kLeastTransfer));
  }

  friend bool operator==(const Shape&, const Shape&) = default;

  Copying copying;

 private:
  void number_domains(std::span<const Locality> localities);

  std::vector<HostIndex> host_of_;
  std::vector<Locality> domains_;  // By rank: the lowest rank in each of its domains.
  HostIndex hosts_ = 0;
  Rank largest_host_ = 0;  // In ranks.
  TransferCosts local_;
  TransferCosts remote_;
};

}  // namespace sharp
