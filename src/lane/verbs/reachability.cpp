#include "lane/verbs/reachability.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "lane/verbs/pairing.hpp"
#include "lane/verbs/queue_pair.hpp"
#include "lane/verbs/trial_writes.hpp"

namespace sharp::verbs {
namespace {

// A program may join many groups in a row, and should not wait for the same dead rails in each.
// But a network may be mended.
constexpr std::chrono::minutes kUnreachedMemory{1};

// It names one port at each end, since the vote that carries it has little room.
std::string explain_unreached(const Rails& rails, const HalfAddress& peer, Rank rank) {
  const auto theirs =
      std::ranges::find_if(peer, [](const QueuePairAddress& port) { return port.mtu != 0; });
  if (theirs == peer.end()) return fmt::format("rank {} has no active port", rank);
  for (const Rail& rail : rails) {
    const QueuePairAddress ours = address_of(rail);
    if (ours.mtu == 0) continue;
    const std::string& name = rail.port().name;
    if (ours.pkey % kFullMember != theirs->pkey % kFullMember) {
      return fmt::format("{} is in partition {:#x} and rank {} in {:#x}: set FI_SHARP_VERBS_PKEY",
                         name, ours.pkey % kFullMember, rank, theirs->pkey % kFullMember);
    }
    if (std::max(ours.pkey, theirs->pkey) < kFullMember) {
      return fmt::format("{} and rank {} are both limited members of partition {:#x}", name, rank,
                         ours.pkey);
    }
    return fmt::format("trial writes find no path from {} at {}{} to rank {} at {}", name,
                       to_string(ours.gid), rails.size() > 1 ? " or another port" : "", rank,
                       to_string(theirs->gid));
  }
  return "no port is active";
}

}  // namespace

bool Reachability::is_proven(std::uint64_t lane_address, Rank rank) {
  if (reached_.contains(lane_address)) return true;
  const auto known = unreached_.find(lane_address);
  if (known == unreached_.end() || platform_->now() - known->second.since > kUnreachedMemory) {
    return false;
  }
  const std::string why = explain_unreached(*rails_, known->second.ports, rank);
  // This ends the lane for the join that made the trial. Another ring may link the others.
  std::erase_if(unreached_, [](const auto& entry) { return !entry.second.was_tried; });
  throw Error(Status::unreachable, "{}", why);
}

std::unique_ptr<Trial> Reachability::begin_trial() {
  return std::make_unique<TrialWrites>(*rails_, *platform_, *this);
}

Reach Reachability::to(std::uint64_t lane_address) const {
  const auto known = reached_.find(lane_address);
  return known == reached_.end() ? Reach{} : known->second;
}

// A peer that was reached before stays so, since a group may be using it.
void Reachability::learn(std::span<const Trial::Member> ring, std::span<const TrialResult> results,
                         std::size_t own) {
  Networks networks(results);
  const Time now = platform_->now();
  for (std::size_t member = 0; member < ring.size(); ++member) {
    if (member == own) continue;
    const std::uint64_t address = ring[member].lane_address;
    if (const Reach reach = networks.reach(own, member); reach != Reach{}) {
      reached_[address] = reach;
      unreached_.erase(address);
    } else {
      const bool is_neighbour =
          (own + 1) % ring.size() == member || (member + 1) % ring.size() == own;
      unreached_[address] = {results[member].ports, now, is_neighbour};
    }
  }
}

}  // namespace sharp::verbs
