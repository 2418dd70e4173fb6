#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/proto/channel.hpp"
#include "plan/split.hpp"

namespace sharp {

// What one member of a team says of one question. All members learn whether they agree, and the
// least of the complaints.
class Ballot {
 public:
  static constexpr Ballot complaint(std::uint32_t number) { return Ballot(number); }
  // Members agree if their `terms` are equal.
  static constexpr Ballot consent(std::uint64_t terms = 0) { return Ballot(terms | 1ULL << 63); }

  bool is_agreed() const { return word_ > kDisagreement; }
  std::optional<std::uint32_t> least_complaint() const {
    return word_ < kDisagreement ? std::optional(static_cast<std::uint32_t>(word_)) : std::nullopt;
  }

  // Merging the same ballot twice changes nothing, as a dissemination pass requires.
  void merge(Ballot other) {
    if (word_ != other.word_) word_ = std::min({word_, other.word_, kDisagreement});
  }

  Ballot() = default;

 private:
  static constexpr std::uint64_t kDisagreement = 1ULL << 32;

  explicit constexpr Ballot(std::uint64_t word) : word_(word) {}

  std::uint64_t word_;
};

// A dissemination pass over a team's ballots, in the messages of one flow of the current call.
class TeamVote {
 public:
  // Fill these, alike in number on all members, and call begin().
  std::vector<Ballot> ballots;

  void begin(const Aggregation& team, FlowIndex flow);
  // Whether the ballots now are those of the whole team.
  bool advance(Channel& channel, Sends& sends);
  // Before that, while this member's own ballots are not final: merges in those that have come.
  void listen(Channel& channel, Sends& sends) {
    if (expect(channel, sends)) hear(channel);
  }
  void cancel();
  std::optional<Rank> awaited() const;

 private:
  // These return whether they have dealt with all of this round's partners.
  bool expect(Channel& channel, Sends& sends);
  bool tell(Channel& channel, Sends& sends);
  bool hear(Channel& channel);
  std::size_t size() const { return ballots.size() * sizeof(Ballot); }
  bool is_over() const { return team_ == nullptr || stride_ >= team_->team.size(); }
  Rank partners() const;
  Rank source(Rank partner) const;
  Rank target(Rank partner) const;

  const Aggregation* team_ = nullptr;
  FlowIndex flow_ = 0;
  std::size_t stride_ = 1;
  // Of this round's partners.
  Rank expected_ = 0;
  Rank served_ = 0;
  Rank heard_ = 0;
  std::array<Span, kVoteRadix - 1> records_;
};

}  // namespace sharp
