#include "engine/wireup/exchange.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/proto/envelope.hpp"

namespace sharp {

bool Exchange::step(Bytes outgoing, MutableBytes incoming) {
  const Rank to = target();
  const Envelope envelope = Envelope::control(join_, kNoGroup, rank_, Subject::join_step);
  while (sent_ < outgoing.size()) {
    const Bytes data = outgoing.subspan(sent_, std::min(kFragment, outgoing.size() - sent_));
    std::array<std::byte, sizeof(FragmentHeader) + kFragment> fragment;
    copy_bytes(fragment.data(), bytes_of(FragmentHeader{step_, static_cast<std::uint32_t>(sent_)}));
    copy_bytes(fragment.data() + sizeof(FragmentHeader), data);
    const Bytes payload(fragment.data(), sizeof(FragmentHeader) + data.size());
    const Status status = link(to).send(envelope.header(), payload, SendHint::fresh, sends_);
    if (status == Status::again) break;
    if (status != Status::ok) fail(status);
    sent_ += data.size();
  }
  if (sends_.status != Status::ok && sends_.pending == 0) {
    sent_ = 0;
    was_refused_ = sends_.status == Status::unreachable;
    fail(std::exchange(sends_.status, Status::ok));
  }
  // Not done until it has left, because the caller may stop making progress once it has its answer.
  sending_ = sent_ < outgoing.size() || sends_.pending > 0;

  received_ = inbox_->collect(join_, step_, link(source()), incoming, received_);
  receiving_ = received_ < incoming.size();
  if (sending_ || receiving_) return false;
  sent_ = received_ = 0;
  ++step_;
  distance_ *= 2;
  return true;
}

bool Exchange::allgather_step(MutableBytes all) {
  const std::size_t part = all.size() / size();
  const std::size_t length = std::min(distance_, size() - distance_) * part;
  return step(all.first(length), all.subspan(distance_ * part, length));
}

void Exchange::fail(Status status) const {
  throw Error(status, "cannot send to rank {} ({})", target(), describe(status));
}

}  // namespace sharp
