#include "lane/verbs/pairing.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace sharp::verbs {
namespace {

// A position says something only between hosts that are alike. Between others it would send all of
// a host's traffic through its first port.
bool share_a_position(const QueuePairAddress& a, const QueuePairAddress& b) {
  return a.rails == b.rails && a.position == b.position;
}

// For ends that have been in no trial together: the pairs that are likeliest to work. A common
// subnet counts for more than a common position.
Reach likely_reach(const HalfAddress& own, const HalfAddress& peer) {
  Reach reach{};
  std::pair best(false, false);
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    for (std::size_t other = 0; other < kMaxRails; ++other) {
      const QueuePairAddress& a = own[rail];
      const QueuePairAddress& b = peer[other];
      const std::pair likelihood(subnet_of(a) == subnet_of(b), share_a_position(a, b));
      if (!are_compatible(a, b) || likelihood < best) continue;
      if (std::exchange(best, likelihood) != likelihood) reach = {};
      add_rail(reach[rail], other);
    }
  }
  return reach;
}

// Either end's knowledge counts, since they may have it from different joins.
Reach proven_reach(const HalfAddress& own, const HalfAddress& peer) {
  Reach reach{};
  for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
    for (std::size_t other = 0; other < kMaxRails; ++other) {
      if (has_rail(own[rail].reaches, other) || has_rail(peer[other].reaches, rail)) {
        add_rail(reach[rail], other);
      }
    }
  }
  return reach;
}

}  // namespace

bool are_compatible(const QueuePairAddress& a, const QueuePairAddress& b) {
  return a.mtu != 0 && b.mtu != 0 && a.gid_type == b.gid_type && is_ipv4(a.gid) == is_ipv4(b.gid) &&
         a.pkey % kFullMember == b.pkey % kFullMember && std::max(a.pkey, b.pkey) >= kFullMember;
}

Gid subnet_of(const QueuePairAddress& port) {
  Gid subnet = port.gid;
  std::fill(subnet.begin() + (is_ipv4(subnet) ? 15 : 8), subnet.end(), 0);
  return subnet;
}

Pairing pair_rails(const HalfAddress& own, const HalfAddress& peer) {
  const Reach proven = proven_reach(own, peer);
  const bool is_proven = proven != Reach{};
  const Reach reach = is_proven ? proven : likely_reach(own, peer);
  Pairing pairing;
  RailSet taken = 0;
  int least_nearness = 0;
  while (true) {
    // The last two terms are the same at both ends, and random, so ties spread over the ports.
    using Merit = std::tuple<int, bool, std::uint32_t, std::uint32_t>;
    std::optional<std::tuple<Merit, std::size_t, std::size_t>> best;
    for (std::size_t rail = 0; rail < kMaxRails; ++rail) {
      for (std::size_t other = 0; other < kMaxRails; ++other) {
        const QueuePairAddress& a = own[rail];
        const QueuePairAddress& b = peer[other];
        const int nearness = a.is_near + b.is_near;
        if (a.number == 0 || b.number == 0 || !has_rail(reach[rail], other) || pairing[rail] ||
            has_rail(taken, other) || nearness < least_nearness) {
          continue;
        }
        const bool is_aligned = is_proven && a.position == b.position;
        const std::tuple pair(Merit(nearness, is_aligned, a.psn ^ b.psn, std::min(a.psn, b.psn)),
                              rail, other);
        if (!best || pair > *best) best = pair;
      }
    }
    if (!best) return pairing;
    const auto [merit, rail, other] = *best;
    least_nearness = std::get<0>(merit);
    pairing[rail] = other;
    add_rail(taken, other);
  }
}

}  // namespace sharp::verbs
