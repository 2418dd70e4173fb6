#include "lane/verbs/networks.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "lane/verbs/pairing.hpp"

namespace sharp::verbs {

Networks::Networks(std::span<const TrialResult> ring) : ring_(ring) {
  nodes_.reserve(ring.size() * kMaxRails);
  while (nodes_.size() < ring.size() * kMaxRails) nodes_.push_back({nodes_.size()});
  for (std::size_t member = 0; member < ring.size(); ++member) add_writes(member);
  merge_shared_ports();
  merge_alike([&](std::size_t id) { return std::pair(subnet_of(port(id)), port(id).position); });
  merge_alike([&, divided = divided_subnets()](std::size_t id) {
    const Gid subnet = subnet_of(port(id));
    return std::pair(subnet, divided.contains(subnet) ? id : 0);
  });
  merge_alike([&](std::size_t id) { return port(id).position; });
}

std::size_t Networks::root(std::size_t id) {
  while (nodes_[id].parent != id) id = nodes_[id].parent = nodes_[nodes_[id].parent].parent;
  return id;
}

void Networks::merge(std::size_t a, std::size_t b) {
  Node* kept = &nodes_[root(a)];
  Node* other = &nodes_[root(b)];
  if (kept == other) return;
  if (kept->unreached.size() < other->unreached.size()) std::swap(kept, other);
  other->parent = kept->parent;
  kept->unreached.insert(kept->unreached.end(), other->unreached.begin(), other->unreached.end());
  other->unreached = {};
}

void Networks::add_writes(std::size_t member) {
  const std::size_t next = (member + 1) % ring_.size();
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    for (std::size_t other = 0; other < kMaxRails; ++other) {
      const std::size_t from = member * kMaxRails + rail;
      const std::size_t to = next * kMaxRails + other;
      if (!are_compatible(port(from), port(to))) continue;
      const bool has_reached = has_rail(ring_[member].reached[rail], other);
      if (has_reached) {
        merge(from, to);
      } else {
        failures_.emplace_back(from, to);
      }
      for (const auto& [end, far_end] : {std::pair(from, to), std::pair(to, from)}) {
        nodes_[end].is_proven |= has_reached;
        nodes_[end].is_suspect |= !has_reached && port(from).position == port(to).position;
        if (!has_reached) nodes_[root(end)].unreached.push_back(far_end);
      }
    }
  }
}

// Several members of a host may have opened the same port.
void Networks::merge_shared_ports() {
  using Identity = std::tuple<std::uint64_t, Gid, std::uint16_t, std::uint8_t>;
  std::map<Identity, std::vector<std::size_t>> shared;
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    const QueuePairAddress& at = port(id);
    if (is_dead(id)) continue;
    shared[{ring_[id / kMaxRails].host, at.gid, at.pkey, at.position}].push_back(id);
  }
  for (const auto& [identity, ids] : shared) {
    const bool is_proven =
        std::ranges::any_of(ids, [&](std::size_t id) { return nodes_[id].is_proven; });
    for (const std::size_t id : ids) {
      nodes_[id].is_proven = is_proven;
      merge(ids.front(), id);
    }
  }
}

// Those with working ports that do not reach each other, as when separate InfiniBand networks all
// have the default prefix.
std::set<Gid> Networks::divided_subnets() const {
  std::set<Gid> divided;
  for (const auto& [a, b] : failures_) {
    if (!is_dead(a) && !is_dead(b) && subnet_of(port(a)) == subnet_of(port(b))) {
      divided.insert(subnet_of(port(a)));
    }
  }
  return divided;
}

// Each port joins the network of the latest one with its key, if nothing speaks against that.
template <class Key>
void Networks::merge_alike(const Key& key) {
  std::map<decltype(key(0)), std::size_t> latest;
  std::set<std::pair<std::size_t, std::size_t>> apart;  // Saves looking again.
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    if (is_dead(id)) continue;
    std::size_t a = root(std::exchange(latest.try_emplace(key(id), id).first->second, id));
    std::size_t b = root(id);
    if (nodes_[a].unreached.size() > nodes_[b].unreached.size()) std::swap(a, b);
    if (a == b || apart.contains({a, b})) continue;
    if (std::ranges::any_of(nodes_[a].unreached, [&](std::size_t to) { return root(to) == b; })) {
      apart.emplace(a, b);
    } else {
      merge(a, b);
    }
  }
}

Reach Networks::reach(std::size_t from, std::size_t to) {
  const bool is_next = (from + 1) % ring_.size() == to;
  const bool is_previous = (to + 1) % ring_.size() == from;
  Reach proven{};
  Reach likely{};
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    for (std::size_t other = 0; other < kMaxRails; ++other) {
      const std::size_t a = from * kMaxRails + rail;
      const std::size_t b = to * kMaxRails + other;
      const bool has_failed = (is_next && !has_rail(ring_[from].reached[rail], other)) ||
                              (is_previous && !has_rail(ring_[to].reached[other], rail));
      if (has_failed || root(a) != root(b) || !are_compatible(port(a), port(b))) continue;
      add_rail((nodes_[a].is_proven && nodes_[b].is_proven ? proven : likely)[rail], other);
    }
  }
  return proven != Reach{} ? proven : likely;
}

}  // namespace sharp::verbs
