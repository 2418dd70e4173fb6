#include "lane/self/self_lane.hpp"

#include <algorithm>
#include <vector>

#include "base/copy.hpp"
#include "lane/costs.hpp"
#include "lane/inbox.hpp"

namespace sharp {
namespace {

constexpr std::size_t kMaxWaiting = 64;

class SelfLink final : public Link {
 public:
  SelfLink() : Link(LaneKind::self) { exposed_.reserve(kMaxWaiting); }

  Status send(const Header& header, Bytes payload, SendHint /*hint*/,
              Completion& /*completion*/) override {
    if (payload.size() > kSelfCosts.eager_limit) return Status::exceeds_limit;
    if (inbox_.waiting() == kMaxWaiting) return Status::again;
    const std::uint32_t slot = inbox_.take_slot();
    const MutableBytes copy = inbox_.memory(slot).first(payload.size());
    copy_bytes(copy.data(), payload);
    inbox_.push(*this, header, copy, slot);
    return Status::ok;
  }

  bool receive(Message& message) override { return inbox_.pop(message); }

  Status expose(MutableBytes buffer, Completion& completion, ClearToSend& cts) override {
    if (buffer.size() > kSelfCosts.max_transfer) return Status::exceeds_limit;
    cts = {{++last_id_}};
    exposed_.push_back({last_id_, buffer, &completion});
    ++completion.pending;
    return Status::ok;
  }

  Status put(const ClearToSend& cts, Bytes data, Completion& /*completion*/) override {
    const auto target = std::ranges::find(exposed_, cts.words[0], &Exposed::cts);
    if (target == exposed_.end()) return Status::ok;  // The receive was canceled.
    const bool fits = data.size() == target->buffer.size();
    if (fits && data.data() != target->buffer.data()) copy_payload(target->buffer.data(), data);
    target->completion->finish(fits ? Status::ok : Status::canceled);
    exposed_.erase(target);
    return Status::ok;
  }

  void decline(const ClearToSend& cts) override {
    Completion unused;
    put(cts, {}, unused);
  }

  void cancel(Completion& completion) {
    auto count =
        std::erase_if(exposed_, [&](const Exposed& e) { return e.completion == &completion; });
    for (; count > 0; --count) completion.finish(Status::canceled);
  }

  Inbox& inbox() { return inbox_; }

 private:
  struct Exposed {
    std::uint64_t cts;
    MutableBytes buffer;
    Completion* completion;
  };

  Inbox inbox_{kSelfCosts.eager_limit, 4};
  std::vector<Exposed> exposed_;
  std::uint64_t last_id_ = 0;
};

class SelfLane final : public Lane {
 public:
  SelfLane() : Lane(LaneKind::self, kSelfCosts) {}

  Link& link(const Contact& /*peer*/) override { return link_; }
  bool poll(MessageSink& sink) override { return link_.inbox().deliver_to(sink); }
  void cancel(Completion& completion) override { link_.cancel(completion); }

 private:
  SelfLink link_;
};

}  // namespace

std::unique_ptr<Lane> make_self_lane() {
  return std::make_unique<SelfLane>();
}

}  // namespace sharp
