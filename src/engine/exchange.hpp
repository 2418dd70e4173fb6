#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "engine/envelope.hpp"
#include "lane/lane.hpp"

namespace sharp {

// The join messages that have arrived, by join. They may come long before this rank calls it.
class JoinMail {
 public:
  struct Letter {
    const Link* from;
    std::uint32_t step;
    std::uint32_t offset;
    std::vector<std::byte> data;
  };

  void deliver(Message& message);

  // Copies into `into` what `from` has sent for this step. Returns how many bytes that was.
  std::size_t collect(std::uint64_t join, std::uint32_t step, const Link& from, MutableBytes into);

 private:
  std::unordered_multimap<std::uint64_t, Letter> letters_;
};

// The talk of one join, on the set-up lane. It goes in laps of ceil(log2 p) steps: at distance
// 1, 2, 4... a rank sends to the member that far before it, and hears from the one that far after.
// After a lap everybody has heard from everybody, directly or not (Bruck and others, 1997).
//
// Steps are numbered from 0 in each join, and joins of the same members share an identity. They
// cannot be confused: they run one at a time, each has two laps at least, and a member can be
// ahead by no more than the first lap of the next.
class Exchange : Pinned {
 public:
  // `links` has one for each rank.
  Exchange(JoinMail& mail, std::uint64_t join, std::vector<Link*> links, Rank rank)
      : mail_(&mail), join_(join), links_(std::move(links)), rank_(rank) {}

  void begin_lap(bool backwards = false) {
    distance_ = 1;
    backwards_ = backwards;
  }
  bool lap_done() const { return distance_ >= size(); }
  Rank distance() const { return distance_; }

  // Works on the current step, and returns true once it is done. Throws Error if a send fails; the
  // next call tries it again.
  bool step(Bytes outgoing, MutableBytes incoming);

  Rank size() const { return static_cast<Rank>(links_.size()); }
  Rank before(Rank distance) const { return (rank_ + size() - distance) % size(); }
  Link& link(Rank rank) const { return *links_[rank]; }

  // The members of the current step.
  Rank source() const { return before(backwards_ ? distance_ : size() - distance_); }
  Rank target() const { return before(backwards_ ? size() - distance_ : distance_); }
  Rank awaited() const { return sending_ ? target() : source(); }
  std::uint32_t steps_done() const { return step_; }

 private:
  [[noreturn]] void fail(Status status) const;

  JoinMail* mail_;
  std::uint64_t join_;
  std::vector<Link*> links_;
  Rank rank_;
  Rank distance_ = 1;
  std::uint32_t step_ = 0;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  bool backwards_ = false;
  bool sending_ = false;
  Completion sends_;
};

}  // namespace sharp
