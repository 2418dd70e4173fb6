#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "engine/wireup/join.hpp"

namespace sharp {

// What follows from a parent and a list of its ranks.
struct Subset {
  std::uint64_t digest = 0;  // Of those two.
  LaneChoice lanes;
  std::shared_ptr<const PlanCache> plans;
};

// The latest, by digest. A program that makes many subgroups makes the same few again and again.
using SubsetCache = std::array<Subset, 8>;

// What a member works out in place of a join. It takes no message: the parent's members have agreed
// on settings and lanes, and have links to each other and know each other's liveness sockets.
struct Subgroup {
  // `members` are ranks of the parent, in their new order, or empty for all of them. They must
  // outlive this. Throws Error unless they are distinct and this rank is one of them.
  Subgroup(const Group& of, std::span<const std::size_t> members, std::uint64_t key);

  GroupId id() const { return subgroup_id(identity); }
  void open(Group& group, JoinContext& context, SubsetCache& subsets) const;

  const Group* parent;
  std::span<const std::size_t> ranks;  // Empty for all of the parent's, in the same order.
  Rank size;
  Rank rank;
  std::uint64_t digest;    // As in Subset.
  std::uint64_t identity;  // Of that and the key.
};

}  // namespace sharp
