#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "engine/fault/fault_context.hpp"

namespace sharp {

// Watches one member that a stalled join or collective is waiting for, and decides when to declare
// it failed. Its times are those of FaultContext::polled_time.
class PeerMonitor {
 public:
  // What a member has sent before it died may still be on its way. On a network that can take
  // several retransmissions.
  static constexpr std::chrono::seconds kLocalGrace{1};
  static constexpr std::chrono::seconds kNetworkGrace{3};
  // A lane may fail because another survivor has given up. Its failure message has the first
  // cause, and is awaited for this long.
  static constexpr std::chrono::milliseconds kWaitForCause{500};
  // Asking the system takes a call or two for each member.
  static constexpr std::chrono::milliseconds kBetweenRounds{50};

  PeerMonitor(FaultContext& context, Rank rank, PeerId peer)
      : context_(&context),
        rank_(rank),
        peer_(peer),
        next_question_(context.polled_time + kFirstPause) {}

  Rank rank() const { return rank_; }
  PeerState state() const { return state_; }

  // True when the member is due a question. One that does not answer is asked ever more rarely.
  bool take_turn_to_ask() {
    if (state_ != PeerState::unknown || context_->polled_time < next_question_) return false;
    next_question_ = context_->polled_time + pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
    return true;
  }
  void note_answer() {
    pause_ = kShortestPause;
    next_question_ = std::min(next_question_, context_->polled_time + pause_);
  }

  // The member is declared failed after `grace`, unless another cause does that sooner.
  void fail_after(const Error& why, Duration grace) {
    if (failure_ && deadline_ <= context_->polled_time + grace) return;
    failure_ = why;
    deadline_ = context_->polled_time + grace;
  }
  void probe_liveness(Duration grace) {
    if (state_ != PeerState::unknown) return;
    Directory::Entry& member = (*context_->directory)[peer_];
    const LivenessAddress& liveness = member.liveness;
    const Time now = context_->polled_time;
    const PeerState state =
        member.gone_since ? PeerState::gone : context_->liveness->probe(liveness, now);
    if (state == PeerState::gone) {
      member.gone_since = member.gone_since.value_or(now);
      fail_after(Error(Status::unreachable, "rank {}{} has died or closed its endpoint{}", rank_,
                       liveness.describe(), context_->liveness->describe_route(liveness)),
                 grace - (now - *member.gone_since));
    } else if (state == PeerState::cut_off) {
      fail_after(Error(Status::unreachable,
                       "rank {}{} is cut off: its host has not answered within FI_SHARP_CUTOFF{}",
                       rank_, liveness.describe(), context_->liveness->describe_route(liveness)),
                 {});
    }
    state_ = state;
  }

  // Empty until the member has been declared failed.
  std::optional<Error> failure() const {
    return context_->polled_time >= deadline_ ? failure_ : std::nullopt;
  }

 private:
  // The liveness socket is probed first. A question to a member that has closed would reset its
  // connection, and lose what that still has to send.
  static constexpr Duration kFirstPause = std::chrono::milliseconds(200);
  static constexpr Duration kShortestPause = std::chrono::seconds(1);
  static constexpr Duration kLongestPause = std::chrono::seconds(32);

  FaultContext* context_;
  Rank rank_;
  PeerId peer_;
  PeerState state_ = PeerState::unknown;
  Time next_question_;
  Duration pause_ = kShortestPause;
  std::optional<Error> failure_;
  Time deadline_;
};

}  // namespace sharp
