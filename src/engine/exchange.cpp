#include "engine/exchange.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace sharp {
namespace {

constexpr std::size_t kFragment = 4 * KiB;  // Any set-up lane sends this much eagerly.

struct FragmentHeader {
  std::uint32_t step;
  std::uint32_t offset;
};

}  // namespace

void JoinMail::deliver(Message& message) {
  const Bytes payload = message.payload();
  if (payload.size() > sizeof(FragmentHeader)) {
    const auto header = load<FragmentHeader>(payload.data());
    const Bytes data = payload.subspan(sizeof header);
    letters_.emplace(Envelope::of(message).signature,
                     Letter{message.from, header.step, header.offset, {data.begin(), data.end()}});
  }
  message.release();
}

std::size_t JoinMail::collect(std::uint64_t join, std::uint32_t step, const Link& from,
                              MutableBytes into) {
  std::size_t collected = 0;
  for (auto [entry, end] = letters_.equal_range(join); entry != end;) {
    const Letter& letter = entry->second;
    if (letter.step != step || letter.from != &from) {
      ++entry;
      continue;
    }
    if (letter.offset + letter.data.size() <= into.size()) {
      copy_bytes(into.data() + letter.offset, letter.data);
      collected += letter.data.size();
    }
    entry = letters_.erase(entry);
  }
  return collected;
}

bool Exchange::step(Bytes outgoing, MutableBytes incoming) {
  const Rank to = target();
  const Envelope envelope{join_, kNoGroup, Envelope::route(rank_, 0, MessageKind::control)};
  while (sent_ < outgoing.size()) {
    const Bytes data = outgoing.subspan(sent_, std::min(kFragment, outgoing.size() - sent_));
    std::array<std::byte, sizeof(FragmentHeader) + kFragment> fragment;
    copy_bytes(fragment.data(), bytes_of(FragmentHeader{step_, static_cast<std::uint32_t>(sent_)}));
    copy_bytes(fragment.data() + sizeof(FragmentHeader), data);
    const Bytes payload(fragment.data(), sizeof(FragmentHeader) + data.size());
    const Status status = link(to).send(envelope.header(), payload, Payload::fresh, sends_);
    if (status == Status::again) break;
    if (status != Status::ok) fail(status);
    sent_ += data.size();
  }
  if (sends_.status != Status::ok && sends_.pending == 0) {
    sent_ = 0;
    fail(std::exchange(sends_.status, Status::ok));
  }
  // Not done until it has left, because the caller may stop making progress once it has its answer.
  sending_ = sent_ < outgoing.size() || sends_.pending > 0;

  received_ += mail_->collect(join_, step_, link(source()), incoming);
  if (sending_ || received_ < incoming.size()) return false;
  sent_ = received_ = 0;
  ++step_;
  distance_ *= 2;
  return true;
}

void Exchange::fail(Status status) const {
  throw Error(status, "cannot send to rank {}: {}", target(), describe(status));
}

}  // namespace sharp
