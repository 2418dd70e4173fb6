#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "algo/domains.hpp"

namespace sharp {

// A reduce-scatter over a tree of domains, and the allgather that follows it.
//
// The vector is cut into shares. Each domain reduces each share at one member, which is the one
// that has it in one of the domain's children. So a share leaves a domain once and comes back once,
// which is the least possible, while different members work on different shares. A member of a
// small domain has several shares, and so may take several rounds at a level.
class ShareTrees {
 public:
  // Here Blocks count shares.
  struct Round {
    Team team;                      // A member from each child of a domain.
    std::vector<Blocks> collected;  // By each member. They may be none.
    bool is_reduced;                // Or this rank still has them in the input.
  };

  // Cuts the shares again at every level, so that all members work at all levels.
  explicit ShareTrees(const Domains& domains);
  // Makes one share for each of these members, in ascending order, at which it ends.
  ShareTrees(const Domains& domains, std::vector<Rank> leaders);

  // Of a plan with one block for each share.
  Layout layout() const { return {widths_.front(), widths_[widths_.size() > 1 ? 1 : 0]}; }

  // Each share has the blocks of `share`. The first leaves the plan at this rank's last share.
  void reduce(PlanBuilder& plan, Layout share = {}) const;
  void spread(PlanBuilder& plan, Layout share = {}) const;

  // Those of the reduce-scatter, for a plan whose shares are not in one buffer. With leaders, a
  // member collects one share at most in each.
  std::span<const Round> rounds() const { return rounds_; }

 private:
  struct Holding {
    Blocks shares;
    bool is_reduced;
  };

  void schedule();
  void add_rounds(std::size_t level, Holding holding, std::vector<Holding>& kept);
  Rank collector(std::size_t level, std::span<const Rank> children, std::uint32_t share) const;
  Rank holder(std::size_t level, Rank member, std::uint32_t share) const;

  const Domains* domains_;
  std::vector<Rank> leaders_;
  std::vector<std::uint32_t> widths_;  // By level: how many shares stay together.
  std::vector<Round> rounds_;          // In one order that all members follow, so none can block.
  bool ends_reduced_ = false;
};

}  // namespace sharp
