#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/digest.hpp"

namespace sharp {

// The verifier's stand-in for data: a tree of reductions over the ranks' inputs. Trees are
// interned, so two have the same number exactly when they are the same computation.
class Expressions {
 public:
  using Id = std::uint32_t;
  static constexpr Id kUndefined = UINT32_MAX;

  // The numbers below `inputs` stand for inputs.
  explicit Expressions(Id inputs) : inputs_(inputs) {}

  // One kernel call. The stored result is a node of its own: narrow floats are rounded there, so
  // folding a, b, c at once differs from folding a, b and then c.
  Id fold(std::span<const Id> operands) {
    Id id = operands.front();
    for (const Id operand : operands.subspan(1)) id = intern({id, operand});
    return intern({id, kUndefined});
  }

  // The inputs in `root` from left to right, each as often as it occurs. Stops once it has found
  // `most`.
  std::vector<Id> inputs(Id root, std::size_t most) const {
    std::vector<Id> found;
    std::vector<Id> open{root};
    while (!open.empty() && found.size() < most) {
      const Id id = open.back();
      open.pop_back();
      if (id < inputs_) {
        found.push_back(id);
      } else if (id != kUndefined) {
        open.push_back(nodes_[id - inputs_].right);
        open.push_back(nodes_[id - inputs_].left);
      }
    }
    return found;
  }

 private:
  struct Node {
    Id left;
    Id right;

    friend bool operator==(Node, Node) = default;
  };

  // Large groups make millions, for which an open table is several times faster than a map.
  Id intern(Node node) {
    if (2 * nodes_.size() >= table_.size()) {
      table_.assign(4 * table_.size(), kUndefined);
      for (Id i = 0; i < nodes_.size(); ++i) place_of(nodes_[i]) = inputs_ + i;
    }
    Id& id = place_of(node);
    if (id == kUndefined) {
      id = inputs_ + static_cast<Id>(nodes_.size());
      nodes_.push_back(node);
    }
    return id;
  }

  Id& place_of(Node node) {
    for (std::uint64_t at = Digest().add(std::uint64_t{node.left} << 32 | node.right).value();;
         ++at) {
      Id& id = table_[at & (table_.size() - 1)];
      if (id == kUndefined || nodes_[id - inputs_] == node) return id;
    }
  }

  Id inputs_;
  std::vector<Node> nodes_;
  std::vector<Id> table_ = std::vector<Id>(16, kUndefined);  // Its size is a power of two.
};

}  // namespace sharp
