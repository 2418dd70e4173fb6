#include "engine/proto/zero_copy.hpp"

#include <algorithm>

#include "base/copy.hpp"

namespace sharp {
namespace {

// `send` gets the link's capability and the header, and returns whether it has sent the message.
template <class Send>
bool send_in_place(Channel& channel, const FlowRef& to, std::size_t size, Sends& sends, Send send,
                   Tier tier = Tier::zcopy) {
  Link& via = *to.link;
  Flow& flow = *to.flow;
  const std::uint32_t pending = sends.pending;
  if (via.zero_copy() == nullptr || !channel.matcher.find_credit(via, flow) ||
      !send(*via.zero_copy(), channel.header(to, MessageKind::data, flow.sent))) {
    return false;
  }
  if (TransferLog& log = channel.log; log.is_on()) {
    TransferPath path = TransferLog::eager_path(to, size, flow.sent);
    path.tier = tier;
    log.record_send(to, size, log.tracer().recent(), path, sends.pending == pending, sends);
  }
  flow.note_data_sent(Flow::kMessageCredits);
  channel.log.count(via, Direction::send, size);
  return true;
}

}  // namespace

bool ZeroCopy::send_reference(Channel& channel, const FlowRef& to, Bytes payload,
                              DirectWriteTarget target) {
  target.number = static_cast<std::uint16_t>(target.number + to.flow->received);
  const bool is_sent = send_in_place(
      channel, to, payload.size(), references, [&](ZeroCopyLink& link, const Header& header) {
        return link.send_reference(header, payload, target, references);
      });
  has_lent_ |= is_sent;
  return is_sent;
}

bool ZeroCopy::send_private(Channel& channel, const FlowRef& to, Bytes payload) {
  return send_in_place(channel, to, payload.size(), references,
                       [&](ZeroCopyLink& link, const Header& header) {
                         return link.send_private(header, payload, references);
                       });
}

[[gnu::noinline]] void ZeroCopy::keep_target(Rank from, Message& reference) {
  targets_.push_back({from, reference});
  reference.owner = nullptr;
}

bool ZeroCopy::send_direct(Channel& channel, const FlowRef& to, Bytes payload, Sends& sends) {
  const auto target = std::ranges::find(targets_, to.peer, &Target::owner);
  if (target == targets_.end()) return false;
  const bool is_written = written_for_ == to.peer ||
                          write_into(target->reference, to.flow->sent, payload.size(),
                                     [&](std::byte* place) { copy_payload(place, payload); });
  if (written_for_ == to.peer) written_for_ = kNobody;
  const bool is_sent =
      is_written && send_in_place(
                        channel, to, payload.size(), sends,
                        [&](ZeroCopyLink& link, const Header& header) {
                          return link.send_written(target->reference, header);
                        },
                        target->reference.owner->is_zcopy() ? Tier::zcopy : Tier::bcopy);
  target->reference.release();
  targets_.erase(target);
  return is_sent;
}

[[gnu::noinline]] bool ZeroCopy::finish(const Channel& channel) {
  for (Target& target : targets_) target.reference.release();
  targets_.clear();
  has_lent_ = false;
  written_for_ = kNobody;
  if (references.pending > 0) {
    channel.log.lanes().for_each([](Lane& lane) {
      if (SharedMemory* memory = lane.shared_memory()) memory->collect_references();
    });
  }
  if (references.pending > 0) return false;
  references.end_records(Status::ok);
  return true;
}

}  // namespace sharp
