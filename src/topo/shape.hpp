#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/collective.hpp"

namespace sharp {

// Hosts are numbered in the order of their first rank.
using HostIndex = std::uint32_t;

// What a message between two ranks costs, and how long it may be. Each lane states its own in
// lane/costs.hpp. They are integers and equal on all members, so all choose the same plan.
struct TransferCosts {
  std::uint64_t latency_ns = 0;  // From one rank's send to another's receive.
  std::uint64_t message_ns = 0;  // Processor time at either end of a message.
  std::uint64_t byte_ps = 0;     // The same for each byte, in picoseconds.
  bool shares_writes = false;    // One write serves all the readers of a message.
  std::size_t eager_limit = 0;   // A longer message waits for its receiver, a further latency.
  std::size_t best_transfer = 0;
  std::size_t max_transfer = 0;

  friend bool operator==(const TransferCosts&, const TransferCosts&) = default;
};

// All that an algorithm may know of a group: which ranks share a host, and what joins them.
class Shape {
 public:
  // `host_ids` has an entry for each rank, equal for ranks on the same host.
  explicit Shape(std::span<const std::uint64_t> host_ids) {
    std::unordered_map<std::uint64_t, HostIndex> index;
    std::vector<Rank> sizes;
    host_of_.reserve(host_ids.size());
    for (const std::uint64_t id : host_ids) {
      const auto [entry, is_new] = index.try_emplace(id, hosts_);
      if (is_new) sizes.resize(++hosts_);
      largest_host_ = std::max(largest_host_, ++sizes[entry->second]);
      host_of_.push_back(entry->second);
    }
  }

  Rank size() const { return static_cast<Rank>(host_of_.size()); }
  HostIndex hosts() const { return hosts_; }
  HostIndex host_of(Rank rank) const { return host_of_[rank]; }
  Rank largest_host() const { return largest_host_; }
  bool has_shared_host() const { return hosts_ < size(); }
  std::vector<std::vector<Rank>> ranks_by_host() const {
    std::vector<std::vector<Rank>> ranks(hosts_);
    for (Rank rank = 0; rank < size(); ++rank) ranks[host_of_[rank]].push_back(rank);
    return ranks;
  }

  // `local` joins ranks of one host, and `remote` the others. Where the group has no use for one
  // of them, give the other twice.
  void set_costs(const TransferCosts& local, const TransferCosts& remote) {
    local_ = local;
    remote_ = remote;
  }
  const TransferCosts& local_costs() const { return local_; }
  const TransferCosts& remote_costs() const { return remote_; }
  const TransferCosts& costs(Rank a, Rank b) const {
    return host_of_[a] == host_of_[b] ? local_ : remote_;
  }

  // Whether every member writes long results past the caches.
  bool all_stream() const { return all_stream_; }
  void set_all_stream(bool all_stream) { all_stream_ = all_stream; }

  // The size that pipelined transfers should have.
  std::size_t transfer_size() const {
    return std::min({std::max(local_.best_transfer, remote_.best_transfer), local_.max_transfer,
                     remote_.max_transfer});
  }

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::vector<HostIndex> host_of_;
  HostIndex hosts_ = 0;
  Rank largest_host_ = 0;  // In ranks.
  TransferCosts local_;
  TransferCosts remote_;
  bool all_stream_ = false;
};

}  // namespace sharp
