#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "plan/shape.hpp"

namespace sharp {

// The verifier's stand-in for data: a tree of reductions over the ranks' inputs. Trees are
// interned, so two have the same number exactly when they are the same computation.
class Expressions {
 public:
  using Id = std::uint32_t;
  static constexpr Id kUndefined = UINT32_MAX;

  explicit Expressions(Rank ranks) : ranks_(ranks) {}

  static Id input_of(Rank rank) { return rank; }

  // One kernel call. The stored result is a node of its own: narrow floats are rounded there, so
  // folding a, b, c at once differs from folding a, b and then c.
  Id fold(std::span<const Id> operands) {
    Id id = operands.front();
    for (const Id operand : operands.subspan(1)) id = intern({id, operand});
    return intern({id, kUndefined});
  }

  // How often each rank's input occurs in `root`. Stops early once some input has occurred twice.
  std::vector<std::uint32_t> count_inputs(Id root) const {
    std::vector<std::uint32_t> counts(ranks_);
    std::vector<Id> open{root};
    while (!open.empty()) {
      const Id id = open.back();
      open.pop_back();
      if (id == kUndefined) continue;
      if (id >= ranks_) {
        open.push_back(nodes_[id - ranks_].left);
        open.push_back(nodes_[id - ranks_].right);
      } else if (++counts[id] > 1) {
        break;
      }
    }
    return counts;
  }

 private:
  struct Node {
    Id left;
    Id right;
  };

  Id intern(Node node) {
    const auto next = static_cast<Id>(ranks_ + nodes_.size());
    const auto [entry, is_new] =
        ids_.try_emplace(std::uint64_t{node.left} << 32 | node.right, next);
    if (is_new) nodes_.push_back(node);
    return entry->second;
  }

  Rank ranks_;
  std::vector<Node> nodes_;
  std::unordered_map<std::uint64_t, Id> ids_;
};

}  // namespace sharp
