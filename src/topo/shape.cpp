#include "topo/shape.hpp"

#include <algorithm>
#include <unordered_map>

namespace sharp {

Shape::Shape(std::span<const std::uint64_t> host_ids) {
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

std::vector<std::vector<Rank>> Shape::ranks_by_host() const {
  std::vector<std::vector<Rank>> ranks(hosts_);
  for (Rank rank = 0; rank < size(); ++rank) ranks[host_of_[rank]].push_back(rank);
  return ranks;
}

void Shape::set_costs(const TransferCosts& local, const TransferCosts& remote) {
  local_ = local;
  remote_ = remote;
}

std::size_t Shape::transfer_size() const {
  return std::min({std::max(local_.best_transfer, remote_.best_transfer), local_.max_transfer,
                   remote_.max_transfer});
}

}  // namespace sharp
