#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lane/verbs/handshake.hpp"
#include "lane/verbs/registry.hpp"

namespace sharp::verbs {

class VerbsLink;

// One place in the pool: a queue pair on each rail, which serves one peer after another.
class Connection : NonMovable {
 public:
  // The wr_id of the request that marks the end of a queue pair's completions.
  static constexpr std::uint64_t kMarker = std::uint64_t{1} << 62;

  explicit Connection(const Rails& rails) : rails_(&rails) {}

  // Makes or resets the queue pairs of the active rails. A delayed packet of an earlier connection
  // would be taken for new if its PSN were the same, so each time has fresh ones. Throws Error.
  HalfAddress open(Platform& platform);
  // Connects the rails that both ends have. Throws Error if there are none.
  void bind(const HalfAddress& peer);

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
  void modify(std::size_t rail, ibv_qp_state state, ibv_qp_attr attr, int mask) const;

  const Rails* rails_;
  std::array<QueuePair, kMaxRails> pairs_{};
  HalfAddress address_{};
  std::size_t markers_out_ = 0;
};

}  // namespace sharp::verbs
