#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/proto/envelope.hpp"
#include "engine/wireup/join_inbox.hpp"
#include "lane/lane.hpp"

namespace sharp {

// The messages of one join, on the set-up lane. They go in dissemination passes of ceil(log2 p)
// steps: at distance 1, 2, 4... a rank sends to the member that far before it, and receives from
// the one that far after. After a pass all have heard from all, directly or not (Bruck and others,
// 1997).
//
// Steps are numbered from 0 in each join, and joins of the same members share an identity. Their
// messages cannot be confused, because they run one at a time, each has two passes at least, and a
// member can be ahead by no more than the first pass of the next.
class Exchange : NonMovable {
 public:
  // `links` has one for each rank.
  Exchange(JoinInbox& inbox, std::uint64_t join, std::vector<Link*> links, Rank rank)
      : inbox_(&inbox), join_(join), links_(std::move(links)), rank_(rank) {}

  void begin_pass(bool backwards = false) {
    distance_ = 1;
    backwards_ = backwards;
    partners_.reset();
  }
  // For one step outside any pass, which all members take.
  void begin_step_with(Rank to, Rank from) { partners_ = {to, from}; }
  bool pass_done() const { return distance_ >= size(); }

  // Works on the current step, and returns true once it is done. Throws Error if a send fails; the
  // next call tries it again.
  bool step(Bytes outgoing, MutableBytes incoming) {
    const Rank to = target();
    const Envelope envelope = Envelope::control(join_, kNoGroup, rank_, Subject::join_step);
    while (sent_ < outgoing.size()) {
      const Bytes data = outgoing.subspan(sent_, std::min(kFragment, outgoing.size() - sent_));
      std::array<std::byte, sizeof(FragmentHeader) + kFragment> fragment;
      copy_bytes(fragment.data(),
                 bytes_of(FragmentHeader{step_, static_cast<std::uint32_t>(sent_)}));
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
    // Not done until it has left, because the caller may stop making progress once it has its
    // answer.
    sending_ = sent_ < outgoing.size() || sends_.pending > 0;

    received_ = inbox_->collect(join_, step_, link(source()), incoming, received_);
    receiving_ = received_ < incoming.size();
    if (sending_ || receiving_) return false;
    sent_ = received_ = 0;
    ++step_;
    distance_ *= 2;
    return true;
  }

  // The same for a pass that fills `all`, which has an equal part for each member, from this rank's
  // upwards.
  bool allgather_step(MutableBytes all) {
    const std::size_t part = all.size() / size();
    const std::size_t length = std::min(distance_, size() - distance_) * part;
    return step(all.first(length), all.subspan(distance_ * part, length));
  }
  // How many parts it has so far.
  Rank gathered() const { return std::min(distance_, size()); }

  Rank size() const { return static_cast<Rank>(links_.size()); }
  // The member so many places from this rank, going round.
  Rank before(Rank distance) const { return (rank_ + size() - distance) % size(); }
  Rank after(Rank distance) const { return (rank_ + distance) % size(); }
  Link& link(Rank rank) const { return *links_[rank]; }

  // The members of the current step.
  Rank source() const {
    if (partners_) return partners_->second;
    return backwards_ ? before(distance_) : after(distance_);
  }
  Rank target() const {
    if (partners_) return partners_->first;
    return backwards_ ? after(distance_) : before(distance_);
  }
  bool is_sending() const { return sending_; }
  bool is_receiving() const { return receiving_; }
  Rank awaited() const { return sending_ ? target() : source(); }
  // Whether the failure last thrown was the transport's report that the target is unreachable.
  bool was_refused() const { return was_refused_; }
  // Must come before the exchange is destroyed, unless its last step is done.
  void cancel_sends(Lane& lane) { lane.cancel(sends_); }
  std::uint32_t steps_done() const { return step_; }

 private:
  [[noreturn]] void fail(Status status) const {
    throw Error(status, "cannot send to rank {} ({})", target(), describe(status));
  }

  JoinInbox* inbox_;
  std::uint64_t join_;
  std::vector<Link*> links_;
  Rank rank_;
  Rank distance_ = 1;
  std::optional<std::pair<Rank, Rank>> partners_;
  std::uint32_t step_ = 0;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  bool backwards_ = false;
  bool sending_ = false;
  bool receiving_ = false;
  bool was_refused_ = false;
  Completion sends_;
};

}  // namespace sharp
