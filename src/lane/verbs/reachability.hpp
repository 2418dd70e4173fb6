#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "lane/trial.hpp"
#include "lane/verbs/networks.hpp"
#include "lane/verbs/registry.hpp"

namespace sharp::verbs {

// What the trials of an endpoint's joins have shown: which of its rails reach which of each peer's.
class Reachability final : public Prover {
 public:
  Reachability(const Rails& rails, Platform& platform) : rails_(&rails), platform_(&platform) {}

  bool is_proven(std::uint64_t lane_address, Rank rank) override;
  std::unique_ptr<Trial> begin_trial() override;

  // Empty for a peer that has been in no trial with this endpoint.
  Reach to(std::uint64_t lane_address) const;
  // `results` has one for each member of `ring`.
  void learn(std::span<const Trial::Member> ring, std::span<const TrialResult> results,
             std::size_t own);

 private:
  struct Unreached {
    HalfAddress ports;
    Time since;
    bool was_tried;  // Otherwise the ring has only failed to link the two.
  };

  const Rails* rails_;
  Platform* platform_;
  std::unordered_map<std::uint64_t, Reach> reached_;
  std::unordered_map<std::uint64_t, Unreached> unreached_;
};

}  // namespace sharp::verbs
