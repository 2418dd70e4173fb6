#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "lane/verbs/pairing.hpp"
#include "lane/verbs/registry.hpp"

namespace sharp::verbs {

class VerbsLink;

// One place in the pool: a queue pair on each rail, which serves one peer after another.
class Connection : NonMovable {
 public:
  // The wr_id of the request that marks the end of a queue pair's completions.
  static constexpr std::uint64_t kMarker = std::uint64_t{1} << 62;

  explicit Connection(const Rails& rails) : rails_(&rails) {}

  // Makes or resets the queue pairs of the active rails. `reach` is empty if no trial has shown
  // it. Throws Error.
  HalfAddress open(Platform& platform, const Reach& reach);
  // Connects the rails that pair_rails() chooses. Throws Error if there are none.
  void bind(const HalfAddress& peer);
  // The two ends number their rails differently. These hold until the next open().
  std::size_t peer_rail(std::size_t rail) const { return pairing_[rail].value_or(0); }
  RailCounts by_peer_rail(const RailCounts& counts) const;

  // Stops the queue pairs. The device is done with their requests once is_drained().
  void stop();
  bool is_drained() const;
  void last_receive_arrived(std::size_t rail) { pairs_[rail].owes_last_receive = false; }
  void marker_arrived() { --markers_out_; }
  // For when they will not drain.
  void destroy_queue_pairs();

  bool owns(std::size_t rail, std::uint32_t number) const {
    return pairs_[rail].qp && pairs_[rail].qp->qp_num == number;
  }
  bool is_bound(std::size_t rail) const { return pairs_[rail].bound; }
  std::size_t bound_rails() const {
    return static_cast<std::size_t>(std::ranges::count_if(pairs_, &QueuePair::bound));
  }
  // Null unless the rail is bound, and takes so many bytes inline.
  ibv_qp* inline_queue_pair(std::size_t rail, std::size_t size) const {
    return is_bound(rail) && size <= pairs_[rail].max_inline ? pairs_[rail].qp.get() : nullptr;
  }
  // Returns 0 or an errno value.
  int post(std::size_t rail, ibv_send_wr& request) const;

  VerbsLink* holder = nullptr;

 private:
  struct QueuePair {
    Owned<ibv_qp> qp{};
    std::uint32_t max_inline = 0;
    bool bound = false;
    bool owes_last_receive = false;  // The device will report it with an event, once stopped.
  };

  void create(std::size_t rail);
  bool reuse(std::size_t rail, Platform& platform);

  const Rails* rails_;
  std::array<QueuePair, kMaxRails> pairs_{};
  HalfAddress address_{};
  Pairing pairing_{};
  std::size_t markers_out_ = 0;
};

}  // namespace sharp::verbs
