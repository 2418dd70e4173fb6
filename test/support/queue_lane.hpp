#pragma once

#include <map>

#include "lane/inbox.hpp"

namespace sharp::test {

// A lane that the product does not have, added by the steps in docs/development.md. It joins the
// endpoints of one process through queues in memory, and has none of the optional calls.
class QueueLane final : public Lane {
 public:
  static constexpr TransferCosts kCosts{.latency_ns = 500,
                                        .message_ns = 50,
                                        .byte_ps = 50,
                                        .eager_limit = 16 * KiB,
                                        .best_transfer = 16 * KiB,
                                        .max_transfer = 16 * KiB};

  // Its row in lane_types(), for as long as this lives. `Row` is the number that the row gets.
  template <std::size_t Row>
  struct Type : sharp::NonMovable {
    explicit Type(const char* name) {
      lane_types().push_back({name,
                              {.inter_host = true, .in_order = true, .needs_progress = true},
                              [](const LaneEnvironment&) -> std::unique_ptr<Lane> {
                                return std::make_unique<QueueLane>(static_cast<LaneKind>(Row));
                              }});
    }
    ~Type() { lane_types().pop_back(); }
  };
  static constexpr std::size_t kFirstRow = index(LaneKind::peer) + 1;

  explicit QueueLane(LaneKind kind) : Lane(kind, kCosts) {}

  std::uint64_t address() const override { return reinterpret_cast<std::uintptr_t>(this); }
  Link& link(const Contact& peer) override {
    return link_to(*reinterpret_cast<QueueLane*>(peer.lane_address));
  }
  bool poll(MessageSink& sink) override { return inbox_.deliver_to(sink); }

 private:
  struct QueueLink final : Link {
    QueueLink(QueueLane& near, QueueLane& far) : Link(near.kind()), from(&near), to(&far) {}

    Status send(const Header& header, Bytes payload, SendHint /*hint*/,
                Completion& /*completion*/) override {
      if (payload.size() > kCosts.eager_limit) return Status::exceeds_limit;
      if (to->inbox_.waiting() == 64) return Status::again;
      const std::uint32_t slot = to->inbox_.take_slot();
      const MutableBytes copy = to->inbox_.memory(slot).first(payload.size());
      copy_bytes(copy.data(), payload);
      to->inbox_.push(to->link_to(*from), header, copy, slot);
      return Status::ok;
    }

    QueueLane* from;
    QueueLane* to;
  };

  Link& link_to(QueueLane& peer) { return links_.try_emplace(&peer, *this, peer).first->second; }

  Inbox inbox_{kCosts.eager_limit, 1};
  std::map<QueueLane*, QueueLink> links_;
};

}  // namespace sharp::test
