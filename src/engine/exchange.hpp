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

  // Returns false if the letter had to be dropped, for there are too many.
  bool deliver(const Message& message);

  // Copies into `into` what `from` has sent for this step, from offset `at` on. Returns where that
  // ends.
  std::size_t collect(std::uint64_t join, std::uint32_t step, const Link& from, MutableBytes into,
                      std::size_t at);
  // Drops those from some step on.
  void discard(std::uint64_t join, std::uint32_t first_step = 0);

 private:
  // Room for every join that a few members may have under way.
  static constexpr std::size_t kMostBytes = 64 * MiB;

  using Letters = std::unordered_multimap<std::uint64_t, Letter>;

  static std::size_t weight(std::size_t data) { return 2 * sizeof(Letter) + data; }
  Letters::iterator erase(Letters::iterator letter);

  Letters letters_;
  std::size_t bytes_ = 0;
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
  bool is_sending() const { return sending_; }
  bool is_receiving() const { return receiving_; }
  Rank awaited() const { return sending_ ? target() : source(); }
  // Whether the failure last thrown was the transport's word that the target is not there.
  bool was_refused() const { return was_refused_; }
  // Before it goes, unless its last step is done.
  void cancel_sends(Lane& lane) { lane.cancel(sends_); }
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
  bool receiving_ = false;
  bool was_refused_ = false;
  Completion sends_;
};

}  // namespace sharp
