#include "topo/shape.hpp"

#include <map>
#include <ranges>
#include <unordered_map>
#include <utility>

namespace sharp {

Shape::Shape(std::span<const std::uint64_t> host_ids, std::span<const Locality> localities) {
  std::unordered_map<std::uint64_t, HostIndex> index;
  std::vector<Rank> sizes;
  host_of_.reserve(host_ids.size());
  for (const std::uint64_t id : host_ids) {
    const auto [entry, is_new] = index.try_emplace(id, hosts_);
    if (is_new) sizes.resize(++hosts_);
    largest_host_ = std::max(largest_host_, ++sizes[entry->second]);
    host_of_.push_back(entry->second);
  }
  if (!localities.empty()) number_domains(localities);
}

// Each level divides the domains of the next. So where a cache spans several NUMA nodes, as on
// Intel's processors, its part in each node counts as a cache.
void Shape::number_domains(std::span<const Locality> localities) {
  domains_.resize(size());
  std::map<std::pair<std::uint32_t, std::uint32_t>, Rank> firsts;
  for (std::size_t level = kLevels.size(); level-- > 0;) {
    firsts.clear();
    for (Rank rank = 0; rank < size(); ++rank) {
      const std::uint32_t outer =
          level + 1 < kLevels.size() ? domains_[rank][level + 1] : host_of_[rank];
      domains_[rank][level] =
          firsts.try_emplace({outer, localities[rank][level]}, rank).first->second;
    }
  }
  if (firsts.size() == hosts_) domains_ = {};
}

Shape Shape::part(std::span<const std::size_t> ranks) const {
  std::vector<std::uint64_t> hosts;
  std::vector<Locality> localities;
  hosts.reserve(ranks.size());
  for (const std::size_t rank : ranks) {
    hosts.push_back(host_of_[rank]);
    if (has_domains()) localities.push_back(domains_[rank]);
  }
  Shape part(hosts, localities);
  part.copying = copying;
  return part;
}

Level Shape::crossing(Rank a, Rank b) const {
  if (host_of_[a] != host_of_[b]) return Level::host;
  for (std::size_t level = has_domains() ? kLevels.size() : 0; level-- > 0;) {
    if (domains_[a][level] != domains_[b][level]) return kLevels[level].level;
  }
  return Level::none;
}

Rank Shape::domain_size(Level level, Rank rank) const {
  Rank members = 0;
  for (Rank other = 0; other < size(); ++other) members += crossing(rank, other) < level ? 1U : 0U;
  return members;
}

std::vector<std::vector<Rank>> Shape::ranks_by_host() const {
  std::vector<std::vector<Rank>> hosts(hosts_);
  for (Rank rank = 0; rank < size(); ++rank) hosts[host_of_[rank]].push_back(rank);
  if (!has_domains()) return hosts;
  for (std::vector<Rank>& host : hosts) {
    std::ranges::stable_sort(host, [&](Rank a, Rank b) {
      return std::ranges::lexicographical_compare(std::views::reverse(domains_[a]),
                                                  std::views::reverse(domains_[b]));
    });
  }
  return hosts;
}

}  // namespace sharp
