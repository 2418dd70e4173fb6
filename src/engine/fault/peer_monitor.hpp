#pragma once

#include <chrono>
#include <optional>

#include "engine/services.hpp"

namespace sharp {

// The watch on one member that a stalled join or collective is waiting for. Its times are those of
// Services::attention.
class PeerMonitor {
 public:
  // What a member has sent before it went may still be on its way. On a network that can take
  // several retransmissions.
  static constexpr std::chrono::seconds kLocalGrace{1};
  static constexpr std::chrono::seconds kNetworkGrace{3};
  // A lane may fail because another survivor has given up. This long is left for its notice, which
  // has the first cause.
  static constexpr std::chrono::milliseconds kHearing{500};
  // Asking the system takes a call or two for each member.
  static constexpr std::chrono::milliseconds kBetweenRounds{50};

  PeerMonitor(Services& services, Rank rank, PeerId peer)
      : services_(&services),
        rank_(rank),
        peer_(peer),
        next_question_(services.polled_time + kFirstPause) {}

  Rank rank() const { return rank_; }
  PeerState state() const { return state_; }

  // True when the member is due a question. One that does not answer is asked ever more rarely.
  bool take_turn_to_ask();
  void note_answer();

  // The member is given up after `grace`, unless it is sooner for another reason.
  void condemn(const Error& why, Duration grace);
  void probe_liveness(Duration grace);
  std::optional<Error> verdict() const;

 private:
  // The lifeline goes first. A question to a member that has closed would reset its connection, and
  // lose what that still has to send.
  static constexpr Duration kFirstPause = std::chrono::milliseconds(200);
  static constexpr Duration kShortestPause = std::chrono::seconds(1);
  static constexpr Duration kLongestPause = std::chrono::seconds(32);

  Services* services_;
  Rank rank_;
  PeerId peer_;
  PeerState state_ = PeerState::unknown;
  Time next_question_;
  Duration pause_ = kShortestPause;
  std::optional<Error> sentence_;
  Time deadline_;
};

}  // namespace sharp
