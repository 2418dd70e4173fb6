#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "algo/team.hpp"
#include "plan/builder.hpp"
#include "topo/shape.hpp"

namespace sharp {

// A team as a tree of domains: its caches, NUMA nodes, sockets and hosts, as far as those differ.
// Level 0 is the members, and the last level the whole team. Where a domain would have more
// children than a round can receive from, a level of groups comes between.
class Domains {
 public:
  // The first members of one domain's children. The first of those leads the domain.
  struct Family {
    Team leaders;
    std::span<const Rank> starts;  // As children() gives them.
  };

  Domains() = default;
  // The members of each domain must be consecutive in the team.
  Domains(const Shape& shape, Team team);

  const Team& team() const { return team_; }
  std::size_t depth() const { return starts_.size() - 1; }
  // Of the domain at `level` that has this member: where each child starts, and then where it ends.
  std::span<const Rank> children(std::size_t level, Rank member) const;
  // The most children that a domain at this level has.
  Rank widest(std::size_t level) const;

  // Those of several members that this rank is in, from the leaves up.
  std::vector<Family> families() const;

 private:
  void add_level(std::vector<Rank> starts);

  Team team_;
  std::vector<std::vector<Rank>> starts_;  // By level: of each domain, and then the team's size.
};

// Up and down the tree, whose root is the team's first member. The data crosses into or out of each
// domain once. A leader sends to its children of all levels in one step, and so with one write.
void reduce_up(PlanBuilder& plan, std::span<const Domains::Family> families, Blocks blocks);
void spread_down(PlanBuilder& plan, std::span<const Domains::Family> families, Blocks blocks);
// The same for a section of the work buffer from each member, the first of which is at `offset`.
void gather_up(PlanBuilder& plan, std::span<const Domains::Family> families, std::uint32_t offset);
void scatter_down(PlanBuilder& plan, std::span<const Domains::Family> families,
                  std::uint32_t offset);

}  // namespace sharp
