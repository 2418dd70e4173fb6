#include "engine/exchange.hpp"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

namespace sharp {
namespace {

constexpr std::size_t kFragment = 4 * KiB;  // Any set-up lane sends this much eagerly.

struct FragmentHeader {
  std::uint32_t step;
  std::uint32_t offset;
};

}  // namespace

bool JoinMail::deliver(const Message& message) {
  const Bytes payload = message.payload();
  if (payload.size() <= sizeof(FragmentHeader)) return true;
  const auto header = load<FragmentHeader>(payload.data());
  const Bytes data = payload.subspan(sizeof header);
  if (bytes_ + weight(data.size()) > kMostBytes) return false;
  letters_.emplace(Envelope::of(message).signature,
                   Letter{message.from, header.step, header.offset, {data.begin(), data.end()}});
  bytes_ += weight(data.size());
  return true;
}

// Taking them in order is what keeps one that comes twice from counting twice.
std::size_t JoinMail::collect(std::uint64_t join, std::uint32_t step, const Link& from,
                              MutableBytes into, std::size_t at) {
  for (auto [entry, end] = letters_.equal_range(join); entry != end;) {
    const Letter& letter = entry->second;
    if (letter.step != step || letter.from != &from || letter.offset > at) {
      ++entry;
      continue;
    }
    const bool is_next =
        letter.offset == at && letter.data.size() == std::min(kFragment, into.size() - at);
    if (is_next) {
      copy_bytes(into.data() + at, letter.data);
      at += letter.data.size();
    }
    entry = erase(entry);
    if (is_next) std::tie(entry, end) = letters_.equal_range(join);
  }
  return at;
}

void JoinMail::discard(std::uint64_t join, std::uint32_t first_step) {
  for (auto [entry, end] = letters_.equal_range(join); entry != end;) {
    entry = entry->second.step >= first_step ? erase(entry) : std::next(entry);
  }
}

JoinMail::Letters::iterator JoinMail::erase(Letters::iterator letter) {
  bytes_ -= weight(letter->second.data.size());
  return letters_.erase(letter);
}

bool Exchange::step(Bytes outgoing, MutableBytes incoming) {
  const Rank to = target();
  const Envelope envelope = Envelope::control(join_, kNoGroup, rank_, Subject::join_step);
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
    was_refused_ = sends_.status == Status::unreachable;
    fail(std::exchange(sends_.status, Status::ok));
  }
  // Not done until it has left, because the caller may stop making progress once it has its answer.
  sending_ = sent_ < outgoing.size() || sends_.pending > 0;

  received_ = mail_->collect(join_, step_, link(source()), incoming, received_);
  receiving_ = received_ < incoming.size();
  if (sending_ || receiving_) return false;
  sent_ = received_ = 0;
  ++step_;
  distance_ *= 2;
  return true;
}

void Exchange::fail(Status status) const {
  throw Error(status, "cannot send to rank {} ({})", target(), describe(status));
}

}  // namespace sharp
